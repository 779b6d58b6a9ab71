"""Learns the k-NN from one training set. Nothing else is seen, so no test row can reach the fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import guards, repeated, votes
from beatknn.knn.learned.additive import (
    MOST_ROWS,
    Additive,
    AdditiveFit,
    LogLink,
    calibrated,
    fit_additive,
    relevance_of,
    sharpness_for,
)
from beatknn.knn.learned.derived import Derived, find_derived
from beatknn.knn.learned.encoding import MOST_LEVELS, Coding, Sample, TargetCoding, VectorForm, choose_form
from beatknn.knn.learned.members import LeaveOneOutLoss, Member, Voters, train
from beatknn.knn.learned.pairs import fit_pairs
from beatknn.knn.learned.periods import find_markers
from beatknn.knn.learned.recipes import Recipe
from beatknn.knn.learned.space import Layout, Parameters
from beatknn.knn.learned.votes import NO_BALLOTS, TrainingTargets
from beatknn.knn.order import random_stream, row_rank
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Tick, no_tick

_MOST_LISTED = 16_000_000
"""Parts × rows × classes, up to which each part of the rows has its own list of `Voters`."""


Trained = tuple[LeaveOneOutLoss, Parameters]


@dataclass(frozen=True, eq=False)
class Learned:
    """What was learned. With the training table, it makes a `LearnedKNN`. The defaults are protocol 2's."""

    order: Ints
    """The training rows in rank order, which breaks ties between distances. Any copies come last."""
    target: TargetCoding
    coding: Coding
    slot_shares: Floats
    additive: Additive
    class_weights: Floats
    """The class with the largest probability times this is predicted."""
    members: list[Member]
    member_shares: Floats
    trend_share: float = 0.0
    """Of the trend at the query. With `member_shares` and `guess_share` it adds up to 1."""
    guess_share: float = 0.0
    """Of the class shares, or of the mean target."""
    sharpness: float = 1.0
    """The power to which the mean probabilities are raised, since averaging makes them too modest."""
    with_pairs: Additive | None = None
    tamed: Floats | None = None
    """For each row of `order`, the target that it votes for, if any wild one was tamed."""
    cells: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each row of `order`, a code that rows with equal features share. Empty if each row votes on its own."""
    by_median: bool = False
    """Whether the rows of a cell vote for their median, not their mean."""
    n_copies: int = 0
    """So many rows at the end of `order` are not searched. They vote through the first row of their cell."""
    copy_say: float = 0.0
    """If there are copies, what each training row that equals the query counts, where all neighbours count as 1."""
    copy_chance: float = 0.0
    """The chance that a new row which equals a training row is a copy of it. Its cell gets no larger share."""

    @property
    def trend(self) -> Additive:
        return self.with_pairs or self.additive

    def in_file_columns(self, columns: Ints | None) -> "Learned":
        """For the table of which the fitted one was `X[:, columns]`."""
        if columns is None:
            return self
        coding, extended = self.coding, np.r_[columns, len(columns) : self.coding.n_features]
        derived = replace(coding.derived, columns=columns[coding.derived.columns])
        return replace(self, coding=replace(coding, columns=extended[coding.columns], derived=derived))


def learn(problem: Problem, metric: Metric, recipe: Recipe, seed: int, tick: Tick = no_tick) -> Learned:
    order, robust = np.argsort(row_rank(problem, seed)), metric.loss == "absolute"
    cells, n_copies, has_markers = np.zeros(0, np.int64), 0, False
    if recipe.guarded:
        markers = find_markers(problem, order)
        problem, has_markers = markers.removed_from(problem), bool(markers.columns.any())
        order, cells, n_copies = _with_copies_last(problem, order)
    problem = problem.take(order)
    target, tamed = _code_target(problem, recipe, robust, seed)
    y = target.encode(problem.y if tamed is None else tamed)
    problem = replace(problem, y=y, n_classes=len(target.classes))
    class_weights = metric.class_weights(np.bincount(problem.labels) / len(y)) if problem.n_classes else np.ones(1)
    if recipe.guarded:
        problem = _to_learn_from(problem, n_copies)

    form = VectorForm() if has_markers else choose_form(problem)  # a new row's length would count them again
    chosen = recipe.members(problem.n_rows, problem.n_features, problem.n_classes > 0)
    zero = np.inf if problem.n_classes else float(target.encode(np.zeros(1))[0])
    sample, additive, trend = fit_trend(problem, form, recipe, seed, lambda: tick(0.0), zero)
    del problem  # a large table's copy is not kept while learning
    layout = Layout(sample, additive.model, trend)
    if len(cells):
        layout.place_as_references(guards.in_common_cells(sample, cells[: sample.n_rows]))
    voters = _voters(layout, trend, cells[: sample.n_rows], robust)
    trained, steps, n_steps = [], count(1), sum(each.rounds * each.steps for each in chosen)
    for index, each in enumerate(chosen):
        each = each._replace(start=each.start._replace(common_scale=form.common_scale))
        loss = LeaveOneOutLoss(layout, voters, each, 1.0 if robust else 2.0)
        trained.append((loss, train(loss, random_stream(seed, 21, index), lambda: tick(next(steps) / n_steps))))
    blended = blend(trained, recipe.pairs and layout.held_out.expected.size > 0, recipe.guarded)
    return Learned(
        *(order, target, sample.coding, sample.shares, additive.model, class_weights),
        *blended,
        with_pairs=None if trend is additive else trend.model,
        tamed=tamed,
        cells=cells,
        by_median=robust and len(cells) > 0,
        n_copies=n_copies,
        copy_say=_copy_say(trained[0], blended.members[0], cells, y) if n_copies else 0.0,
        copy_chance=repeated.copy_chance(sample, n_copies) if n_copies else 0.0,
    )


def _with_copies_last(problem: Problem, order: Ints) -> tuple[Ints, Ints, int]:
    """`Learned.order`, `.cells` and `.n_copies`."""
    ranked = problem.take(order)
    cells = guards.cells_of(ranked.X)
    if cells[-1] == len(cells) - 1:  # no two rows are equal
        return order, cells[:0], 0
    copies_last, n_copies = repeated.with_copies_last(ranked, cells)
    return order[copies_last], cells[copies_last], n_copies


def _to_learn_from(ranked: Problem, n_copies: int) -> Problem:
    """Without the copies, and without groups or times that set no two rows apart, or all of them."""
    kept = ranked.take(np.arange(ranked.n_rows - n_copies)) if n_copies else ranked
    groups = None if kept.groups is None or len(np.unique(kept.groups)) in (1, kept.n_rows) else kept.groups
    return replace(kept, groups=groups, times=None if kept.times is None or not np.ptp(kept.times) else kept.times)


def _code_target(ranked: Problem, recipe: Recipe, robust: bool, seed: int) -> tuple[TargetCoding, Floats | None]:
    if ranked.n_classes or not recipe.guarded:
        return TargetCoding.fit(ranked), None
    y = guards.tamed(ranked.y, robust, partial(_held_out_trend, ranked, recipe, seed))
    lowest, highest = guards.possible_range(ranked.y)
    target = replace(TargetCoding.fit(replace(ranked, y=y)), lowest=lowest, highest=highest)
    return target, None if np.array_equal(y, ranked.y) else y


def _held_out_trend(ranked: Problem, recipe: Recipe, seed: int, y: Floats) -> Floats:
    standard = replace(ranked, y=(y - y.mean()) / y.std(), times=None)
    sample, _, trend = fit_trend(standard, VectorForm(), recipe._replace(derives=False), seed, lambda: None)
    return np.asarray(y.mean() + y.std() * trend.all_scores(sample)[:, 0])


def _voters(layout: Layout, trend: AdditiveFit, cells: Ints, median: bool) -> Voters:
    sample, expected = layout.sample, layout.references.expected
    fits = sample.n_parts * sample.n_rows * max(expected.shape[1], 1) <= _MOST_LISTED
    labels = guards.cell_labels_by_part(sample, cells, median) if fits and len(cells) else None
    if labels is None and trend.by_part is None:
        targets = TrainingTargets(sample.y, sample.n_classes, sample.prior, expected)
        return Voters(targets, np.zeros(sample.n_rows, np.int32))
    y, ballots = labels or (np.tile(sample.y, sample.n_parts), NO_BALLOTS)
    if trend.by_part is None:
        expected = np.tile(expected, (sample.n_parts, 1))
    else:
        expected = trend.model.from_scores(np.vstack(list(trend.by_part)))
    offsets = (sample.part_of * sample.n_rows).astype(np.int32)
    return Voters(TrainingTargets(y, sample.n_classes, sample.prior, expected, ballots), offsets)


def _copy_say(trained: Trained, member: Member, cells: Ints, y: Floats) -> float:
    layout = trained[0].layout
    sample = layout.sample
    copies = sample.n_rows + np.flatnonzero(cells[sample.n_rows :] < len(layout.query_values))[:BLENDING_ROWS]
    if not len(copies):
        return 1.0
    firsts, which = np.unique(cells[copies], return_inverse=True)
    voted = held_out_predictions(trained, [member], firsts)[0][which]
    return repeated.copy_say(cells, y, sample.n_classes, copies, voted)


# The trend: what is expected of a row before any neighbour is asked. It is the additive model with pair effects.
#
# Its score is a coordinate of the space. And each neighbour's label is adjusted by how the trend differs between the
# neighbour and the query.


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


# How much say each member gets, from its leave-one-out predictions of training rows.


BLENDING_ROWS = 1500
_EVEN_PULL = 5.0
"""Each member counts as having been best on this many rows. Its loss is on rows that it learned from, so flattered."""
_TREND_PULL = 8.0
"""The trend's loss is not flattered. So it counts for more, unless a member is far better."""
_MOST_TREND = 0.5
_NEWTON_STEPS = 15
_MEDIAN_SHARES = (0.0, 0.5, 1.0)


class Blend(NamedTuple):
    """See the fields of `Learned`."""

    members: list[Member]
    member_shares: Floats
    trend_share: float = 0.0
    guess_share: float = 0.0
    sharpness: float = 1.0


def blend(trained: list[Trained], with_trend: bool, guarded: bool) -> Blend:
    """Under absolute error, each member also gets its best share of the weighted median."""
    members = [loss.member(parameters) for loss, parameters in trained]
    layout, power, sample = trained[0][0].layout, trained[0][0].power, trained[0][0].layout.sample
    rows = sample.predictable(len(layout.query_values))[:BLENDING_ROWS]
    if not len(rows) or (len(members) == 1 and power != 1 and not guarded):
        return Blend(members, np.full(len(members), 1 / len(members)))

    def outcomes(found: Floats) -> Floats:
        """The probability of each row's own class, or its error."""
        if sample.n_classes:
            return found[:, np.arange(len(rows)), sample.labels[rows]]
        return np.asarray(found[..., 0] - sample.y[rows])

    chosen = []
    for index, member in enumerate(members):
        variants = [replace(member, median_share=share) for share in (_MEDIAN_SHARES if power == 1 else (0.0,))]
        found = held_out_predictions(trained[index], variants, rows)
        best = int(np.abs(outcomes(found)).mean(axis=1).argmin())
        members[index] = variants[best]
        chosen.append(found[best])
    found = np.array([*chosen, layout.held_out.expected[rows]] if with_trend else chosen)
    pulls = np.full(len(members), _EVEN_PULL)
    if with_trend:
        losses = (-np.log(outcomes(found) + 1e-12) if sample.n_classes else np.abs(outcomes(found)) ** power).mean(
            axis=1
        )
        closeness = min((losses[:-1].min() + 1e-12) / (losses[-1] + 1e-12), 1.0)
        pulls = np.r_[pulls / 2, 0.1 + _TREND_PULL * closeness**4]
    shares = _shares(np.array(outcomes(found).T, order="C"), pulls, None if sample.n_classes else power)
    if not guarded:
        return Blend(members, shares)

    if with_trend and shares[-1] > _MOST_TREND:
        shares = np.r_[shares[:-1] / shares[:-1].sum() * (1 - _MOST_TREND), _MOST_TREND]
    mixed, guess, sharpness = np.tensordot(shares, found, 1), 0.0, 1.0
    if sample.parts is not None:
        guess = guards.best_guess_share(sample, rows, mixed)
    elif with_trend and power == 2:  # under absolute error the mean is no safe guess
        guess = guards.guess_share_of_small_table(sample, rows, np.array([mixed, found[-1]]))
    if sample.n_classes and not guess and sample.coding.curved:  # hundreds of learned weights flatter the loss too much
        # The less skill there is, the more of it is flattery, and the less the probabilities may be sharpened.
        skill = max(1 - np.log(outcomes(mixed[None])).mean() / (sample.prior @ np.log(sample.prior) or -1.0), 0.0)
        sharpness = float(np.clip(sharpness_for(np.log(mixed), sample.labels[rows]), 0.9, 1 + 0.5 * skill**2))
    shares *= 1 - guess
    return Blend(members, shares[: len(members)], float(shares[len(members) :].sum()), guess, sharpness)


def held_out_predictions(trained: Trained, variants: list[Member], rows: Ints) -> Floats:
    """(variants, rows, outputs) Each row's prediction by the others."""
    (loss, parameters), member = trained, variants[0]
    sample, expected = loss.layout.sample, loss.layout.held_out.expected[rows]
    queries, references, _ = loss.place(parameters, rows, np.arange(sample.n_rows))
    neighbours = sample.neighbours(references, queries, rows, min(loss.recipe.k, member.k), member.p)
    weights = member.weigh(references, queries, neighbours, expected)
    listed = neighbours + loss.voters.offsets[rows, None]
    return np.array([each.vote(loss.voters.targets, listed, weights, expected) for each in variants])


def _shares(outcomes: Floats, pulls: Floats, power: float | None) -> Floats:
    """The likeliest shares under a Dirichlet prior. `power` is None for probabilities."""
    n_rows, n_members = outcomes.shape
    shares = np.full(n_members, 1 / n_members)
    for _ in range(_NEWTON_STEPS):
        mixed = outcomes @ shares
        if power is None:
            slopes, curvatures = -1 / mixed, 1 / mixed**2
        else:
            slopes = n_rows * votes.error_loss(mixed, power)[1]
            curvatures = np.divide(slopes, mixed, out=np.zeros(n_rows), where=mixed != 0)
        hessian = outcomes.T * curvatures @ outcomes + np.diag(pulls / shares**2)
        free, across = np.linalg.solve(hessian, np.c_[pulls / shares - slopes @ outcomes, np.ones(n_members)]).T
        step = free - across * free.sum() / across.sum()  # the shares still add up to 1
        shares += step / max(1.0, 2 * float((-step / shares).max()))  # and none falls by more than half
    return shares
