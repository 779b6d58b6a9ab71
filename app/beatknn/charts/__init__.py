"""Figures, for pages and for reports."""
