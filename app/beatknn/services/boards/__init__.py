"""Boards: methods, their attempts, and the verdicts on them."""
