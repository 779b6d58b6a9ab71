"""One search's losses: leave-one-out on each split's training rows, and on its test rows."""

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search import Neighbours
from beatknn.knn.tuning import ensemble
from beatknn.knn.tuning.fold_data import TuningData
from beatknn.knn.tuning.objective import Objective
from beatknn.knn.tuning.plan import ValidationPiece
from beatknn.knn.tuning.searches import Search
from beatknn.knn.voting.losses import VOTES_AT_ONCE, LossSums, ScoredRows, add_class_losses, add_mean_losses
from beatknn.knn.voting.predictor import Predictor
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Floats, Ints
from beatknn.staged import Tick

_TIE = 1e-9


def first_best(losses: Floats) -> int:
    """The first of the lowest losses. Those that differ by rounding alone are equal."""
    return int(np.argmax(losses <= losses.min() * (1 + _TIE)))


class _Losses:
    """The summed losses of every setting of one search, in each split."""

    def __init__(self, search: Search, predictors: list[Predictor], objective: Objective) -> None:
        self._predictors, self._objective, self._ks_by_vote = predictors, objective, dict(search.votes)
        means = [name for name in self._ks_by_vote if not VOTES[name].linear]
        self._mean_votes, self._sums = list[LossSums](), dict[str, Floats]()
        for names in (means[start : start + VOTES_AT_ONCE] for start in range(0, len(means), VOTES_AT_ONCE)):
            k = max(self._ks_by_vote[name][-1] for name in names)
            self._mean_votes.append(LossSums.empty([VOTES[name] for name in names], k, predictors))
            self._sums |= {name: self._mean_votes[-1].sums[..., position] for position, name in enumerate(names)}
        self._linear = [name for name in self._ks_by_vote if VOTES[name].linear]
        self._sums |= {name: np.zeros((len(predictors), 2, self._ks_by_vote[name][-1])) for name in self._linear}

    def add(self, found: Neighbours, rows: ScoredRows, queries: Ints) -> None:
        """Add the losses of one block of rows. `queries` are their positions in the tuning data."""
        first = self._predictors[0]
        for totals in self._mean_votes:
            if first.n_classes:
                add_class_losses(totals, found, rows, first.labels, self._objective.scores_brier)
            else:
                add_mean_losses(totals, found, rows, first.y, self._objective.squared)
        for name in self._linear:
            ks = np.array(self._ks_by_vote[name])
            for split, predictor in enumerate(self._predictors):
                lists = Neighbours(found.indices[split], found.distances[split])
                weights = predictor.weights(VOTES[name], lists, ks[-1])
                values = predictor.local_linear(lists.indices, weights, predictor.fold.values[queries], ks)
                errors = np.abs(values - predictor.y[queries, None]) ** (2 if self._objective.squared else 1)
                train, row_weights = rows.train[split, rows.positions], rows.weights[split, rows.positions]
                self._sums[name][split][:, ks - 1] += np.array([train, ~train]) * row_weights @ errors

    def by_setting(self) -> Floats:
        return np.concatenate([self._sums[name][..., np.array(ks) - 1] for name, ks in self._ks_by_vote.items()], 2)


def validate(
    data: TuningData, search: Search, piece: ValidationPiece, predictors: list[Predictor], sketch: bool, tick: Tick
) -> tuple[Floats, NDArray[np.float32]]:
    """Score every setting of one search on a piece's rows.

    Returns the losses, (splits, 2, settings): leave-one-out on the training rows, then on the test rows. With
    `sketch`, it also returns what the ensemble needs to know of each split's best setting.
    """
    queries, k, done = data.validation_rows[piece.rows.start : piece.rows.stop], search.n_neighbours, 0
    train, row_weights = data.weighted_rows(piece.splits, piece.rows)
    rows = ScoredRows(queries, data.problem.y[queries], train, row_weights, data.problem.times is not None)
    sums = _Losses(search, predictors, data.objective)
    sketched = ensemble.SKETCHED_ROWS if sketch else 0
    for positions, found in data.neighbour_blocks(
        predictors, search.space, search.p, k, queries, piece.seconds, sketched
    ):
        sums.add(found, rows._replace(positions=positions), queries[positions])
        done += len(positions)
        tick(done / len(queries))

    losses = sums.by_setting()
    sketches = np.zeros((len(predictors), ensemble.SKETCH_SIZE if sketch else 0), np.float32)
    for split, predictor in enumerate(predictors if sketch else ()):
        best = search.setting(first_best(losses[split, 0]))
        lists = Neighbours(found.indices[split], found.distances[split])
        weights = (row_weights[split] * train[split])[positions]
        sketches[split] = ensemble.sketch(predictor, VOTES[best.vote], best.k, lists, queries[positions], weights)
    return losses, sketches
