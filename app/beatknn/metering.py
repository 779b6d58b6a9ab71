"""Counts the bytes of stored arrays that a request loads, so that the web layer can make large reads take turns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

SMALL_READ_BYTES = 8 * 2**20


@dataclass
class _Meter:
    when_large: Callable[[], None]
    sizes: dict[tuple[str, str], int] = field(default_factory=dict)


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(when_large: Callable[[], None]) -> Iterator[None]:
    """Inside, `when_large` is called before each load that takes the total past SMALL_READ_BYTES.

    It may wait, or raise. Threads that inherit this context, as the web framework's do, share the total.
    """
    token = _meter.set(_Meter(when_large))
    try:
        yield
    finally:
        _meter.reset(token)


def count(owner_id: str, name: str, size: int) -> None:
    """Counts a part of a dataset or a report, once. Call it before taking the memory, outside any session."""
    if meter := _meter.get():
        meter.sizes[owner_id, name] = size
        if sum(meter.sizes.values()) > SMALL_READ_BYTES:
            meter.when_large()


def count_as_large() -> None:
    """For work that is known to be large by other means than its loads."""
    if meter := _meter.get():
        meter.when_large()
