"""One reference method on one training fold: preprocessing, tuning and the prediction."""

from collections.abc import Mapping

import numpy as np

from beatknn.compare.pooled import score_of
from beatknn.compare.references import models
from beatknn.compare.references.catalogue import Reference, Size
from beatknn.compare.references.design import Design, centre_and_spread, designs
from beatknn.knn.order import first_seen
from beatknn.problem import Floats, Ints, Metric, Problem, higher_is_better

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
    inner = Size(rows - rows // INNER_FOLDS, rows // INNER_FOLDS, size.d, size.c)
    return once(size) + INNER_FOLDS * len(reference.candidates) * once(inner)


def _inner_folds(sample: Problem) -> Ints:
    if sample.groups is not None:
        return first_seen(sample.groups) % INNER_FOLDS
    strata = first_seen(sample.labels) if sample.n_classes else np.zeros(sample.n_rows)
    return np.argsort(np.argsort(strata, kind="stable")) % INNER_FOLDS


def _best_options(reference: Reference, sample: Problem, metric: Metric, seed: int) -> Mapping[str, float]:
    if not reference.tuned or not (fold_of := _inner_folds(sample)).any():
        return reference.candidates[0]
    predicted = np.empty((len(reference.candidates), sample.n_rows))
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        train = sample.take(~held)
        pair = designs(train, sample.X[held])
        for values, options in zip(predicted, reference.candidates, strict=True):
            values[held] = _predict(reference, options, train, pair, metric, seed)[0]
    scores = [score_of(sample.y, values, metric) for values in predicted]
    return reference.candidates[int(np.argmax(scores) if higher_is_better(metric) else np.argmin(scores))]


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
        return classes[found.astype(np.int64)].astype(np.float64), None
    support = found
    if metric == "balanced_accuracy" and has_signal and reference.model is not models.constant:
        support = found / np.bincount(codes)
    confidences = np.zeros((len(test), train.n_classes))
    confidences[:, classes] = found
    return classes[support.argmax(axis=1)].astype(np.float64), confidences
