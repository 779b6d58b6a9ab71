"""One search's losses: leave-one-out on each view's training rows, and on its test rows."""

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search import Neighbours
from beatknn.knn.tuning import ensemble
from beatknn.knn.tuning.fold_data import Pulse, Study
from beatknn.knn.tuning.plan import Validation
from beatknn.knn.tuning.searches import Search
from beatknn.knn.voting.losses import WIDTH, Rows, Tally, add_class_losses, add_mean_losses
from beatknn.knn.voting.predictor import Electorate
from beatknn.knn.voting.votes import VOTES
from beatknn.problem import Floats, Ints

_TIE = 1e-9


def first_best(losses: Floats) -> int:
    """The first of the lowest losses. Those that differ by rounding alone are equal."""
    return int(np.argmax(losses <= losses.min() * (1 + _TIE)))


class _Losses:
    """The sums of all a search's settings, in each view."""

    def __init__(self, search: Search, voters: list[Electorate], squared: bool) -> None:
        self._voters, self._squared, self._ballots = voters, squared, dict(search.ballots)
        means = [name for name in self._ballots if not VOTES[name].linear]
        self._tallies, self._sums = list[Tally](), dict[str, Floats]()
        for names in (means[start : start + WIDTH] for start in range(0, len(means), WIDTH)):
            k = max(self._ballots[name][-1] for name in names)
            self._tallies.append(Tally.empty([VOTES[name] for name in names], k, voters))
            self._sums |= {name: self._tallies[-1].sums[..., lane] for lane, name in enumerate(names)}
        self._linear = [name for name in self._ballots if VOTES[name].linear]
        self._sums |= {name: np.zeros((len(voters), 2, self._ballots[name][-1])) for name in self._linear}

    def add(self, found: Neighbours, rows: Rows, queries: Ints) -> None:
        """`queries` are the block's rows in the study."""
        anyone = self._voters[0]
        for tally in self._tallies:
            if anyone.n_classes:
                add_class_losses(tally, found, rows, anyone.labels)
            else:
                add_mean_losses(tally, found, rows, anyone.y, self._squared)
        for name in self._linear:
            ks = np.array(self._ballots[name])
            for view, voters in enumerate(self._voters):
                lists = Neighbours(found.indices[view], found.distances[view])
                weights = voters.weights(VOTES[name], lists, ks[-1])
                values = voters.planes(lists.indices, weights, voters.view.values[queries], ks)
                errors = np.abs(values - voters.y[queries, None]) ** (2 if self._squared else 1)
                train, row_weights = rows.train[view, rows.positions], rows.weights[view, rows.positions]
                self._sums[name][view][:, ks - 1] += np.array([train, ~train]) * row_weights @ errors

    def by_setting(self) -> Floats:
        return np.concatenate([self._sums[name][..., np.array(ks) - 1] for name, ks in self._ballots.items()], 2)


def validate(
    study: Study, search: Search, piece: Validation, voters: list[Electorate], sketch: bool, pulse: Pulse
) -> tuple[Floats, NDArray[np.float32]]:
    """Losses (views, leave-one-out | test, settings), and the sketch of each view's best setting if asked."""
    part = slice(piece.rows.start, piece.rows.stop)
    queries, k, done = study.validation_rows[part], search.n_neighbours, 0
    train = np.array([electorate.view.train[queries] for electorate in voters])
    row_weights = np.array([study.row_weights(view)[part] for view in piece.views])
    rows, sums = (
        Rows(queries, study.problem.y[queries], train, row_weights),
        _Losses(search, voters, study.metric == "rmse"),
    )
    sketched = ensemble.SKETCHED_ROWS if sketch else 0
    for positions, found in study.neighbour_blocks(voters, search.space, search.p, k, queries, piece.seconds, sketched):
        sums.add(found, rows._replace(positions=positions), queries[positions])
        done += len(positions)
        pulse(done / len(queries))

    losses = sums.by_setting()
    sketches = np.zeros((len(voters), ensemble.SKETCH_SIZE if sketch else 0), np.float32)
    for view, electorate in enumerate(voters if sketch else ()):
        best = search.setting(first_best(losses[view, 0]))
        lists = Neighbours(found.indices[view], found.distances[view])
        weights = (row_weights[view] * train[view])[positions]
        sketches[view] = ensemble.sketch(electorate, VOTES[best.vote], best.k, lists, queries[positions], weights)
    return losses, sketches
