"""What learning minimises: the loss of training rows that are each predicted by their neighbours."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from beatknn.knn.learned import votes
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.layout import Layout
from beatknn.knn.learned.member import WEIGHTINGS, Member
from beatknn.knn.learned.recipes import Recipe
from beatknn.knn.learned.space import LearnableSpace, Parameters
from beatknn.problem import Floats, Ints


class LeaveOneOutLoss:
    """The log loss, or in regression the logarithm of the mean |error|^`power`, as a function of the parameters."""

    def __init__(self, layout: Layout, recipe: Recipe, power: float) -> None:
        self.layout, self.recipe, self.power = layout, recipe, power
        self.weighting = WEIGHTINGS[recipe.weighting]
        self.space = LearnableSpace(layout, recipe.start)
        self.priors = self.space.priors | {
            "shape": ((len(self.weighting.start),), 2.0),
            "adjustment": ((1,), 2.0),
            "link": ((2,), 1.0),
        }
        self.typical_error: float | None = None

    def member(self, parameters: Parameters) -> Member:
        k = min(self.recipe.final_k, self.layout.sample.n_rows)
        return Member(self.space.freeze(parameters), self.recipe.weighting, k, *self._vote_parameters(parameters))

    def place(
        self, parameters: Parameters, queries: Ints, references: Ints
    ) -> tuple[Array, Array, Callable[[Array], Parameters]]:
        """As a query, a row has its held-out additive sums, just as a new row is unknown to the additive model."""
        both, sums = np.concatenate([queries, references]), self.layout.held_out.sums[queries]
        fixed = self.layout.fixed_values.take(both, axis=0)
        fixed[: len(queries), -sums.shape[1] :] = sums
        points, backward = self.space.place(parameters, self.layout.sample.located.take(both), fixed)
        return points[: len(queries)], points[len(queries) :], backward

    def __call__(self, parameters: Parameters, rows: Ints, neighbours: Array) -> tuple[float, Parameters]:
        """The loss of these rows, and its gradient."""
        layout = self.layout
        used = np.zeros(neighbours.max() + 2, bool)
        used[neighbours] = True
        positions = np.cumsum(used, dtype=np.int32) - 1
        positions[-1] = -1
        queries, references, space_backward = self.place(parameters, rows, np.flatnonzero(used[:-1]))
        shape, adjustment, link = self._vote_parameters(parameters)
        weights, weights_backward = self.weighting.weigh(queries, references, positions[neighbours], shape)
        expected = layout.held_out.expected[rows]
        voted, vote_backward = votes.vote(layout.voters, neighbours, weights, expected, adjustment)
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
            loss, by_log = votes.log_loss(chances, sample.labels[rows])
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
