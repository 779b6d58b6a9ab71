"""The published complexity measures, and their registry."""
