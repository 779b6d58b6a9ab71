"""Tuning k-NN on a stored dataset, and using the result."""
