"""A problem prepared for the measures: rows in row-rank order, classes renumbered, and missing numbers filled in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from beatknn.complexity.engine.options import SCALINGS, Options
from beatknn.errors import InputError
from beatknn.knn.order import first_seen, random_stream, row_rank
from beatknn.problem import Bools, Floats, Ints, Problem

MAX_LEVELS = 32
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
    def k(self) -> int:
        return min(int(self.options.k), self.n_rows - 1)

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
    return PreparedData(
        order, raw, values, problem.nominal, y, labels, codes, names, tuple(feature_names), options, seed
    )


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


def commonest(codes: Floats | Ints, most: int) -> Ints:
    """Codes renumbered from the most frequent down. Past `most` values, the rarest share the last."""
    _, first, inverse, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(np.lexsort((first, -counts))), most - 1)[inverse]


def number_width(X: Floats, nominal: Bools) -> int:
    """At least as many columns as `PreparedData.as_numbers` gives."""
    levels = np.minimum(X.max(axis=0)[nominal] + 1, MAX_LEVELS)
    return int((~nominal).sum() + np.where(levels > 2, levels, 1).sum())


def _indicators(codes: Floats) -> Floats:
    levels = commonest(codes, MAX_LEVELS)
    count = int(levels.max()) + 1
    return np.asarray(levels[:, None] == np.arange(count if count > 2 else 1), dtype=np.float64)
