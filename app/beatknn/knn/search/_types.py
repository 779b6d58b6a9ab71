"""What a search takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.problem import Bools, Floats

Ints32 = NDArray[np.int32]


class Neighbours(NamedTuple):
    """(..., queries, k), nearest first. Where references run out, the index is -1 and the distance inf."""

    indices: Ints32
    distances: Floats
    """Rounded to 28 bits, about 8 digits. Among equal distances the lower index comes first."""


@dataclass(frozen=True, eq=False)
class FoldView:
    """All rows as one fold's fitted space sees them."""

    values: Floats
    """(rows, features), finite. Views that differ only in weights should share this one object."""
    weights: Floats
    nominal: Bools
    train: Bools
    """(rows,) Which rows may be neighbours."""
    query_values: Floats | None = None
    """If a row has other coordinates as a query than as a neighbour."""

    @property
    def queries(self) -> Floats:
        return self.values if self.query_values is None else self.query_values


def distinct(arrays: Sequence[Floats]) -> tuple[list[Floats], list[int]]:
    """The distinct objects, and each array's position among them."""
    by_identity = {id(array): array for array in arrays}
    identities = list(by_identity)
    return list(by_identity.values()), [identities.index(id(array)) for array in arrays]
