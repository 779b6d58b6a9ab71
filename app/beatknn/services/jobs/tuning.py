"""The jobs of a run: tuning k-NN, the ways of making prediction faster if asked, and a baseline's learning curve."""

from sqlalchemy.orm import Session

from beatknn.compare.learning_curve import Fitted, learning_curve
from beatknn.compare.significance import fold_sizes
from beatknn.knn.baseline import Baseline
from beatknn.knn.grid.trade_off import SpeedTradeOff, Variant
from beatknn.knn.protocols import PROTOCOLS, Protocol
from beatknn.metrics import METRICS
from beatknn.services import queue, stored
from beatknn.services.boards.judging import FinishedBaseline
from beatknn.services.context import Service
from beatknn.services.jobs import run_results
from beatknn.services.jobs.entries import prepare_board
from beatknn.services.jobs.kind import Commit, Kind
from beatknn.services.runs import tuning_work
from beatknn.services.runs.learning_curves import curve_blob, curve_work, enqueue_curve, pack_curve, plan_curve
from beatknn.services.schemas.runs import RunRequest
from beatknn.services.stored import LoadedDataset
from beatknn.staged import Arrays
from beatknn.store import blobs
from beatknn.store.documents import StoredRun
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
            enqueue_curve(session, session.get_one(Run, job.id), dataset.owner_id, curve)

    return commit


def _conclude_tuning(service: Service, data: LoadedDataset, job: Job, tuned: Baseline) -> Commit:
    request, result = _request(job), run_results.describe(data, _protocol(job), tuned)
    packed = run_results.pack(job.id, tuned)
    baseline, open_board = FinishedBaseline(job.id, result, tuned.predictions), None
    following: tuple[str, queue.Plan] | None = None
    if request.asks_variants:
        following = "cheap", queue.Plan.of(_variants_work(data, request, result))
    elif request.is_baseline and data.sealed:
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
    run_results.check_predictions(data.for_entries().folds, tuned)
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
    described = [run_results.describe_variant(data, variant) for variant in variants]
    result = _tuned(job).model_copy(update={"variants": described})
    run_results.check_figures(result)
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
CHEAP = Kind(lambda data, job: _variants_work(data, _request(job), _tuned(job)), _conclude_variants)
SEALED = Kind(lambda data, job: tuning_work(data.for_entries(), _request(job), _protocol(job)), _conclude_sealed)
