"""How this package's kernels are compiled."""

import zlib
from pathlib import Path

from beatknn.jit import Function, kernel
from beatknn.knn import lanes

_FILES = [Path(lanes.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references.

    numba's cache watches only the file that a kernel is in, but these take in code from other files. So they
    are cached under a name that changes with any file of the package.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"
    return kernel(_nrt=False)(function)
