"""A fitted k-NN as users get it: with its table's names, prediction intervals, and marks on unfamiliar rows.

The service predicts through it, the estimators hold it, and a model file or a pickle is its plain arrays.
"""

import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from beatknn.errors import InputError
from beatknn.knn.baseline import model_from_arrays
from beatknn.knn.folds import left_out_together
from beatknn.knn.learned.additive import additive_regression
from beatknn.knn.models import Model, column_importances
from beatknn.problem import Bools, Floats, Folds, Ints, Problem
from beatknn.staged import Arrays
from beatknn.table import Feature, Table

DEFAULT_COVERAGE = 0.9

_FAR = 0.5
"""A number is outside once it lies beyond the training range by this share of that range."""

_NEIGHBOURS, _MOST_NEIGHBOURS = 30, 200
_MEAN_ERROR_ROWS = 3
"""The mean error of all rows counts as this many neighbours, so that no interval shrinks to nothing by chance."""
_LEAST_ERROR = 0.25
"""The additive model expects at least this share of the mean error."""
_MOST_CALIBRATION_ROWS = 2000

_FORMAT = 1
_HEADER = "beatknn_model"
"""The name of the array that holds a model file's JSON."""


class Intervals:
    """Prediction intervals by conformal prediction, with errors that are scaled by how much the neighbours disagree.

    A training row's out-of-fold error is how far it disagrees with its own neighbours. The *scale* of a row is the
    mean of these errors around it, adjusted by an additive model of them: k-NN's space ignores a feature that only
    changes the noise. An interval reaches as many scales to each side as would have been enough for the share
    `coverage` of the training rows.

    Each training row gets its scale from rows outside its fold, or before it in time, just as it got its prediction.
    Where the rows of a group or a period err alike, they count as fewer rows.
    """

    def __init__(self, model: Model, folds: Folds, out_of_fold: Floats) -> None:
        problem, fold_of = model.problem, folds.fold_of[0]
        self._model, self._errors = model, np.abs(problem.y - out_of_fold)
        self._mean_error = float(np.nanmean(self._errors)) or 1.0
        tested = np.flatnonzero(~np.isnan(self._errors))
        together = fold_of if folds.forward else left_out_together(problem)
        rows_as_one = _design_effect(self._errors[tested], together[tested])
        self._k = min(round(_NEIGHBOURS * rows_as_one), _MOST_NEIGHBOURS)
        self._mean_error_rows = (_NEIGHBOURS + _MEAN_ERROR_ROWS) * rows_as_one - self._k

        # Evenly spaced among the sorted errors, which is steadier than a random sample.
        size = min(len(tested), _MOST_CALIBRATION_ROWS)
        rows = tested[np.argsort(self._errors[tested])][((np.arange(size) + 0.5) * len(tested) / size).astype(int)]
        apart = fold_of if folds.n_folds > 1 else together
        neighbours = model.neighbours(problem.X[rows], self._k, (apart, apart[rows])).indices
        if folds.forward:
            neighbours = np.where(fold_of[neighbours] < fold_of[rows, None], neighbours, -1)
        in_groups = None if problem.groups is None and not folds.forward else together[rows]
        # A feature that k-NN has left out, as only telling past periods apart, foretells no error either.
        features = model.features()
        left_out = (column_importances(features, problem.n_features) == 0) & bool(features)
        X = np.where(left_out, 0.0, problem.X[rows])
        sizes = Problem(X, problem.nominal & ~left_out, self._errors[rows] / self._mean_error, 0, in_groups)
        self._expected, held_out = additive_regression(sizes)
        self._expected_of_training = self._expected(problem.X).clip(min=_LEAST_ERROR)
        self._ratios = np.sort(self._errors[rows] / self._scales(neighbours, held_out))
        self._n_independent = min(size, len(tested) / rows_as_one)

    def around(self, X: Floats, predictions: Floats, coverage: float) -> tuple[Floats, Floats]:
        """The lower and the upper ends. They are infinite if there are too few training rows for this coverage."""
        if not 0 < coverage < 1:
            raise InputError(f"`coverage` is {coverage}. Give a share between 0 and 1, such as 0.9.")
        reach = self._ratio_for(coverage) * self._scales(self._model.neighbours(X, self._k).indices, self._expected(X))
        lower, upper, y = predictions - reach, predictions + reach, self._model.problem.y
        if y.min() >= 0:
            lower = np.maximum(lower, np.minimum(predictions, 0))
        return lower, upper

    def _scales(self, neighbours: Any, expected: Floats) -> Floats:
        """`expected` are the additive model's errors, as multiples of the mean error."""
        known, rows = (neighbours >= 0) & np.isfinite(self._errors[neighbours]), self._mean_error_rows
        found = (known * np.nan_to_num(self._errors[neighbours])).sum(axis=1) + rows * self._mean_error
        theirs = (known * self._expected_of_training[neighbours]).sum(axis=1) + rows
        return np.asarray(expected.clip(min=_LEAST_ERROR) * found / theirs)

    def _ratio_for(self, coverage: float) -> float:
        """Conformal prediction's quantile, which makes room for one more independent row."""
        size = len(self._ratios)
        if coverage * (size + 1) > size:
            return math.inf
        rank = math.ceil(coverage * size * (1 + 1 / self._n_independent))
        return float(self._ratios[min(rank, size) - 1])


def _design_effect(errors: Floats, clusters: Ints) -> float:
    """How many rows tell as much about the errors' ranks as one independent row would."""
    _, which, counts = np.unique(errors, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[which] - len(errors) / 2
    return max(float(np.sum(np.bincount(clusters, ranks) ** 2) / (ranks @ ranks or 1.0)), 1.0)


@dataclass(eq=False)
class TunedModel:
    table: Table
    """The training rows, with the rules by which their columns were read."""
    model: Model
    facts: dict[str, Any] = field(default_factory=dict)
    """Ready for JSON: how it was fitted (`protocol`, `metric`, `folds`, `seed`, `grid`), `notes` and, once they are
    known, `nested_score` and `settings`."""
    folds: Folds | None = None
    out_of_fold: Floats | None = None
    """(rows,) In regression, the predictions in the first repeat of `folds`, once they are known."""

    @cached_property
    def intervals(self) -> Intervals:
        assert self.folds is not None and self.out_of_fold is not None
        return Intervals(self.model, self.folds, self.out_of_fold)

    def outside(self, X: Floats) -> Bools:
        """(rows, features) Which values are far outside the training range, or a category that training lacked."""
        lowest, highest = self._usual_range
        marks = (lowest > X) | (highest < X)
        for column, codes in self._usual_codes.items():
            marks[:, column] = ~np.isin(X[:, column], codes)
        return np.asarray(marks)

    @cached_property
    def _usual_range(self) -> tuple[Floats, Floats]:
        X = self.table.problem.X
        lowest, highest = np.fmin.reduce(X), np.fmax.reduce(X)
        margin = _FAR * (highest - lowest) + 1e-9 * np.abs(highest)
        return lowest - margin, highest + margin

    @cached_property
    def _usual_codes(self) -> dict[int, Ints]:
        """For each nominal column, the codes that training had, and that of a missing value."""
        X, features = self.table.problem.X, enumerate(self.table.features)
        return {at: np.union1d(X[:, at], len(each.levels)) for at, each in features if each.kind == "nominal"}

    def to_arrays(self) -> Arrays:
        """Users store these for ever: add keys, and change none."""
        table, problem = self.table, self.table.problem
        header = {
            "format": _FORMAT,
            "facts": self.facts,
            "features": [asdict(feature) for feature in table.features],
            **{name: getattr(table, name) for name in ("target", "classes", "columns", "missing_markers")},
            "positive": problem.positive,
            "forward": self.folds is not None and self.folds.forward,
        }
        arrays = {
            _HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8),
            **{name: getattr(problem, name) for name in ("X", "y", "groups", "times")},
            "row_ids": table.row_ids,
            "fold_of": self.folds and self.folds.fold_of,
            "out_of_fold": self.out_of_fold,
        }
        return self.model.to_arrays() | {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "TunedModel":
        header = json.loads(arrays[_HEADER].tobytes(), object_hook=_with_tuples)
        if header["format"] > _FORMAT:
            raise InputError("A newer beatknn wrote this model. Upgrade beatknn to use it.")
        features, classes = tuple(Feature(**each) for each in header["features"]), header["classes"]
        nominal = np.array([feature.kind == "nominal" for feature in features])
        optional = arrays.get("groups"), arrays.get("times"), header["positive"]
        problem = Problem(arrays["X"], nominal, arrays["y"], len(classes or ()), *optional)
        names = {name: header[name] for name in ("target", "classes", "columns", "missing_markers")}
        table = Table(problem, arrays["row_ids"], features, **names)
        folds = Folds(arrays["fold_of"], header["forward"]) if "fold_of" in arrays else None
        return cls(table, model_from_arrays(arrays, problem), header["facts"], folds, arrays.get("out_of_fold"))

    def save(self, file: IO[bytes]) -> None:
        arrays: dict[str, Any] = self.to_arrays()
        np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, file: str | Path | IO[bytes]) -> "TunedModel":
        if not is_model_file(file):
            raise InputError("This is not a whole model file of beatknn. Download it again: /runs/{id}/model.npz.")
        with np.lib.npyio.NpzFile(cast(IO[bytes], file), allow_pickle=False) as bundle:
            return cls.from_arrays(dict(bundle))


def is_model_file(file: str | Path | IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return f"{_HEADER}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
