"""Jobs that fill a board: the reference methods, and verdicts that waited for the baseline."""

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from beatknn.compare.reference_runs import ReferenceResult, ReferenceRun
from beatknn.compare.references import REFERENCES, installed_references
from beatknn.errors import ConflictError
from beatknn.knn.baseline import Baseline
from beatknn.services import queue, stored
from beatknn.services.access import not_found
from beatknn.services.boards import methods
from beatknn.services.boards.judging import FinishedBaseline, Scorer, load_baseline, queue_verdict
from beatknn.services.context import Service
from beatknn.services.jobs import Commit, Kind, NoWork, store_within_quota
from beatknn.services.stored import LoadedDataset
from beatknn.settings import Settings
from beatknn.store import blobs
from beatknn.store.documents import StoredEvaluation
from beatknn.store.tables import Dataset, Job, Method, Submission


def adopt_baseline(session: Session, dataset: Dataset, baseline: FinishedBaseline) -> None:
    """Puts a baseline in force, and has every entry that the board has already judged against it.

    Call it with the dataset locked, in the transaction that ends the baseline's job.
    """
    entries = select(Submission).where(Submission.dataset_id == dataset.id, Submission.evidence != "reported")
    for entry in session.scalars(entries).all():
        if entry.id == dataset.baseline_id:
            entry.on_board = False  # the old gold standard keeps its page and its figures
        elif entry.score is not None:
            # A verdict of an older protocol stays until the new one is stored. Any other rested on a faulty baseline.
            if not (entry.verdict and entry.protocol and entry.protocol < baseline.result.protocol):
                entry.score = entry.verdict = entry.protocol = entry.comparison = None
                entry.evaluation = entry.evaluation and StoredEvaluation(earlier=entry.evaluation.earlier)
            entry.gain = None
            queue_verdict(session, entry, entry.method.name, baseline.run_id, dataset.owner_id)
        elif entry.job and entry.job.kind == "verdict" and entry.job.status == "failed":  # with an earlier baseline
            queue_verdict(session, entry, entry.method.name, baseline.run_id, entry.job.owner_id)
        elif entry.job:
            entry.job.parameters = {**entry.job.parameters, "baseline_id": baseline.run_id}
    dataset.protocol, dataset.baseline_id = baseline.result.protocol, baseline.run_id


OVERRUN = 3
"""A reference method is stopped once it has run for this many times its budget."""
_SERVER_ENTRIES = (
    select(Method.name).join(Submission).where(Submission.dataset_id == bindparam("dataset"), Method.owner_id.is_(None))
)


def _reference_work(data: LoadedDataset, name: str) -> ReferenceRun:
    data = data.for_entries()
    return ReferenceRun(name, data.problem, data.folds, metric=data.metric, seed=data.seed)


def plan_references(settings: Settings, data: LoadedDataset) -> dict[str, queue.Plan]:
    names = filter(settings.runs_reference, installed_references(data.problem.task))
    return {name: queue.Plan.of(_reference_work(data, name)) for name in names}


def prepare_board(
    service: Service, dataset_id: str, data: LoadedDataset, baseline: FinishedBaseline, tuned: Baseline
) -> Commit:
    """Enters the baseline and its companions, and queues the reference methods."""
    budget = service.settings.reference_seconds
    plans = plan_references(service.settings, data)
    scorer = Scorer.of(service, dataset_id, baseline)
    own_entry = scorer.baseline_entry()
    judged = [
        (each, scorer.judge(each.method, each.predictions), stored.pack_predictions(each.predictions))
        for each in tuned.companions
    ]

    def commit(session: Session, job: Job) -> None:
        dataset = session.get_one(Dataset, job.dataset_id)
        if baseline.result.protocol < dataset.protocol:
            return  # an old baseline was run again, after a newer one had taken its place
        same_protocol = baseline.result.protocol == dataset.protocol
        adopt_baseline(session, dataset, baseline)
        entered = set(session.scalars(_SERVER_ENTRIES, {"dataset": dataset.id}))

        def enter(name: str, source: str, entry_id: str | None = None) -> Submission:
            method_id = methods.service_method(service, session, name).id
            session.execute(
                update(Submission).filter_by(dataset_id=dataset.id, method_id=method_id).values(on_board=False)
            )
            entry = Submission(
                id=entry_id,
                dataset_id=dataset.id,
                dataset_name=dataset.name,
                metric=dataset.metric,
                method_id=method_id,
                evidence="server",
                fingerprint="",
                source=source,
                on_board=True,
            )
            session.add(entry)
            session.flush()
            return entry

        # Under the run's own id, so that the two share their predictions.
        words = baseline.result.model_in_words
        entry = enter(methods.BASELINE, f"Tuned. On all rows: {words}", job.id)
        own_entry.write_to(entry)
        entry.fit_seconds, entry.predict_seconds = tuned.seconds or (None, None)
        for companion, judgement, packed in judged:
            wanted = not companion.is_reference or (budget and dataset.with_references)
            if wanted and not (same_protocol and companion.method in entered):
                entry = enter(companion.method, companion.source)
                judgement.write_to(entry)
                blobs.put(session, dataset.id, stored.predictions_blob(entry.id), packed, dataset.owner_id)
        for name, plan in plans.items() if dataset.with_references else ():
            if name in entered:
                continue
            entry = enter(name, REFERENCES[data.problem.task][name].describe())
            queued = queue.enqueue(
                session,
                entry.id,
                kind="reference",
                dataset_id=dataset.id,
                owner_id=dataset.owner_id,
                plan=plan,
                priority=queue.Priority.BACKGROUND,
                parameters={"method": name, "baseline_id": job.id, "stop_after": OVERRUN * budget},
            )
            if plan.seconds > budget:
                reason = f"Skipped: about {plan.seconds:,.1f} core-seconds, past the budget of {budget:,g}."
                queue.end(session, queued, "cancelled", reason)

    return commit


def renew_budget(settings: Settings, job: Job, seconds: float) -> None:
    """Holds a job that is run again to the present budget, if it has one, as a reference method does."""
    if "stop_after" not in job.parameters:
        return
    if seconds > settings.reference_seconds:
        raise ConflictError(
            f"This would take about {seconds:,.1f} core-seconds, and a reference method is allowed "
            f"{settings.reference_seconds:,g} (BEATKNN_REFERENCE_SECONDS)."
        )
    job.parameters = {**job.parameters, "stop_after": OVERRUN * settings.reference_seconds}


def _conclude(service: Service, data: LoadedDataset, job: Job, computed: ReferenceResult | None) -> Commit:
    baseline = load_baseline(service, job.parameters["baseline_id"])
    if baseline is None:
        raise not_found("baseline")
    predictions = (
        computed.predictions if computed else stored.load_unchecked_predictions(service, job.dataset_id, job.id)
    )
    judgement = Scorer.of(service, job.dataset_id, baseline).judge(job.parameters["method"], predictions)
    packed = computed and stored.pack_predictions(predictions)

    def commit(session: Session, job: Job) -> None:
        if computed and packed:
            entry, reference = (
                session.get_one(Submission, job.id),
                REFERENCES[data.problem.task][job.parameters["method"]],
            )
            entry.source = f"{reference.describe()} ({computed.library})"
            entry.fit_seconds, entry.predict_seconds = computed.fit_seconds, computed.predict_seconds
            # The dataset's owner pays for a reference method's predictions. Past the quota, the job fails.
            queue.clear_work(session, job)
            store_within_quota(session, service.settings, job, stored.predictions_blob(job.id), packed)
        if job.parameters["baseline_id"] != baseline.run_id:  # a newer baseline came into force meanwhile
            queue.continue_as(session, job, "verdict", queue.NOTHING_TO_COMPUTE)
            return
        judgement.write_to(session.get_one(Submission, job.id))
        queue.end(session, job, "done")

    return commit


REFERENCE = Kind(lambda data, job: _reference_work(data, job.parameters["method"]), _conclude)
VERDICT = Kind(lambda _data, _job: NoWork(), _conclude)
