"""Counts, shares and lists as they stand in a sentence."""

from collections.abc import Iterable
from itertools import islice


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few, for a message: `a, b, …`."""
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", …" if len(first) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def percent(share: float) -> str:
    """A share as a percentage that is never rounded to 0% or 100%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def with_and(items: Iterable[str]) -> str:
    """All of them, as `a, b and c`. Semicolons part them if one of them has a comma or an "and"."""
    *others, last = items
    if others and any("," in item or " and " in item for item in (*others, last)):
        return f"{'; '.join(others)}; and {last}"
    return f"{', '.join(others)} and {last}" if others else last
