"""Finds copies of one record, and tells them from rows that are equal by chance.

Two rows that agree on several measurements are one record twice. Two rows that agree on a few flags are different
people, and keeping them in one fold would test only combinations that were never seen.
"""

from collections.abc import Sequence

import numpy as np

from beatknn.knn.order import Hashes, mix_bits
from beatknn.problem import Bools, Floats, Ints

_RARE = 0.04
"""The share of the records below which a value is rare, as those of a measurement are."""


def cell_hashes(values: Floats, place: int = 0) -> Hashes:
    """A hash of each cell. It is salted by the column's content, so that equal values in two columns differ.

    Two columns that have the same values in another order need a different `place` for that.
    """
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    cells = mix_bits(bits ^ (bits >> np.uint64(32)))
    cells *= (cells.sum() ^ np.uint64(2 * place)) | np.uint64(1)
    return cells


def groups_of_copies(columns: Sequence[Floats]) -> Ints | None:
    """A code for each row that is equal only for copies of one record, or None if there are no copies.

    A record is one of the different rows.

    Examples
    --------
    >>> columns = np.random.default_rng(0).normal(size=(5, 20))[:, [*range(20), 0]]
    >>> groups = groups_of_copies(list(columns))
    >>> int(groups.max()) + 1, bool(groups[0] == groups[-1])
    (20, True)
    """
    rows = np.zeros(len(columns[0]), np.uint64)
    for place, values in enumerate(columns):
        rows += cell_hashes(values, place)
    if np.diff(np.sort(rows)).all():
        return None
    records, firsts, record_of, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    # The chance that a row has a record's values, if the columns were independent.
    log_chance, rare_values = np.zeros(len(records)), np.zeros(len(records), np.int64)
    for values in columns:
        _, codes, sizes = np.unique(values[firsts], return_inverse=True, return_counts=True)
        log_chance += np.log(sizes / len(records))[codes]
        rare_values += (sizes < _RARE * len(records))[codes]
    copied = (counts > 1) & (log_chance <= _likeliest_copy(log_chance, counts > 1))
    # Columns that go together make ties likelier than that, but then rows that differ in one cell abound too.
    doubtful = copied & (rare_values < 4)
    if doubtful.any() and _have_near_misses(columns, records, firsts, doubtful):
        copied &= ~doubtful | _agree_beyond_chance(columns, rows)
    if not copied.any():
        return None
    # The codes follow the content, so that they do not give away the file's order of sealed rows.
    own_place = np.where(copied[record_of], 0, np.arange(len(rows)))
    return np.asarray(np.unique(record_of * len(rows) + own_place, return_inverse=True)[1], np.int64)


def _likeliest_copy(log_chance: Floats, repeated: Bools) -> float:
    """Takes the records from the rarest on, for as long as chance explains under a twentieth of their repeats.

    A handful of repeats must be far less likely than that.
    """
    order = np.argsort(log_chance, kind="stable")
    by_chance, seen = np.cumsum(np.exp(log_chance[order])) * len(order) / 2, np.cumsum(repeated[order])
    beyond_chance = (seen > 0) & (by_chance <= seen * np.minimum(0.05, seen / 2000))
    return float(log_chance[order[beyond_chance]].max(initial=-np.inf))


def _have_near_misses(columns: Sequence[Floats], records: Hashes, firsts: Ints, asked: Bools) -> bool:
    """Whether a third of the asked records have another that differs from them in just one column."""
    missed = np.zeros(asked.sum(), np.bool_)
    for place, values in enumerate(columns):
        without = records - cell_hashes(values, place)[firsts]
        ordered, wanted = np.sort(without), without[asked]
        missed |= np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted) > 1
        if missed.mean() > 1 / 3:
            return True
    return False


def _agree_beyond_chance(columns: Sequence[Floats], rows: Hashes) -> bool:
    """Whether rows that are equal in all else mostly share each measurement too, as different people would not."""
    equal, measurements = _equal_pairs(rows), 0
    for place, values in enumerate(columns):
        cells = cell_hashes(values, place)
        by_chance = _equal_pairs(cells) / (len(rows) * (len(rows) - 1) / 2)
        if by_chance < 0.15:
            measurements += 1
            if equal < max(0.4, 4 * by_chance) * _equal_pairs(rows - cells):
                return False
    return measurements >= 4


def _equal_pairs(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ (counts - 1) / 2)
