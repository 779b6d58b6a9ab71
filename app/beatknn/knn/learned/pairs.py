"""Pair effects: a lookup table for each of some pairs of features, which adds to the additive scores, as in GA²M.

The tables are fitted by boosting (Lou et al. 2013). Each step takes the pair that explains most of what is left, cuts
its table into four blocks, and moves each block a little. A nominal feature with many levels also gets an effect for
each level, for which the additive model has no room.

One set of tables is fitted without each part of the rows. The parts that were left out say when to stop, and give
each row a held-out score. The model is the mean of the sets.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from beatknn.jit import kernel
from beatknn.knn.learned.encoding import MOST_KNOTS, Located, Sample
from beatknn.knn.learned.kernels import Array
from beatknn.problem import Bools, Floats, Ints

_BINS = MOST_KNOTS + 1
"""A number's bin ends at a knot, and a gap has its own. The rarer levels of a nominal feature share the last bin."""
_CUTS_SKIPPED = 4
"""A step tries every fourth cut of its first feature, from a random start. That is quicker, and smooths the table."""
MOST_CELLS = 400_000
_MOST_SUMS = 2e7
"""Rows × pairs × outputs."""
_ROUNDS, _STEPS, _RATE = 120, 25, 0.12
_SMALL, _ROUNDS_IF_SMALL, _RATE_IF_SMALL = 1000, 20, 0.2
_PATIENCE = 4
"""Boosting stops after this many rounds without a lower held-out loss."""
_RIDGE = 5.0
_MANY_LEVELS, _LEVEL_RATE = 20, 0.1


@dataclass(frozen=True, eq=False)
class PairEffects:
    firsts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """(features,) Each feature's first slot."""
    sizes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """(features,) The number of each feature's bins."""
    pairs: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """(pairs, 3) The two features, and the output that their table adds to."""
    values: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    """The tables, one after the other, row by row."""

    def add_to(self, scores: Floats, located: Located) -> None:
        if len(self.pairs):
            _look_up(_bins(located, self.firsts, self.sizes), self.sizes, self.pairs, self.values, scores)


def _bins(located: Located, firsts: Ints, sizes: Ints) -> Array:
    """(features, rows) No size is above `_BINS`."""
    return np.array(np.minimum(located.slots - firsts + (located.fractions > 0), sizes - 1).T, np.uint8, order="C")


@kernel()
def _look_up(bins: Array, sizes: Ints, pairs: Ints, values: Array, scores: Floats) -> None:
    start = 0
    for pair in range(len(pairs)):
        a, b, output = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        for i in range(len(scores)):
            scores[i, output] += values[start + bins[a, i] * sizes[b] + bins[b, i]]
        start += sizes[a] * sizes[b]


class BoostedPairs(NamedTuple):
    pairs: PairEffects
    levels: Floats
    """(slots + 1, outputs) The effects of single levels."""
    scores: Floats
    """(parts, rows, outputs) Every row's score from the set that was fitted without each part."""


def fit_pairs(
    sample: Sample,
    targets: Floats,
    start: Floats,
    logistic: bool,
    relevance: Floats,
    random: np.random.RandomState,
    tick: Callable[[], None],
) -> BoostedPairs:
    """Boosts from the scores `start` of the sample's first rows. Pairs of features with most `relevance` go first."""
    coding, (n_rows, n_outputs) = sample.coding, start.shape
    firsts, sizes = coding.starts[:-1], np.diff(coding.starts).clip(max=_BINS)
    bins = _bins(sample.located.take(slice(n_rows)), firsts, sizes)
    sizes = np.minimum(sizes, bins.max(axis=1).astype(np.int64) + 2)  # one more, for what no row has
    pairs = _candidates(relevance * (bins.min(axis=1) < bins.max(axis=1)), sizes, n_rows, n_outputs)
    cells = sizes[pairs].prod(axis=1)
    grids = _Grids(bins, sizes, np.arange(coding.n_features) >= coding.n_numeric, pairs, np.cumsum(cells) - cells)
    scores, levels = np.tile(start, (sample.n_parts, 1, 1)), np.zeros((coding.n_slots + 1, n_outputs))
    kept_pairs, kept_values = [], []
    for output in range(n_outputs):
        sets = [
            _TableSet(sample, part, grids, targets[:, output], start[:, output], logistic)
            for part in range(sample.times is not None, sample.n_parts)
        ]
        lowest, stale, values = sum(each.held_out_loss() for each in sets), 0, np.zeros(cells.sum(), np.float32)
        for number in range(_ROUNDS if n_rows >= _SMALL else _ROUNDS_IF_SMALL):
            for each in sets:
                each.improve(min(4 + 2 * number, _STEPS), random)
            tick()
            loss, stale = sum(each.held_out_loss() for each in sets), stale + 1
            if loss < lowest:
                lowest, stale, values = loss, 0, np.mean([each.values for each in sets], axis=0)
                levels[:, output] = np.mean([each.levels for each in sets], axis=0)
                for each in sets:
                    scores[each.part, each.rows, output] = each.scores
            elif stale == _PATIENCE:
                break
        used = np.bincount(np.repeat(np.arange(len(pairs)), cells), values != 0, len(pairs)) > 0
        kept_pairs.append(np.c_[pairs[used], np.full(used.sum(), output)])
        kept_values.append(values[np.repeat(used, cells)])
    return BoostedPairs(PairEffects(firsts, sizes, np.vstack(kept_pairs), np.concatenate(kept_values)), levels, scores)


def _candidates(relevance: Floats, sizes: Ints, n_rows: int, n_outputs: int) -> Ints:
    """(pairs, 2) As many as time and memory allow."""
    features = np.argsort(-relevance, kind="stable")[:200]
    pairs = features[np.column_stack(np.triu_indices(len(features), 1))]
    pairs = pairs[np.argsort(-(relevance[pairs] + 0.1 / len(relevance)).prod(axis=1), kind="stable")]
    fitting = np.searchsorted(np.cumsum(sizes[pairs].prod(axis=1)), MOST_CELLS // n_outputs)
    return np.array(pairs[: min(int(fitting), int(_MOST_SUMS / n_rows / n_outputs), n_rows // 2)], order="C")


class _Grids(NamedTuple):
    bins: Array
    sizes: Ints
    nominal: Bools
    pairs: Ints
    starts: Ints
    """Where each pair's table begins."""


class _TableSet:
    """The tables of one output, fitted without one part. Its rows are those it is fitted on, and then the others."""

    def __init__(
        self, sample: Sample, part: int, grids: _Grids, targets: Floats, start: Floats, logistic: bool
    ) -> None:
        coding, fitted = sample.coding, sample.validators(part)[: len(start)]
        self.part, self.rows, self._n_fitted = part, np.argsort(~fitted, kind="stable"), int(fitted.sum())
        self._held_out = np.flatnonzero(sample.part_of[self.rows] == part)
        self._grids, self._logistic = grids._replace(bins=grids.bins.take(self.rows, axis=1)), logistic
        self._targets, self.scores = (each[self.rows].astype(np.float32) for each in (targets, start))
        self._gains = np.full(len(grids.pairs), np.inf)
        many_levels = np.flatnonzero(grids.nominal & (np.diff(coding.starts) > _MANY_LEVELS))
        self._slots = [sample.located.slots[self.rows, feature].astype(np.int64) for feature in many_levels]
        self._ridge = _RIDGE * sample.design_effect
        self.values = np.zeros(grids.sizes[grids.pairs].prod(axis=1).sum(), np.float32)
        self.levels = np.zeros(coding.n_slots + 1)

    def improve(self, n_steps: int, random: np.random.RandomState) -> None:
        slopes = self._slopes()
        for slots in self._slots:
            own = slots[: self._n_fitted]
            sums, curvatures = (np.bincount(own, each, len(self.levels)) for each in (slopes.real, slopes.imag))
            step = _LEVEL_RATE * sums / (curvatures + 2 * self._ridge)
            self.levels += step
            changes = step.astype(np.float32)[slots]
            self.scores += changes
            slopes.real -= changes[: self._n_fitted] * slopes.imag
        if len(self._gains):
            chance = random.randint(0, 2**30, n_steps, np.int64)
            rate = _RATE if len(self.rows) >= _SMALL else _RATE_IF_SMALL
            work = np.empty((_BINS + 3, _BINS), np.complex64), np.empty((_BINS, _BINS), np.float32)
            _boost(self._grids, self._gains, chance, slopes, rate, self._ridge, *work, self.values, self.scores)

    def held_out_loss(self) -> float:
        scores, targets = self.scores[self._held_out], self._targets[self._held_out]
        losses = np.logaddexp(0, (1 - 2 * targets) * scores) if self._logistic else (scores - targets) ** 2
        return float(losses.sum(dtype=np.float64))

    def _slopes(self) -> Array:
        """The residuals and the loss's curvatures, as the two parts of a complex number, so that one sum adds both."""
        scores, slopes = self.scores[: self._n_fitted], np.empty(self._n_fitted, np.complex64)
        fitted = 1 / (1 + np.exp(-scores.clip(-30, 30))) if self._logistic else scores
        slopes.real = self._targets[: self._n_fitted] - fitted
        slopes.imag = fitted * (1 - fitted) if self._logistic else 1
        return slopes


# These kernels may not reorder their sums. They call each other, and would then round differently when they are
# compiled and when they are loaded from the cache.


@kernel()
def _boost(
    grids: _Grids,
    gains: Floats,
    chance: Ints,
    slopes: Array,
    rate: float,
    ridge: float,
    sums: Array,
    step: Array,
    values: Array,
    scores: Array,
) -> None:
    """Takes a step for each random number in `chance`. `gains` holds what each pair offered when it was last tried.

    A step first tries a random pair. It then tries the pair that offered most, until one still offers nearly as much.
    """
    for number in chance:
        pair, hoped, turn = number % len(gains), np.inf, number // len(gains)
        while True:
            side = turn % 2
            a, b = grids.pairs[pair, side], grids.pairs[pair, 1 - side]
            gains[pair] = _best_blocks(grids, a, b, slopes, ridge, turn // 2, sums, step)
            if not gains[pair] < 0.7 * hoped:
                break
            for other in range(len(gains)):
                pair = other if gains[other] > gains[pair] else pair
            hoped = gains[pair]
        gains[pair] *= 1 - rate
        height, width = grids.sizes[a], grids.sizes[b]
        for x in range(height):
            for y in range(width):
                step[x, y] *= rate
                values[grids.starts[pair] + (y * height + x if side else x * width + y)] += step[x, y]
        first, second = grids.bins[a], grids.bins[b]
        for i in range(len(slopes)):
            change = step[first[i], second[i]]
            scores[i] += change
            slopes[i] -= change * slopes[i].imag
        for i in range(len(slopes), len(scores)):
            scores[i] += step[first[i], second[i]]


@kernel()
def _best_blocks(
    grids: _Grids, a: int, b: int, slopes: Array, ridge: float, offset: int, sums: Array, step: Array
) -> float:
    """Cuts feature a once, and b once on each side. Fills `step` with each block's Newton step; returns the gain."""
    height, width, first, second = grids.sizes[a], grids.sizes[b], grids.bins[a], grids.bins[b]
    total, inside, outside = sums[_BINS], sums[_BINS + 1], sums[_BINS + 2]
    for y in range(width):
        total[y] = inside[y] = 0
    for x in range(height):
        for y in range(width):
            sums[x, y] = 0
    for i in range(len(slopes)):
        sums[first[i], second[i]] += slopes[i]
    for x in range(height):
        for y in range(width):
            total[y] += sums[x, y]
    stride = 1 if grids.nominal[a] or height < 4 * _CUTS_SKIPPED else _CUTS_SKIPPED
    place, low, high = 0, (-1.0, 0, 0.0, 0.0), (-1.0, 0, 0.0, 0.0)
    for x in range(height):
        for y in range(width):
            inside[y] = sums[x, y] if grids.nominal[a] else inside[y] + sums[x, y]
        if (x + offset) % stride == 0:
            for y in range(width):
                outside[y] = total[y] - inside[y]
            one = _best_cut(inside, width, grids.nominal[b], ridge)
            other = _best_cut(outside, width, grids.nominal[b], ridge)
            if one[0] + other[0] > low[0] + high[0]:
                place, low, high = x, one, other
    for x in range(height):
        _, cut, within, beyond = low if (x == place if grids.nominal[a] else x <= place) else high
        for y in range(width):
            step[x, y] = within if (y == cut if grids.nominal[b] else y <= cut) else beyond
    return max(low[0] + high[0], 0.0)


@kernel()
def _best_cut(sums: Array, size: int, nominal: bool, ridge: float) -> tuple[float, int, Any, Any]:
    """The gain of the best split of the bins in two, its place, and the Newton steps inside and outside.

    Inside is one level of a nominal feature, or a numeric feature's bins up to the place.
    """
    total, inside = np.complex64(0), np.complex64(0)
    for y in range(size):
        total += sums[y]
    best, place, chosen = -1.0, 0, inside
    for y in range(size):
        inside = sums[y] if nominal else inside + sums[y]
        outside = total - inside
        one, other = abs(inside.imag) + ridge, abs(outside.imag) + ridge
        gain = (inside.real**2 * other + outside.real**2 * one) / (one * other)
        if gain > best:
            best, place, chosen = gain, y, inside
    rest = total - chosen
    return best, place, chosen.real / (abs(chosen.imag) + ridge), rest.real / (abs(rest.imag) + ridge)
