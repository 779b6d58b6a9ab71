"""From coordinates to weights, votes and probabilities, each with its gradient."""
