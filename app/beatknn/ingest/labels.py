"""Cells as categories, and when two spellings are one."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.raw import Cells, as_ints, joined, tidy
from beatknn.problem import Bools, Ints

TARGET_NAME = re.compile(r"class(es)?|label|target|y|outcome|response|category|species", re.IGNORECASE)
# A leading zero marks a code, and 01 is not 1. In 1,000 the comma may not be a decimal mark.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{0,30}|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,3})?")
# C4.5's files end a row with a full stop, which a comment after a bar may follow.
ROW_ENDING = r"\. ?\|.*$"


def number_key(label: str) -> str:
    """A key that is equal for 1, 1.0 and +1."""
    if not _NUMBER.fullmatch(label):
        return label
    numerator, denominator = Decimal(label.replace(",", ".")).as_integer_ratio()
    return f"\0{numerator}/{denominator}"


def spacing_key(label: str) -> str:
    """A key that is equal for spellings that differ only in spacing or the writing of a number."""
    return number_key(" ".join(label.split()))


def loose_key(label: str) -> str:
    """A key that is equal for spellings that differ only in case, spaces or the writing of a number."""
    key = spacing_key(label)
    return key.casefold().replace(" ", "") if re.search(r"[^\W\d]", key) else key


def without_ending(label: str) -> str:
    """The label without C4.5's ending: `>50K.` and `>50K.|12` are `>50K`."""
    return re.sub(rf"{ROW_ENDING}|\.$", "", label).strip() or label


@dataclass(frozen=True)
class Categories:
    """A column as its distinct values, and each row's position among them."""

    levels: tuple[str, ...]
    """Sorted."""
    codes: Ints
    """`len(levels)` where the cell is missing."""

    @classmethod
    def of(cls, cells: Cells, missing: Bools) -> "Categories":
        encoded = joined(cells.filter(~missing)).dictionary_encode()
        texts = [tidy(text) for text in encoded.dictionary.to_pylist()]
        codes = np.full(len(missing), len(texts))
        codes[~missing] = as_ints(encoded.indices)
        return cls(tuple(texts), codes)._renamed(texts)

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.levels) + 1)[:-1]

    def _renamed(self, names: Sequence[str]) -> "Categories":
        levels = sorted(set(names))
        code_of = {level: code for code, level in enumerate(levels)}
        recoded = np.array([*(code_of[name] for name in names), len(levels)], np.int64)
        return Categories(tuple(levels), recoded[self.codes])

    def variants(self, key: Callable[[str], str]) -> list[dict[str, int]]:
        """Spellings that share a key, with their rows, the commonest first."""
        groups: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for level, count in zip(self.levels, self.counts.tolist(), strict=True):
            groups[key(level)].append((level, count))
        return [
            dict(sorted(group, key=lambda entry: (-entry[1], len(entry[0]))))
            for group in groups.values()
            if len(group) > 1
        ]

    def merged(self, key: Callable[[str], str]) -> "Categories":
        """Levels that share a key become one, under the commonest spelling."""
        commonest = {level: next(iter(group)) for group in self.variants(key) for level in group}
        return self._renamed([commonest.get(level, level) for level in self.levels]) if commonest else self


def look_up(cells: Cells, levels: Sequence[str]) -> Ints:
    """Each cell's position in `levels`, or -1. Another spelling counts if it fits one level only."""
    encoded = pc.dictionary_encode(joined(cells))
    texts = [tidy(text) for text in encoded.dictionary.to_pylist()]
    found = np.full(len(texts), -1)
    keys: tuple[Callable[[str], str], ...] = (
        str,
        spacing_key,
        lambda label: spacing_key(without_ending(label)),
        lambda label: loose_key(without_ending(label)),
    )
    for key in keys:
        unknown = np.flatnonzero(found < 0)
        if not len(unknown):
            break
        code_of: dict[str, int] = {}
        for code, level in enumerate(map(key, levels)):
            code_of[level] = -1 if level in code_of else code
        found[unknown] = [code_of.get(key(texts[at]), -1) for at in unknown]
    return found[as_ints(encoded.indices)]
