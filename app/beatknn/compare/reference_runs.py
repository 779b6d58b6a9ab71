"""Runs a reference method on a dataset's folds. It is tuned inside each training fold, and sees no test label."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from beatknn.compare import references
from beatknn.compare.references import INNER_FOLDS, MOST_ROUNDS, REFERENCES, Reference, Size
from beatknn.errors import InputError, UndefinedMetricError
from beatknn.knn.order import first_seen, row_rank
from beatknn.metrics import Metric, MetricName, TestRows, get_metric
from beatknn.problem import MAX_CONFIDENCES, Bools, Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

ONE_SHARD_SECONDS = 10.0
_ROUNDS_WITHOUT_VALIDATION = 100

Options = dict[str, Any]


class FittedReference:
    """A reference method with fixed options, fitted on `train`. `held` is for a trial to validate on."""

    def __init__(
        self, reference: Reference, options: Options, train: Problem, metric: Metric, seed: int, held: Problem | None
    ) -> None:
        self._metric, self._n_classes = metric, train.n_classes
        self._encoder = references.Encoder(train, reference.most_levels, keeps_gaps=reference.boosts)
        # Classes are coded by first appearance, so that their names cannot break a tie.
        self._classes = (
            train.labels[np.unique(first_seen(train.labels), return_index=True)[1]] if train.n_classes else None
        )
        self._centre, spread = references.centre_and_spread(train.y)
        self._spread = spread or 1.0
        training = references.Training(*self._coded(train), metric, seed, self._coded(held) if held else None)
        learns = training.X.width > 0 and train.y.min() < train.y.max() and reference.fit is not references.constant
        self.model = reference.fit(training, **options) if learns else references.constant(training)
        sizes = np.bincount(training.y.astype(np.int64)) if train.n_classes and learns else np.ones(1)
        self._class_weights = metric.class_weights(sizes)

    def _coded(self, rows: Problem) -> tuple[references.Design, Floats]:
        """Rows of a class that training lacks are left out: no method can be validated on them."""
        if self._classes is None:
            return self._encoder.design(rows.X), (rows.y - self._centre) / self._spread
        code_of = np.full(self._n_classes, np.nan)
        code_of[self._classes] = np.arange(len(self._classes))
        known = np.isin(rows.labels, self._classes)
        return self._encoder.design(rows.X[known]), code_of[rows.labels[known]]

    def predict(self, X: Floats) -> tuple[Floats, Floats | None]:
        """The predictions, and any confidences."""
        found = self.model(self._encoder.design(X))
        if self._classes is None:
            return self._centre + self._spread * found, None
        if found.ndim == 1:
            if not self._metric.needs_confidences:
                return self._classes[found.astype(np.int64)].astype(np.float64), None
            found = np.eye(len(self._classes))[found.astype(np.int64)]
        confidences = np.zeros((len(X), self._n_classes))
        confidences[:, self._classes] = found
        return self._classes[(found * self._class_weights).argmax(axis=1)].astype(np.float64), confidences


@dataclass(frozen=True)
class Tuner:
    """Chooses a method's options from training rows. They are in row-rank order, so the first ones are a sample."""

    reference: Reference
    metric: Metric
    seed: int
    before_a_fit: Callable[[], None] = lambda: None

    def fit(self, train: Problem) -> FittedReference:
        options = self.reference.candidates(self.seed)[0]
        if self.reference.space:
            sample = train.take(np.arange(min(train.n_rows, self.reference.tuning_rows)))
            options = self._by_loss(sample, train) if self.reference.boosts else self._by_metric(sample)
        return self._fit(options, train)

    def _fit(self, options: Options, train: Problem, held: Problem | None = None) -> FittedReference:
        self.before_a_fit()
        return FittedReference(self.reference, options, train, self.metric, self.seed, held)

    def _splits(self, rows: Problem) -> Iterator[tuple[Problem, Problem]]:
        """The training and the held-out rows of each inner fold that can be used."""
        folds = _inner_folds(rows)
        for split in folds.splits()[-1 if self.reference.holds_out(rows.n_rows) else 0 :]:
            train, held = rows.take(folds.train_mask(*split)), rows.take(folds.test_mask(*split))
            if train.n_rows and (not rows.n_classes or np.isin(held.y, train.y).any()):
                yield train, held

    def _by_metric(self, sample: Problem) -> Options:
        candidates, splits = self.reference.candidates(self.seed), list(self._splits(sample))

        def score(options: Options) -> float:
            answers = [self._fit(options, train, held).predict(held.X) for train, held in splits]
            values, truth = np.concatenate([one[0] for one in answers]), np.concatenate([h.y for _, h in splits])
            given = [one[1] for one in answers if one[1] is not None]
            confidences = np.concatenate(given) if self.metric.needs_confidences else None
            return self.metric.sign * self.metric.score(TestRows(truth, values, confidences, sample.positive_class))

        try:
            return max(candidates, key=score) if splits else candidates[0]
        except UndefinedMetricError:  # the sample lacks the class that the metric is about
            return candidates[0]

    def _by_loss(self, sample: Problem, train: Problem) -> Options:
        """The trial with the lowest validation loss, and the rounds at which it had that loss."""
        candidates, splits = self.reference.candidates(self.seed), list(self._splits(sample))
        trials = [self._stop_early(options, splits) for options in candidates]
        best = int(np.argmin([loss for loss, _ in trials]))
        rounds = trials[best][1]
        if train.n_rows > sample.n_rows:
            rounds = self._stop_early(candidates[best], list(self._splits(train)))[1]
        return candidates[best] | {"rounds": rounds}

    def _stop_early(self, options: Options, splits: list[tuple[Problem, Problem]]) -> tuple[float, int]:
        fitted = (self._fit(options | {"rounds": MOST_ROUNDS}, train, held).model for train, held in splits)
        curves = [model.losses for model in fitted if isinstance(model, references.Boosted) and model.losses]
        if not curves:
            return np.inf, _ROUNDS_WITHOUT_VALIDATION
        # The last fit has half as many rows again, which bear more rounds.
        rounds = round(1.2 * geometric_mean([int(np.argmin(curve)) + 1 for curve in curves]))
        return sum(map(min, curves)), min(rounds, MOST_ROUNDS)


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


def fit_seconds(reference: Reference, size: Size) -> float:
    """The estimated core-seconds of tuning, fitting and predicting one fold."""

    def once(s: Size) -> float:
        return 1e-3 + (s.n + s.m) * (s.d + s.c) * 1e-7 + reference.seconds(s)

    def trial(rows: int) -> float:
        inner = replace(size, n=rows - rows // INNER_FOLDS, m=rows // INNER_FOLDS, trial=True)
        return once(inner) * (1 if reference.holds_out(rows) else INNER_FOLDS)

    tuning = reference.trials * trial(min(size.n, reference.tuning_rows)) if reference.space else 0
    stopping = trial(size.n) if reference.boosts and size.n > reference.tuning_rows else 0
    return once(size) + tuning + stopping


def _width(reference: Reference, problem: Problem) -> int:
    """At most so many columns reach the method."""
    if reference.boosts:
        return problem.n_features
    levels = np.minimum(problem.X[:, problem.nominal].max(axis=0) + 1, reference.most_levels) + 1
    return int(np.count_nonzero(~problem.nominal) + levels.sum())


@dataclass(frozen=True, eq=False)
class ReferenceResult:
    predictions: Predictions
    fit_seconds: float
    """Core-seconds of tuning and fitting, as the mean over the folds."""
    predict_seconds: float
    library: str
    """Its name and version, on the worker."""


class ReferenceRun:
    """`Staged[ReferenceResult]`: one shard if the method is cheap on this data, else one a fold."""

    def __init__(self, name: str, problem: Problem, folds: Folds, *, metric: MetricName, seed: int = 0) -> None:
        known = REFERENCES[problem.task]
        if name not in known:
            raise InputError(f"{name!r} is no reference method for {problem.task}. Use: {', '.join(known)}.")
        self._reference, self._problem, self._folds = known[name], problem, folds
        self._metric, self._seed = get_metric(metric), seed
        self._keeps_confidences = folds.fold_of.size * problem.n_classes <= MAX_CONFIDENCES

        splits, width = folds.splits(), _width(self._reference, problem)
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

    def _ranked(self, mask: Bools) -> Ints:
        return np.asarray(self._by_rank[mask[self._by_rank]])

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        # The limit on threads reaches only libraries that are loaded, and OpenMP's holds only for this thread.
        for module in "sklearn.ensemble", self._reference.package:
            import_module(module)
        # On small data, checking our own arguments would take longer than the fits.
        unchecked = import_module("sklearn").config_context(assume_finite=True, skip_parameter_validation=True)
        splits, arrays = self._shards[index], dict[str, Any]()
        with threadpool_limits(1), references.quiet(), unchecked:
            for done, (repeat, fold) in enumerate(splits):
                train, test = (
                    self._ranked(mask(repeat, fold)) for mask in (self._folds.train_mask, self._folds.test_mask)
                )
                tuner = Tuner(self._reference, self._metric, self._seed % 2**32, partial(tick, done / len(splits)))
                started = time.thread_time()
                fitted = tuner.fit(self._problem.take(train))
                was_fitted = time.thread_time()
                values, confidences = fitted.predict(self._problem.X[test])
                arrays[f"seconds_{repeat}_{fold}"] = np.diff([started, was_fitted, time.thread_time()])
                file_order = np.argsort(test)
                arrays[f"values_{repeat}_{fold}"] = values[file_order]
                if confidences is not None and self._keeps_confidences:
                    arrays[f"confidences_{repeat}_{fold}"] = confidences[file_order]
        return arrays

    def finish(self, outputs: Outputs) -> ReferenceResult:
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
        seconds = np.mean([arrays[f"seconds_{repeat}_{fold}"] for repeat, fold in splits], axis=0).tolist()
        return ReferenceResult(Predictions(values, confidences), seconds[0], seconds[1], self._reference.library())
