"""The k-NN ensemble: the best setting of each search is a candidate, and a few are averaged.

Under a squared loss, loss(average) = mean loss - ½ mean squared distance between two members' predictions.
The losses are known exactly. The distances come from a count-sketch of each candidate's leave-one-out
predictions, taken from the lists that validation has at hand: 4 kB in place of rows × classes numbers.
"""

import numpy as np

from beatknn.knn import tally
from beatknn.knn.electorate import Electorate
from beatknn.knn.search import Neighbours
from beatknn.knn.votes import Vote
from beatknn.problem import Floats, Ints

PICKS = 12
SKETCH_SIZE = 1024
SKETCHED_ROWS = 8192


def sketch(
    voters: Electorate, vote: Vote, k: int, found: Neighbours, rows: Ints, row_weights: Floats
) -> Floats:
    """Its squared length estimates the mean squared residual of `rows`."""
    scale = np.sqrt(row_weights / max(row_weights.sum(), 1e-300))[:, None]
    result, itself = np.zeros(SKETCH_SIZE), rows.astype(np.int32)[:, None]
    if voters.n_classes:
        weights = voters.first_weights(vote, found, k)
        weights *= scale / weights.sum(axis=1, keepdims=True)
        keys = voters.class_keys[voters.labels]
        tally.add_to_sketch(found.indices, weights, keys, rows, result)
        tally.add_to_sketch(itself, -scale, keys, rows, result)
    else:
        errors = voters.predict(vote, found, k, voters.view.values[rows]).values - voters.y[rows]
        tally.add_to_sketch(itself, errors[:, None] * scale, np.zeros_like(voters.labels), rows, result)
    return result


def pick_members(losses: Floats, sketches: Floats, most: int, first: int) -> Ints:
    """PICKS candidates, with repeats: `first`, then each time the one that most lowers the average's loss."""
    lengths = np.einsum("ij,ij->i", sketches, sketches)
    apart = lengths[:, None] + lengths - 2 * sketches @ sketches.T
    picks = [first]
    for size in range(2, PICKS + 1):
        added = losses - apart[picks].sum(axis=0) / size
        allowed = np.unique(picks) if len(set(picks)) >= most else np.arange(len(losses))
        close = added[allowed] <= added[allowed].min() + 1e-6 * losses.min()
        picks.append(int(allowed[np.argmax(close)]))
    return np.array(picks)


def winners(confidences: Floats, class_keys: Ints) -> Floats:
    """Of tied classes, the one whose first training row comes first."""
    tied = confidences >= confidences.max(axis=1, keepdims=True) - 1e-12
    return np.where(tied, class_keys, np.inf).argmin(axis=1).astype(float)
