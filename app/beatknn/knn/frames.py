"""A DataFrame's columns as the numbers that k-NN works on. The estimators and `complexity.measure` both use it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from beatknn.errors import InputError
from beatknn.problem import Bools, Floats

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "complex", "empty"}
_DATES = {"datetime64", "datetime", "date"}
_DURATIONS = {"timedelta64", "timedelta"}


@dataclass(frozen=True, eq=False)
class FrameCoding:
    """How the columns of a training frame become numbers, so that later frames are read the same way.

    Numbers, dates and durations are numeric. Text, booleans and categoricals are nominal.
    """

    levels: list[pd.Index | None]
    """For each column, its nominal values in training; None if it is numeric."""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "FrameCoding":
        return cls([_levels(column) for _, column in frame.items()])

    @property
    def nominal(self) -> Bools:
        return np.array([levels is not None for levels in self.levels], bool)

    def encode(self, frame: pd.DataFrame) -> Floats:
        """The frame as `Problem.X`: NaN for a missing number, seconds for a time, and codes for nominal values."""
        X = np.empty(frame.shape)
        for at, ((_, column), levels) in enumerate(zip(frame.items(), self.levels, strict=True)):
            X[:, at] = _numbers(column) if levels is None else _codes(column, levels)
        return X


def _kind(values: pd.Series | pd.Index) -> str:
    return str(types.infer_dtype(values.dropna()))


def _levels(column: pd.Series) -> pd.Index | None:
    if _kind(column) in _NUMBERS | _DATES | _DURATIONS:
        return None
    return pd.Index(sorted(column.dropna().astype(object).unique(), key=repr), dtype=object)


def _numbers(column: pd.Series) -> Floats:
    kind = _kind(column)
    if kind == "complex":
        raise InputError(f"Complex data not supported: give column {column.name!r} as real numbers.")
    if kind in _DATES:
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in _DATES | _DURATIONS:
        column = pd.to_timedelta(column).dt.total_seconds()
    try:
        return np.asarray(pd.to_numeric(column).to_numpy(dtype=float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"Column {column.name!r} was numeric in fit, and is not now: {error}") from error


def _codes(column: pd.Series, levels: pd.Index) -> Floats:
    """Positions in `levels`. The next code means missing, and the one after it any value not seen in training."""
    values = column.astype(object)
    if len(levels) and values.notna().any() and {_kind(levels), _kind(values)} in _TEXT_AND_NUMBER:
        raise InputError(
            f"Column {column.name!r} held {_kind(levels)} values in fit and holds {_kind(values)} values "
            "now, so none would match. Give it the same dtype."
        )
    codes = levels.get_indexer(pd.Index(values, dtype=object))
    return np.asarray(np.where(values.isna(), len(levels), np.where(codes < 0, len(levels) + 1, codes)), float)


_TEXT_AND_NUMBER = [{"string", other} for other in (*_NUMBERS, "boolean")]
