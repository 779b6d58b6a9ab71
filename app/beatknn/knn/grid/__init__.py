"""Kordos's k-NN: k, the distance, the scaling, the feature weights and the vote, chosen from a grid."""

from beatknn.knn.grid.settings import Grid, Setting

__all__ = ["Grid", "Setting"]
