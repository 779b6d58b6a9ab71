"""Nested cross-validation of k-NN over a grid of settings."""
