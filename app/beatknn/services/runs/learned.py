"""The learned k-NN of a baseline run: loading it, and what it learned about each feature."""

import numpy as np

from beatknn.errors import ConflictError
from beatknn.knn.learned.summary import FeatureSummary, summarise
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.runs import runs
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.table import Feature, Table


def load_learned(service: Service, viewer: Viewer, run_id: str) -> tuple[LoadedDataset, Arrays]:
    """The run's dataset, and the arrays of its model."""
    dataset_id, result = runs.finished_run(service, viewer, run_id)
    if result.learned is None:
        raise ConflictError(
            "This run chose one setting from a grid, and has no learned space. "
            "The baseline of `protocol=2` has one; `neighbours=true` lists any run's neighbours."
        )
    return stored.load_data(service, dataset_id), blobs.load(service.db, dataset_id, stored.model_blob(run_id))


def feature_curves(service: Service, viewer: Viewer, run_id: str) -> tuple[Table, list[FeatureSummary]]:
    """Each feature's importance and curves, the most important first."""
    data, model = load_learned(service, viewer, run_id)
    return data.table, summarise(model)


def spelled(feature: Feature, value: float) -> str | float | None:
    """A cell as the file had it. None is a missing one, or a category that the dataset does not have."""
    if feature.kind == "nominal":
        return feature.levels[int(value)] if value < len(feature.levels) else None
    return None if np.isnan(value) else float(value)


def features_csv(service: Service, viewer: Viewer, run_id: str) -> list[Column]:
    """A line for each point of each feature's curves."""
    table, curves = feature_curves(service, viewer, run_id)
    points = [len(curve.values) for curve in curves]
    values = (spelled(table.features[curve.column], value) for curve in curves for value in curve.values)
    positions = [np.full(len(curve.values), np.nan) if curve.positions is None else curve.positions for curve in curves]
    effects = np.concatenate([curve.effects for curve in curves])
    outputs = [f"effect.{label}" for label in table.classes] if table.classes else ["effect"]
    return [
        Column("feature", np.repeat([curve.column for curve in curves], points), [f.name for f in table.features]),
        Column("importance", np.repeat([curve.importance for curve in curves], points)),
        Column.of("value", np.array(["" if value is None else str(value) for value in values])),
        Column("position", np.concatenate(positions)),
        *(Column(name, effects[:, output]) for output, name in enumerate(outputs)),
    ]
