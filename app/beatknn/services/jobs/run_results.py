"""Turns what was computed for a run into what is stored of it, and refuses any figure that is not finite."""

import json

import numpy as np

from beatknn import __version__
from beatknn.compare.scores import evaluate, pooled_score
from beatknn.errors import BeatknnError
from beatknn.knn.baseline import CLASSIC, Baseline
from beatknn.knn.grid.trade_off import Variant
from beatknn.knn.grid.tuning import TuningResult
from beatknn.knn.grid.validation import grid_metric
from beatknn.knn.protocols import Protocol
from beatknn.problem import Folds, Predictions
from beatknn.services import stored
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import BestOfGrid, EnsembleResult, Importance, KnnSettings, StoredRun, VariantResult

_LISTED_FEATURES = 20
_OF_TRAINING_ROWS = "The test rows are sealed, so this run's figures come from cross-validation on the training rows."
_NOT_FINITE = (
    "k-NN gave a figure that is not a finite number, so no result was stored. If the table has numbers of an extreme "
    "size, rescale them. Otherwise this is a fault of beatknn: please report it."
)


def check_predictions(folds: Folds, baseline: Baseline) -> None:
    """A score can look sound and still rest on confidences that are NaN."""
    for each in (baseline.predictions, *(companion.predictions for companion in baseline.companions)):
        if not all(
            np.isfinite(part[folds.tested]).all() for part in (each.values, each.confidences) if part is not None
        ):
            raise BeatknnError(_NOT_FINITE)


def check_figures(result: StoredRun) -> None:
    try:
        json.dumps(result.model_dump(), allow_nan=False)
    except ValueError:
        raise BeatknnError(_NOT_FINITE) from None


def describe(data: LoadedDataset, protocol: Protocol, baseline: Baseline) -> StoredRun:
    check_predictions(data.folds, baseline)
    grid, ensemble, words = baseline.grid, baseline.ensemble, baseline.model.describe()
    scores = evaluate(
        data.problem, data.folds, baseline.predictions, data.metric, data.table.classes, test=protocol.test
    )
    classic = next((each.predictions for each in baseline.companions if each.method == CLASSIC), None)
    result = StoredRun(
        protocol=protocol.number,
        version=__version__,
        metric=data.metric,
        score=scores.score,
        score_by_rows=data.folds_by_rows
        and baseline.by_rows
        and pooled_score(data.problem, data.folds_by_rows, baseline.by_rows, data.metric),
        interval=scores.interval,
        fold_scores=scores.fold_scores,
        details=scores.details,
        model_in_words=words,
        settings_in_words=words,
        features=[
            Importance(name=feature.name(data.table.features), importance=feature.importance)
            for feature in baseline.model.features()[:_LISTED_FEATURES]
        ],
        ensemble=ensemble
        and EnsembleResult(
            score=_score(data, ensemble.predictions),
            members=[KnnSettings.of(member) for member in ensemble.members],
            weights=ensemble.weights,
        ),
        settings=KnnSettings.of(grid.settings),
        fold_settings=[KnnSettings.of(setting) for setting in grid.fold_settings],
        best_of_grid=BestOfGrid(
            score=float(grid.grid_scores[grid.best_of_grid]),
            metric=grid_metric(data.metric),
            settings=KnnSettings.of(grid.grid_settings[grid.best_of_grid]),
        ),
        grid_size=len(grid.grid_settings),
        sample=grid.sample,
        classic_score=classic and _score(data, classic),
        notes=[_OF_TRAINING_ROWS, *baseline.notes] if data.sealed else baseline.notes,
    )
    check_figures(result)
    return result


def describe_variant(data: LoadedDataset, variant: Variant) -> VariantResult:
    return VariantResult(
        name=variant.name,
        title=variant.title,
        settings=KnnSettings.of(variant.settings),
        note=variant.note,
        kind=variant.kind,
        approximate=variant.approximate,
        score=variant.predictions and _score(data, variant.predictions),
        kept_share=variant.predictions and variant.kept_share,
        seconds_per_row=variant.predictions and variant.seconds_per_row,
        reason=variant.reason,
    )


def _score(data: LoadedDataset, predictions: Predictions) -> float:
    return pooled_score(data.problem, data.folds, predictions, data.metric)


def pack(run_id: str, baseline: Baseline) -> dict[str, blobs.Packed]:
    """The run's blobs by name."""
    model = baseline.model.to_arrays()
    if not baseline.model.problem.n_classes:
        # Intervals rest on these. On a sealed dataset, the run's predictions are replaced by those of the test rows.
        model["out_of_fold"] = baseline.predictions.values[0]
    return {
        stored.predictions_blob(run_id): stored.pack_predictions(baseline.predictions),
        stored.grid_blob(run_id): blobs.pack(_grid_arrays(baseline.grid)),
        stored.model_blob(run_id): blobs.pack(model),
    }


def _grid_arrays(grid: TuningResult) -> Arrays:
    keys = grid.settings.as_dict()
    columns = {key: np.array([getattr(setting, key) for setting in grid.grid_settings]) for key in keys}
    return {**columns, "score": grid.grid_scores}
