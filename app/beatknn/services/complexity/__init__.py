"""How hard a dataset is, and where a method gains on it."""
