"""A reference method on every fold of a dataset, cut into shards."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from beatknn.compare.references import catalogue
from beatknn.compare.references.catalogue import (
    REFERENCES,
    Design,
    Reference,
    Size,
    centre_and_spread,
    design_width,
    designs,
    quiet,
)
from beatknn.errors import InputError, UndefinedMetricError
from beatknn.knn.grid.tuning import MAX_CONFIDENCES
from beatknn.knn.order import first_seen, row_rank
from beatknn.metrics import Metric, MetricName, TestRows, get_metric
from beatknn.problem import Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

# One reference method on one training fold: preprocessing, tuning and the prediction.

INNER_FOLDS = 3
MAX_TUNING_ROWS = 2000


def fit_and_predict(
    reference: Reference, train: Problem, test_X: Floats, metric: Metric, seed: int
) -> tuple[Floats, Floats | None]:
    """Predictions and any confidences. `train` is in row-rank order, so its first rows are a sample."""
    sample = train.take(np.arange(min(train.n_rows, MAX_TUNING_ROWS)))
    options = _best_options(reference, sample, metric, seed)
    return _predict(reference, options, train, designs(train, test_X), metric, seed)


def fit_seconds(reference: Reference, size: Size) -> float:
    def once(s: Size) -> float:
        return 1e-3 + (s.n + s.m) * (s.d + s.c) * 1e-7 + reference.seconds(s)

    if not reference.tuned:
        return once(size)
    rows = min(size.n, MAX_TUNING_ROWS)
    inner = replace(size, n=rows - rows // INNER_FOLDS, m=rows // INNER_FOLDS)
    return once(size) + INNER_FOLDS * len(reference.candidates) * once(inner)


def _inner_folds(sample: Problem) -> Folds:
    """They keep what the outer folds keep: the order of time, whole groups, or the classes' shares."""
    if sample.times is not None:
        earlier = np.sort(sample.times).searchsorted(sample.times)
        blocks = np.unique(earlier * (INNER_FOLDS + 1) // sample.n_rows, return_inverse=True)[1]
        return Folds(blocks[None] - 1, forward=True)
    if sample.groups is not None:
        return Folds(first_seen(sample.groups)[None] % INNER_FOLDS)
    strata = first_seen(sample.labels) if sample.n_classes else np.zeros(sample.n_rows)
    return Folds(np.argsort(np.argsort(strata, kind="stable"))[None] % INNER_FOLDS)


def _best_options(reference: Reference, sample: Problem, metric: Metric, seed: int) -> Mapping[str, float]:
    if not reference.tuned or (folds := _inner_folds(sample)).n_folds < (1 if folds.forward else 2):
        return reference.candidates[0]
    values = np.empty((len(reference.candidates), sample.n_rows))
    confidences = np.empty((*values.shape, sample.n_classes if metric.needs_confidences else 0))
    for split in folds.splits():
        train, held = sample.take(folds.train_mask(*split)), folds.test_mask(*split)
        pair = designs(train, sample.X[held])
        for place, options in enumerate(reference.candidates):
            values[place, held], given = _predict(reference, options, train, pair, metric, seed)
            if metric.needs_confidences:
                confidences[place, held] = given
    tested = folds.tested[0]
    try:
        scores = [
            metric.score(TestRows(sample.y[tested], predicted[tested], confidence[tested], sample.positive_class))
            for predicted, confidence in zip(values, confidences, strict=True)
        ]
    except UndefinedMetricError:  # the sample lacks the class that the metric is about
        return reference.candidates[0]
    return reference.candidates[int(np.argmax(metric.sign * np.array(scores)))]


def _predict(
    reference: Reference,
    options: Mapping[str, float],
    train: Problem,
    pair: tuple[Design, Design],
    metric: Metric,
    seed: int,
) -> tuple[Floats, Floats | None]:
    design, test = pair
    has_signal = design.width > 0 and train.y.min() < train.y.max()

    def answer(y: Floats) -> Floats:
        fit = catalogue.Fit(design, y, test, metric, seed)
        return reference.model(fit, **options) if has_signal else catalogue.constant(fit)

    if not train.n_classes:
        centre, spread = centre_and_spread(train.y)
        return centre + spread * answer((train.y - centre) / (spread or 1.0)), None

    # Coded afresh, so that the names of the classes cannot break a tie.
    codes = first_seen(train.labels)
    classes = train.labels[np.unique(codes, return_index=True)[1]]
    found = answer(codes.astype(np.float64))
    if found.ndim == 1:
        if not metric.needs_confidences:
            return classes[found.astype(np.int64)].astype(np.float64), None
        found = (found[:, None] == np.arange(len(classes))).astype(np.float64)
    support = found
    if has_signal and reference.model is not catalogue.constant:
        support = found / np.bincount(codes) ** metric.class_balance
    confidences = np.zeros((len(test), train.n_classes))
    confidences[:, classes] = found
    return classes[support.argmax(axis=1)].astype(np.float64), confidences


# A reference method on every fold of a dataset, cut into shards.

ONE_SHARD_SECONDS = 10.0


class ReferenceRun:
    """`Staged[Predictions]`: one shard if the method is cheap on this data, else one a fold."""

    def __init__(self, name: str, problem: Problem, folds: Folds, *, metric: MetricName, seed: int = 0) -> None:
        known = REFERENCES[problem.task]
        if name not in known:
            raise InputError(f"{name!r} is no reference method for {problem.task}. Use: {', '.join(known)}.")
        self._reference, self._problem, self._folds = known[name], problem, folds
        self._metric, self._seed = get_metric(metric), seed
        self._keeps_confidences = folds.fold_of.size * problem.n_classes <= MAX_CONFIDENCES

        splits, width = folds.splits(), design_width(problem)
        sizes = [(int(folds.train_mask(*split).sum()), int(folds.test_mask(*split).sum())) for split in splits]
        wanted = self._metric.needs_confidences
        costs = [fit_seconds(self._reference, Size(n, m, width, problem.n_classes, wanted)) for n, m in sizes]
        together = sum(costs) <= ONE_SHARD_SECONDS
        self._shards = [splits] if together else [[split] for split in splits]
        self._costs = [sum(costs)] if together else costs

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        return [self._costs]

    @cached_property
    def _by_rank(self) -> Ints:
        return np.argsort(row_rank(self._problem, self._seed, self._folds))

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        # The limit reaches only libraries that are loaded, and OpenMP's holds only for this thread.
        import_module("sklearn.ensemble")
        # On small data, checking our own arguments would take longer than the fits.
        unchecked = import_module("sklearn").config_context(assume_finite=True, skip_parameter_validation=True)
        splits, arrays = self._shards[index], {}
        with threadpool_limits(1), quiet(), unchecked:
            for done, (repeat, fold) in enumerate(splits):
                tick(done / len(splits))
                train = self._problem.take(self._by_rank[self._folds.train_mask(repeat, fold)[self._by_rank]])
                test = self._by_rank[self._folds.test_mask(repeat, fold)[self._by_rank]]
                values, confidences = fit_and_predict(
                    self._reference, train, self._problem.X[test], self._metric, self._seed % 2**32
                )
                file_order = np.argsort(test)
                arrays[f"values_{repeat}_{fold}"] = values[file_order]
                if confidences is not None and self._keeps_confidences:
                    arrays[f"confidences_{repeat}_{fold}"] = confidences[file_order]
        return arrays

    def finish(self, outputs: Outputs) -> Predictions:
        arrays = {key: value for i in range(len(self._shards)) for key, value in outputs(0, i).items()}
        shape, splits = self._folds.fold_of.shape, self._folds.splits()
        values, confidences = np.full(shape, np.nan), None
        if all(f"confidences_{repeat}_{fold}" in arrays for repeat, fold in splits):
            confidences = np.full((*shape, self._problem.n_classes), np.nan)
        for repeat, fold in splits:
            test = self._folds.test_mask(repeat, fold)
            values[repeat, test] = arrays[f"values_{repeat}_{fold}"]
            if confidences is not None:
                confidences[repeat, test] = arrays[f"confidences_{repeat}_{fold}"]
        return Predictions(values, confidences)
