"""One search's losses: leave-one-out on each view's training rows, and on its test rows."""

import numpy as np
from numpy.typing import NDArray

from beatknn.knn import ensemble, tally
from beatknn.knn.electorate import Electorate
from beatknn.knn.plan import Validation
from beatknn.knn.search import Neighbours
from beatknn.knn.searches import Search
from beatknn.knn.study import Pulse, Study
from beatknn.knn.votes import VOTES
from beatknn.problem import Floats, Ints

# Weights of this many neighbours stay in the processor's cache.
_CACHED_ENTRIES = 32_768
_TIE = 1e-9


def first_best(losses: Floats) -> int:
    """The first of the lowest losses. Those that differ by rounding alone are equal."""
    return int(np.argmax(losses <= losses.min() * (1 + _TIE)))


def validate(
    study: Study, search: Search, piece: Validation, voters: list[Electorate], sketch: bool, pulse: Pulse
) -> tuple[Floats, NDArray[np.float32]]:
    """Losses (views, leave-one-out | test, settings), and the sketch of each view's best setting if asked."""
    part = slice(piece.rows.start, piece.rows.stop)
    rows, k = study.validation_rows[part], search.n_neighbours
    row_weights = [study.row_weights(view)[part] for view in piece.views]
    losses = np.zeros((len(voters), 2, search.size))
    step, kept = max(1, _CACHED_ENTRIES // k), []
    for block, found in study.neighbour_blocks(voters, search.space, search.p, k, rows, piece.seconds):
        for view, electorate in enumerate(voters):
            for start in range(0, block.stop - block.start, step):
                few = slice(start, start + step)
                lists = Neighbours(found.indices[view, few], found.distances[view, few])
                weights = row_weights[view][block][few]
                losses[view] += _losses(study, search, electorate, lists, rows[block][few], weights)
        if sketch and block.start < ensemble.SKETCHED_ROWS:
            kept.append((block, found))
        pulse(block.stop / len(rows))

    sketches = np.zeros((len(voters), ensemble.SKETCH_SIZE if sketch else 0), np.float32)
    for view, electorate in enumerate(voters if sketch else ()):
        best = search.setting(first_best(losses[view, 0]))
        reach = max(best.k, VOTES[best.vote].reach)
        indices = np.concatenate([found.indices[view, :, :reach] for _, found in kept])
        distances = np.concatenate([found.distances[view, :, :reach] for _, found in kept])
        chosen = np.flatnonzero(electorate.view.train[rows[: ensemble.SKETCHED_ROWS]])
        lists = Neighbours(indices[chosen], distances[chosen])
        weights = row_weights[view][chosen]
        sketches[view] = ensemble.sketch(electorate, VOTES[best.vote], best.k, lists, rows[chosen], weights)
    return losses, sketches


def _losses(
    study: Study, search: Search, voters: Electorate, found: Neighbours, rows: Ints, row_weights: Floats
) -> Floats:
    train, squared, parts = voters.view.train[rows], study.metric == "rmse", []
    for name, ks in search.ballots:
        vote, sums = VOTES[name], np.zeros((2, ks[-1]))
        weights, columns = voters.weights(vote, found), np.array(ks) - 1
        if voters.n_classes:
            tally.add_class_losses(
                found.indices, weights, voters.labels, voters.labels[rows], train, row_weights,
                voters.n_classes, sums,
            )  # fmt: skip
        elif vote.linear:
            values = voters.planes(found.indices, weights, voters.view.values[rows], columns + 1)
            errors = np.abs(values - voters.y[rows, None]) ** (2 if squared else 1) * row_weights[:, None]
            sums[:, columns] = errors[train].sum(axis=0), errors[~train].sum(axis=0)
        else:
            tally.add_mean_losses(
                found.indices, weights, voters.y, voters.y[rows], train, row_weights, squared, sums
            )
        parts.append(sums[:, columns])
    return np.hstack(parts)
