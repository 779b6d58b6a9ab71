"""Honestly tuned k-NN as a gold standard."""
