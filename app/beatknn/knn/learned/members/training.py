"""Learns one member by Adam steps on its leave-one-out loss, with each parameter pulled towards its start."""

from collections.abc import Callable

import numpy as np

from beatknn.knn.learned.kernels import Array
from beatknn.knn.learned.members.objective import LeaveOneOutLoss
from beatknn.knn.learned.members.space import Parameters
from beatknn.knn.learned.voting.weightings import distances_to
from beatknn.problem import Ints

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
            adam.step(loss(adam.parameters, batch, neighbours[np.searchsorted(rows, batch)])[1])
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
