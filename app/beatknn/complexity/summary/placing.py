"""One dataset's measures among those of others."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from beatknn.complexity.measures.registry import MEASURES, Measure
from beatknn.complexity.summary.wording import counted
from beatknn.errors import InputError

Flat = Mapping[str, float]
"""Figures by "family.key", as `flatten` gives them."""


@dataclass(frozen=True)
class Placement:
    """Where one measure of a dataset stands among those of other datasets."""

    value: float | None
    """None if only its logarithm fits a float."""
    harder_than: int
    easier_than: int
    among: int
    """The other datasets that it can be compared with."""
    text: str


@dataclass(frozen=True)
class Ranked:
    """One dataset's place in a ranking."""

    rank: int
    """1 is the easiest. Equal values share a rank."""
    dataset: str
    value: float | None


@dataclass(frozen=True)
class DatasetRanking:
    """Datasets in order of one measure, with a warning if their values are not comparable."""

    entries: list[Ranked]
    warning: str | None


def flatten(summary: Mapping[str, Any]) -> dict[str, float]:
    """A summary's single numbers under names such as "lorena2019.N3", without the nulls. A flat dict stays as it is."""
    flat = dict(summary)
    for group in ("sanchez2007", "lorena2019", "log10", "data"):
        flat |= {f"{group}.{key}": value for key, value in summary.get(group, {}).items()}
    return {name: value for name, value in flat.items() if isinstance(value, int | float)}


def place(flat: Flat, others: Iterable[Flat]) -> dict[str, Placement]:
    """For each measure of a dataset, how many of the others are easier and harder.

    Volumes are compared only between datasets with as many features.
    """
    placements, peers = {}, list(others)
    for measure in MEASURES.values():
        own = _hardness(measure, flat)
        if own is None:
            continue
        alike = [other for other in peers if _dimension(measure, other) == _dimension(measure, flat)]
        theirs = [value for other in alike if (value := _hardness(measure, other)) is not None]
        harder, easier = sum(own > value for value in theirs), sum(own < value for value in theirs)
        text = _in_words(harder, easier, len(theirs), "" if measure.comparable else " of the same dimension")
        placements[measure.name] = Placement(flat.get(measure.name), harder, easier, len(theirs), text)
    return placements


def rank_datasets(name: str, datasets: Mapping[str, Flat]) -> DatasetRanking:
    """The datasets that have this measure, easiest first, as in Table 2 of Sánchez et al."""
    measure = MEASURES.get(name)
    if measure is None or measure.by_class:
        known = ", ".join(each.name for each in MEASURES.values() if not each.by_class)
        raise InputError(f"Datasets cannot be ranked by {name!r}. Choose one of {known}.")
    hardness = {key: value for key, flat in datasets.items() if (value := _hardness(measure, flat)) is not None}
    entries: list[Ranked] = []
    for position, dataset in enumerate(sorted(hardness, key=lambda key: (hardness[key], key)), start=1):
        tied = entries and hardness[entries[-1].dataset] == hardness[dataset]
        entries.append(Ranked(entries[-1].rank if tied else position, dataset, datasets[dataset].get(name)))
    warning = None
    if len({_dimension(measure, datasets[dataset]) for dataset in hardness}) > 1:
        warning = (
            f"{measure.key} is a product over the features, and these datasets differ in how many they have: "
            "this order says more about their dimension than about their difficulty."
        )
    return DatasetRanking(entries, warning)


def _hardness(measure: Measure, flat: Flat) -> float | None:
    """A number that grows with the difficulty."""
    value = flat.get(measure.name)
    if measure.logarithmic:
        value = flat.get(f"log10.{measure.key}") if value is None else math.log10(value) if value else -math.inf
    if value is None:
        return None
    return value if measure.harder == "higher" else -value


def _dimension(measure: Measure, flat: Flat) -> tuple[float | None, ...]:
    return () if measure.comparable else (flat.get("data.features"), flat.get("data.numeric_features"))


def _in_words(harder: int, easier: int, among: int, which: str) -> str:
    if not among:
        return f"no other dataset{which} to compare with"
    others = f"the {counted(among, 'other dataset')}{which}" if among > 1 else f"the other dataset{which}"
    if not harder and not easier:
        return f"the same as {others}"
    word, count = ("harder", harder) if harder >= easier else ("easier", easier)
    return f"{word} than {others}" if count == among else f"{word} than {count:,} of {others}"
