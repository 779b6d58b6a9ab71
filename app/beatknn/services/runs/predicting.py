"""A run's model, fitted on all of its dataset: downloading it, what it learned of each feature, and its predictions."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from beatknn.errors import ConflictError, InputError, NotFoundError, TooLargeError
from beatknn.ingest import Limits
from beatknn.ingest.raw import tidy
from beatknn.ingest.rows import read_new_rows
from beatknn.knn.baseline import model_from_arrays, predict_seconds
from beatknn.knn.models import Explanation, FeatureSummary
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.tuned_model import TunedModel
from beatknn.problem import Floats
from beatknn.services import runs, stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.schemas.runs import (
    Cell,
    ExplainedRow,
    Explanations,
    NeighbourView,
    PageRequest,
    PredictRequest,
    RunRequest,
    RunResult,
)
from beatknn.services.stored import LoadedDataset
from beatknn.settings import MEGABYTE, Settings
from beatknn.spreadsheet import Column, csv_chunks
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.table import ROW_ID, Feature, Table, unused_name

_USUAL_FOLDS = 10
_LAST_SECOND = 2.5e11
"""Of the year 9999."""


@dataclass(frozen=True, eq=False)
class StoredModel:
    """All that is stored of a run's model. A helper process gets this, and does the slow part."""

    data: LoadedDataset
    request: RunRequest
    result: RunResult
    arrays: Arrays

    def restore(self) -> TunedModel:
        data, result, grid = self.data, self.result, self.request.engine_grid()
        if self.arrays.keys() - {"out_of_fold"}:
            model = model_from_arrays(self.arrays, data.problem)
        else:
            model = PROTOCOLS[result.protocol].fit(data.problem, result.settings.setting(), seed=data.seed)
        facts = {
            **result.model_dump(include={"protocol", "metric", "settings", "notes"}),
            "nested_score": result.score,
            "folds": data.folds.n_folds if data.folds.n_folds > 1 else _USUAL_FOLDS,
            "seed": data.seed,
            "grid": grid and grid.as_dict(),
        }
        return TunedModel(data.table, model, facts, data.folds, self.arrays.get("out_of_fold"))


def load_model(service: Service, viewer: Viewer, run_id: str) -> StoredModel:
    """Version 0.1 stored no model for a setting from a grid, and kept no out-of-fold predictions with a model."""
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    run, data = runs.get_run(service, viewer, run_id), stored.load_data(service, dataset_id)
    try:
        arrays = blobs.load(service.db, dataset_id, stored.model_blob(run_id))
    except NotFoundError:
        runs.get_run(service, viewer, run_id)  # raises if it has been deleted meanwhile
        arrays = {}
    if not data.problem.n_classes and "out_of_fold" not in arrays and (data.has_all_targets or not run.baseline):
        arrays["out_of_fold"] = stored.load_unchecked_predictions(service, dataset_id, run_id).values[0]
    return StoredModel(data, run.request, result, arrays)


def written_by_helper(service: Service, size: int, write: Callable[..., None], *arguments: Any) -> IO[bytes]:
    """A temporary file that `write(path, *arguments)` has filled, so that no process holds a whole reply in memory."""
    with tempfile.NamedTemporaryFile() as named:
        service.offloader.run(size, write, Path(named.name), *arguments)
        return Path(named.name).open("rb")


def model_file(service: Service, viewer: Viewer, run_id: str) -> IO[bytes]:
    """It holds the training rows, which whoever can see the run may read."""
    model = load_model(service, viewer, run_id)
    return written_by_helper(service, model.data.nbytes, _save, model)


def _save(path: Path, model: StoredModel) -> None:
    with path.open("wb") as file:
        model.restore().save(file)


def feature_curves(service: Service, viewer: Viewer, run_id: str) -> tuple[Table, list[FeatureSummary]]:
    """Each feature's importance and curves, the most important first."""
    if not runs.finished_run(service, viewer, run_id)[1].features:
        raise ConflictError(
            "This run chose one setting from a grid, and has no learned space. A newer protocol's baseline has one."
        )
    tuned = load_model(service, viewer, run_id).restore()
    return tuned.table, tuned.model.features()


def spelled(feature: Feature, value: float) -> Cell:
    """A cell as the file had it. None is a missing one, or a category that the dataset does not have."""
    if feature.kind == "nominal":
        return feature.levels[int(value)] if value < len(feature.levels) else None
    if feature.unit == "date" and abs(value) < _LAST_SECOND:
        return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    return None if np.isnan(value) else float(value)


def features_csv(service: Service, viewer: Viewer, run_id: str) -> list[Column]:
    """A line for each point of each feature's curves."""
    table, curves = feature_curves(service, viewer, run_id)
    points = [len(curve.values) for curve in curves]
    named = (curve.points(table.features) for curve in curves)
    values = (spelled(feature, value) for feature, own in named for value in own)
    positions = [np.full(len(curve.values), np.nan) if curve.positions is None else curve.positions for curve in curves]
    effects = np.concatenate([curve.effects for curve in curves])
    outputs = [f"effect.{label}" for label in table.classes] if table.classes else ["effect"]
    return [
        Column("feature", np.repeat(np.arange(len(curves)), points), [curve.name(table.features) for curve in curves]),
        Column("importance", np.repeat([curve.importance for curve in curves], points)),
        Column.of("value", np.array(["" if value is None else str(value) for value in values])),
        Column("position", np.concatenate(positions)),
        *(Column(name, effects[:, output]) for output, name in enumerate(outputs)),
    ]


# Predicting the rows of a file: as CSV, as JSON that explains each row, or for a page.


_CELLS_AT_ONCE = 250_000
_EXPLAINED_AT_ONCE = 32
_EXPLAINED_FEATURES = 50

SHOWN_ROWS = 100
_SHOWN_FEATURES = 6
_SHOWN_NEIGHBOURS = 10


def predict(service: Service, viewer: Viewer, run_id: str, content: bytes, request: PredictRequest) -> IO[bytes]:
    """The CSV, as an open file."""
    return _reply(service, viewer, run_id, content, request, FilePredictor.as_csv)


def explain(service: Service, viewer: Viewer, run_id: str, content: bytes) -> IO[bytes]:
    """`Explanations` as JSON, in an open file."""
    return _reply(service, viewer, run_id, content, PredictRequest(), FilePredictor.as_json)


def predict_for_page(service: Service, viewer: Viewer, run_id: str, content: bytes, request: PageRequest) -> "Shown":
    model = load_model(service, viewer, run_id)
    return service.offloader.run(len(content) + model.data.nbytes, _show, model, content, service.limits, request)


def answer_columns(table: Table, values: Floats, confidences: Floats | None) -> list[Column]:
    columns = [Column("prediction", values, table.classes)]
    if confidences is not None and table.classes:
        columns += [Column(f"confidence.{label}", confidences[:, c]) for c, label in enumerate(table.classes)]
    return columns


class Piece(NamedTuple):
    """A part of a reply."""

    content: bytes
    rows_done: int


class Term(NamedTuple):
    """A part of the sum that gives a prediction or, with classes, the probability of the predicted class."""

    name: str
    weight: float | None
    adds: float
    label: Cell = None
    adjustment: float | None = None
    values: list[Cell] | None = None
    """Of `Shown.features`, if the term is a training row."""


@dataclass(frozen=True)
class ShownRow:
    row_id: int
    carried: list[str]
    prediction: str | float
    total: float
    """What the terms add up to."""
    interval: tuple[float, float] | None
    outside: list[str]
    """A phrase for each unfamiliar value."""
    values: list[Cell]
    n_neighbours: int
    terms: list[Term]


@dataclass(frozen=True)
class Shown:
    """Up to `SHOWN_ROWS` rows of a file, each with its explanation."""

    total: int
    n_outside: int
    """The rows of the whole file that have an unfamiliar value."""
    carried: list[str]
    features: list[str]
    rows: list[ShownRow]


class FilePredictor:
    """A model and a file's rows. It works on a few rows at a time, so a long reply takes little memory."""

    def __init__(self, tuned: TunedModel, content: bytes, limits: Limits) -> None:
        self._tuned, self._table, self._model = tuned, tuned.table, tuned.model
        self._rows = read_new_rows(content, tuned.table, limits)
        self.n_rows = len(self._rows.X)

    def as_csv(self, request: PredictRequest) -> Iterator[Piece]:
        width = 5 + self._table.problem.n_classes + 2 * self._model.n_neighbours
        for rows in self._batches(_CELLS_AT_ONCE // width + 1):
            chunks = csv_chunks(self._columns(rows, request))
            yield Piece(b"".join(islice(chunks, rows.start > 0, None)), rows.stop)

    def as_json(self, _request: PredictRequest) -> Iterator[Piece]:
        shown, table = self._important(_EXPLAINED_FEATURES), self._table
        names, classes = [table.features[at].name for at in shown], list(table.classes or ()) or None
        empty = Explanations(features=names, classes=classes, rows=[]).model_dump_json().encode()
        yield Piece(empty.removesuffix(b"]}"), 0)
        for rows in self._batches(_EXPLAINED_AT_ONCE):
            for at, value, vote in self._explanations(rows):
                row = self._explained(at, value, vote, shown).model_dump_json().encode()
                yield Piece(b"," + row if at else row, at + 1)
        yield Piece(b"]}", self.n_rows)

    def for_page(self, request: PageRequest) -> Shown:
        if request.first_row >= self.n_rows:
            raise InputError(f"The rows are numbered from 0 to {self.n_rows - 1:,}.", field="first_row")
        rows = slice(request.first_row, min(request.first_row + SHOWN_ROWS, self.n_rows))
        shown, outside, explained = self._important(_SHOWN_FEATURES), self._tuned.outside(self._rows.X), []
        explanations = list(self._explanations(rows))
        ends = self._intervals(self._rows.X[rows], np.array([value for _, value, _ in explanations]), request.coverage)
        for (at, value, vote), interval in zip(explanations, np.column_stack(ends), strict=True):
            output = int(value) if self._table.classes else 0
            explained.append(
                ShownRow(
                    row_id=at,
                    carried=[tidy(cells[at].as_py()) for cells in self._rows.carried.values()],
                    prediction=self._label(value),
                    total=float(vote.prediction[output]),
                    interval=tuple(interval) if np.isfinite(interval).all() else None,
                    outside=[self._unfamiliar(at, column) for column in np.flatnonzero(outside[at])[:_SHOWN_FEATURES]],
                    values=self._new_cells(at, shown),
                    n_neighbours=len(vote.neighbours),
                    terms=self._terms(vote, output, shown),
                )
            )
        names = [self._table.features[at].name for at in shown]
        return Shown(self.n_rows, int(outside.any(axis=1).sum()), list(self._rows.carried), names, explained)

    def _batches(self, size: int) -> Iterator[slice]:
        return (slice(start, min(start + size, self.n_rows)) for start in range(0, self.n_rows, size))

    def _columns(self, rows: slice, request: PredictRequest) -> list[Column]:
        """Programs may count on the order, so a new column goes last."""
        X, table = self._rows.X[rows], self._table
        answer = self._model.predict(X)
        columns = [Column(ROW_ID, np.arange(rows.start, rows.stop))]
        columns += answer_columns(table, answer.values, answer.confidences)
        for place in range(answer.neighbours.shape[1] if request.neighbours else 0):
            columns.append(Column(f"neighbour.{place + 1}", table.row_ids[answer.neighbours[:, place]]))
            columns.append(Column(f"distance.{place + 1}", answer.distances[:, place]))
        if not table.classes:
            columns += map(Column, ("lower", "upper"), self._intervals(X, answer.values, request.coverage))
        columns.append(Column.of("outside", np.array(["; ".join(names) for names in self._outside(X)], object)))
        for name, cells in self._rows.carried.items():
            name = unused_name(name, {column.name for column in columns})
            columns.append(Column.of(name, np.array(cells[rows].to_pylist(), object)))
        return columns

    def _intervals(self, X: Floats, values: Floats, coverage: float) -> tuple[Floats, Floats]:
        """NaN where the model has no out-of-fold errors."""
        if self._tuned.out_of_fold is None:
            return np.full(len(X), np.nan), np.full(len(X), np.nan)
        return self._tuned.intervals.around(X, values, coverage)

    def _outside(self, X: Floats) -> list[list[str]]:
        names: list[list[str]] = [[] for _ in range(len(X))]
        for row, column in np.argwhere(self._tuned.outside(X)).tolist():
            names[row].append(self._table.features[column].name)
        return names

    def _explanations(self, rows: slice) -> Iterator[tuple[int, float, Explanation]]:
        X = self._rows.X[rows]
        values = self._model.predict(X).values.tolist()
        return zip(range(rows.start, rows.stop), values, self._model.explain(X), strict=True)

    def _explained(self, at: int, value: float, vote: Explanation, shown: list[int]) -> ExplainedRow:
        parts = (
            each.tolist() for each in (vote.neighbours, vote.distances, vote.labels, vote.weights, vote.adjustments)
        )
        return ExplainedRow(
            row_id=at,
            values=self._new_cells(at, shown),
            prediction=self._label(value),
            outside=self._outside(self._rows.X[at : at + 1])[0],
            outputs=vote.prediction.tolist(),
            neighbours=[
                NeighbourView(
                    row_id=int(self._table.row_ids[row]),
                    values=self._cells(self._table.problem.X[row], shown),
                    distance=distance,
                    label=self._label(label),
                    weight=weight,
                    adjustment=adjustment,
                )
                for row, distance, label, weight, adjustment in zip(*parts, strict=True)
            ],
            prior_weight=vote.prior_weight,
            prior=vote.prior.tolist(),
            calibration=vote.calibration.tolist(),
        )

    def _terms(self, vote: Explanation, output: int, shown: list[int]) -> list[Term]:
        adds, rest = vote.contributions[:, output], slice(_SHOWN_NEIGHBOURS, None)
        terms = [
            Term(
                str(self._table.row_ids[row]),
                float(vote.weights[place]),
                float(adds[place]),
                self._label(vote.labels[place]),
                float(vote.adjustments[place, output]),
                self._cells(self._table.problem.X[row], shown),
            )
            for place, row in enumerate(vote.neighbours[:_SHOWN_NEIGHBOURS])
        ]
        if len(adds[rest]):
            terms.append(Term(f"{len(adds[rest]):,} further neighbours", vote.weights[rest].sum(), adds[rest].sum()))
        if vote.prior_weight:
            prior = vote.prior_weight * vote.prior[output]
            terms.append(Term("The average of all rows, adjusted", vote.prior_weight, prior))
        if vote.calibration[output]:
            terms.append(Term("Calibration", None, vote.calibration[output]))
        return terms

    def _unfamiliar(self, at: int, column: int) -> str:
        feature, training = self._table.features[column], self._table.problem.X[:, column]
        if feature.unit == "date":
            new, first, last = (
                spelled(feature, each) for each in (self._rows.X[at, column], np.nanmin(training), np.nanmax(training))
            )
            return f"{feature.name} is {new}, and the dataset has {first} to {last}"
        if feature.kind == "numeric":
            span = f"{np.nanmin(training):.6g} to {np.nanmax(training):.6g}"
            return f"{feature.name} is {self._rows.X[at, column]:.6g}, and the dataset has {span}"
        known = ", ".join(f"“{level}”" for level in feature.levels[:5])
        known += " and others" if len(feature.levels) > 5 else ""
        return f"{feature.name} is “{self._new_cells(at, [column])[0]}”, and the dataset has {known}"

    def _important(self, most: int) -> list[int]:
        """Columns, the most important first. A model without importances keeps the table's order."""
        ranked = [column for feature in self._model.features() for column in feature.columns]
        return list(dict.fromkeys([*ranked, *range(len(self._table.features))]))[:most]

    def _label(self, value: float) -> str | float:
        return self._table.classes[int(value)] if self._table.classes else float(value)

    def _cells(self, row: Floats, shown: list[int]) -> list[Cell]:
        return [spelled(self._table.features[column], row[column]) for column in shown]

    def _new_cells(self, at: int, shown: list[int]) -> list[Cell]:
        """A category that the dataset lacks is shown as it was typed."""
        row, texts = self._rows.X[at], self._rows.texts
        return [
            tidy(texts[column][at].as_py())
            if column in texts and row[column] > len(self._table.features[column].levels)
            else cell
            for column, cell in zip(shown, self._cells(row, shown), strict=True)
        ]


# The work of a helper process.

_Format = Callable[[FilePredictor, PredictRequest], Iterator[Piece]]


def _reply(
    service: Service, viewer: Viewer, run_id: str, content: bytes, request: PredictRequest, pieces: _Format
) -> IO[bytes]:
    model, settings = load_model(service, viewer, run_id), service.settings
    # As `Limits`, the reply's limit is tightened in the lane for small work, so a long reply moves to the other lane.
    limits = service.limits, Limits(max_bytes=int(settings.max_reply_mb * MEGABYTE))
    size = len(content) + model.data.nbytes
    return written_by_helper(service, size, _write, model, content, request, pieces, settings, *limits)


def _write(
    path: Path,
    model: StoredModel,
    content: bytes,
    request: PredictRequest,
    pieces: _Format,
    settings: Settings,
    of_file: Limits,
    of_reply: Limits,
) -> None:
    tuned = model.restore()
    predictor = FilePredictor(tuned, content, of_file)
    n_rows = predictor.n_rows
    if (seconds := predict_seconds(tuned.model, n_rows)) > settings.max_predict_seconds:
        most = int(n_rows * settings.max_predict_seconds / seconds)
        raise TooLargeError(f"{n_rows:,} rows are too many at once. Send up to {most:,} a request.")
    with path.open("wb") as file:
        for piece in pieces(predictor, request):
            file.write(piece.content)
            # The first rows show how long the whole would be, so a refusal comes early.
            if piece.rows_done >= min(n_rows, 10) and file.tell() * n_rows > of_reply.max_bytes * piece.rows_done:
                most = int(0.9 * of_reply.max_bytes * piece.rows_done / file.tell())
                raise TooLargeError(
                    f"The reply for {n_rows:,} rows would be over {settings.max_reply_mb:g} MB, this service's limit "
                    f"(BEATKNN_MAX_REPLY_MB). Send up to {most:,} rows a request."
                )


def _show(model: StoredModel, content: bytes, limits: Limits, request: PageRequest) -> Shown:
    return FilePredictor(model.restore(), content, limits).for_page(request)
