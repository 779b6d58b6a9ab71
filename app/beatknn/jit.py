"""The one way kernels are compiled: cached on disk, serial, and without the GIL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, keeping the function's type. Holding the GIL would starve a worker's heartbeat."""
    settings = {"nogil": True, "cache": True, "error_model": "numpy", **options}
    return lambda function: numba.njit(**settings)(function)


@contextmanager
def watching_compiler() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a kernel is being compiled just now, on any thread."""
    with event.install_recorder("numba:compile") as recorder:
        yield lambda: sum(1 if step.is_start else -1 for _, step in recorder.buffer) > 0


def for_kernels(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Contiguous and writable: a kernel would be compiled again for any other kind of array."""
    fits = type(array) is np.ndarray and array.dtype == dtype and array.flags.carray
    return np.asarray(array) if fits else np.array(array, dtype, order="C")
