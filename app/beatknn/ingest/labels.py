"""Cells as categories."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.raw import Cells, as_ints, joined, tidy
from beatknn.problem import Bools, Ints
from beatknn.spelling import find_levels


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
    return find_levels([tidy(text) for text in encoded.dictionary.to_pylist()], levels)[as_ints(encoded.indices)]
