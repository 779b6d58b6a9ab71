"""Faster prediction, by keeping fewer training rows or by indexing them, and what it costs in accuracy."""
