"""The level of every test."""

from beatknn.compare.significance import ALPHA

__all__ = ["ALPHA"]
