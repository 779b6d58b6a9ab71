"""Uploading, reading and downloading datasets, and grouping them in suites."""
