"""How the kernels that are built from vector code are compiled."""

import zlib
from pathlib import Path

from beatknn.jit import Function, kernel

_KNN = Path(__file__).parents[1]
_FILES = [_KNN / "simd/vectors.py", _KNN / "voting/votes.py", *sorted(_KNN.glob("search/*.py"))]
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references.

    numba's cache watches only the file that a kernel is in, but these take in code from other files. So they
    are cached under a name that changes with any of those.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"
    # Inlined into other kernels: a call would copy every field of its named tuples.
    return kernel(_nrt=False, forceinline=True)(function)
