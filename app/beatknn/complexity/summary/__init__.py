"""The measures in words, and beside those of other datasets."""
