"""One method across datasets: its results, the datasets that it lacks, and where it wins by complexity."""

import numpy as np
from sqlalchemy import select

from beatknn.compare.ranks import GAIN_DECIMALS
from beatknn.services.access import Viewer
from beatknn.services.complexity.gains import rank_by_measure
from beatknn.services.context import Service
from beatknn.services.leaderboards.leaderboards import DatasetChoice, standing_attempts
from beatknn.services.leaderboards.results import board_datasets
from beatknn.services.leaderboards.standings import standings
from beatknn.services.paging import page_of
from beatknn.services.schemas.common import Paging
from beatknn.services.schemas.complexity import MeasureQuery, MeasureRanking
from beatknn.services.schemas.leaderboards import ComplexityBand, LackedDataset, MethodResults
from beatknn.services.submissions.methods import get_method
from beatknn.services.submissions.submissions import summary_of
from beatknn.store.tables import Dataset, Submission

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
