"""From a row's sorted neighbours to its prediction, and to the loss of that prediction."""
