"""The one way kernels are compiled: cached on disk, serial, and without the GIL."""

import hashlib
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGES = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (beatknn[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(module: str) -> str:
    """The module's text, or nothing if this is not a module's name."""
    path = _PACKAGES.joinpath(*module.split("."))
    files = (path.with_suffix(".py"), path / "__init__.py")
    return next((file.read_text("utf-8") for file in files if file.is_file()), "")


@cache
def _imported_by(module: str) -> frozenset[str]:
    found = set()
    for parent, names in _IMPORT.findall(_source(module)):
        for name in re.findall(r"\w+", names):
            found.add(f"{parent}.{name}" if name.islower() and _source(f"{parent}.{name}") else parent)
    return frozenset(found)


@cache
def _source_digest(module: str) -> str:
    """A hash of the module and of every module of ours that it imports, however indirectly."""
    modules = {module}
    while more := {imported for each in modules for imported in _imported_by(each)} - modules:
        modules |= more
    return hashlib.sha256("\0".join(map(_source, sorted(modules))).encode()).hexdigest()


class _KernelCache(NullCache):  # type: ignore[misc]
    """One file for each compiled kernel, named after all that went into it.

    numba's own cache watches only the kernel's file, though constants and inlined code come from others too. It also
    imports the whole compiler to load a kernel, and fails if it can write nowhere. This one then compiles each time.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _file(self, signature: Any, codegen: Any) -> Path:
        module, name = self._function.__module__, self._function.__qualname__
        made_from = (_source_digest(module), numba.__version__, sys.version, codegen.magic_tuple(), signature)
        folder = numba.config.CACHE_DIR or user_cache_dir("beatknn", appauthor=False)
        return Path(folder, f"{module}.{name}-{hashlib.sha256(repr(made_from).encode()).hexdigest()[:24]}")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            stored = self._file(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(stored))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return  # it holds addresses of this process
        file = self._file(sig, cres.codegen)
        unfinished = file.with_name(secrets.token_hex(8))
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(serialize.dumps(cres._reduce()))
            unfinished.replace(file)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, keeping the function's type. Holding the GIL would starve a worker's heartbeat.

    A kernel that makes arrays of its own takes longer to compile and to load than one that is given them.
    """
    settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def decorate(function: Function) -> Function:
        compiled = numba.njit(**settings)(function)
        compiled._cache = _KernelCache(function)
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
