"""Fills in the cells that a sparse file leaves out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beatknn.errors import InputError
from beatknn.ingest.raw import Cells, as_cells
from beatknn.problem import Ints


def densify(lines: Ints, rows: Ints, columns: Ints, values: Cells, defaults: Sequence[str]) -> list[Cells]:
    """Columns in which `values[i]` stands at `rows[i]`, `columns[i]`. The caller has checked the limits."""
    order = np.argsort(columns, kind="stable")
    bounds = np.searchsorted(columns[order], np.arange(len(defaults) + 1))
    pool = pa.concat_arrays([values, as_cells(defaults)])
    dense = []
    for column in range(len(defaults)):
        entries = order[bounds[column] : bounds[column + 1]]
        filled = rows[entries]
        doubled = filled[1:][filled[1:] == filled[:-1]]
        if len(doubled):
            raise InputError(f"Line {lines[doubled[0]]} gives the same index twice. Remove one of them.")
        picks = np.full(len(lines), len(values) + column)
        picks[filled] = entries
        dense.append(pool.take(picks))
    return dense
