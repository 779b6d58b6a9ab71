"""The one way kernels are compiled: cached on disk, serial, and without the GIL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache imports the whole compiler before it loads a kernel, which needs only the runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, keeping the function's type. Holding the GIL would starve a worker's heartbeat.

    A kernel that makes arrays of its own takes longer to compile and to load than one that is given them.
    """
    settings = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Function) -> Function:
        compiled = numba.njit(**settings)(function)
        compiled._cache = _QuickCache(function)
        return cast(Function, compiled)

    return decorate


@contextmanager
def watching_compiler() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a kernel is being compiled just now, on any thread."""
    with event.install_recorder("numba:compile") as recorder:
        yield lambda: sum(1 if step.is_start else -1 for _, step in recorder.buffer) > 0


def for_kernels(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Contiguous and writable: a kernel would be compiled again for any other kind of array."""
    fits = type(array) is np.ndarray and array.dtype == dtype and array.flags.carray
    return np.asarray(array) if fits else np.array(array, dtype, order="C")
