"""Finds rows that are not independent: subjects, a series, and copies.

Folds dealt by rows put a patient's other visits, yesterday's values or a copy of the test row into the training set.
Every method then looks better than it will on new data, and k-NN most of all.

Nearly all the evidence comes from one comparison. For a column in question, pairs of rows are drawn that share its
value, that have adjacent values, and that are unrelated. The other columns then show how alike each kind of pair is:

- Rows of one *subject* are more alike than rows of adjacent subjects, whose numbers mean nothing.
- In a *series*, rows at adjacent times are more alike than unrelated rows.
- Rows that share an ordinary measurement, such as an age, are no more alike than rows with adjacent values.

The target is never seen. Rows and columns are first put into an order that follows from their values, so the file's
own order changes nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtr

from beatknn.knn.copies import cell_hashes, groups_of_copies
from beatknn.knn.order import random_stream
from beatknn.problem import Bools, Floats, Ints
from beatknn.table import Dependence, Feature

MIN_ROWS = 12
MIN_SUBJECTS = 5
_PAIRS = 2000
_MOST_WITNESSES = 64
"""So many other columns are compared, which keeps the cost linear in the number of columns."""
_MOST_KEY_PARTS = 6
_MOST_DATE_PARTS = 2
_LAST_YEAR = 2050

Role = Literal["subject", "id", "time"]


@dataclass(frozen=True, eq=False)
class SearchedColumn:
    """A column of the table, other than the target."""

    values: Floats
    """Numbers with NaN for a gap, codes of categories, or dates as ranks or seconds."""
    kind: Literal["numeric", "nominal", "date"]
    feature: bool = True
    """A column that is no feature can still name the subjects or the times, but it is no evidence for another."""
    named_as: Role | None = None
    """What its name suggests: a person, an id of anything, or a time. Less evidence is then needed, but never none."""

    @classmethod
    def of(cls, feature: Feature, values: Floats) -> "SearchedColumn":
        """A column of `Problem.X`."""
        if feature.kind == "nominal":
            return cls(np.where(values == len(feature.levels), np.nan, values), "nominal")
        return cls(values, "date" if feature.unit == "date" else "numeric")

    @cached_property
    def levels(self) -> tuple[Floats, Ints]:
        """The different values, and the rows that each has."""
        return np.unique(self.values[~np.isnan(self.values)], return_counts=True)


@dataclass(frozen=True, eq=False)
class Finding:
    """What `find_dependence` found. Columns are given by their positions."""

    subject: tuple[int, ...] = ()
    """The one or two columns that name the subjects."""
    time: tuple[int, ...] = ()
    """What orders a series, such as a date, or a year and a month. Beside a `subject`, it is the panel's time."""
    groups: Ints | None = None
    """A code for each row, equal for the rows of one subject or for copies."""
    times: Ints | None = None
    """Each row's rank in time, in a series."""

    def described(self, names: Sequence[str]) -> Dependence:
        """With the columns' names. A time that has none is the file's own order."""
        subject, time = (tuple(names[at] for at in key if names[at]) for key in (self.subject, self.time))
        if subject:
            return Dependence("subjects", subject, "found", panel_time=",".join(time) or None)
        if self.times is not None:
            return Dependence("series", time, "found")
        if self.groups is not None:
            sizes = np.bincount(self.groups)
            return Dependence("copies", (), "found", int(sizes[sizes > 1].sum()))
        return Dependence()


def find_dependence(columns: Sequence[SearchedColumn]) -> Finding:
    """The subjects of a table or, failing that, its time order or, failing that, its copies.

    Examples
    --------
    >>> patient, visit = np.divmod(np.arange(120.0), 4)
    >>> age = np.random.default_rng(0).integers(20, 80, 30).repeat(4).astype(float)
    >>> found = find_dependence([SearchedColumn(values, "numeric") for values in (visit, patient, age)])
    >>> found.subject, found.time
    ((1,), (0,))
    """
    features = [column.values for column in columns if column.feature]
    if not features or len(features[0]) < MIN_ROWS:
        return Finding()
    table = _Table(columns)
    keys = list(table.keys())
    series = [key for key in keys if _orders_a_series(key)]
    dates = [] if series else list(_dates_in_parts(keys))
    series += filter(_orders_a_series, dates)
    time = max(series, key=lambda key: (key.is_calendar, key.n_levels, key.column.kind == "date"), default=None)
    parts = {at for date in dates if date in series or date.n_levels == table.n_rows for at in date.at}
    names = [key for key in keys if key not in series and key.at[0] not in parts and _could_name_things(key, time)]
    if subject := _one_column_subject(names) or (None if time else _two_column_subject(names)):
        return Finding(subject.at, _time_of_panel(subject, keys), groups=subject.codes)
    if time := time or next(filter(_stacks_series, keys), None):
        return Finding(time=time.at, times=time.codes)
    return Finding(groups=None if np.diff(np.sort(table.row_hashes)).all() else groups_of_copies(features))


# Pairs of rows, and how they differ


@dataclass(frozen=True, eq=False)
class _Pairs:
    """How some pairs of rows differ in each witness."""

    count: int
    differing: Floats
    """The share of the pairs whose two values differ."""
    distance: Floats
    """The mean squared difference of their quantiles; for categories, the same as `differing`."""


class _Table:
    """The columns, with their rows shuffled in a way that depends on the values alone.

    The *witnesses* are the columns in which pairs of rows are compared. Most arrays here have an entry for each.
    """

    def __init__(self, columns: Sequence[SearchedColumn]) -> None:
        self.columns, self.n_rows = columns, len(columns[0].values)
        self.row_hashes, of_others = np.zeros((2, self.n_rows), np.uint64)
        marks = []
        for column in columns:
            cells, sums = cell_hashes(column.values), self.row_hashes if column.feature else of_others
            sums += cells
            marks.append(int(cells.sum()))
        self.order = np.argsort(self.row_hashes + of_others)[random_stream(0).permutation(self.n_rows)]
        self._by_content = sorted(range(len(columns)), key=marks.__getitem__)
        usable = [at for at in self._by_content if columns[at].feature or columns[at].kind == "date"]
        self.witnesses = np.array(usable[:_MOST_WITNESSES])
        chosen = [columns[at] for at in self.witnesses]
        levels = [column.levels[0] for column in chosen]
        self.n_values = np.array([len(values) for values in levels])
        self.nominal = np.array([column.kind == "nominal" for column in chosen])
        self.dated = np.array([column.kind == "date" for column in chosen])
        self.calendars = np.array([_is_calendar(*both) for both in zip(chosen, levels, strict=True)])
        self.fractional = np.array([not _are_whole(values) for values in levels])
        self.complete = np.array([np.isnan(column.values).mean() < 0.02 for column in chosen])

    def keys(self) -> Iterator["_Key"]:
        """The columns that could name subjects or times: categories, dates, whole numbers and even steps."""
        for at in self._by_content:
            levels, sizes = self.columns[at].levels
            filled = sizes.sum() >= 0.9 * self.n_rows
            if filled and len(levels) > 1 and (_are_whole(levels) or _are_evenly_spaced(levels)):
                yield _Key(self, (at,), self.columns[at].values, levels, sizes)

    @cached_property
    def cells(self) -> Floats:
        """The witnesses' values, with infinity for a gap, so that gaps are equal."""
        cells = np.column_stack([self.columns[at].values for at in self.witnesses])
        cells[np.isnan(cells)] = np.inf
        return cells

    @cached_property
    def _quantiles(self) -> NDArray[np.float32]:
        """In place of the values, so that a wild one counts for little. A gap lies in the middle."""
        quantiles = np.full(self.cells.shape[::-1], 0.5, np.float32)
        for at in np.flatnonzero(~self.nominal):
            values = self.columns[self.witnesses[at]].values
            sample = values[self.order[:256]]
            known, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
            if len(known):
                middles = (np.cumsum(counts) - counts / 2) / counts.sum()
                knots = np.unique(np.searchsorted(middles, np.linspace(0, middles[-1], 12)))
                quantiles[at] = np.interp(values, known[knots], middles[knots])
        quantiles[np.isnan(quantiles)] = 0.5
        return quantiles.T.copy()

    def compare(self, first: Ints, second: Ints) -> _Pairs:
        count = max(len(first), 1)
        differing = np.count_nonzero(self.cells[first] != self.cells[second], axis=0) / count
        distance = np.square(self._quantiles[first] - self._quantiles[second]).sum(axis=0) / count
        return _Pairs(len(first), differing, np.where(self.nominal, differing, distance))

    @cached_property
    def unrelated(self) -> _Pairs:
        lags, first = np.divmod(np.arange(min(4 * _PAIRS, self.n_rows * (self.n_rows - 1))), self.n_rows)
        return self.compare(self.order[first], self.order[(first + lags + 1) % self.n_rows])


def _are_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


def _are_evenly_spaced(levels: Floats) -> bool:
    """Some steps may be longer, as trading days skip the weekends."""
    steps = np.diff(levels)
    usual = np.median(steps)
    return bool((np.abs(steps - usual) <= 0.2 * usual).mean() >= 0.75)


def _is_calendar(column: SearchedColumn, levels: Floats) -> bool:
    """Whether the column holds dates, also as numbers: 1987, 1987.25, 198703, 19870315, or seconds since 1970."""
    if column.kind != "numeric" or len(levels) < 2:
        return column.kind == "date"
    low, high = levels[0], levels[-1]
    if any(low > 6e8 * unit and high < 2.2e9 * unit for unit in (1, 1000)):
        return _are_evenly_spaced(levels)
    months = levels // 100 if low > 1e7 else levels
    compact = months[0] > 170_000 and months[-1] < 210_000 and np.isin(months % 100, range(1, 13)).all()
    return bool((low >= 1600 and 1700 <= high <= _LAST_YEAR) or compact)


class _Key:
    """Some columns that together might name the subjects or the times. A level is one of their values."""

    def __init__(self, table: _Table, at: tuple[int, ...], values: Floats, levels: Floats, sizes: Ints) -> None:
        self.table, self.at, self._values, self.levels, self.sizes = table, at, values, levels, sizes
        self.column = table.columns[at[-1]]
        self.is_named_id = self.column.named_as in ("subject", "id")
        self.n_levels = len(levels)
        self.complete = bool(sizes.sum() == table.n_rows)
        self.is_calendar = len(at) == 1 and _is_calendar(self.column, levels)
        in_years = self.is_calendar and self.column.kind == "numeric" and levels[-1] <= _LAST_YEAR
        self.is_coarse_calendar = in_years and _are_evenly_spaced(levels)
        """Whether it counts years, quarters or months."""
        self.unevenness = float(sizes.std() / sizes.mean())
        self.dispersion = float(sizes.var() / sizes.mean())
        """0 in a balanced design, and 1 if rows fall into the levels at random."""
        self.repeated_share = float(sizes[sizes > 1].sum() / table.n_rows)

    @cached_property
    def codes(self) -> Ints:
        """Each row's level. A row with a gap gets a further code of its own."""
        gaps, low = np.isnan(self._values), self.levels[0]
        if self.complete and _are_whole(self.levels) and self.levels[-1] - low < 10 * len(gaps):
            # A table to look the levels up in is much faster than a search.
            code_of = np.zeros(int(self.levels[-1] - low) + 1, np.int64)
            code_of[(self.levels - low).astype(np.int64)] = np.arange(self.n_levels)
            return np.asarray(code_of[(self._values - low).astype(np.int64)])
        return np.asarray(np.searchsorted(self.levels, self._values) + gaps * (np.cumsum(gaps) - 1))

    def within(self, outer: "_Key") -> "_Key":
        """The key of both columns, with this one counting inside each level of the other."""
        values = (outer.codes * (self.codes.max() + 1) + self.codes).astype(np.float64)
        return _Key(self.table, outer.at + self.at, values, *np.unique(values, return_counts=True))

    def crosses(self, other: "_Key") -> bool:
        witnesses = self.table.witnesses
        return other.at[0] in witnesses[self.crossed] or self.at[0] in witnesses[other.crossed]

    @cached_property
    def _rows_by_level(self) -> Ints:
        order = self.table.order
        return np.asarray(order[np.sort(self.codes[order] * len(order) + np.arange(len(order))) % len(order)])

    def pairs(self, apart: int) -> tuple[Ints, Ints]:
        """Pairs of rows whose levels are so many steps apart."""
        rows, filled, starts = self._rows_by_level, int(self.sizes.sum()), np.cumsum(self.sizes) - self.sizes
        turns, places = np.divmod(np.arange(_PAIRS), filled)
        places = places * max(filled, _PAIRS) // _PAIRS
        level = self.codes[rows[places]]
        other = np.minimum(level + apart, self.n_levels - 1)
        partners = starts[other] + (places - starts[level] + turns + 1) % self.sizes[other]
        # A level has only so many different pairs.
        wanted = (level + apart < self.n_levels) & (turns < (self.sizes[other] if apart else self.sizes[other] // 2))
        return rows[places[wanted]], rows[partners[wanted]]

    @cached_property
    def _pairs_within(self) -> tuple[Ints, Ints, Bools]:
        """Pairs of rows of one level, and which of them are copies."""
        first, second = self.pairs(0)
        return first, second, self.table.row_hashes[first] == self.table.row_hashes[second]

    @cached_property
    def same(self) -> _Pairs:
        """Copies are left out, unless there is little else: they would make any column look like a subject."""
        first, second, copies = self._pairs_within
        if copies.sum() < 0.95 * len(copies):
            first, second = first[~copies], second[~copies]
        return self.table.compare(first, second)

    @cached_property
    def adjacent(self) -> _Pairs:
        """Categories have no order, so any two are adjacent."""
        unordered = self.column.kind == "nominal" and len(self.at) == 1
        return self.table.unrelated if unordered else self.table.compare(*self.pairs(1))

    @cached_property
    def others(self) -> Bools:
        """The witnesses that can tell something about this key: other features, and not nearly constant ones."""
        table = self.table
        varies = table.unrelated.differing >= max(0.05, 5 / table.n_rows)
        return np.asarray(varies & ~table.dated & ~np.isin(table.witnesses, self.at))

    def relative(self, pairs: _Pairs) -> Floats:
        """The pairs' distance in each witness, where that of unrelated rows is 1."""
        return pairs.distance / np.maximum(self.table.unrelated.distance, 1e-9)

    @cached_property
    def constant(self) -> Bools:
        """The witnesses that hardly ever change within a level."""
        return self.others & (self.same.differing <= 0.03 * self.table.unrelated.differing)

    @cached_property
    def likeness(self) -> Floats:
        """For each witness, the share of its variance that belongs to the level and not to a trend over the levels."""
        return np.minimum(self.relative(self.adjacent), 1) - self.relative(self.same)

    @cached_property
    def crossed(self) -> Bools:
        """The witnesses whose values occur at most once in each level, as a patient has each visit once."""
        by_chance = 1 - self.table.unrelated.differing
        copies = self._pairs_within[2]
        seldom = (1 - self.same.differing <= 0.05 * by_chance) & (copies.sum() < 0.25 * len(copies))
        telling = (by_chance * self.same.count >= 8) & self.table.complete & ~np.isin(self.table.witnesses, self.at)
        return np.asarray(seldom & telling)


# Series


def _orders_a_series(key: _Key) -> bool:
    """Whether the key is a time, along which the measurements change gradually."""
    table, column = key.table, key.column
    one_row_each, regular = key.n_levels >= 0.9 * table.n_rows, key.dispersion < 0.3
    if column.kind == "nominal" or not key.complete:
        return False
    if key.n_levels < (MIN_ROWS if one_row_each or (regular and key.is_calendar) else 20):
        return False
    if not key.is_calendar and not (regular and _are_evenly_spaced(key.levels) and not key.is_named_id):
        return False
    if key.is_coarse_calendar and key.n_levels == table.n_rows and not key.is_named_id:
        return True  # unrelated rows may be recorded one a day, but hardly one a month
    step = key.relative(key.adjacent)
    persistent = key.others & (1 - step >= max(0.3, 3 / np.sqrt(table.n_rows)))
    if not key.is_calendar and not persistent.any():
        return False
    clocks = _clocks(key)
    unexplained = key.others & ~clocks & ~key.crossed
    measured = unexplained & ~table.nominal
    if not measured.any():
        dated = key.is_calendar or (clocks & table.calendars).any()
        return bool(dated and (one_row_each or regular) and not unexplained.any())
    if key.is_calendar or column.named_as == "time":
        return bool(persistent[measured].mean() >= (0.25 if one_row_each else 0.5))
    drifting = persistent & measured & _drifts(key)
    return bool(key.n_levels >= 30 and _are_whole(key.levels) and drifting.sum() >= max(2, measured.sum() / 3))


_FINER_PARTS = {
    "year": {(1, 4): "quarter", (1, 12): "month", (1, 52): "week", (1, 53): "week", (1, 365): "day", (1, 366): "day"},
    "month": {(1, 31): "day"},
    "day": {(0, 23): "hour", (1, 24): "hour"},
}
"""For each part of a date, the lowest and highest values of the parts that can follow it."""


def _dates_in_parts(keys: list[_Key]) -> Iterator[_Key]:
    """Dates that are spread over columns, such as a year, a month and a day. They have one row each, or as many."""
    parts = [key for key in keys if key.column.kind == "numeric" and key.complete and _are_whole(key.levels)]
    years = [key for key in parts if key.is_calendar and key.levels[-1] <= _LAST_YEAR]
    months = [key for key in parts if 1 <= key.levels[0] < key.levels[-1] - 1 <= 11]

    def refined(date: _Key, unit: str) -> Iterator[_Key]:
        finer = _FINER_PARTS.get(unit, {})
        for part in [key for key in parts if (key.levels[0], key.levels[-1]) in finer][:_MOST_DATE_PARTS]:
            longer, next_unit = part.within(date), finer[part.levels[0], part.levels[-1]]
            longer.is_calendar, longer.is_coarse_calendar = True, next_unit in ("quarter", "month")
            if longer.n_levels < date.n_levels * part.n_levels / 2:  # a series has most dates of its calendar
                continue
            if longer.n_levels >= 0.9 * longer.table.n_rows or longer.dispersion < 0.3:
                yield longer
            yield from refined(longer, next_unit)

    for start in (years or months)[:_MOST_DATE_PARTS]:
        yield from refined(start, "year" if years else "month")


def _stacks_series(date: _Key) -> bool:
    """Whether every date has the same few rows, such as one for each combination of region, sex and age band."""
    if not (date.is_calendar and date.complete and date.n_levels >= MIN_ROWS and date.unevenness == 0):
        return False
    series = np.zeros(date.table.n_rows, np.uint64)
    for place in np.flatnonzero(date.others):
        cells, sums = cell_hashes(date.table.cells[:, place], int(place)), np.zeros(date.n_levels, np.uint64)
        np.add.at(sums, date.codes, cells)
        if (sums == sums[0]).all():
            series += cells
    return bool(1 < len(np.unique(series)) == date.sizes[0])


def _drifts(time: _Key) -> Bools:
    """The witnesses that wander, as measurements in time do.

    A row number in a file that is sorted by class has alike neighbours too, but no more so than five rows on. And a
    column that is computed from a design's steps moves smoothly.
    """
    with np.errstate(invalid="ignore"):  # gaps
        near, far = (np.subtract(*time.table.cells[np.array(time.pairs(lag))]) for lag in (1, 5))
        step, usual = np.median(np.abs(near), axis=0), np.median(near, axis=0)
        irregular = np.median(np.abs(near - usual), axis=0) > 0.05 * step
        return np.asarray(irregular & (step < 0.65 * np.median(np.abs(far), axis=0)))


def _clocks(time: _Key) -> Bools:
    """The witnesses that only restate the time: a running number, the month, or the day of the week."""
    table, (earlier, later) = time.table, time.pairs(1)
    values, clocks = table.cells, np.zeros(len(time.others), np.bool_)
    for at in np.flatnonzero(time.others):
        before, after = values[earlier, at], values[later, at]
        if table.n_values[at] <= min(time.n_levels, _PAIRS) / 3:
            clocks[at] = _share_unforeseen(before, after) <= 0.15 * table.unrelated.differing[at]
        if not table.nominal[at]:
            clocks[at] |= min((after > before).mean(), (after < before).mean()) <= 0.02
    return clocks


def _share_unforeseen(before: Floats, after: Floats) -> float:
    """How often a value is not followed by its usual successor."""
    first, second = (np.unique(values, return_inverse=True)[1] for values in (before, after))
    steps, counts = np.unique(first * len(first) + second, return_counts=True)
    usual = np.maximum.reduceat(counts, np.unique(steps // len(first), return_index=True)[1])
    return float(1 - usual.sum() / len(first))


# Subjects

_PARTS_OF_DATES = {(1, 7), (0, 6), (1, 12), (0, 23), (1, 24), (1, 31), (1, 52), (1, 53), (1, 365), (1, 366)}


def _could_name_things(key: _Key, time: _Key | None) -> bool:
    """Whether the key is neither a time nor a measurement with fractions."""
    if key.is_calendar or not _are_whole(key.levels):
        return False
    if time and time.is_calendar and time.n_levels >= 0.9 * key.table.n_rows:
        return key.at[0] not in key.table.witnesses[_clocks(time)]
    return True


@dataclass(frozen=True)
class _Evidence:
    """What speaks for a key's levels being subjects."""

    attributes: int
    """Columns that stay the same within a level and jump between levels, such as a patient's sex."""
    measured_attributes: int
    """Those of them that are numbers with many values, such as a patient's age."""
    likeness: float
    """The mean `_Key.likeness` of the columns that do change, less what chance could give."""
    trend: float
    """How alike adjacent levels are in those columns, as they are if the levels are times."""

    @property
    def resemblance(self) -> float:
        return self.likeness + max(self.trend, 0)

    @property
    def is_personal(self) -> bool:
        """Whether the levels differ from each other as times would not."""
        return self.likeness >= 0.2 or self.measured_attributes > 0

    @classmethod
    def of(cls, *orders: _Key) -> "_Evidence":
        """A key of two columns comes in both orders, so that what either column explains alone does not count."""
        key, table = orders[0], orders[0].table
        likeness = np.min([order.likeness for order in orders], axis=0)
        synonyms = (table.n_values == key.n_levels) & ~table.fractional
        dummies = (table.n_values == 2) & (table.unrelated.differing < 2.5 / key.n_levels)
        attributes = key.constant & (likeness > 0.25) & ~synonyms & ~dummies
        measured = attributes & ~table.nominal & (table.n_values >= max(5, min(key.n_levels / 4, 20)))
        changing = key.others & ~key.constant & ~key.crossed
        if not changing.any():
            return cls(int(attributes.sum()), int(measured.sum()), 0.0, 0.0)
        chance = 2 / np.sqrt(min(key.same.count, table.n_rows - key.n_levels) * min(changing.sum(), 4))
        trend = 1 - key.relative(key.adjacent)[changing].mean()
        return cls(int(attributes.sum()), int(measured.sum()), float(likeness[changing].mean() - chance), float(trend))


def _has_sizes_of_subjects(key: _Key) -> bool:
    """Whether there are several levels, most rows share theirs, and no level is far larger than the others."""
    fewest_repeated = 0.2 if _looks_like_names(key) or _counts_from_one(key) else 0.5
    largest, repeated = key.sizes.max() / key.table.n_rows, key.repeated_share >= fewest_repeated
    # Among a few levels, a large one suggests an ordinary category.
    most = 0.25 if key.n_levels < 10 else 0.4
    return bool(key.n_levels >= MIN_SUBJECTS and repeated and largest <= most and key.unevenness < 2)


def _smoothness(key: _Key) -> float:
    """The correlation of adjacent levels' sizes. A measurement has a smooth histogram, and subjects' numbers none."""
    if key.column.kind != "numeric" or key.unevenness < (0.15 if key.n_levels >= 30 else 0.3):
        return 0.0
    off = np.log(key.sizes) - np.log(key.sizes).mean()
    return float(off[1:] @ off[:-1] / (off @ off))


def _is_balanced(key: _Key) -> bool:
    """Whether the levels are more equal in size than chance makes them."""
    single = (key.sizes == 1).mean() > 0.1
    return not single and key.unevenness < 0.35 and chdtr(key.n_levels - 1, key.dispersion * key.n_levels) < 0.002


def _is_numbered(key: _Key) -> bool:
    """Whether the levels fill much of their range."""
    return bool(key.column.kind == "numeric" and key.n_levels >= 0.3 * np.ptp(key.levels))


def _counts_from_one(key: _Key) -> bool:
    return bool(key.column.kind == "numeric" and key.levels[0] == 1 and key.n_levels >= 0.9 * key.levels[-1])


def _is_subject(key: _Key, found: _Evidence) -> bool:
    table, column, n_levels = key.table, key.column, key.n_levels
    crossed, balanced, repeated = key.crossed.any(), _is_balanced(key), key.repeated_share >= 0.75
    # Subjects are many and small, where a feature's categories are few and large.
    many = n_levels >= 15 and n_levels**2 >= 2 * table.n_rows
    span = (key.levels[0], key.levels[-1])
    numbered = _is_numbered(key)

    named = column.named_as == "subject" or (key.is_named_id and key.unevenness < 1.25)
    if key.is_named_id and many and repeated and _counts_from_one(key):
        return True
    if named and (balanced or crossed or key.constant.any() or found.likeness > 0.02):
        return True
    if (key.constant == key.others).all() and not crossed:
        # The rows of a level are copies, which would make any column constant.
        return bool(many and repeated and key.constant.any() and (numbered or column.kind == "nominal"))
    if (smoothness := _smoothness(key)) > 0.55:
        plainly_names = found.attributes >= 2 or (_counts_from_one(key) and n_levels >= 200)
        return bool(numbered and many and crossed and plainly_names)
    occasions = table.n_values[key.crossed & ~table.nominal].max(initial=0)
    if not found.is_personal:
        part_of_date = numbered and span in _PARTS_OF_DATES and (table.calendars.any() or found.trend > 0.15)
        few_times = found.trend > 0.15 and n_levels < 20 and occasions < MIN_SUBJECTS
        if part_of_date or few_times or column.named_as == "time":
            return False

    by_design = (
        (crossed and n_levels >= 10 and repeated and key.unevenness < 1.5)
        or (balanced and occasions >= n_levels)
        or (balanced and n_levels >= 15 and n_levels**2 >= table.n_rows and key.others.any())
    )
    attributes, measured, uneven = found.attributes, found.measured_attributes, key.unevenness
    by_attributes = (repeated or attributes >= 2) and (
        (many and attributes >= 3)
        or (many and measured and (uneven < 1.3 or column.kind == "nominal" or _counts_from_one(key)))
        or (many and attributes + found.likeness >= 1.1 and uneven < (1.3 if numbered or attributes > 1 else 0.85))
        or (measured and n_levels >= (8 if attributes > 1 else 20) and uneven < 0.8)
    )
    # Subjects that are numbered by region resemble their neighbours too. Chance would make their sizes more equal.
    counted = _counts_from_one(key) and n_levels >= 50 and key.dispersion > 2 and smoothness < 0.3
    by_likeness = repeated and (
        (n_levels >= 10 and found.likeness >= 0.3 and uneven < 0.6)
        or (n_levels >= 13 and _counts_from_one(key) and found.likeness >= 0.1 and uneven < 0.3)
        or (many and found.likeness >= (0.5 if uneven < 1.2 else 0.8))
        or (many and found.likeness >= (0.08 if numbered and smoothness < 0.3 else 0.15) and uneven < 0.85)
        or (counted and found.resemblance >= 0.03 and uneven < 1.3)
    )
    # Where most subjects come only once, the few that return must be very alike.
    by_returns = numbered and smoothness < 0.3 and n_levels >= max(50, table.n_rows / 2) and found.likeness >= 0.5
    return bool(by_design or by_attributes or by_likeness or by_returns)


def _one_column_subject(keys: list[_Key]) -> _Key | None:
    evidence = {key: _Evidence.of(key) for key in keys if _has_sizes_of_subjects(key)}
    subjects = [key for key, found in evidence.items() if _is_subject(key, found)]

    def merit(key: _Key) -> float:
        found, named = evidence[key], {"subject": 3, "id": 3, "time": -3, None: 0}[key.column.named_as]
        by_change = 2 if found.is_personal else -1.25 * (found.trend > 0.15)
        by_values = 1.5 if key.column.kind == "nominal" else _counts_from_one(key)
        return float(np.log(key.n_levels) + by_change + by_values + named)

    # Patients meet visits just as visits meet patients. Of two such keys, the one more like a time gives way.
    winners = [
        key for key in subjects if not any(key.crosses(other) and merit(other) > merit(key) for other in subjects[:50])
    ]
    # Of nested keys, such as litters and their pigs, the finer one is the subject, unless most of its rows are alone.
    return max(
        (named for key in winners for named in _instead_of_measurement(key, winners, list(evidence))),
        key=lambda key: (key.repeated_share >= 0.5, key.n_levels, key.is_named_id, key.column.kind == "nominal"),
        default=None,
    )


def _instead_of_measurement(key: _Key, subjects: list[_Key], candidates: list[_Key]) -> list[_Key]:
    """The key itself or, if it only describes the subjects as a state's population does, the keys that name them."""
    if key.column.kind == "nominal" or key.is_named_id or _is_numbered(key):
        return [key]
    low, middle, high = np.quantile(key.levels, (0, 0.5, 1))
    skewed = middle - low < 0.25 * (high - low)  # as amounts are, and the numbers given to subjects are not
    owners = [other for other in subjects if skewed or 3 * other.n_levels >= key.n_levels]
    if skewed and (key.constant & key.table.calendars).any():
        constant = key.table.witnesses[key.constant]
        owners += [other for other in candidates if other.at[0] in constant and other.n_levels >= 10]
    return list(filter(_looks_like_names, owners)) or [key]


def _looks_like_names(key: _Key) -> bool:
    """Whether the levels are categories, or numbers that were handed out one after the other."""
    return bool(key.column.kind == "nominal" or key.is_named_id or key.n_levels >= 0.75 * np.ptp(key.levels))


def _two_column_subject(keys: list[_Key]) -> _Key | None:
    """Such as patients who are numbered from 1 in each hospital."""
    usable = [key for key in keys if key.n_levels <= key.table.n_rows / 3 and key.unevenness < 1]
    parts = sorted(usable, key=lambda key: (not key.is_named_id, key.unevenness))[:_MOST_KEY_PARTS]
    subjects = []
    for outer, inner in combinations(sorted(parts, key=lambda key: key.n_levels), 2):
        key = inner.within(outer)
        if not _has_sizes_of_subjects(key) or key.n_levels < 20 or key.unevenness > 0.7 or key.sizes.mean() < 1.9:
            continue
        found = _Evidence.of(key, outer.within(inner))
        over_time = key.crossed.any() and ((key.crossed & key.table.calendars).any() or found.likeness >= 0.1)
        if over_time or found.attributes + key.crossed.any() >= 2 or found.likeness >= 0.35:
            # Keeping the inner number together keeps each subject together, and is simpler to say.
            subjects.append(inner if 2.5 * inner.n_levels >= key.n_levels and inner.n_levels >= 30 else key)
    return max(subjects, key=lambda key: key.n_levels, default=None)


def _time_of_panel(subject: _Key, keys: list[_Key]) -> tuple[int, ...]:
    """The column that tells a subject's rows apart and has an order."""
    constant = subject.table.witnesses[subject.constant]
    ordered = [key for key in keys if key.column.kind != "nominal" and key.complete and key.n_levels > 2]
    times = [key for key in ordered if key is not subject and subject.crosses(key) and key.at[0] not in constant]
    best = max(times, key=lambda key: (key.is_calendar, key.column.named_as == "time", -key.n_levels), default=None)
    return best.at if best else ()
