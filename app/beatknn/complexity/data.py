"""What the measures are computed from: the caller's options, the prepared rows, and the sizes of any samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isqrt
from numbers import Integral
from typing import Literal

import numpy as np

from beatknn.errors import InputError
from beatknn.knn.order import by_frequency, first_seen, random_stream, row_rank
from beatknn.problem import Bools, Floats, Ints, Problem

MAX_K = 100
MIN_SAMPLE, MAX_SAMPLE = 100, 30_000

LeftOut = Literal["row", "group", "time"]


def unit_range(values: Floats) -> Floats:
    """Each column from 0 to 1; a constant one is 0."""
    low = values.min(axis=0)
    span = values.max(axis=0) - low
    scaled: Floats = values - low
    scaled /= np.where(span > 0, span, 1.0)
    return scaled


def standardised(values: Floats) -> Floats:
    """Each column with mean 0 and variance 1; a constant one is 0."""
    scaled = unit_range(values)  # First, so that no square overflows.
    scaled -= scaled.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(scaled))
    scaled /= np.where(spread > 0, spread, 1.0)
    return scaled


SCALINGS: dict[str, Callable[[Floats], Floats]] = {
    "none": np.asarray,
    "minmax": unit_range,
    "zscore": standardised,
}


@dataclass(frozen=True)
class Options:
    """The defaults are the reading of Sánchez et al. that reproduces their Table 1."""

    k: int = 5
    """Neighbours in D2, D3 and each row's hardness, not counting the row itself."""
    scaling: str = "none"
    """Of the numeric features, for Sánchez's measures. Lorena's have scalings of their own."""
    squared: bool = True
    """Whether F1 and N2 sum squared Euclidean distances or plain ones."""
    sample: int = 10_000
    """The most rows that Lorena's measures over all pairs of rows are computed on."""
    lorena: bool = True
    """False leaves Lorena's measures out."""

    def __post_init__(self) -> None:
        for name, least, most in (("k", 1, MAX_K), ("sample", MIN_SAMPLE, MAX_SAMPLE)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
        if self.scaling not in SCALINGS:
            raise InputError(f"scaling must be one of {', '.join(SCALINGS)}, not {self.scaling!r}.")


MAX_LEVELS = 32
TIME_BLOCKS = 11
"""As many as ten folds in time order have."""
_STREAM = 2007
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Rows are in row-rank order and classes are numbered as they first appear in it.

    So neither the file's order nor the classes' names can reach a tie, a sum or a random draw.
    The order is a seeded shuffle, so the first rows are a random sample.
    """

    order: Ints
    """Each row's position in the problem."""
    raw: Floats
    """The features, with the column's median for a missing number."""
    values: Floats
    """`raw` under the chosen scaling: the space of Sánchez's measures."""
    nominal: Bools
    y: Floats
    """The target as the problem has it."""
    labels: Ints
    """All 0 for regression."""
    groups: Ints
    """Rows with the same code are never each other's neighbours: see `left_out`."""
    left_out: LeftOut
    """What is left out with a row, as the folds leave it out: nothing more, its subject or copies, or its time."""
    codes: Ints
    """The problem's code of each label; empty for regression."""
    class_names: tuple[str, ...]
    """By label."""
    feature_names: tuple[str, ...]
    options: Options
    seed: int

    @property
    def n_rows(self) -> int:
        return len(self.raw)

    @property
    def n_classes(self) -> int:
        return len(self.codes)

    @property
    def class_sizes(self) -> Ints:
        return np.bincount(self.labels)

    @property
    def most_neighbours(self) -> int:
        """How many neighbours every row can have."""
        return self.n_rows - int(np.bincount(self.groups).max())

    @property
    def k(self) -> int:
        return min(int(self.options.k), self.most_neighbours)

    def by_class(self, values: Floats | Ints) -> dict[str, float]:
        """Values indexed by label, under the classes' names and in the problem's order."""
        return {self.class_names[label]: values[label].item() for label in np.argsort(self.codes)}

    def sample(self, size: int) -> Ints:
        """About `size` rows, ascending, in the classes' proportions but with two rows of a rare class."""
        if size >= self.n_rows:
            return np.arange(self.n_rows)
        sizes = self.class_sizes
        if 2 * len(sizes) > size:
            return np.arange(size)
        quota = np.maximum(np.rint(sizes * (size / self.n_rows)), 2).astype(np.int64)
        members = class_members(self.labels)
        return np.sort(np.concatenate([rows[:most] for rows, most in zip(members, quota, strict=True)]))

    def standardised(self) -> "PreparedData":
        options = replace(self.options, scaling="zscore")
        return replace(self, values=_scaled(self.raw, self.nominal, options.scaling), options=options)

    def random(self, purpose: int) -> np.random.RandomState:
        return random_stream(self.seed, _STREAM, purpose)

    def as_numbers(self, rows: Ints) -> tuple[Floats, Bools]:
        """These rows of `raw` with nominal features as 0/1 columns, and which columns those are."""
        numbers = self.raw[np.ix_(rows, ~self.nominal)]
        indicators = [_indicators(self.raw[rows, feature]) for feature in np.flatnonzero(self.nominal)]
        table = np.hstack([numbers, *indicators]) if indicators else numbers
        return table, np.arange(table.shape[1]) >= numbers.shape[1]


def prepare(
    problem: Problem, classes: Sequence[str] | None, feature_names: Sequence[str], options: Options, seed: int
) -> PreparedData:
    order = np.argsort(row_rank(problem, seed))
    raw = np.ascontiguousarray(problem.X[order], dtype=np.float64)
    for feature in np.flatnonzero(np.isnan(raw).any(axis=0)):
        missing = np.isnan(raw[:, feature])
        raw[missing, feature] = 0.0 if missing.all() else np.median(raw[~missing, feature])
    too_large = np.maximum(raw.max(axis=0), -raw.min(axis=0)) > 1e300
    if too_large.any():
        name = feature_names[int(too_large.argmax())]
        raise InputError(f"Feature {name!r} has values beyond ±1e300. Rescale it, or leave it out.")
    values = _scaled(raw, problem.nominal, options.scaling)

    y = problem.y[order]
    labels, codes = np.zeros(len(y), np.int64), np.zeros(0, np.int64)
    if problem.n_classes:
        labels = first_seen(y.astype(np.int64))
        codes = y[np.unique(labels, return_index=True)[1]].astype(np.int64)
    names = tuple(str(code) if classes is None else classes[code] for code in codes.tolist())
    groups, left_out = _kept_apart(problem)
    return PreparedData(
        order,
        raw,
        values,
        problem.nominal,
        y,
        labels,
        groups[order],
        left_out,
        codes,
        names,
        tuple(feature_names),
        options,
        seed,
    )


def _kept_apart(problem: Problem) -> tuple[Ints, LeftOut]:
    """A row in a series is much like the one before it, which no forecast could use. So a whole block is left out."""
    if problem.times is not None and np.ptp(problem.times):
        earlier = np.sort(problem.times).searchsorted(problem.times)
        # The last time is never in the first block, so that there are two blocks at least.
        blocks = np.maximum(earlier * TIME_BLOCKS // problem.n_rows, earlier == earlier.max())
        return blocks.astype(np.int64), "time"
    if problem.groups is not None and np.ptp(problem.groups):
        return problem.groups, "group"
    return np.arange(problem.n_rows), "row"


def _scaled(raw: Floats, nominal: Bools, scaling: str) -> Floats:
    values = SCALINGS[scaling](raw)
    if values is not raw:
        values[:, nominal] = raw[:, nominal]
    return values


def class_members(labels: Ints) -> list[Ints]:
    """The positions of each class that is present, ascending."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def blocks(count: int, cells_each: int, most_cells: int = _BLOCK_CELLS) -> Iterator[slice]:
    """Slices of `count` items, short enough that their temporary arrays stay small."""
    step = max(most_cells // max(cells_each, 1), 1)
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def frequency_ranks(codes: Floats | Ints, most: int) -> Ints:
    """Codes renumbered from the most frequent down. Past `most` values, the rarest share the last."""
    return np.minimum(np.argsort(by_frequency(codes)), most - 1)[np.unique(codes, return_inverse=True)[1]]


def number_width(X: Floats, nominal: Bools) -> int:
    """At least as many columns as `PreparedData.as_numbers` gives."""
    levels = np.minimum(X.max(axis=0)[nominal] + 1, MAX_LEVELS)
    return int((~nominal).sum() + np.where(levels > 2, levels, 1).sum())


def _indicators(codes: Floats) -> Floats:
    levels = frequency_ranks(codes, MAX_LEVELS)
    count = int(levels.max()) + 1
    return np.asarray(levels[:, None] == np.arange(count if count > 2 else 1), dtype=np.float64)


_MOST_COLUMN_ROWS = 100_000
_MOST_CELLS = 8_000_000
_MOST_PRODUCTS = 5 * 10**9
"""Of rows × columns × the lesser of the two: one step of a matrix factorisation."""
_MOST_PAIRS, _FEWEST_PAIRS, _PAIR_SECONDS = 500, 10, 30.0
_FULL_SAMPLE_FEATURES = 100
"""With more features than this, `Options.sample` shrinks so that the work stays the same."""


@dataclass(frozen=True)
class Budget:
    """The sizes of the samples, and the estimated core-seconds of the shards that use them.

    It depends on the data's shape alone, so every machine draws the same sample. The estimate for one pair of classes
    decides how many pairs are drawn, so it is part of the measures' definition and must not be recalibrated.
    """

    column_rows: int
    class_pairs: int
    geometry_rows: int
    whole_seconds: float
    column_seconds: float
    geometry_seconds: float


def affordable_rows(width: int, most: int) -> int:
    """How many rows of this many columns can be held and factorised."""
    by_work = max(_MOST_PRODUCTS // width**2, isqrt(_MOST_PRODUCTS // width))
    return max(min(most, _MOST_CELLS // width, by_work), 50)


def budget(problem: Problem, options: Options) -> Budget:
    width, n_classes = number_width(problem.X, problem.nominal), problem.n_classes
    column_rows = min(problem.n_rows, affordable_rows(width, _MOST_COLUMN_ROWS))

    pair_rows = 2 * column_rows / max(n_classes, 2)
    rank = min(pair_rows, width)
    pair_seconds = 2e-3 + pair_rows * (4e-6 + 2e-7 * width + 2e-9 * rank**2 + 1e-10 * rank * width)
    affordable_pairs = max(min(int(_PAIR_SECONDS / pair_seconds), _MOST_PAIRS), _FEWEST_PAIRS)
    class_pairs = min(n_classes * (n_classes - 1) // 2, affordable_pairs)

    shrunk = isqrt(int(options.sample) ** 2 * _FULL_SAMPLE_FEATURES // problem.n_features)
    geometry_rows = min(problem.n_rows, int(options.sample), max(shrunk, 100))
    return Budget(
        column_rows,
        class_pairs,
        geometry_rows,
        whole_seconds=0.01 + 2e-7 * problem.X.size + 1e-8 * n_classes**2 * problem.n_features,
        column_seconds=column_rows * width * (5e-8 + 1e-10 * min(column_rows, width)) + class_pairs * pair_seconds,
        geometry_seconds=0.005 + geometry_rows**2 * (8e-9 + 4e-10 * problem.n_features),
    )


class UndefinedError(Exception):
    """The measure has no value on this data. The message is the reason shown beside its null."""


NEEDS_CLASSES = "It compares classes, and the target is a number."


def ratio(numerator: float, denominator: float, reason: str) -> float:
    if not denominator > 0:
        raise UndefinedError(reason)
    return float(numerator) / float(denominator)
