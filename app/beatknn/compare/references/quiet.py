"""Silence warnings on one thread. `warnings.catch_warnings` would swap every thread's filters."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

FILTERS_IN_USE = threading.RLock()
"""Held around code that clears and rebuilds the process's filters, as scikit-learn's ensembles do."""

_thread = threading.local()


class _MatchesOnQuietThreads(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return bool(getattr(_thread, "quiet", False))


class _AnyWarningHere(Warning, metaclass=_MatchesOnQuietThreads):
    """As a filter's category: every warning of a thread within `quiet`, and no other."""


@contextmanager
def quiet() -> Iterator[None]:
    if not any(entry[2] is _AnyWarningHere for entry in warnings.filters):
        warnings.simplefilter("ignore", _AnyWarningHere)
    _thread.quiet = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _thread.quiet = False
