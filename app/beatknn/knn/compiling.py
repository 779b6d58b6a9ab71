"""How the kernels that are built from vector code are compiled."""

import zlib
from pathlib import Path

from beatknn.jit import Function, kernel

_HERE = Path(__file__).parent
_FILES = [_HERE / "lanes.py", _HERE / "votes.py", *sorted(_HERE.glob("search/*.py"))]
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references.

    numba's cache watches only the file that a kernel is in, but these take in code from other files. So they
    are cached under a name that changes with any of those.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"
    return kernel(_nrt=False)(function)
