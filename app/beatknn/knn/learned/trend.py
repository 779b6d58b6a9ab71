"""The trend: what is expected of a row before any neighbour is asked. It is the additive model with pair effects.

Its score is a coordinate of the space. And each neighbour's label is adjusted by how the trend differs between the
neighbour and the query.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from beatknn.knn.learned.additive import MOST_ROWS, AdditiveFit, LogLink, calibrated, fit_additive, relevance_of
from beatknn.knn.learned.derived import Derived, find_derived
from beatknn.knn.learned.encoding import MOST_LEVELS, Coding, Sample, VectorForm
from beatknn.knn.learned.pairs import fit_pairs
from beatknn.knn.learned.recipes import Recipe
from beatknn.knn.order import random_stream
from beatknn.problem import Floats, Problem

SCREENING_ROWS = 12_000
"""Of the first additive model, which serves only to find derived features."""
MOST_BOOSTED_ROWS = 100_000
_MOST_LEVEL_EFFECTS = 4_000_000
_MOST_SCORES = 2_000_000
"""Rows × outputs, up to which the k-NN learns with each part's own trend."""
FEWEST_ROWS = 200
"""For each output."""
_CLEARLY_LOWER = 0.9
_MOST_DERIVED, _DERIVED_OUTPUTS = 8, 3


def fit_trend(
    ranked: Problem, form: VectorForm, recipe: Recipe, seed: int, tick: Callable[[], None], zero: float = np.inf
) -> tuple[Sample, AdditiveFit, AdditiveFit]:
    """The sample with any derived features, the additive model, and the trend, which may be that model itself.

    `zero` is where 0 lies on the scale of a standardised target.
    """
    sample = _sample(ranked, form, Derived())
    derives = recipe.derives and not form.common_scale and sample.coding.curved
    on_fewer_rows = derives and sample.n_rows > SCREENING_ROWS
    additive = fit_additive(sample, tick, SCREENING_ROWS if on_fewer_rows else MOST_ROWS)
    derived = _derive(ranked.X, sample, additive) if derives and _suits_pairs(sample, additive) else Derived()
    if len(derived):
        sample = _sample(ranked, form, derived)
    if len(derived) or on_fewer_rows:
        additive = fit_additive(sample, tick)
    if recipe.pairs and not form.common_scale and _suits_pairs(sample, additive):
        start = _on_log_scale(sample, additive, zero, tick) if zero < sample.y.min() and sample.y.any() else additive
        return sample, additive, _add_pairs(sample, start, random_stream(seed, 22), tick)
    return sample, additive, additive


def _on_log_scale(sample: Sample, plain: AdditiveFit, zero: float, tick: Callable[[], None]) -> AdditiveFit:
    """The additive model of the target's logarithm, if it predicts the target clearly better, as it does prices."""
    logs = np.log(sample.y - zero)
    standard = (logs - logs.mean()) / (logs.std() or 1.0)
    fit, rows = fit_additive(replace(sample, y=standard), tick), sample.predictable(len(plain.scores))
    link = LogLink(zero, float(np.exp(logs.mean())), float(logs.std()), float(standard.max()))
    errors = [np.square(each[rows, 0] - sample.y[rows]).sum() for each in (link.invert(fit.scores), plain.scores)]
    if errors[0] >= _CLEARLY_LOWER * errors[1]:
        return plain
    return fit._replace(model=replace(fit.model, log_link=link), shifts=plain.shifts)


def _sample(ranked: Problem, form: VectorForm, derived: Derived) -> Sample:
    nominal, n_classes = np.r_[ranked.nominal, derived.nominal], ranked.n_classes
    most_levels = min(MOST_LEVELS, max(16, _MOST_LEVEL_EFFECTS // max(n_classes * int(nominal.sum()), 1)))
    coding = replace(Coding.fit(derived.extend(ranked.X), nominal, form.unit_length, most_levels), derived=derived)
    return Sample(coding, coding.locate(ranked.X), ranked.y, n_classes, ranked.groups, ranked.times)


def _suits_pairs(sample: Sample, fit: AdditiveFit) -> bool:
    """Tiny tables and those with many features or classes are left to the additive model alone."""
    enough = len(sample.predictable(len(fit.scores))) >= FEWEST_ROWS * fit.scores.shape[1]
    return enough and sample.coding.curved and (fit.model.logistic or not sample.n_classes)


def _derive(X: Floats, sample: Sample, fit: AdditiveFit) -> Derived:
    """The derived features that explain what the additive model misses."""
    coding, rows = sample.coding, sample.predictable(len(fit.scores))
    features = np.argsort(-relevance_of(sample, fit.model), kind="stable")
    numeric, nominal = features[features < coding.n_numeric], features[features >= coding.n_numeric]
    numeric, nominal = coding.columns[numeric[coding.n_knots[numeric] > 2]], coding.columns[nominal]
    targets, scores = fit.targets[rows], fit.scores[rows]
    if sample.n_classes:
        commonest = np.argsort(-targets.sum(axis=0), kind="stable")[:_DERIVED_OUTPUTS]
        chances = expit(scores[:, commonest])
        residuals, variances = targets[:, commonest] - chances, chances * (1 - chances)
    else:
        residuals = targets - scores
        residuals = (residuals / (residuals.std() or 1.0)).clip(-3, 3)
        residuals = (residuals - residuals.mean()) / (residuals.std() or 1.0)
        variances = np.ones_like(residuals)
    units = rows if sample.parts is None else sample.parts[rows]
    return find_derived(X[rows], numeric, nominal, residuals.T, variances.T, units, sample.design_effect, _MOST_DERIVED)


def _add_pairs(
    sample: Sample, fit: AdditiveFit, random: np.random.RandomState, tick: Callable[[], None]
) -> AdditiveFit:
    """Boosts from half of the additive scores, and then blends the result with the whole additive model.

    The additive model has seen the parts that say when to stop. With half of it left to fit, that matters little.
    """
    additive, n_rows = fit.model, min(sample.n_rows, MOST_BOOSTED_ROWS, _MOST_SCORES // fit.scores.shape[1])
    n_rows = max(n_rows, len(fit.scores))
    scores, targets = fit.all_scores(sample, n_rows), fit.targets[:n_rows]
    centre = scores.mean(axis=0)
    start = centre + 0.5 * (scores - centre)
    boosted = fit_pairs(sample, targets, start, additive.logistic, relevance_of(sample, additive), random, tick)
    held_out, rows = boosted.scores[sample.part_of[:n_rows], np.arange(n_rows)], sample.predictable(n_rows)

    def loss(share: float) -> float:
        blend = scores[rows] + share * (held_out[rows] - scores[rows])
        losses = np.logaddexp(0, (1 - 2 * targets[rows]) * blend) if additive.logistic else (blend - targets[rows]) ** 2
        return float(losses.sum())

    share = min((0.25, 0.5, 0.75, 1.0), key=loss)
    weight = 1 - share / 2
    model = replace(
        additive,
        effects=weight * additive.effects + share * boosted.levels,
        intercept=centre + weight * (additive.intercept - centre),
        pairs=replace(boosted.pairs, values=share * boosted.pairs.values),
    )
    held_out = scores + share * (held_out - scores)
    model = calibrated(model, held_out, sample)
    by_part = None
    if sample.n_rows * scores.shape[1] <= _MOST_SCORES:
        by_part = np.tile(model.scores(sample.located), (sample.n_parts, 1, 1))
        by_part[:, :n_rows] += share * (boosted.scores - boosted.scores[sample.times is not None :].mean(axis=0))
    return fit._replace(model=model, scores=held_out, by_part=by_part)
