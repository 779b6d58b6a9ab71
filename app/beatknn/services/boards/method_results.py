"""One method across datasets: its results, the datasets that it lacks, and where it wins by complexity."""

import numpy as np
from sqlalchemy import select

from beatknn.compare.results import GAIN_DECIMALS
from beatknn.complexity import MEASURES, gain_by_kind, rank_datasets
from beatknn.errors import ConflictError
from beatknn.metrics import METRICS
from beatknn.services import stored
from beatknn.services.access import Viewer, page_of
from beatknn.services.boards.leaderboards import DatasetChoice, standing_attempts
from beatknn.services.boards.methods import get_method, name_key
from beatknn.services.boards.standings import board_datasets, standings
from beatknn.services.boards.submissions import get_submission, summary_of
from beatknn.services.context import Service
from beatknn.services.runs import complexity
from beatknn.services.schemas.common import Paging
from beatknn.services.schemas.complexity import Breakdown, MeasureQuery, MeasureRanking, RankedDataset
from beatknn.services.schemas.leaderboards import ComplexityBand, LackedDataset, MethodResults
from beatknn.store.tables import Complexity, Dataset, Method, Run, Submission

# Where complexity meets the boards: on which rows and which datasets a method wins.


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


# One method across datasets: its results, the datasets that it lacks, and where it wins by complexity.

_MOST_LACKED = 100
_BANDS = ("The easier third", "The middle third", "The harder third")


def method_results(
    service: Service, viewer: Viewer, method_id: str, query: MeasureQuery, paging: Paging
) -> MethodResults:
    method, board = get_method(service, viewer, method_id), standings(service, viewer, query, with_groups=False)
    own = Submission.method_id == method_id
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        latest = standing_attempts(viewer).where(own, choice.condition).order_by(Dataset.search_name, Submission.id)
        results = page_of(session, latest, paging, summary_of)
        scored = select(Submission.dataset_id).where(own, Submission.standing, Submission.gain.is_not(None))
        entered = set(session.scalars(scored.where(Submission.protocol == board.protocol)))
        lacked = [row for row in board_datasets(session, choice).rows if row.id not in entered]
    on_the_board = query.model_copy(update={"method": method.name, "protocol": board.protocol})
    return MethodResults(
        method=method,
        standing=next((line for line in board.by_rating if line.method == method.name), None),
        protocol=board.protocol,
        datasets=board.datasets,
        results=results,
        lacks=[LackedDataset(id=row.id, name=row.name) for row in lacked[:_MOST_LACKED]],
        by_complexity=_bands(rank_by_measure(service, viewer, on_the_board)),
    )


def _bands(ranking: MeasureRanking) -> list[ComplexityBand]:
    measured = [(one.value, one.gain) for one in ranking.entries if one.value is not None and one.gain is not None]
    if len(measured) < len(_BANDS):
        return []
    bands = []
    for name, part in zip(_BANDS, np.array_split(np.array(measured), len(_BANDS)), strict=True):
        values, signs = part[:, 0], np.sign(part[:, 1].round(GAIN_DECIMALS)).tolist()
        outcomes = {"wins": signs.count(1), "ties": signs.count(0), "losses": signs.count(-1)}
        bands.append(ComplexityBand(name=name, values=(values[0], values[-1]), **outcomes))
    return bands
