"""A run's model, fitted on all of its dataset: loading it, downloading it, and what it learned about each feature."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from beatknn.errors import ConflictError, NotFoundError
from beatknn.knn.baseline import model_from_arrays
from beatknn.knn.models import FeatureSummary
from beatknn.knn.protocols import PROTOCOLS
from beatknn.knn.tuned_model import TunedModel
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import load_kind
from beatknn.services.runs import runs
from beatknn.services.schemas.runs import Cell, RunRequest, RunResult
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.table import Feature, Table

_USUAL_FOLDS = 10
_LAST_SECOND = 2.5e11
"""Of the year 9999."""


@dataclass(frozen=True, eq=False)
class StoredModel:
    """All that is stored of a run's model. A helper process gets this, and does the slow part."""

    dataset_id: str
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


def load(service: Service, viewer: Viewer, run_id: str) -> StoredModel:
    """Version 0.1 stored no model for a setting from a grid, and kept no out-of-fold predictions with a model."""
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    run, data = runs.get_run(service, viewer, run_id), stored.load_data(service, dataset_id)
    try:
        arrays = blobs.load(service.db, dataset_id, stored.model_blob(run_id))
    except NotFoundError:
        runs.get_run(service, viewer, run_id)  # raises if it has been deleted meanwhile
        arrays = {}
    if not data.problem.n_classes and "out_of_fold" not in arrays and not (run.baseline and data.sealed):
        arrays["out_of_fold"] = stored.load_unchecked_predictions(service, dataset_id, run_id).values[0]
    return StoredModel(dataset_id, data, run.request, result, arrays)


def written_by_helper(service: Service, size: int, write: Callable[..., None], *arguments: Any) -> IO[bytes]:
    """A temporary file that `write(path, *arguments)` has filled, so that no process holds a whole reply in memory."""
    with tempfile.NamedTemporaryFile() as named:
        service.offloader.run(size, write, Path(named.name), *arguments)
        return Path(named.name).open("rb")


def model_file(service: Service, viewer: Viewer, run_id: str) -> IO[bytes]:
    """It holds the training rows, so it is for those who may read them."""
    model = load(service, viewer, run_id)
    load_kind(service, model.dataset_id).table_for(service, viewer)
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
    tuned = load(service, viewer, run_id).restore()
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
