"""The jobs of a run: tuning k-NN, the ways of making prediction faster if asked, and a baseline's learning curve."""

import json

import numpy as np
from sqlalchemy.orm import Session

from beatknn import __version__
from beatknn.compare.learning_curve import Fitted, learning_curve
from beatknn.compare.scores import evaluate, pooled_score
from beatknn.compare.significance import fold_sizes
from beatknn.errors import BeatknnError
from beatknn.knn.baseline import CLASSIC, Baseline
from beatknn.knn.grid.trade_off import SpeedTradeOff, Variant
from beatknn.knn.grid.validation import grid_metric
from beatknn.knn.protocols import PROTOCOLS, Protocol
from beatknn.metrics import METRICS
from beatknn.problem import Folds, Predictions
from beatknn.services import queue, stored
from beatknn.services.boards.judging import FinishedBaseline
from beatknn.services.context import Service
from beatknn.services.jobs import Commit, Kind
from beatknn.services.jobs.entries import prepare_board
from beatknn.services.runs import tuning_work
from beatknn.services.runs.learning_curves import curve_blob, curve_work, enqueue_curve, pack_curve, plan_curve
from beatknn.services.schemas.runs import RunRequest
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import BestOfGrid, EnsembleResult, Importance, KnnSettings, StoredRun, VariantResult
from beatknn.store.tables import Dataset, Job, Run, utc_now


def _request(job: Job) -> RunRequest:
    return RunRequest.model_validate(job.parameters["request"])


def _protocol(job: Job) -> Protocol:
    """Jobs that were queued under schema 0001 name none."""
    return PROTOCOLS[job.parameters.get("protocol", 1)]


def _tuned(job: Job) -> StoredRun:
    """The result so far of a run that has gone on to its variants."""
    return StoredRun.model_validate(job.parameters["tuned"])


def _finish_run(session: Session, job: Job, result: StoredRun) -> None:
    run = session.get_one(Run, job.id)
    seconds = (utc_now() - (job.started_at or job.created_at)).total_seconds()
    run.score, run.result = result.score, result.model_copy(update={"seconds": round(max(seconds, 0.001), 3)})
    queue.end(session, job, "done")


def _after_baseline(
    service: Service, data: LoadedDataset, job: Job, baseline: FinishedBaseline, tuned: Baseline
) -> Commit:
    """Opens the board, and queues the learning curve if it is within the operator's budget."""
    open_board = prepare_board(service, job.dataset_id, data, baseline, tuned)
    budget = service.settings.learning_curve_seconds
    curve = plan_curve(data, _protocol(job)) if budget else None

    def commit(session: Session, job: Job) -> None:
        open_board(session, job)
        dataset = session.get_one(Dataset, job.dataset_id)
        if curve and curve.seconds <= budget and dataset.baseline_id == job.id:
            enqueue_curve(session, session.get_one(Run, job.id), dataset.owner_id, curve, queue.Priority.BACKGROUND)

    return commit


def _conclude_tuning(service: Service, data: LoadedDataset, job: Job, tuned: Baseline) -> Commit:
    request, result = _request(job), describe_run(data, _protocol(job), tuned)
    packed = _pack_run(job.id, tuned)
    baseline, open_board = FinishedBaseline(job.id, result, tuned.predictions), None
    following: tuple[str, queue.Plan] | None = None
    if request.asks_variants:
        following = "cheap", queue.Plan.of(_variants_work(data, request, result))
    elif request.is_baseline and not data.has_all_targets:
        following = "sealed", queue.Plan.of(SEALED.work(data, job))
    elif request.is_baseline:
        open_board = _after_baseline(service, data, job, baseline, tuned)

    def commit(session: Session, job: Job) -> None:
        for name, parts in packed.items():
            blobs.put(session, job.dataset_id, name, parts, job.owner_id)
        if following:
            job.parameters = {**job.parameters, "tuned": result.model_dump(mode="json")}
            queue.continue_as(session, job, *following)
            return
        if open_board:
            open_board(session, job)
        _finish_run(session, job, result)

    return commit


def _conclude_sealed(service: Service, data: LoadedDataset, job: Job, tuned: Baseline) -> Commit:
    """Of the tuning on a sealed split only the predictions are kept: its scores are against made-up targets."""
    check_predictions(data.for_entries().folds, tuned)
    baseline, packed = (
        FinishedBaseline(job.id, _tuned(job), tuned.predictions),
        stored.pack_predictions(tuned.predictions),
    )
    open_board = _after_baseline(service, data, job, baseline, tuned)

    def commit(session: Session, job: Job) -> None:
        blobs.put(session, job.dataset_id, stored.predictions_blob(job.id), packed, job.owner_id)
        open_board(session, job)
        _finish_run(session, job, baseline.result)

    return commit


def _variants_work(data: LoadedDataset, request: RunRequest, tuned: StoredRun) -> SpeedTradeOff:
    return SpeedTradeOff(
        PROTOCOLS[tuned.protocol].arrange(data.problem, data.folds),
        data.folds,
        [chosen.setting() for chosen in tuned.fold_settings],
        tuned.settings.setting(),
        reduce=request.reduce or (),
        search=request.search or (),
        seed=data.seed,
        confidences=METRICS[data.metric].needs_confidences,
    )


def _conclude_variants(_service: Service, data: LoadedDataset, job: Job, variants: list[Variant]) -> Commit:
    kept: Arrays = {v.name: v.kept_rows for v in variants if v.kind == "reduce" and v.kept_rows is not None}
    described = [describe_variant(data, variant) for variant in variants]
    result = _tuned(job).model_copy(update={"variants": described})
    check_figures(result)
    packed = blobs.pack(kept)

    def commit(session: Session, job: Job) -> None:
        blobs.put(session, job.dataset_id, stored.kept_rows_blob(job.id), packed, job.owner_id)
        _finish_run(session, job, result)

    return commit


def _conclude_curve(service: Service, data: LoadedDataset, job: Job, fits: list[Fitted]) -> Commit:
    if fits[-1].share < 1:
        predictions = stored.load_predictions(service, job.dataset_id, job.parameters["run_id"])
        fits = [*fits, Fitted(1.0, round(fold_sizes(data.folds)[1].mean()), predictions)]
    packed = pack_curve(learning_curve(data.problem, data.folds, fits, data.metric, test=_protocol(job).test))

    def commit(session: Session, job: Job) -> None:
        blobs.put(session, job.dataset_id, curve_blob(job.id), packed, job.owner_id)
        queue.end(session, job, "done")

    return commit


LEARNING_CURVE = Kind(lambda data, job: curve_work(data, _protocol(job)), _conclude_curve)
TUNE = Kind(lambda data, job: tuning_work(data, _request(job), _protocol(job)), _conclude_tuning)
VARIANTS = Kind(lambda data, job: _variants_work(data, _request(job), _tuned(job)), _conclude_variants)
SEALED = Kind(lambda data, job: tuning_work(data.for_entries(), _request(job), _protocol(job)), _conclude_sealed)


# What is stored of a run. A figure that is not finite is refused.

_LISTED_FEATURES = 20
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


def describe_run(data: LoadedDataset, protocol: Protocol, baseline: Baseline) -> StoredRun:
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
        score_by_rows=baseline.by_rows and pooled_score(data.problem, *baseline.by_rows, data.metric),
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
        notes=[*data.run_notes, *baseline.notes],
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


def _pack_run(run_id: str, baseline: Baseline) -> dict[str, blobs.Packed]:
    """The run's blobs by name."""
    model, grid = baseline.model.to_arrays(), baseline.grid
    if not baseline.model.problem.n_classes:
        # Intervals rest on these. On a sealed dataset, the run's predictions are replaced by those of the test rows.
        model["out_of_fold"] = baseline.predictions.values[0]
    return {
        stored.predictions_blob(run_id): stored.pack_predictions(baseline.predictions),
        stored.grid_blob(run_id): blobs.pack({**grid.grid_settings.columns(), "score": grid.grid_scores}),
        stored.model_blob(run_id): blobs.pack(model),
    }
