"""Scratch memory that a thread keeps: fresh pages would cost more than the search that fills them."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_KEPT = 2**22
_kept = threading.local()


def reused(purpose: str, size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Unfilled, and valid until this thread next asks with the same purpose."""
    if size > _MOST_KEPT:
        return np.empty(size, dtype)
    if not hasattr(_kept, purpose):
        setattr(_kept, purpose, np.empty(_MOST_KEPT, dtype))
    memory: NDArray[Any] = getattr(_kept, purpose)
    return memory[:size]
