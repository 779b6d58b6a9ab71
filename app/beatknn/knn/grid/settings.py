"""One k-NN's settings, and grids of them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, TypeVar

from beatknn.errors import InputError
from beatknn.knn.grid.feature_weights import FEATURE_WEIGHTS
from beatknn.knn.grid.scalings import SCALINGS
from beatknn.knn.grid.spaces import DISTANCES, Space
from beatknn.knn.grid.votes import VOTES
from beatknn.knn.search import MAX_P, MIN_P

__all__ = [
    "DISTANCES",
    "FEATURE_WEIGHTS",
    "FIRST_GRID",
    "MAX_K",
    "MAX_P",
    "MAX_POWERS",
    "MAX_SETTINGS",
    "MIN_P",
    "SCALINGS",
    "VOTES",
    "Grid",
    "Setting",
]

MAX_K = 1000
MAX_POWERS = 50
MAX_SETTINGS = 200_000

_NAMED_POWERS = {1.0: "Manhattan", 2.0: "Euclidean", math.inf: "Chebyshev"}

Value = TypeVar("Value")


@dataclass(frozen=True)
class Setting:
    """The settings of one k-NN. docs/protocol.md defines each value.

    Parameters
    ----------
    k : int
        The number of neighbours.
    p : float
        The Minkowski power: 1 is Manhattan, 2 Euclidean and `math.inf` Chebyshev.
    vote, scaling, feature_weights, distance : str
        Keys of `VOTES`, `SCALINGS`, `FEATURE_WEIGHTS` and `DISTANCES`.

    Examples
    --------
    >>> Setting(k=30, distance="cosine").describe()
    '30-NN with equal votes, cosine distance, no scaling'
    """

    k: int = 5
    p: float = 2.0
    vote: str = "uniform"
    scaling: str = "none"
    feature_weights: str = "none"
    distance: str = "minkowski"

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON: p is 2, 1.5 or "inf"."""
        p = "inf" if math.isinf(self.p) else int(self.p) if self.p == int(self.p) else self.p
        return {**vars(self), "p": p}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Setting":
        return Grid.from_dict({key: [value] for key, value in {**vars(cls()), **values}.items()}).settings()[0]

    @property
    def space(self) -> Space:
        return Space(self.distance, self.scaling, self.feature_weights)

    def describe(self) -> str:
        """As in "13-NN with equal votes, Manhattan distance, zscore scaling"."""
        distance, power = DISTANCES[self.distance], f" (p = {self.as_dict()['p']})"
        if distance.plain and self.p in _NAMED_POWERS:
            measure = f"{_NAMED_POWERS[self.p]} distance"
        else:
            measure = f"{distance.words} distance{'' if distance.squared_euclidean else power}"
        preprocessing = SCALINGS[self.scaling].words, FEATURE_WEIGHTS[self.feature_weights].words
        return ", ".join(filter(None, [f"{self.k}-NN with {VOTES[self.vote].words}", measure, *preprocessing]))


@dataclass(frozen=True)
class Grid:
    """Every combination of some values of each field of `Setting`. Repeated values count once, and k is sorted.

    Raises
    ------
    InputError
        If a value is unknown or out of range, or the grid is too large.

    Examples
    --------
    >>> Grid.from_dict({"k": [1, 5, 15], "p": [1, "inf"]}).size
    6
    """

    k: tuple[int, ...] = tuple(range(1, 51))
    p: tuple[float, ...] = (2.0,)
    vote: tuple[str, ...] = ("uniform",)
    scaling: tuple[str, ...] = ("none",)
    feature_weights: tuple[str, ...] = ("none",)
    distance: tuple[str, ...] = ("minkowski",)

    def __post_init__(self) -> None:
        checked = {
            "k": tuple(sorted(_values("k", self.k, _neighbour_count))),
            "p": _values("p", self.p, _power),
            "vote": _names("vote", self.vote, VOTES),
            "scaling": _names("scaling", self.scaling, SCALINGS),
            "feature_weights": _names("feature_weights", self.feature_weights, FEATURE_WEIGHTS),
            "distance": _names("distance", self.distance, DISTANCES),
        }
        for key, values in checked.items():
            object.__setattr__(self, key, values)
        if len(self.p) > MAX_POWERS:
            raise InputError(f"The grid has {len(self.p):,} values of `p`; give at most {MAX_POWERS}.")
        if self.size > MAX_SETTINGS:
            raise InputError(f"The grid has {self.size:,} settings; the limit is {MAX_SETTINGS:,}. Give fewer values.")

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in vars(self).values())

    def settings(self) -> list[Setting]:
        axes = self.distance, self.scaling, self.feature_weights, self.p, self.vote, self.k
        return [
            Setting(k, p, vote, scaling, weights, distance)
            for distance, scaling, weights, p, vote, k in itertools.product(*axes)
        ]

    def as_dict(self) -> dict[str, list[Any]]:
        """Ready for JSON."""
        lists = {key: list(values) for key, values in asdict(self).items()}
        return {**lists, "p": [Setting(p=p).as_dict()["p"] for p in self.p]}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Grid":
        keys = list(vars(Setting()))
        for key in values:
            if key not in keys:
                raise InputError(f"A grid has no key {_shown(key)}. Use: {', '.join(keys)}.")
        return cls(**values)


def _values(key: str, values: Any, check: Callable[[Any], Value]) -> tuple[Value, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    checked = tuple(dict.fromkeys(map(check, values)))
    if not checked:
        raise InputError(f"The grid's `{key}` is empty. Give at least one value, or leave the key out.")
    return checked


def _names(key: str, values: Any, known: Collection[str]) -> tuple[str, ...]:
    def check(name: Any) -> str:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"`{key}` cannot be {_shown(name)}. Use: {', '.join(known)}.")
        return str(name)

    return _values(key, values, check)


def _neighbour_count(k: Any) -> int:
    if not (_is_number(k) and 1 <= k <= MAX_K and k == int(k)):
        raise InputError(f"`k` cannot be {_shown(k)}. Use whole numbers from 1 to {MAX_K}.")
    return int(k)


def _power(p: Any) -> float:
    if p != "inf" and not (_is_number(p) and (MIN_P <= p <= MAX_P or p == math.inf)):
        raise InputError(f'`p` cannot be {_shown(p)}. Use numbers from {MIN_P:g} to {MAX_P:g}, or "inf".')
    return float(p)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return repr(value)[:40]


FIRST_GRID = Grid(
    p=(0.5, 1.0, 1.5, 2.0, 3.0, math.inf),
    vote=("uniform", "inverse", "exponential"),
    scaling=("none", "minmax", "zscore"),
    feature_weights=("none", "correlation"),
)
"""Kordos's choices: 5,400 settings."""
