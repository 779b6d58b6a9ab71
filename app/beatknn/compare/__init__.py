"""Scores, paired tests, ranks across datasets and reference methods: arrays in, arrays out."""
