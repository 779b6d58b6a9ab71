"""The k-NN ensemble: the best setting of each search is a candidate, and a few are averaged.

Under a squared loss, loss(average) = mean loss - ½ mean squared distance between two members' predictions.
The losses are known exactly. The distances come from a count-sketch of each candidate's leave-one-out
predictions, taken from the lists that validation has at hand: 4 kB in place of rows × classes numbers.
"""

import numpy as np

from beatknn.jit import kernel
from beatknn.knn.search import Indices, Neighbours
from beatknn.knn.voting.predictor import Predictor
from beatknn.knn.voting.votes import Vote
from beatknn.problem import Floats, Ints

PICKS = 12
_SEEDS = 3
SKETCH_SIZE = 1024
SKETCHED_ROWS = 4096


@kernel()
def _add_to_sketch(indices: Indices, shares: Floats, class_keys: Ints, rows: Ints, sketch: Floats) -> None:
    """Adds each neighbour's share, with a sign, to a bucket picked by (row, its class)."""
    for row in range(len(indices)):
        for j in range(shares.shape[1]):
            bits = np.uint64(rows[row] * 2_097_169 + class_keys[indices[row, j]] + 1)
            bits *= np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            sign = 1.0 - 2.0 * (bits >> np.uint64(63))
            sketch[(bits >> np.uint64(32)) & np.uint64(len(sketch) - 1)] += sign * shares[row, j]


def sketch(predictor: Predictor, vote: Vote, k: int, found: Neighbours, rows: Ints, row_weights: Floats) -> Floats:
    """A count-sketch of the residuals of `rows`: a short vector whose squared length estimates their mean square.

    A row of weight 0 adds exactly 0.
    """
    scale = np.sqrt(row_weights / max(row_weights.sum(), 1e-300))[:, None]
    result, itself = np.zeros(SKETCH_SIZE), rows.astype(np.int32)[:, None]
    if predictor.n_classes:
        weights = predictor.weights(vote, found, k)
        weights *= scale / weights.sum(axis=1, keepdims=True)
        keys = predictor.class_keys[predictor.labels]
        _add_to_sketch(found.indices, weights, keys, rows, result)
        _add_to_sketch(itself, -scale, keys, rows, result)
    else:
        errors = predictor.predict(vote, found, k, predictor.fold.values[rows]).values - predictor.y[rows]
        _add_to_sketch(itself, errors[:, None] * scale, np.zeros_like(predictor.labels), rows, result)
    return result


def pick_members(losses: Floats, sketches: Floats, most: int, first: int) -> Ints:
    """Greedy ensemble selection (Caruana et al. 2004): PICKS candidates with repeats, of which `most` may differ.

    It takes `first` and the next best two, then each time the one that lowers the average's loss most.
    """
    lengths = np.einsum("ij,ij->i", sketches, sketches)
    apart = lengths[:, None] + lengths - 2 * sketches @ sketches.T
    picks = [first]
    for size in range(2, PICKS + 1):
        added = losses - apart[picks].sum(axis=0) / size
        allowed = np.unique(picks) if len(set(picks)) >= most else np.arange(len(losses))
        # Starting from the best few, not from one, makes the greedy search overfit less.
        if size <= min(_SEEDS, len(losses)):
            added, allowed = losses, np.setdiff1d(allowed, picks)
        close = added[allowed] <= added[allowed].min() + 1e-6 * losses.min()
        picks.append(int(allowed[np.argmax(close)]))
    return np.array(picks)


def winners(confidences: Floats, class_keys: Ints) -> Floats:
    """The most probable class of each row. Of tied classes it is the one whose first training row comes first."""
    tied = confidences >= confidences.max(axis=1, keepdims=True) - 1e-12
    return np.asarray(np.where(tied, class_keys, np.inf).argmin(axis=1).astype(float))
