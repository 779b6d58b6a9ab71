"""The two source papers' experiments, run again beside their published results."""
