"""Tables 1 and 2 of Sánchez et al. (2007), as published and as measured here, in Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from beatknn.complexity import rank_datasets
from beatknn.complexity.experiment.trial import TrialResult


@dataclass(frozen=True)
class RealSet:
    file: str
    shape: tuple[int, int]
    """Rows and features."""
    published: TrialResult
    smaller_class_first: bool = False
    """The paper does not name its classes. Its accuracies by class show which one is class 1."""


REAL_SETS = {
    "Cancer": RealSet(
        "wbc_683.csv",
        (683, 9),
        TrialResult(1.38, 0.04, 0.22, 2.9e4, 6, 5, 1.61, 96.10, 95.49, 97.22, 97.07, 96.24, 98.61),
    ),
    "German": RealSet(
        "german_numeric.csv",
        (1000, 24),
        TrialResult(0.03, 0.77, 0.82, 3.4e5, 76, 133, 20.90, 64.67, 70.48, 51.11, 70.67, 90.48, 51.11),
    ),
    "Phoneme": RealSet(
        "phoneme.csv",
        (5404, 5),
        TrialResult(0.08, 0.25, 0.09, 0.02, 270, 194, 8.59, 88.71, 77.68, 93.28, 88.71, 77.68, 93.28),
        smaller_class_first=True,
    ),
}

Readings = Mapping[str, Mapping[str, TrialResult]]
"""Outcomes by reading (the paper's, or one of ours), then by dataset."""

_CELLS = {
    "F1": "{F1:.3g}",
    "F2": "{F2:.3g}",
    "N2": "{N2:.3g}",
    "D2": "{D2:.2g}",
    "D3 (1) (2)": "({D3_1:.0f}) ({D3_2:.0f})",
    "D3*": "{D3_star:.2f}",
    "NN (1) (2)": "{nn:.2f} ({nn_1:.2f}) ({nn_2:.2f})",
    "Best k-NN (1) (2)": "{best:.2f} ({best_1:.2f}) ({best_2:.2f})",
}
_RANKED = ("F1", "F2", "N2", "D2", "D3_star")


def cells(outcome: TrialResult) -> dict[str, str]:
    return {title: pattern.format(**asdict(outcome)) for title, pattern in _CELLS.items()}


def table_1(readings: Readings) -> str:
    lines = [
        [name, reading, *cells(outcomes[name]).values()] for name in REAL_SETS for reading, outcomes in readings.items()
    ]
    return markdown(["Data", "Reading", *_CELLS], lines)


def ranks(outcomes: Mapping[str, TrialResult]) -> dict[str, list[int]]:
    """For each dataset, its rank by each of Table 2's measures."""
    flat = {name: {f"sanchez2007.{key}": getattr(each, key) for key in _RANKED} for name, each in outcomes.items()}
    entries = [entry for key in _RANKED for entry in rank_datasets(f"sanchez2007.{key}", flat).entries]
    return {name: [entry.rank for entry in entries if entry.dataset == name] for name in outcomes}


def table_2(readings: Readings) -> str:
    ranked = {reading: ranks(outcomes) for reading, outcomes in readings.items()}
    lines = [[name, reading, *map(str, ranked[reading][name])] for name in REAL_SETS for reading in readings]
    return markdown(["Data", "Reading", *(key.replace("_star", "*") for key in _RANKED)], lines)


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [header, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
