"""One float32 space whose distances are lower bounds for those of every view.

A column gets the smallest weight that any view gives it. Where views disagree on the values, a row is the box
around all its versions, and the distance is that between boxes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.knn.search._powers import FORMULAS, Power
from beatknn.knn.search._types import FoldView, distinct
from beatknn.knn.simd.compiling import bare_kernel
from beatknn.problem import Floats, Ints

Floats32 = NDArray[np.float32]

EPSILON = 2.0**-23
TINY = 1e-36
"""Covers whatever float32 loses to underflow."""

_SAMPLE = 128
# Above this, powers leave float32's range; the largest difference bounds the distance closely by then.
_LARGEST_P = 8.0


class BoundMetric(NamedTuple):
    """What kernels need to know of the space. Numeric columns come first."""

    power: Power
    n_numeric: int
    mismatch: Floats32
    """(columns,) What a nominal column adds to a total when two rows differ in it."""
    boxed: bool


class Boxes(NamedTuple):
    low: Floats32
    high: Floats32
    """The same array as `low` if rows are points."""


@bare_kernel
def _enclose(
    values: Floats,
    rows: Ints,
    columns: Ints,
    centre: Floats,
    scale: Floats,
    limit: float,
    boxes: Boxes,
    first: bool,
) -> None:
    low, high = boxes
    for i in range(len(rows)):
        for j in range(len(columns)):
            # Halved, so that the difference cannot overflow. Clipping only brings rows closer.
            z = (0.5 * values[rows[i], columns[j]] - 0.5 * centre[j]) * scale[j] * 2
            z = min(max(z, -limit), limit)
            low[i, j] = z if first else min(low[i, j], z)
            high[i, j] = z if first else max(high[i, j], z)


def _middle(sample: Floats) -> Floats:
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


def _view_scales(weights: Floats, spread: Floats) -> Floats:
    """Each view's unit of length: it makes the views alike, and the widest column about 1 wide."""
    widths = weights * spread
    scales = widths.sum(axis=1)
    scales *= widths.max(initial=0) / scales.max()
    return np.where((scales > 1e-300) & (scales < math.inf), scales, 1.0)


class BoundSpace:
    """In view v, a distance is at least `scales[v] * (root(bound * shrink - TINY) - slack of the query)`.

    Below p = 1 it is the totals that obey the triangle inequality, and the slack is taken off before the root.
    """

    def __init__(self, views: Sequence[FoldView], p: float) -> None:
        sources, source_of = distinct([view.values for view in views])
        nominal, step = views[0].nominal, max(1, len(sources[0]) // _SAMPLE)
        weights = np.array([view.weights for view in views])
        sample = sources[0][::step]
        with np.errstate(all="ignore"):
            centre = _middle(sample)
            deviations = np.sort(np.abs(sample / 2 - centre / 2), axis=0)
            usual = deviations[len(sample) * 9 // 10]
            self.scales = _view_scales(weights, np.where(nominal, 1, np.where(usual > 0, usual, deviations[-1])))
            least = np.minimum((weights / self.scales[:, None]).min(axis=0), 1e300)
            centres = [centre] + [centre + _middle(source[::step] - sample) for source in sources[1:]]

        used = np.flatnonzero(least > 0)
        self._columns = used[np.argsort(nominal[used], kind="stable")]
        nominal, least = nominal[self._columns], least[self._columns]
        self._scale = np.where(nominal, 1.0, least)
        centres = [np.where(nominal, 0.0, np.nan_to_num(each[self._columns])) for each in centres]
        self._references = list(zip(sources, centres, strict=True))
        pairs = {(id(view.queries), s): (view.queries, centres[s]) for view, s in zip(views, source_of, strict=True)}
        self._queries = list(pairs.values())

        power = Power.of(p if p <= _LARGEST_P else math.inf)
        self._limit = 1e30 ** (1 / max(power.exponent, 2)) / 2
        mismatch = (np.minimum(least, self._limit) ** power.exponent).astype(np.float32)
        # A small p would blow the slack up; the query's box is widened instead.
        self.metric = BoundMetric(power, int((~nominal).sum()), mismatch, len(pairs) > 1 or p < 0.5)
        self.shrink = math.exp(-(len(used) + 32) * EPSILON - (0 if power.p in FORMULAS else 1e-4))

    def _embed(self, versions: list[tuple[Floats, Floats]], rows: Ints) -> Boxes:
        low = np.empty((len(rows), len(self._columns)), np.float32)
        boxes = Boxes(low, np.empty_like(low) if self.metric.boxed else low)
        for i, (values, centre) in enumerate(versions):
            _enclose(values, rows, self._columns, centre, self._scale, self._limit, boxes, i == 0)
        return boxes

    def references(self, rows: Ints) -> Boxes:
        return self._embed(self._references, rows)

    def queries(self, rows: Ints) -> tuple[Boxes, Floats]:
        """The queries, and the slack of each: what rounding to float32 may have added to a distance.

        Rounding moves a difference by at most ε/2·(|q| + |x|) <= ε·|q| + ε/2·|q - x|; `shrink` has the last term.
        """
        low, high = boxes = self._embed(self._queries, rows)
        if self.metric.boxed:
            low -= np.abs(low) * (2 * EPSILON) + TINY
            high += np.abs(high) * (2 * EPSILON) + TINY
            return boxes, np.full(len(rows), TINY)
        n_numeric, power = self.metric.n_numeric, min(self.metric.power.p, 1)
        sizes = np.abs(low[:, :n_numeric]) ** power @ np.ones(n_numeric, np.float32)
        return boxes, sizes.astype(np.float64) * (2 * EPSILON) ** power + (n_numeric + 1) * TINY**power

    def bound_for(self, distances: Floats, slack: Floats) -> Floats32:
        """A bound beyond which rows are surely farther than these distances, given in this space's unit."""
        exponent = self.metric.power.exponent
        with np.errstate(over="ignore"):
            totals = distances**exponent + slack if exponent < 1 else (distances + slack) ** exponent
            return np.asarray((totals + 2 * TINY) * ((1 + 4 * EPSILON) / self.shrink), np.float32)
