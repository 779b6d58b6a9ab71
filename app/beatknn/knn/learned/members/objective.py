"""What learning minimises: the loss of training rows that are each predicted by their neighbours."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from beatknn.knn.learned.encoding.coding import Located
from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.members.layout import Layout
from beatknn.knn.learned.members.member import WEIGHTINGS, Member
from beatknn.knn.learned.members.recipes import Recipe
from beatknn.knn.learned.members.space import LearnableSpace, Parameters
from beatknn.knn.learned.voting import votes
from beatknn.problem import Floats, Ints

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
