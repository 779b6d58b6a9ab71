"""For a small table, a local command spends most of its time on imports. This shortens them."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


@contextmanager
def quick_imports() -> Iterator[None]:
    """Imports make many objects and no garbage, so the collector is spared searching them, now and at exit."""
    gc.disable()
    try:
        _start_arrow_without_pandas()
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def _start_arrow_without_pandas() -> None:
    """Arrow imports pandas on its first array, only to ask whether it was given a Series. No reader gives it one."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
