"""One reference method on one training fold: preprocessing, tuning and the prediction."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from beatknn.compare.references import models
from beatknn.compare.references.catalogue import Reference, Size
from beatknn.compare.references.design import Design, centre_and_spread, designs
from beatknn.errors import UndefinedMetricError
from beatknn.knn.order import first_seen
from beatknn.metrics import Metric, TestRows
from beatknn.problem import Floats, Folds, Problem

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
        fit = models.Fit(design, y, test, metric, seed)
        return reference.model(fit, **options) if has_signal else models.constant(fit)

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
    if has_signal and reference.model is not models.constant:
        support = found / np.bincount(codes) ** metric.class_balance
    confidences = np.zeros((len(test), train.n_classes))
    confidences[:, classes] = found
    return classes[support.argmax(axis=1)].astype(np.float64), confidences
