"""A linear soft-margin SVM, solved to its optimum by an interior-point method.

libsvm is quadratic in the rows, and liblinear draws from one random state that all threads share.
This takes a few dozen passes over the rows and draws nothing.
"""

import numpy as np

from beatknn.problem import Floats

_GAP = 1e-9
_MOST_STEPS = 200


def margins(values: Floats, signs: Floats) -> Floats:
    """y·(w·x + b) of each row, at the minimum of ½|w|² + Σ max(0, 1 − y·(w·x + b))."""
    n_rows, n_columns = values.shape
    signed = np.column_stack([values, np.ones(n_rows)]) * signs[:, None]
    penalty = np.append(np.ones(n_columns), 0.0)
    plane = np.zeros(n_columns + 1)
    # Row 0 pairs α with the surplus over the margin; row 1 pairs 1 − α with the slack.
    dual, primal = np.full((2, n_rows), 0.5), np.ones((2, n_rows))
    for _ in range(_MOST_STEPS):
        gap = float(np.vdot(dual, primal)) / dual.size
        if gap < _GAP:
            break
        newton = _Newton(signed, penalty, plane, dual, primal)
        try:
            # Mehrotra: see how far a plain step gets, then aim at a gap to suit.
            _, d_dual, d_primal, length = newton.step(-dual * primal)
            reached = float(np.vdot(dual + length * d_dual, primal + length * d_primal)) / dual.size
            aim = gap * max((reached / gap) ** 3, 1e-3)
            d_plane, d_dual, d_primal, length = newton.step(aim - dual * primal - d_dual * d_primal)
        except np.linalg.LinAlgError:  # Only once the gap is down to rounding error.
            break
        length *= 0.99
        plane, dual, primal = plane + length * d_plane, dual + length * d_dual, primal + length * d_primal
    return np.asarray(signed @ plane)


class _Newton:
    """The optimality conditions, linearised and reduced to one equation a column."""

    def __init__(self, signed: Floats, penalty: Floats, plane: Floats, dual: Floats, primal: Floats) -> None:
        self.signed, self.dual, self.primal = signed, dual, primal
        self.weights = 1 / (primal / dual).sum(axis=0)
        weighted = signed * np.sqrt(self.weights)[:, None]
        self.matrix = weighted.T @ weighted + np.diag(penalty)
        self.row_residual = 1 - signed @ plane + primal[0] - primal[1]
        self.column_residual = dual[0] @ signed - penalty * plane

    def step(self, products: Floats) -> tuple[Floats, Floats, Floats, float]:
        """The step that moves each dual·primal by `products`, and how much of it keeps both positive."""
        wanted = products / self.dual
        residual = self.row_residual + wanted[0] - wanted[1]
        d_plane = np.linalg.solve(self.matrix, self.column_residual + (self.weights * residual) @ self.signed)
        d_alpha = self.weights * (residual - self.signed @ d_plane)
        d_dual = np.array([d_alpha, -d_alpha])
        relative = d_dual / self.dual
        d_primal = wanted - self.primal * relative
        length = 1 / max(1.0, -relative.min(), -(d_primal / self.primal).min())
        return d_plane, d_dual, d_primal, float(length)
