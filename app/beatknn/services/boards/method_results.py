"""Where a method wins: on which rows of one dataset, on which datasets, and on those of what complexity."""

import numpy as np
from sqlalchemy import Integer, func, select

from beatknn.compare.results import GAIN_DECIMALS, by_table, numbered
from beatknn.complexity import MEASURES, gain_by_kind, rank_datasets
from beatknn.errors import ConflictError
from beatknn.metrics import METRICS
from beatknn.services import stored
from beatknn.services.access import Viewer, page_of
from beatknn.services.boards.leaderboards import entry_of, latest_attempts, with_all_seeds
from beatknn.services.boards.methods import BASELINE, find_method, get_method
from beatknn.services.boards.standings import DatasetChoice, board_datasets, standings
from beatknn.services.boards.submissions import get_submission
from beatknn.services.context import Service
from beatknn.services.runs import complexity
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import (
    Breakdown,
    ComplexityBand,
    LackedDataset,
    MeasureQuery,
    MeasureRanking,
    MethodResults,
    RankedDataset,
)
from beatknn.store.tables import Complexity, Dataset, Run, Submission

_MOST_LACKED = 100
_BANDS = ("The easier third", "The middle third", "The harder third")


def breakdown(service: Service, viewer: Viewer, submission_id: str) -> Breakdown:
    """A submission's gain by class and by kind of row."""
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
    with service.db.read() as session:
        method = find_method(session, viewer, query.method) if query.method else None
        of_method = (Submission.dataset_id == Dataset.id) & (Submission.method == method) & Submission.on_board
        gain, flagged = (
            select(over_seeds).where(of_method, Submission.gain.is_not(None)).scalar_subquery()
            for over_seeds in (func.avg(Submission.gain), func.max(Submission.flagged.cast(Integer)))
        )
        measured = (
            select(Dataset.id, Dataset.name, Dataset.metric, Dataset.protocol, Complexity.measures, Run.score)
            .add_columns(gain.label("gain"), flagged.label("flagged"))
            .select_from(Dataset)
            .join(Complexity, Complexity.dataset_id == Dataset.id)
            .outerjoin(Run, Run.id == Dataset.baseline_id)
            .where(Complexity.options_key == complexity.options_key(complexity.DEFAULTS))
            .where(DatasetChoice.of(session, viewer, query).condition)
            .order_by(Dataset.created_at, Dataset.id)
        )
        rows = {row.id: row for row in session.execute(measured)}
    ranking = rank_datasets(query.measure, {row.id: row.measures for row in rows.values() if row.measures})
    measure = MEASURES[query.measure]
    return MeasureRanking(
        measure=query.measure,
        title=measure.title,
        harder=measure.harder,
        method=method.name if method and query.method == method.id else query.method,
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


def method_results(
    service: Service, viewer: Viewer, method_id: str, query: MeasureQuery, paging: Paging
) -> MethodResults:
    """Its line of the leaderboard, its entries, the datasets that it lacks, and its wins by complexity."""
    method, board = get_method(service, viewer, method_id), standings(service, viewer, query, with_groups=False)
    own = Submission.method_id == method_id
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        latest = latest_attempts(viewer).where(own, choice.condition).order_by(Dataset.search_name, Submission.id)
        results = page_of(session, latest, paging, entry_of)
        results.items = with_all_seeds(session, results.items)
        scored = select(Submission.dataset_id).where(own, Submission.on_board, Submission.gain.is_not(None))
        entered = set(session.scalars(scored.where(Submission.protocol == board.protocol)))
        datasets = board_datasets(session, choice)
    lacked = [row for row in datasets.rows if row.id not in entered]
    ranking = rank_by_measure(
        service, viewer, query.model_copy(update={"method": method_id, "protocol": board.protocol})
    )
    is_baseline = method.owner is None and method.name == BASELINE
    return MethodResults(
        method=method,
        standing=next((one for one in board.by_rating if one.method_id == (None if is_baseline else method_id)), None),
        protocol=board.protocol,
        datasets=board.datasets,
        results=results,
        lacks=[LackedDataset(id=row.id, name=row.name) for row in lacked[:_MOST_LACKED]],
        by_complexity=_bands(ranking, dict(zip(datasets.ids, datasets.tables.tolist(), strict=True))),
    )


def _bands(ranking: MeasureRanking, table_of: dict[str, int]) -> list[ComplexityBand]:
    measured = [one for one in ranking.entries if one.dataset_id in table_of and None not in (one.value, one.gain)]
    tables = numbered([table_of[one.dataset_id] for one in measured])
    figures = by_table(np.array([(one.value, one.gain) for one in measured]), tables)
    if len(figures) < len(_BANDS):
        return []
    bands = []
    for name, part in zip(_BANDS, np.array_split(figures, len(_BANDS)), strict=True):
        values, signs = part[:, 0], np.sign(part[:, 1].round(GAIN_DECIMALS)).tolist()
        outcomes = {"wins": signs.count(1), "ties": signs.count(0), "losses": signs.count(-1)}
        bands.append(ComplexityBand(name=name, values=(values[0], values[-1]), **outcomes))
    return bands
