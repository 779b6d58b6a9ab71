"""Learns the k-NN from one training set. Nothing else is seen, so no test row can reach the fit."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np

from beatknn.knn.learned import guards
from beatknn.knn.learned.additive import Additive, AdditiveFit
from beatknn.knn.learned.blending import MOST_ROWS, Trained, blend, held_out_predictions
from beatknn.knn.learned.encoding import Coding, TargetCoding, VectorForm, choose_form
from beatknn.knn.learned.members import LeaveOneOutLoss, Member, Voters, train
from beatknn.knn.learned.periods import safe_guess_share
from beatknn.knn.learned.recipes import Recipe
from beatknn.knn.learned.space import Layout
from beatknn.knn.learned.trend import fit_trend
from beatknn.knn.learned.votes import NO_BALLOTS, TrainingTargets
from beatknn.knn.order import random_stream, row_rank
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Tick, no_tick

_MOST_LISTED = 16_000_000
"""Parts × rows × classes, up to which each part of the rows has its own list of `Voters`."""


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
    cells, n_copies = np.zeros(0, np.int64), 0
    if recipe.guarded:
        order, cells, n_copies = _with_copies_last(problem, order)
    problem = problem.take(order)
    target, tamed = _code_target(problem, recipe, robust, seed)
    y = target.encode(problem.y if tamed is None else tamed)
    problem = replace(problem, y=y, n_classes=len(target.classes))
    class_weights = metric.class_weights(np.bincount(problem.labels) / len(y)) if problem.n_classes else np.ones(1)
    if recipe.guarded:
        problem = _to_learn_from(problem, n_copies)

    form, chosen = choose_form(problem), recipe.members(problem.n_rows, problem.n_features, problem.n_classes > 0)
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
    guess_share = safe_guess_share(sample, additive, layout.references.expected) if recipe.guarded else 0.0
    blended = blend(trained, recipe.pairs and layout.held_out.expected.size > 0, recipe.guarded, guess_share)
    return Learned(
        *(order, target, sample.coding, sample.shares, additive.model, class_weights),
        *blended,
        with_pairs=None if trend is additive else trend.model,
        tamed=tamed,
        cells=cells,
        by_median=robust and len(cells) > 0,
        n_copies=n_copies,
        copy_say=_copy_say(trained[0], blended.members[0], cells, y) if n_copies else 0.0,
        copy_chance=guards.copy_chance(sample, n_copies) if n_copies else 0.0,
    )


def _with_copies_last(problem: Problem, order: Ints) -> tuple[Ints, Ints, int]:
    """`Learned.order`, `.cells` and `.n_copies`."""
    ranked = problem.take(order)
    cells = guards.cells_of(ranked.X)
    if not guards.are_copies(ranked, cells):
        return order, cells[: len(cells) * int(cells[-1] < len(cells) - 1)], 0
    is_copy = np.r_[False, cells[1:] <= np.maximum.accumulate(cells)[:-1]]
    copies_last = np.argsort(is_copy, kind="stable")
    return order[copies_last], cells[copies_last], int(is_copy.sum())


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
    # The searched rows are each the first of a cell, so a cell's code is its row.
    copies = sample.n_rows + np.flatnonzero(cells[sample.n_rows :] < len(layout.query_values))[:MOST_ROWS]
    if not len(copies):
        return 1.0
    firsts, which = np.unique(cells[copies], return_inverse=True)
    voted = held_out_predictions(trained, [member], firsts)[0][which]
    return guards.copy_say(cells, y, sample.n_classes, copies, voted)
