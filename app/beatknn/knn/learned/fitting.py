"""Learns everything from one training set. Nothing else is seen, so no test row can reach a choice."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from beatknn.knn.learned.additive.model import Additive, fit_additive
from beatknn.knn.learned.encoding.coding import MOST_LEVELS, Coding
from beatknn.knn.learned.encoding.sample import Sample
from beatknn.knn.learned.encoding.target import TargetCoding
from beatknn.knn.learned.encoding.vectors import VectorForm, choose_form
from beatknn.knn.learned.members.blending import blend
from beatknn.knn.learned.members.layout import Layout
from beatknn.knn.learned.members.member import Member
from beatknn.knn.learned.members.objective import LeaveOneOutLoss
from beatknn.knn.learned.members.recipes import Recipe, recipes_for
from beatknn.knn.learned.members.training import train
from beatknn.knn.order import random_stream, row_rank
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Tick, no_tick

_MOST_LEVEL_EFFECTS = 4_000_000


@dataclass(frozen=True, eq=False)
class Learned:
    """What was learned. With the training table, it makes a `LearnedKNN`."""

    order: Ints
    """The training rows in rank order, which breaks ties between distances."""
    target: TargetCoding
    coding: Coding
    slot_shares: Floats
    additive: Additive
    members: list[Member]
    member_shares: Floats
    class_weights: Floats
    """The class with the largest probability times this is predicted."""

    def in_file_columns(self, columns: Ints | None) -> "Learned":
        """For the table of which the fitted one was `X[:, columns]`."""
        if columns is None:
            return self
        return replace(self, coding=replace(self.coding, columns=columns[self.coding.columns]))


def learn(
    problem: Problem,
    metric: Metric,
    seed: int,
    tick: Tick = no_tick,
    *,
    recipes: Callable[[int, int], list[Recipe]] = recipes_for,
) -> Learned:
    """`recipes` is there for experiments, such as leaving a part out to see what it gains."""
    order = np.argsort(row_rank(problem, seed))
    problem = problem.take(order)
    target, form, sample = _prepare(problem)
    del problem  # a large table's copy is not kept while learning
    chosen = recipes(sample.n_rows, sample.coding.n_features)
    steps, n_steps = count(1), sum(recipe.rounds * recipe.steps for recipe in chosen)
    layout = Layout(sample, *fit_additive(sample, lambda: tick(0.0)))
    trained, power = [], 1.0 if metric.loss == "absolute" else 2.0
    for index, recipe in enumerate(chosen):
        recipe = recipe._replace(start=recipe.start._replace(common_scale=form.common_scale))
        loss = LeaveOneOutLoss(layout, recipe, power)
        trained.append((loss, train(loss, random_stream(seed, 21, index), lambda: tick(next(steps) / n_steps))))
    members, shares = blend(trained)
    class_weights = metric.class_weights(sample.prior) if sample.n_classes else np.ones(1)
    return Learned(order, target, sample.coding, sample.shares, layout.additive, members, shares, class_weights)


def _prepare(ranked: Problem) -> tuple[TargetCoding, VectorForm, Sample]:
    target = TargetCoding.fit(ranked)
    y, n_classes = target.encode(ranked.y), len(target.classes)
    form = choose_form(replace(ranked, y=y))
    most_levels = min(MOST_LEVELS, max(16, _MOST_LEVEL_EFFECTS // max(n_classes * int(ranked.nominal.sum()), 1)))
    coding = Coding.fit(ranked.X, ranked.nominal, form.unit_length, most_levels)
    return target, form, Sample(coding, coding.locate(ranked.X), y, n_classes, ranked.groups, ranked.times)
