"""Where complexity meets the boards: on which rows and which datasets a method wins."""

from sqlalchemy import select

from beatknn.complexity import MEASURES, gain_by_kind, rank_datasets
from beatknn.errors import ConflictError
from beatknn.metrics import METRICS
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.complexity import complexity
from beatknn.services.context import Service
from beatknn.services.leaderboards.leaderboards import DatasetChoice
from beatknn.services.schemas.complexity import Breakdown, MeasureQuery, MeasureRanking, RankedDataset
from beatknn.services.submissions.methods import name_key
from beatknn.services.submissions.submissions import get_submission
from beatknn.store.tables import Complexity, Dataset, Method, Run, Submission


def breakdown(service: Service, viewer: Viewer, submission_id: str) -> Breakdown:
    submission = get_submission(service, viewer, submission_id)
    dataset_id, baseline_id = submission.dataset_id, submission.baseline_run_id
    if dataset_id is None or baseline_id is None:
        raise ConflictError("This submission has no scored predictions to break down.")
    rows, data = (
        complexity.per_row_results(service, viewer, dataset_id),
        stored.load_data(service, dataset_id),
    )
    confidences = METRICS[data.metric].needs_confidences
    method, baseline = (
        stored.load_predictions(service, dataset_id, of, confidences=confidences) for of in (submission_id, baseline_id)
    )
    return Breakdown(**gain_by_kind(rows, data.problem, method, baseline, data.table.classes, data.metric))


def rank_by_measure(service: Service, viewer: Viewer, query: MeasureQuery) -> MeasureRanking:
    """Datasets from easiest to hardest by one measure, with a method's gain on each."""
    of_method = (
        (Submission.dataset_id == Dataset.id)
        & (
            Submission.method_id
            == select(Method.id).where(Method.key == name_key(query.method or "")).scalar_subquery()
        )
        & Submission.standing
        & Submission.gain.is_not(None)
    )
    measured = (
        select(Dataset.id, Dataset.name, Dataset.metric, Dataset.protocol, Complexity.measures, Run.score)
        .add_columns(Submission.gain, Submission.flagged)
        .select_from(Dataset)
        .join(Complexity, Complexity.dataset_id == Dataset.id)
        .outerjoin(Run, Run.id == Dataset.baseline_id)
        .outerjoin(Submission, of_method)
        .where(Complexity.options_key == complexity.options_key(complexity.DEFAULTS))
        .order_by(Dataset.created_at, Dataset.id)
    )
    with service.db.read() as session:
        chosen = measured.where(DatasetChoice.of(session, viewer, query).condition)
        rows = {row.id: row for row in session.execute(chosen)}
    ranking = rank_datasets(query.measure, {row.id: row.measures for row in rows.values() if row.measures})
    measure = MEASURES[query.measure]
    return MeasureRanking(
        measure=query.measure,
        title=measure.title,
        harder=measure.harder,
        method=query.method,
        warning=ranking.warning,
        entries=[
            RankedDataset(
                rank=entry.rank,
                dataset_id=entry.dataset,
                name=rows[entry.dataset].name,
                value=entry.value,
                metric=rows[entry.dataset].metric,
                baseline_score=rows[entry.dataset].score,
                gain=rows[entry.dataset].gain,
                protocol=rows[entry.dataset].protocol,
                flagged=bool(rows[entry.dataset].flagged),
            )
            for entry in ranking.entries
        ],
    )
