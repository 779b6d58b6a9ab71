"""A DataFrame's columns as the numbers that k-NN works on. The estimators and `complexity.measure` both use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from beatknn.errors import InputError
from beatknn.problem import Bools, Floats
from beatknn.reading_rules import code_new_values, truth_of
from beatknn.table import Feature

DATE, DURATION, ANY_UNIT = "date", "duration", "any"
"""Units of a numeric feature. Dates and durations are held as seconds. Old pickles do not say what a column held."""

_UNITS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex"), ""),
    **dict.fromkeys(("datetime64", "datetime", "date"), DATE),
    **dict.fromkeys(("timedelta64", "timedelta"), DURATION),
    "empty": ANY_UNIT,
}
"""By pandas' name for what a column holds. Any other column is nominal."""

_MISSING = ("", "?", "NA", "N/A", "NaN", "nan", "None", "<NA>", "NaT", "NULL", "null")
"""What a gap becomes when a column is made text. A category of training that is spelled so stays a category."""

_FEW_ROWS = 16


def as_pandas(X: Any) -> Any:
    """A polars frame or an Arrow table as a pandas frame. Anything else stays as it is."""
    return X.to_pandas() if hasattr(type(X), "to_pandas") and hasattr(X, "columns") else X


@dataclass(frozen=True, eq=False)
class FrameCoding:
    """How the columns of a training frame become numbers, so that later frames are read by the same rules.

    Numbers, dates and durations are numeric. Text, booleans and categoricals are nominal.
    """

    features: Sequence[Feature]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "FrameCoding":
        return cls([_feature(str(name), column) for name, column in frame.items()])

    @property
    def nominal(self) -> Bools:
        return np.array([feature.kind == "nominal" for feature in self.features], bool)

    def encode(self, frame: pd.DataFrame) -> Floats:
        """The frame as `Problem.X`: NaN for a missing number, seconds for a time, and codes for nominal values."""
        X = np.empty(frame.shape)
        # pandas takes longer to hand over one column than all the cells of a few rows.
        cells = frame.to_numpy(object).T if len(frame) <= _FEW_ROWS else None
        for at, feature in zip(range(X.shape[1]), self.features, strict=True):
            column = frame.iloc[:, at] if cells is None else cells[at]
            if feature.kind == "nominal":
                X[:, at] = self._codes(column.to_numpy(object) if cells is None else column, at)
            elif feature.unit != DATE and _holds_plain_numbers(column):
                X[:, at] = column
            else:
                X[:, at] = self._numbers(frame.iloc[:, at], feature)
        return X

    @cached_property
    def _code_of(self) -> list[dict[str, int]]:
        return [{level: code for code, level in enumerate(feature.levels)} for feature in self.features]

    def _codes(self, cells: NDArray[Any], at: int) -> Floats:
        if len(cells) <= _FEW_ROWS and all(type(cell) is str and cell in self._code_of[at] for cell in cells):
            return np.array([self._code_of[at][cell] for cell in cells], float)
        feature, (which, values) = self.features[at], pd.factorize(cells)
        texts = [str(value) for value in values]
        codes: Any = [self._code_of[at].get(text) for text in texts]
        if None in codes:
            codes = code_new_values(texts, feature.name, feature.levels, _MISSING)
        return np.asarray(np.array([*codes, len(feature.levels)], float)[which])

    def _numbers(self, column: pd.Series, feature: Feature) -> Floats:
        try:
            return self._converted(column, feature)
        except (TypeError, ValueError) as error:
            held = {DATE: "held dates", DURATION: "held durations"}.get(feature.unit, "was numeric")
            raise InputError(f"Column {feature.name!r} {held} in fit, and cannot be read so now: {error}") from error

    def _converted(self, column: pd.Series, feature: Feature) -> Floats:
        column = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
        if _kind(column) not in _UNITS:
            column = column.astype(object).map(lambda cell: self._from_text(cell, feature.unit), na_action="ignore")
        kind = _kind(column)
        unit = _UNITS.get(kind, "")
        if kind == "complex":
            raise ValueError("Complex data not supported. Give real numbers.")
        if ANY_UNIT not in (unit, feature.unit) and unit != feature.unit:
            raise ValueError(f"it holds {unit or 'number'}s.")
        if unit == DATE:
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        if unit in (DATE, DURATION):
            column = pd.to_timedelta(column).dt.total_seconds()
        return np.asarray(pd.to_numeric(column).to_numpy(dtype=float, na_value=np.nan))

    def _from_text(self, cell: Any, unit: str) -> Any:
        """A cell of a numeric column. Only dates in ISO's form are read, since others can be ambiguous."""
        if not isinstance(cell, str):
            return cell
        if (text := cell.strip()) in _MISSING:
            return None
        if unit == DATE:
            return pd.to_datetime(text, format="ISO8601", utc=True)
        if unit == DURATION:
            return pd.Timedelta(text)
        return float(truth == "true") if (truth := truth_of(text)) else float(text)


def _holds_plain_numbers(column: pd.Series | NDArray[Any]) -> bool:
    if isinstance(column, np.ndarray):
        return all(type(cell) in (float, int, bool) for cell in column)
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"


def _kind(column: pd.Series) -> str:
    return str(types.infer_dtype(column.dropna())) if column.notna().any() else "empty"


def _feature(name: str, column: pd.Series) -> Feature:
    if (unit := _UNITS.get(_kind(column))) is not None:
        return Feature(name, "numeric", unit=unit)
    values = sorted(column.dropna().astype(object).unique(), key=repr)
    return Feature(name, "nominal", levels=tuple(dict.fromkeys(map(str, values))))
