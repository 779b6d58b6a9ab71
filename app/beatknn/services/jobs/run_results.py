"""Turns what the engine computed for a run into what is stored of it."""

from typing import NamedTuple

import numpy as np

from beatknn import __version__
from beatknn.compare.scores import evaluate, pooled_score
from beatknn.knn.baseline import BaselineResult
from beatknn.knn.grid.tuning import TuningResult
from beatknn.knn.learned.cross_validation import LearnedResult
from beatknn.knn.protocols import Protocol
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.boards import methods
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import (
    StoredBestOfGrid,
    StoredEnsemble,
    StoredImportance,
    StoredLearned,
    StoredRun,
    StoredSetting,
)

_LISTED_FEATURES = 20
_OF_TRAINING_ROWS = "The test rows are sealed, so this run's figures come from cross-validation on the training rows."


class CompanionEntry(NamedTuple):
    """A method that is computed along with the baseline, and stands beside it on the board."""

    method: str
    source: str
    predictions: Predictions
    is_reference: bool = False
    """It is left out where the reference methods are."""


def companions_of(tuned: BaselineResult) -> list[CompanionEntry]:
    if tuned.learned:
        classic = "Tuned. Kordos's grid over k, p and weighting, chosen from inside each training fold."
        additive = "Tuned. A curve for each feature, as tuned k-NN uses it, but with no neighbours."
        return [
            CompanionEntry(methods.CLASSIC, classic, tuned.grid.predictions),
            CompanionEntry(methods.ADDITIVE, additive, tuned.learned.additive, is_reference=True),
        ]
    source = "Tuned. An average of k-NNs picked inside each training fold."
    return [CompanionEntry(methods.ENSEMBLE, source, tuned.grid.ensemble)] if tuned.grid.ensemble else []


def score_of(data: LoadedDataset, predictions: Predictions) -> float:
    return pooled_score(data.problem, data.folds, predictions, data.metric)


def describe(data: LoadedDataset, protocol: Protocol, tuned: BaselineResult) -> StoredRun:
    grid, learned = tuned.grid, tuned.learned
    scores = evaluate(data.problem, data.folds, tuned.predictions, data.metric, data.table.classes, test=protocol.test)
    notes = [*learned.notes, *(f"{methods.CLASSIC}: {note}" for note in grid.notes)] if learned else grid.notes
    return StoredRun(
        protocol=protocol.number,
        version=__version__,
        metric=data.metric,
        score=scores.score,
        interval=scores.interval,
        fold_scores=scores.fold_scores,
        details=scores.details,
        settings=StoredSetting.of(grid.settings),
        settings_in_words=grid.settings.describe(),
        fold_settings=[StoredSetting.of(setting) for setting in grid.fold_settings],
        best_of_grid=StoredBestOfGrid(
            score=float(grid.grid_scores[grid.best_of_grid]),
            settings=StoredSetting.of(grid.grid_settings[grid.best_of_grid]),
        ),
        grid_size=len(grid.grid_settings),
        sample=grid.sample,
        ensemble=_learned_ensemble(learned, scores.score) if learned else _grid_ensemble(data, grid),
        learned=_learned(data, learned, grid) if learned else None,
        notes=[_OF_TRAINING_ROWS, *notes] if data.sealed else notes,
    )


def _grid_ensemble(data: LoadedDataset, grid: TuningResult) -> StoredEnsemble | None:
    if grid.ensemble is None:
        return None
    members = [StoredSetting.of(member) for member in grid.ensemble_members]
    return StoredEnsemble(score=score_of(data, grid.ensemble), members=members, weights=grid.ensemble_weights)


def _learned_ensemble(result: LearnedResult, score: float) -> StoredEnsemble:
    """The learned k-NN is itself an average of votes."""
    learned = result.model.learned
    in_learned_space = {"scaling": "learned", "feature_weights": "learned", "distance": "minkowski"}
    shares = sorted(zip(learned.member_shares, learned.members, strict=True), key=lambda pair: -pair[0])
    members = [StoredSetting(k=each.k, p=each.p, vote=each.weighting, **in_learned_space) for _, each in shares]
    return StoredEnsemble(score=score, members=members, weights=[float(share) for share, _ in shares])


def _learned(data: LoadedDataset, learned: LearnedResult, grid: TuningResult) -> StoredLearned:
    features = [
        StoredImportance(name=data.table.features[feature.column].name, importance=feature.importance)
        for feature in learned.model.features()[:_LISTED_FEATURES]
    ]
    return StoredLearned(
        description=learned.description, classic_score=score_of(data, grid.predictions), features=features
    )


def pack(run_id: str, tuned: BaselineResult) -> dict[str, blobs.Packed]:
    """The run's blobs by name."""
    packed = {
        stored.predictions_blob(run_id): stored.pack_predictions(tuned.predictions),
        stored.grid_blob(run_id): blobs.pack(_grid_arrays(tuned.grid)),
    }
    if tuned.learned:
        packed[stored.model_blob(run_id)] = blobs.pack(tuned.learned.model.to_arrays())
    return packed


def _grid_arrays(grid: TuningResult) -> Arrays:
    keys = grid.settings.as_dict()
    columns = {key: np.array([getattr(setting, key) for setting in grid.grid_settings]) for key in keys}
    return {**columns, "score": grid.grid_scores}
