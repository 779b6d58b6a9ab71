"""Computes every measure of a dataset, as shards that any worker can run."""
