"""The one way kernels are compiled: cached on disk, serial, and without the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, keeping the function's type. Holding the GIL would starve a worker's heartbeat."""
    settings = {"nogil": True, "cache": True, "error_model": "numpy", **options}
    return lambda function: numba.njit(**settings)(function)
