"""Users' names, made fit for a chart."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate


def _fitting(text: str, room: int) -> int:
    """How many of the first characters fit in the room of so many Latin letters. Chinese takes two each."""
    widths = accumulate(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
    return sum(width <= room for width in widths)


def _one_line(text: str) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    # A legend passes over labels that start with an underscore.
    return " " + line if line.startswith("_") else line


def _shortened(line: str, longest: int) -> str:
    if _fitting(line, longest) == len(line):
        return line
    end = len(line) - _fitting(line[::-1], longest // 3)
    return f"{line[: _fitting(line, longest - longest // 3 - 1)]}…{line[end:]}"


def label(text: str, longest: int = 32) -> str:
    """One printable line. A long one loses its middle, since versions of a method differ at the end."""
    return _shortened(_one_line(text), longest)


def labels(texts: Sequence[str], longest: int = 32) -> list[str]:
    """A `label` for each text. Long texts that would become alike show the part in which they differ."""
    lines = [_one_line(text) for text in texts]
    alike = defaultdict(set)
    for line in lines:
        alike[_shortened(line, longest)].add(line)
    shown: dict[str, str] = {}
    for short, group in alike.items():
        shown |= _told_apart(sorted(group), longest) if len(group) > 1 else {group.pop(): short}
    return [shown[line] for line in lines]


def _told_apart(lines: list[str], longest: int) -> dict[str, str]:
    head = lines[0][: _fitting(lines[0], longest // 3)]
    start = max(len(os.path.commonprefix(lines)) - longest // 8, len(head))  # noqa: RUF071
    shown = [f"{head}…{_shortened(line[start:], longest - longest // 3 - 1)}" for line in lines]
    if len(set(shown)) < len(shown):
        shown = [f"{text} ({number})" for number, text in enumerate(shown, 1)]
    return dict(zip(lines, shown, strict=True))
