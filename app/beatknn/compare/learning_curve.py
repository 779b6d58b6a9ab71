"""Tuned k-NN's learning curve: its score when it is fitted on a part of each training fold.

Every point is scored on the dataset's own test rows, so the points can be compared as two methods are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beatknn.compare.paired import compare
from beatknn.compare.scores import score_with_interval
from beatknn.knn.grid import plan
from beatknn.knn.order import first_seen, random_stream, row_rank
from beatknn.knn.protocols import Protocol
from beatknn.metrics import METRICS, MetricName
from beatknn.problem import Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick, estimated_seconds

SHARES = (1 / 8, 1 / 4, 1 / 2)
_FEWEST_UNITS = 3
"""The rows, or groups, that the smallest part keeps if the training fold has them."""
_LARGEST_HALF = 0.8
"""Whole groups can make the half so large a share of the rows that the last step says nothing."""


@dataclass(frozen=True)
class Point:
    share: float
    """Of each training fold."""
    rows: int
    """The mean size of those parts."""
    score: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class LearningCurve:
    points: list[Point]
    summary: str
    """Whether more rows would help."""


class Fitted(NamedTuple):
    """The out-of-fold predictions at one share."""

    share: float
    rows: int
    predictions: Predictions


class _PartialFit(NamedTuple):
    split: int
    share: float
    seconds: float


class PartialFits:
    """Fits a protocol's gold standard on each share of each training fold. Run it with `staged.run_here`."""

    def __init__(
        self,
        protocol: Protocol,
        problem: Problem,
        folds: Folds,
        *,
        metric: MetricName,
        seed: int = 0,
        shares: Sequence[float] = SHARES,
    ) -> None:
        self._protocol, self._problem, self._folds = protocol, problem, folds
        self._metric, self._seed, self._shares, self._splits = METRICS[metric], seed, shares, folds.splits()
        one_fit = estimated_seconds(protocol.cross_validate(problem, folds, metric=metric)) / (len(self._splits) + 1)
        # A fit has fixed costs too, which matter most on few rows.
        pieces = [_PartialFit(at, share, one_fit * share**0.7) for at in range(len(self._splits)) for share in shares]
        self._shards = plan.pack(pieces, None)

    @property
    def stages(self) -> list[list[float]]:
        return [[sum(piece.seconds for piece in shard) for shard in self._shards]]

    @property
    def output_bytes(self) -> int:
        columns = 1 + self._problem.n_classes * self._metric.needs_confidences
        return 8 * columns * len(self._shares) * int(np.count_nonzero(self._folds.tested))

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        output, pieces = Arrays(), self._shards[index]
        for done, piece in enumerate(pieces):
            tick(done / len(pieces))
            split = self._splits[piece.split]
            training, tested = (
                np.flatnonzero(mask(*split)) for mask in (self._folds.train_mask, self._folds.test_mask)
            )
            part = training[part_of(self._arranged.take(training), piece.share, self._seed)]
            rows = np.r_[part, tested]
            values, confidences = self._protocol.predict_split(
                self._arranged.take(rows), np.arange(len(rows)) >= len(part), metric=self._metric.name, seed=self._seed
            )
            output |= {f"{done}.values": values, f"{done}.rows": np.array(len(part))}
            if self._metric.needs_confidences and confidences is not None:
                output[f"{done}.confidences"] = confidences
        return output

    def finish(self, outputs: Outputs) -> list[Fitted]:
        shape = (len(self._shares), *self._folds.fold_of.shape)
        values, rows = np.full(shape, np.nan), np.zeros(len(self._shares))
        confidences = np.full((*shape, self._problem.n_classes), np.nan) if self._metric.needs_confidences else None
        for index, pieces in enumerate(self._shards):
            output = outputs(0, index)
            for done, piece in enumerate(pieces):
                at, (repeat, fold) = self._shares.index(piece.share), self._splits[piece.split]
                tested = self._folds.test_mask(repeat, fold)
                values[at, repeat, tested] = output[f"{done}.values"]
                rows[at] += output[f"{done}.rows"] / len(self._splits)
                if confidences is not None:
                    confidences[at, repeat, tested] = output[f"{done}.confidences"]
        return [
            Fitted(share, round(rows[at]), Predictions(values[at], None if confidences is None else confidences[at]))
            for at, share in enumerate(self._shares)
        ]

    @cached_property
    def _arranged(self) -> Problem:
        return self._protocol.arrange(self._problem, self._folds)


def part_of(training: Problem, share: float, seed: int) -> Ints:
    """The rows of a smaller study, in row rank: the latest of a series, or else whole groups from every class.

    A smaller part lies within each larger one.
    """
    order = np.argsort(row_rank(training, seed))
    if training.times is not None:
        count = max(int(np.ceil(share * training.n_rows)), _FEWEST_UNITS)
        return order[np.sort(np.argsort(-training.times[order], kind="stable")[:count])]
    unit_of = np.arange(training.n_rows)
    if training.groups is not None:
        # Large groups tend to be seen first, and would overfill the small parts.
        seen = first_seen(training.groups[order])
        unit_of = random_stream(seed, 1).permutation(int(seen.max()) + 1)[seen]
    first_rows = order[np.unique(unit_of, return_index=True)[1]]
    strata = training.labels[first_rows] if training.n_classes else np.zeros_like(first_rows)
    sizes = np.bincount(strata)
    place = np.argsort(np.argsort(strata, kind="stable")) - (sizes.cumsum() - sizes)[strata]
    kept = (place < share * sizes[strata]) | (np.arange(len(strata)) < _FEWEST_UNITS)
    return np.asarray(order[kept[unit_of]])


def learning_curve(
    problem: Problem, folds: Folds, fits: Sequence[Fitted], metric: MetricName, *, test: str
) -> LearningCurve:
    """`fits` end with half and all of each training fold."""
    points = [
        Point(fit.share, fit.rows, *score_with_interval(problem, folds, fit.predictions, metric, test=test))
        for fit in fits
    ]
    half, whole = fits[-2:]
    if half.rows > _LARGEST_HALF * whole.rows:
        units = "rows" if problem.groups is None else "groups"
        return LearningCurve(points, f"There are too few {units} to tell whether more would help.")
    record = METRICS[metric]
    found = compare(problem, folds, whole.predictions, half.predictions, metric, test=test, against_knn=False)
    opening = {
        "better": "More rows would probably help",
        "inconclusive": "These data cannot tell whether more rows would help",
    }.get(found.verdict, "More rows would probably help little")
    figures = (
        f"from {half.rows:,} training rows to {whole.rows:,}, {record.label} goes from "
        f"{record.format(found.baseline_score)} to {record.format(found.score)}"
    )
    if found.interval:
        change, low, high = map(record.format_difference, (found.difference, *found.interval))
        figures += f", {record.describe_difference(change)} (95% interval {low} to {high})"
    return LearningCurve(points, f"{opening}: {figures}.")
