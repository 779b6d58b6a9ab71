"""A member of the average, which is one space and one way to vote in it, and how it is learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import kernels, votes
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.kriging import Kriging
from beatknn.knn.learned.recipes import MemberRecipe
from beatknn.knn.learned.space import Layout, LearnableSpace, LearnedSpace, Parameters
from beatknn.knn.learned.votes import Exponential, Weighting, distances_to
from beatknn.problem import Floats, Ints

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
_QUERIES_AT_ONCE = 64
"""Few enough for their kriging systems to stay in the cache."""


def sureness(expected: Floats) -> Floats:
    """Minus the logarithm of a label's variance under the trend, about 0 at odds of 1 to 5. Always 0 for numbers."""
    if expected.shape[1] < 2:
        return np.zeros(len(expected))
    return np.asarray(-np.log((1.002 - np.square(expected).sum(axis=1)) / 0.28))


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
    caution: float = 0.0
    """The surer the trend is of a class, the less say neighbours get: their log noise is its `sureness` times this."""

    @property
    def p(self) -> int:
        return WEIGHTINGS[self.weighting].p

    def weigh(self, references: Array, queries: Array, neighbours: Array, expected: Floats) -> Array:
        """(queries, neighbours)"""
        weights = np.empty(neighbours.shape, queries.dtype)
        noise = np.asarray(self.caution * sureness(expected) if self.caution else np.zeros(len(queries)), queries.dtype)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            weights[rows] = self._weigh(references, queries[rows], neighbours[rows], noise[rows])
        return weights

    def vote(self, targets: votes.TrainingTargets, neighbours: Array, weights: Array, expected: Floats) -> Floats:
        """(queries, classes) probabilities, or (queries, 1) numbers."""
        ballot = (targets, neighbours, weights, expected, self.adjustment)
        voted = votes.vote(*ballot)[0]
        if self.median_share:
            voted += self.median_share * (votes.weighted_median(*ballot) - voted)
        return votes.to_probabilities(voted, self.link)[0] if targets.n_classes else voted

    def _weigh(self, references: Array, queries: Array, neighbours: Array, noise: Array) -> Array:
        weights = WEIGHTINGS[self.weighting].weigh(queries, references, neighbours, self.shape, noise).weights
        if not np.isfinite(weights).all():
            broken = ~np.isfinite(weights).all(axis=1)
            again = WEIGHTINGS[_IF_NOT_FINITE].weigh(
                queries[broken], references, neighbours[broken], self.shape, noise[broken]
            )
            weights[broken] = again.weights
        return weights


# What learning minimises: the loss of training rows that are each predicted by their neighbours.

_MOST_VISITS = 6


class Voters(NamedTuple):
    """The training rows' part in the votes on each other."""

    targets: votes.TrainingTargets
    offsets: Array
    """(rows,) Where each row finds its neighbours in `targets`, which may list them once for each part of the rows.

    They then have a trend and ballots that the row's own label did not go into.
    """


class LeaveOneOutLoss:
    """The log loss, or in regression the logarithm of the mean |error|^`power`, as a function of the parameters."""

    def __init__(self, layout: Layout, voters: Voters, recipe: MemberRecipe, power: float) -> None:
        self.layout, self.voters, self.recipe, self.power = layout, voters, recipe, power
        self.weighting = WEIGHTINGS[recipe.weighting]
        self.space = LearnableSpace(layout, recipe.start)
        self.priors = self.space.priors | {
            "shape": ((len(self.weighting.start),), 2.0),
            "adjustment": ((1,), 2.0),
            "link": ((2,), 0.7),
        }
        if recipe.caution is not None:
            self.priors["caution"] = ((1,), 0.5)
        self.typical_error: float | None = None
        self._sureness = sureness(layout.held_out.expected).astype(layout.query_values.dtype)
        self._first_link = np.log([0.03 * layout.sample.prior.min() if layout.sample.n_classes else 1.0, 1.0])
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
        space, caution = self.space.freeze(parameters), self._caution(parameters)
        return Member(space, self.recipe.weighting, k, *self._vote_parameters(parameters), caution=caution)

    def place(
        self, parameters: Parameters, queries: Ints, references: Ints
    ) -> tuple[Array, Array, Callable[[Array], Parameters]]:
        """The coordinates of training rows as queries and as neighbours. See `LearnableSpace.place`."""
        points, backward = self.space.place(parameters, np.concatenate([queries, references]), len(queries))
        return points[: len(queries)], points[len(queries) :], backward

    def gradient(self, parameters: Parameters, rows: Ints, neighbours: Array) -> Parameters:
        """The gradient of these rows' loss. If it is not finite, the member goes on with exact distances."""
        typical_error = self.typical_error
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            gradient = self(parameters, rows, neighbours)[1]
        if np.isfinite(np.concatenate(list(gradient.values()), axis=None)).all():
            return gradient
        self.recipe, self.weighting = self.recipe._replace(weighting=_IF_NOT_FINITE), WEIGHTINGS[_IF_NOT_FINITE]
        self.typical_error = typical_error
        return self(parameters, rows, neighbours)[1]

    def __call__(self, parameters: Parameters, rows: Ints, neighbours: Array) -> tuple[float, Parameters]:
        """The loss of these rows, and its gradient."""
        layout = self.layout
        places, used = np.zeros(layout.sample.n_rows, np.int32), np.empty(layout.sample.n_rows, np.int64)
        n_used = kernels.renumber(neighbours, places, used, renumbered := np.empty_like(neighbours))
        queries, references, space_backward = self.place(parameters, rows, used[:n_used])
        shape, adjustment, link = self._vote_parameters(parameters)
        expected, listed = layout.held_out.expected[rows], neighbours + self.voters.offsets[rows, None]
        sure = self._sureness[rows]
        noise = self._caution(parameters) * sure
        weights, weights_backward = self.weighting.weigh(queries, references, renumbered, shape, noise)
        voted, vote_backward = votes.vote(self.voters.targets, listed, weights, expected, adjustment)
        loss, by_vote, by_link = self._loss(voted, rows, link)

        by_weight, by_adjustment = vote_backward(by_vote)
        by = weights_backward(by_weight)
        return loss, space_backward(by.points) | {
            "shape": by.shape,
            "adjustment": np.array([by_adjustment * adjustment * (1 - adjustment)]),
            "link": by_link,
            "caution": (by.noise * sure).sum(dtype=np.float64, keepdims=True),
        }

    def _loss(self, voted: Floats, rows: Ints, link: Floats) -> tuple[float, Floats, Floats]:
        sample = self.layout.sample
        if sample.n_classes:
            chances, link_backward = votes.to_probabilities(voted, link)
            labels = sample.labels[rows]
            loss, by_log = votes.log_loss(chances, labels, self._class_weights[labels])
            return loss, *link_backward(by_log)
        loss, by_vote, mean = votes.error_loss(voted - sample.y[rows, None], self.power, self.typical_error)
        self.typical_error = 0.8 * (self.typical_error or mean) + 0.2 * mean
        return loss, by_vote, np.zeros(2)

    def _caution(self, parameters: Parameters) -> float:
        return 0.0 if self.recipe.caution is None else self.recipe.caution + float(parameters["caution"][0])

    def _vote_parameters(self, parameters: Parameters) -> tuple[Floats, float, Floats]:
        adjusted = self.recipe.adjusted and self.layout.held_out.expected.shape[1] > 0
        adjustment = float(expit(parameters["adjustment"][0] + 0.5)) * adjusted
        return self.weighting.start + parameters["shape"], adjustment, self._first_link + parameters["link"]


# Learns one member by Adam steps on its leave-one-out loss, with each parameter pulled towards its start.

EARLY_REFERENCES = 20_000
"""Before the last round, neighbours are sought among this many rows."""


class Adam:
    """Minimises the mean loss plus the priors' penalty over `n_rows`, at a rate that ends at 0."""

    def __init__(
        self, priors: dict[str, tuple[tuple[int, ...], float]], n_rows: float, n_steps: int, rate: float
    ) -> None:
        sizes = [math.prod(shape) for shape, _ in priors.values()]
        self._values, self._mean, self._square = np.zeros((3, sum(sizes)))
        parts = np.split(self._values, np.cumsum(sizes)[:-1])
        self.parameters = {name: part.reshape(priors[name][0]) for name, part in zip(priors, parts, strict=True)}
        deviations = np.repeat([deviation for _, deviation in priors.values()], sizes)
        self._pulls, self._rates = 1 / deviations**2 / n_rows, rate * np.minimum(deviations, 1.0)
        # A slope that is small beside the prior's pull at one deviation makes only a small step.
        self._least_sizes = 1 / deviations / n_rows
        self._n_steps, self._done = n_steps, 0

    def step(self, gradient: Parameters) -> None:
        slope = np.concatenate([gradient[name] for name in self.parameters], axis=None) + self._values * self._pulls
        slowing = min(1.0, 1.5 * (1 - self._done / self._n_steps))
        self._done += 1
        self._mean += 0.25 * (slope - self._mean)
        self._square += 0.05 * (slope * slope - self._square)
        size = np.sqrt(self._square / (1 - 0.95**self._done)) + self._least_sizes
        self._values -= slowing / (1 - 0.75**self._done) * self._rates * self._mean / size


def train(loss: LeaveOneOutLoss, random: np.random.RandomState, tick: Callable[[], None]) -> Parameters:
    """Each round finds the neighbours of the rows that its steps will visit, in the space as it then is."""
    recipe, n_rows = loss.recipe, loss.layout.sample.n_rows
    adam = Adam(loss.priors, n_rows / loss.layout.sample.design_effect, recipe.rounds * recipe.steps, recipe.rate)
    epoch = random.permutation(loss.epoch())
    visits = np.resize(epoch, (recipe.rounds, recipe.steps, min(recipe.batch, len(epoch))))
    for number, batches in enumerate(visits if len(epoch) else ()):
        rows = np.unique(batches)
        n_references = n_rows if number == recipe.rounds - 1 else min(n_rows, EARLY_REFERENCES)
        found = _search(loss, adam.parameters, rows, n_references)
        if number == 0:
            loss.space.first_weights *= _first_scale(loss, found)
        elif n_references > EARLY_REFERENCES and loss.weighting.follows_density:
            # Among more rows the neighbours are nearer, and the space is stretched to match.
            among_fewer = _search(loss, adam.parameters, rows, EARLY_REFERENCES)
            loss.space.first_weights *= _first_scale(loss, found) / _first_scale(loss, among_fewer)
        for batch in batches:
            adam.step(loss.gradient(adam.parameters, batch, found.neighbours[rows.searchsorted(batch)]))
            tick()
    return adam.parameters


class _Found(NamedTuple):
    queries: Array
    references: Array
    neighbours: Array


def _search(loss: LeaveOneOutLoss, parameters: Parameters, rows: Ints, n_references: int) -> _Found:
    queries, references, _ = loss.place(parameters, rows, np.arange(n_references))
    k, p = min(loss.recipe.k, n_references - 1), loss.weighting.p
    return _Found(queries, references, loss.layout.sample.neighbours(references, queries, rows, k, p))


def _first_scale(loss: LeaveOneOutLoss, found: _Found) -> float:
    """The factor that would bring the neighbours' distances to the weighting's first scale."""
    distances = distances_to(*found, loss.weighting.p)
    return loss.weighting.first_scale(np.maximum.accumulate(distances * (found.neighbours >= 0), axis=1))
