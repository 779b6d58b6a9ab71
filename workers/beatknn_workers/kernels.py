"""Compiles the kernels, or loads them from the cache. Run as a module, it fills the cache of an image."""

import gc

from beatknn import complexity
from beatknn.knn.grid import trade_off, tuning
from beatknn.knn.learned import cross_validation

_PARTS = (tuning.warm_up, complexity.warm_up, trade_off.warm_up, cross_validation.warm_up)


def warm_up(first: int = 0) -> None:
    """Workers that start together begin with different parts, and find the others in the cache."""
    for offset in range(len(_PARTS)):
        _PARTS[(first + offset) % len(_PARTS)]()


if __name__ == "__main__":
    gc.set_threshold(50_000)  # compiling makes many objects, and searching them would take a fifth of its time
    warm_up()
