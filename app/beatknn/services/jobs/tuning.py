"""A run: tune k-NN and then, if asked, try the ways of making prediction cheap."""

import numpy as np
from sqlalchemy.orm import Session

from beatknn import __version__
from beatknn.compare.scores import evaluate, pooled_score
from beatknn.knn.grid import Setting
from beatknn.knn.reduction.trade_off import CheapPrediction, Variant, cheap_seconds
from beatknn.knn.tuning.nested_cv import PROTOCOL, Tuning, TuningResult
from beatknn.problem import Predictions
from beatknn.services.context import Service
from beatknn.services.jobs import queue
from beatknn.services.jobs.entries import prepare_board
from beatknn.services.jobs.kind import Commit, Kind
from beatknn.services.schemas.common import API
from beatknn.services.schemas.runs import RunRequest
from beatknn.services.stored import arrays
from beatknn.services.stored.arrays import Data
from beatknn.services.submissions.judging import Baseline
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.tables import Job, Json, Run, utc_now


def tuning_work(data: Data, request: RunRequest) -> Tuning:
    return Tuning(
        data.problem,
        data.folds,
        metric=data.metric,
        seed=data.seed,
        grid=request.engine_grid(),
        sample=request.sample,
    )


def later_seconds(data: Data, request: RunRequest) -> float:
    if not request.asks_cheap_prediction:
        return 0.0
    return cheap_seconds(data.problem, data.folds, request.reduce or (), request.search or ())


def _request(job: Job) -> RunRequest:
    return RunRequest.model_validate(job.parameters["request"])


def _score(data: Data, predictions: Predictions) -> float:
    return pooled_score(data.problem, data.folds, predictions, data.metric)


def _describe(data: Data, tuned: TuningResult) -> Json:
    scores = evaluate(data.problem, data.folds, tuned.predictions, data.metric, data.table.classes)
    return {
        "protocol": PROTOCOL,
        "version": __version__,
        "metric": data.metric,
        "score": scores.score,
        "interval": scores.interval,
        "fold_scores": scores.fold_scores,
        "details": scores.details,
        "settings": tuned.settings.as_dict(),
        "settings_in_words": tuned.settings.describe(),
        "fold_settings": [setting.as_dict() for setting in tuned.fold_settings],
        "best_of_grid": {
            "score": float(tuned.grid_scores[tuned.best_of_grid]),
            "settings": tuned.grid_settings[tuned.best_of_grid].as_dict(),
        },
        "grid_size": len(tuned.grid_settings),
        "sample": tuned.sample,
        "ensemble": tuned.ensemble
        and {
            "score": _score(data, tuned.ensemble),
            "members": [member.as_dict() for member in tuned.ensemble_members],
            "weights": tuned.ensemble_weights,
        },
        "notes": tuned.notes,
    }


def _grid_arrays(tuned: TuningResult) -> Arrays:
    keys = tuned.settings.as_dict()
    columns = {key: np.array([getattr(setting, key) for setting in tuned.grid_settings]) for key in keys}
    return {**columns, "score": tuned.grid_scores}


def _finish_run(session: Session, job: Job, result: Json) -> None:
    run = session.get_one(Run, job.id)
    seconds = (utc_now() - (job.started_at or job.created_at)).total_seconds()
    run.score, run.result = result["score"], {**result, "seconds": round(max(seconds, 0.001), 3)}
    queue.end(session, job, "done")


def _conclude_tuning(service: Service, data: Data, job: Job, tuned: TuningResult) -> Commit:
    request, result = _request(job), _describe(data, tuned)
    packed = {
        arrays.predictions_blob(job.id): arrays.pack_predictions(tuned.predictions),
        arrays.grid_blob(job.id): blobs.pack(_grid_arrays(tuned)),
    }
    baseline = Baseline(job.id, result, tuned.predictions)
    open_board = prepare_board(service, data, baseline, tuned.ensemble) if request.is_baseline else None
    cheap = queue.Plan.of(_cheap_work(data, request, result)) if request.asks_cheap_prediction else None

    def commit(session: Session, job: Job) -> None:
        for name, parts in packed.items():
            blobs.put(session, job.dataset_id, name, parts, job.owner_id)
        if cheap:
            job.parameters = {**job.parameters, "tuned": result}
            queue.continue_as(session, job, "cheap", cheap)
            return
        if open_board:
            open_board(session, job)
        _finish_run(session, job, result)

    return commit


def _cheap_work(data: Data, request: RunRequest, tuned: Json) -> CheapPrediction:
    return CheapPrediction(
        data.problem,
        data.folds,
        [Setting.from_dict(setting) for setting in tuned["fold_settings"]],
        Setting.from_dict(tuned["settings"]),
        reduce=request.reduce or (),
        search=request.search or (),
        seed=data.seed,
    )


def _conclude_cheap(_service: Service, data: Data, job: Job, variants: list[Variant]) -> Commit:
    kept: Arrays = {v.name: v.kept_rows for v in variants if v.kind == "reduce" and v.kept_rows is not None}
    described = [
        {
            "name": variant.name,
            "title": variant.title,
            "settings": variant.settings.as_dict(),
            "note": variant.note,
            "kind": variant.kind,
            "approximate": variant.approximate,
            "score": variant.predictions and _score(data, variant.predictions),
            "kept_share": variant.predictions and variant.kept_share,
            "seconds_per_row": variant.predictions and variant.seconds_per_row,
            "reason": variant.reason,
            "download": f"{API}/runs/{job.id}/reduced/{variant.name}.csv" if variant.name in kept else None,
        }
        for variant in variants
    ]
    packed = blobs.pack(kept)

    def commit(session: Session, job: Job) -> None:
        blobs.put(session, job.dataset_id, arrays.kept_rows_blob(job.id), packed, job.owner_id)
        _finish_run(session, job, {**job.parameters["tuned"], "variants": described})

    return commit


TUNE = Kind(lambda data, job: tuning_work(data, _request(job)), _conclude_tuning)
CHEAP = Kind(lambda data, job: _cheap_work(data, _request(job), job.parameters["tuned"]), _conclude_cheap)
