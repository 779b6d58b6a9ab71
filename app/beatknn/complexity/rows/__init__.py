"""Figures for each row: its neighbours, its hardness and its place on a 2-D map."""
