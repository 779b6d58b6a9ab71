"""Learns the k-NN from one training set. Nothing else is seen, so no test row can reach the fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import votes
from beatknn.knn.learned.additive import Additive, fit_additive
from beatknn.knn.learned.encoding import (
    MOST_CURVED_FEATURES,
    MOST_LEVELS,
    Coding,
    Located,
    Sample,
    TargetCoding,
    VectorForm,
    choose_form,
)
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.space import Layout, LearnableSpace, LearnedSpace, Parameters, Start
from beatknn.knn.learned.votes import Exponential, Weighting, distances_to
from beatknn.knn.order import random_stream, row_rank
from beatknn.metrics import Metric
from beatknn.problem import Floats, Ints, Problem
from beatknn.staged import Tick, no_tick

# Which members are learned, and for how long. Only the table's shape decides, and the rule is part of protocol 2.

_MEMBERS_BY_ROWS = ((100, 2), (800, 3), (30_000, 4), (200_000, 3), (math.inf, 1))
_CELLS_IN_ALL_MEMBERS = 6_000_000


class Recipe(NamedTuple):
    weighting: str
    k: int
    """The neighbours of a row while learning."""
    final_k: int
    """The neighbours of a row when predicting."""
    adjusted: bool
    start: Start
    rounds: int = 4
    """Neighbours are searched for anew in each round."""
    steps: int = 12
    batch: int = 192


def recipes_for(n_rows: int, n_features: int) -> list[Recipe]:
    """Members differ in distance, vote and start, so that their errors partly cancel. The first is the strongest."""
    small = n_rows < 1000
    if n_features > MOST_CURVED_FEATURES:
        # Only Euclidean distance can be searched by matrix products.
        start = Start(relevance=0.0, freedom=0.3)
        recipes = [Recipe("euclidean kriging", 31, 63, True, start), Recipe("euclidean", 64, 128, False, start)]
        return [recipe._replace(rounds=2, steps=10, batch=128) for recipe in recipes]
    start = Start(freedom=0.7 if small else 1.0)
    recipes = [
        Recipe("euclidean kriging", 31, 63, True, start._replace(mapped=True)),
        Recipe("manhattan", 64, 96, False, start),
        Recipe("manhattan kriging", 31, 63, True, start),
        Recipe("euclidean kriging", 31, 63, False, start._replace(relevance=0.25)),
    ]
    n_members = next(count for most_rows, count in _MEMBERS_BY_ROWS if n_rows < most_rows)
    n_members = min(n_members, max(_CELLS_IN_ALL_MEMBERS // (n_rows * n_features), 1))
    rounds = 1 if n_rows < 100 else 3 if small else 4
    # Few steps also keep a small table from being overfitted.
    steps = min(max(round(0.2 * math.sqrt(n_rows)), 8), 18)
    return [recipe._replace(rounds=rounds, steps=steps, batch=128 if small else 192) for recipe in recipes[:n_members]]


# A member of the average: one space, and one way to vote in it.

WEIGHTINGS: dict[str, Weighting] = {
    "euclidean kriging": Kriging(2),
    "exact euclidean kriging": Kriging(2, exact=True),
    "manhattan kriging": Kriging(1),
    "euclidean": Exponential(2),
    "manhattan": Exponential(1),
}

_IF_NOT_FINITE = "exact euclidean kriging"
"""Takes over where "euclidean kriging" breaks down. Its finite results are stored under protocol 2, and must stay."""
_QUERIES_AT_ONCE = 256


class MemberVote(NamedTuple):
    weights: Array
    """(queries, neighbours)"""
    predictions: Floats
    """(queries, classes) probabilities, or (queries, 1) numbers."""


@dataclass(frozen=True, eq=False)
class Member:
    space: LearnedSpace
    weighting: str
    """A key of `WEIGHTINGS`."""
    k: int
    shape: Floats
    """The weighting's own parameters."""
    adjustment: float
    """The share of the additive model's difference by which a neighbour's label is adjusted."""
    link: Floats
    """See `votes.to_probabilities`."""
    median_share: float = 0.0
    """How far a number is moved from the neighbours' weighted mean to their weighted median."""

    @property
    def p(self) -> int:
        return WEIGHTINGS[self.weighting].p

    def vote(
        self, targets: votes.TrainingTargets, references: Array, queries: Array, neighbours: Array, expected: Floats
    ) -> MemberVote:
        weights = np.empty(neighbours.shape, queries.dtype)
        predictions = np.empty((len(queries), len(targets.prior)))
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            weights[rows] = self._weigh(references, queries[rows], neighbours[rows])
            voted = votes.vote(targets, neighbours[rows], weights[rows], expected[rows], self.adjustment)[0]
            if self.median_share:
                median = votes.weighted_median(
                    targets, neighbours[rows], weights[rows], expected[rows], self.adjustment
                )
                voted += self.median_share * (median - voted)
            predictions[rows] = votes.to_probabilities(voted, self.link)[0] if targets.n_classes else voted
        return MemberVote(weights, predictions)

    def _weigh(self, references: Array, queries: Array, neighbours: Array) -> Array:
        weights = WEIGHTINGS[self.weighting].weigh(queries, references, neighbours, self.shape).weights
        if (broken := ~np.isfinite(weights).all(axis=1)).any():
            again = WEIGHTINGS[_IF_NOT_FINITE].weigh(queries[broken], references, neighbours[broken], self.shape)
            weights[broken] = again.weights
        return weights


# What learning minimises: the loss of training rows that are each predicted by their neighbours.

_MOST_VISITS = 6


class LeaveOneOutLoss:
    """The log loss, or in regression the logarithm of the mean |error|^`power`, as a function of the parameters."""

    def __init__(self, layout: Layout, recipe: Recipe, power: float) -> None:
        self.layout, self.recipe, self.power = layout, recipe, power
        self.weighting = WEIGHTINGS[recipe.weighting]
        self.space = LearnableSpace(layout, recipe.start)
        self.priors = self.space.priors | {
            "shape": ((len(self.weighting.start),), 2.0),
            "adjustment": ((1,), 2.0),
            "link": ((2,), 0.7),
        }
        self.typical_error: float | None = None
        # Rows of rare classes have the largest gradients. Visiting them more often, with less weight, steadies a batch.
        prior = layout.sample.prior if layout.sample.n_classes else np.ones(1)
        self._visits = np.sqrt(prior.max() / prior).round().clip(max=_MOST_VISITS).astype(np.int64)
        self._class_weights = (prior @ self._visits) / self._visits

    def epoch(self) -> Ints:
        """The rows to learn from, each as often as it is to be visited."""
        sample = self.layout.sample
        rows = sample.predictable(len(self.layout.held_out.sums))
        return np.repeat(rows, self._visits[sample.labels[rows]]) if sample.n_classes else rows

    def member(self, parameters: Parameters) -> Member:
        k = min(self.recipe.final_k, self.layout.sample.n_rows)
        return Member(self.space.freeze(parameters), self.recipe.weighting, k, *self._vote_parameters(parameters))

    def place(
        self, parameters: Parameters, queries: Ints, references: Ints
    ) -> tuple[Array, Array, Callable[[Array], Parameters]]:
        """The coordinates of training rows as queries and as neighbours. See `LearnableSpace.place`."""
        both = np.concatenate([queries, references])
        fixed = self.layout.reference_values.take(both, axis=0)
        fixed[: len(queries)] = self.layout.query_values[queries]
        bent = Located(*(each[both, : self.layout.n_bent] for each in self.layout.sample.located))
        points, backward = self.space.place(parameters, bent, fixed)
        return points[: len(queries)], points[len(queries) :], backward

    def gradient(self, parameters: Parameters, rows: Ints, neighbours: Array) -> Parameters:
        """The gradient of these rows' loss. If it is not finite, the member goes on with exact distances."""
        typical_error = self.typical_error
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            gradient = self(parameters, rows, neighbours)[1]
        if all(np.isfinite(each).all() for each in gradient.values()):
            return gradient
        self.recipe, self.weighting = self.recipe._replace(weighting=_IF_NOT_FINITE), WEIGHTINGS[_IF_NOT_FINITE]
        self.typical_error = typical_error
        return self(parameters, rows, neighbours)[1]

    def __call__(self, parameters: Parameters, rows: Ints, neighbours: Array) -> tuple[float, Parameters]:
        """The loss of these rows, and its gradient."""
        layout = self.layout
        used = np.zeros(max(neighbours.max(), 0) + 2, bool)  # the last is for the -1 that ends a short list
        used[0] = used[neighbours] = True
        positions = np.cumsum(used, dtype=np.int32) - 1
        positions[-1] = -1
        queries, references, space_backward = self.place(parameters, rows, np.flatnonzero(used[:-1]))
        shape, adjustment, link = self._vote_parameters(parameters)
        weights, weights_backward = self.weighting.weigh(queries, references, positions[neighbours], shape)
        expected = layout.held_out.expected[rows]
        voted, vote_backward = votes.vote(layout.targets, neighbours, weights, expected, adjustment)
        loss, by_vote, by_link = self._loss(voted, rows, link)

        by_weight, by_adjustment = vote_backward(by_vote)
        by = weights_backward(by_weight.astype(weights.dtype))
        return loss, space_backward(np.concatenate([by.queries, by.references])) | {
            "shape": by.shape,
            "adjustment": np.array([by_adjustment * adjustment * (1 - adjustment)]),
            "link": by_link,
        }

    def _loss(self, voted: Floats, rows: Ints, link: Floats) -> tuple[float, Floats, Floats]:
        sample = self.layout.sample
        if sample.n_classes:
            chances, link_backward = votes.to_probabilities(voted, link)
            loss, by_log = votes.log_loss(chances, sample.labels[rows], self._class_weights[sample.labels[rows]])
            return loss, *link_backward(by_log)
        loss, by_vote, mean = votes.error_loss(voted - sample.y[rows, None], self.power, self.typical_error)
        self.typical_error = 0.8 * (self.typical_error or mean) + 0.2 * mean
        return loss, by_vote, np.zeros(2)

    def _vote_parameters(self, parameters: Parameters) -> tuple[Floats, float, Floats]:
        sample = self.layout.sample
        adjusted = self.recipe.adjusted and self.layout.held_out.expected.shape[1] > 0
        adjustment = float(expit(parameters["adjustment"][0] + 0.5)) * adjusted
        floor = 0.03 * sample.prior.min() if sample.n_classes else 1.0
        return self.weighting.start + parameters["shape"], adjustment, np.log([floor, 1.0]) + parameters["link"]


# Learns one member by Adam steps on its leave-one-out loss, with each parameter pulled towards its start.

EARLY_REFERENCES = 20_000
"""Before the last round, neighbours are sought among this many rows."""


class Adam:
    """Minimises the mean loss plus the priors' penalty over `n_rows`, at a rate that ends at 0."""

    def __init__(self, priors: dict[str, tuple[tuple[int, ...], float]], n_rows: float, n_steps: int) -> None:
        sizes = [int(np.prod(shape)) for shape, _ in priors.values()]
        self._values, self._mean, self._square = np.zeros((3, sum(sizes)))
        parts = np.split(self._values, np.cumsum(sizes)[:-1])
        self.parameters = {name: part.reshape(priors[name][0]) for name, part in zip(priors, parts, strict=True)}
        self._deviations = np.repeat([deviation for _, deviation in priors.values()], sizes)
        self._n_rows, self._n_steps, self._done = n_rows, n_steps, 0

    def step(self, gradient: Parameters) -> None:
        slope = np.concatenate([gradient[name].ravel() for name in self.parameters])
        slope += self._values / self._deviations**2 / self._n_rows
        rate = 0.25 * min(1.0, 1.5 * (1 - self._done / self._n_steps)) * np.minimum(self._deviations, 1.0)
        self._done += 1
        self._mean += 0.25 * (slope - self._mean)
        self._square += 0.05 * (slope**2 - self._square)
        # A slope that is small beside the prior's pull at one deviation makes only a small step.
        size = np.sqrt(self._square / (1 - 0.95**self._done)) + 1 / self._deviations / self._n_rows
        self._values -= rate * self._mean / (1 - 0.75**self._done) / size


def train(loss: LeaveOneOutLoss, random: np.random.RandomState, tick: Callable[[], None]) -> Parameters:
    """Each round finds the neighbours of the rows that its steps will visit, in the space as it then is."""
    recipe, n_rows = loss.recipe, loss.layout.sample.n_rows
    adam = Adam(loss.priors, n_rows / loss.layout.sample.design_effect, recipe.rounds * recipe.steps)
    epoch = random.permutation(loss.epoch())
    visits = np.resize(epoch, (recipe.rounds, recipe.steps, min(recipe.batch, len(epoch))))
    for number, batches in enumerate(visits if len(epoch) else ()):
        rows = np.unique(batches)
        n_references = n_rows if number == recipe.rounds - 1 else min(n_rows, EARLY_REFERENCES)
        neighbours, scale = _search(loss, adam.parameters, rows, n_references)
        if number == 0:
            loss.space.first_weights *= scale
        elif n_references > EARLY_REFERENCES and loss.weighting.follows_density:
            # Among more rows the neighbours are nearer, and the space is stretched to match.
            loss.space.first_weights *= scale / _search(loss, adam.parameters, rows, EARLY_REFERENCES)[1]
        for batch in batches:
            adam.step(loss.gradient(adam.parameters, batch, neighbours[np.searchsorted(rows, batch)]))
            tick()
    return adam.parameters


def _search(loss: LeaveOneOutLoss, parameters: Parameters, rows: Ints, n_references: int) -> tuple[Array, float]:
    """The rows' neighbours, and the factor that would bring their distances to the weighting's first scale."""
    queries, references, _ = loss.place(parameters, rows, np.arange(n_references))
    k, p = min(loss.recipe.k, n_references - 1), loss.weighting.p
    neighbours = loss.layout.sample.neighbours(references, queries, rows, k, p)
    distances = distances_to(queries, references, neighbours, p)
    distances = np.maximum.accumulate(distances * (neighbours >= 0), axis=1)
    return neighbours, loss.weighting.first_scale(distances)


# How much say each member gets, from its leave-one-out predictions of training rows.

MOST_ROWS = 1500
_EVEN_PULL = 5.0
"""Each member counts as having been best on this many rows. Its loss is on rows that it learned from, so flattered."""
_NEWTON_STEPS = 15
_MEDIAN_SHARES = (0.0, 0.5, 1.0)


def blend(trained: list[tuple[LeaveOneOutLoss, Parameters]]) -> tuple[list[Member], Floats]:
    """The members and their shares. Under absolute error, each also gets its best share of the weighted median."""
    members = [loss.member(parameters) for loss, parameters in trained]
    layout, power = trained[0][0].layout, trained[0][0].power
    rows = layout.sample.predictable(len(layout.query_values))[:MOST_ROWS]
    if not len(rows) or (len(members) == 1 and power != 1):
        return members, np.full(len(members), 1 / len(members))
    outcomes = []
    for index, member in enumerate(members):
        variants = [replace(member, median_share=share) for share in (_MEDIAN_SHARES if power == 1 else (0.0,))]
        found = _outcomes(*trained[index], variants, rows)
        best = int(np.abs(found).mean(axis=1).argmin())
        members[index] = variants[best]
        outcomes.append(found[best])
    return members, _shares(np.column_stack(outcomes), None if layout.sample.n_classes else power)


def _outcomes(loss: LeaveOneOutLoss, parameters: Parameters, variants: list[Member], rows: Ints) -> Floats:
    """(variants, rows) The probability of each row's own class, or its error."""
    layout, sample, member = loss.layout, loss.layout.sample, variants[0]
    queries, references, _ = loss.place(parameters, rows, np.arange(sample.n_rows))
    neighbours = sample.neighbours(references, queries, rows, min(loss.recipe.k, member.k), member.p)
    expected = layout.held_out.expected[rows]
    found = np.array([each.vote(layout.targets, references, queries, neighbours, expected)[1] for each in variants])
    return found[:, np.arange(len(rows)), sample.labels[rows]] if sample.n_classes else found[..., 0] - sample.y[rows]


def _shares(outcomes: Floats, power: float | None) -> Floats:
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
        hessian = outcomes.T * curvatures @ outcomes + np.diag(_EVEN_PULL / shares**2)
        free, across = np.linalg.solve(hessian, np.c_[_EVEN_PULL / shares - slopes @ outcomes, np.ones(n_members)]).T
        step = free - across * free.sum() / across.sum()  # the shares still add up to 1
        shares += step / max(1.0, 2 * float((-step / shares).max()))  # and none falls by more than half
    return shares


# Learns everything from one training set. Nothing else is seen, so no test row can reach a choice.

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
