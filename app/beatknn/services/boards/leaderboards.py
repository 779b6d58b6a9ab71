"""A dataset's leaderboard. The number of queries does not grow with its length.

A line of it is an *entry*: a method's latest attempt together with the other seeds of the same commit. It shows their
mean, so that a lucky seed cannot be picked.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Select, bindparam, case, func, select, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from beatknn.compare.gate import is_not_worse
from beatknn.compare.results import GAIN_DECIMALS, deviation, over_seeds, verdict_over_seeds
from beatknn.metrics import METRICS
from beatknn.services.access import Viewer, built_once, find_dataset, page_of
from beatknn.services.boards.methods import told_apart
from beatknn.services.boards.submissions import submissions_seen_by, summary_of
from beatknn.services.context import Service
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import Board, Entry
from beatknn.store.tables import Submission

_MOST_PENDING = 100
_AWAITS_VERDICT = Submission.gain.is_(None) & (Submission.evidence != "reported")

_seed = aliased(Submission)
_OF_THE_ENTRY = (
    _seed.on_board
    & (_seed.dataset_id == Submission.dataset_id)
    & (_seed.method_id == Submission.method_id)
    & (_seed.evidence == Submission.evidence)
)
_IS_LATEST = ~(
    select(_seed.id)
    .where(_OF_THE_ENTRY, tuple_(_seed.sent_at, _seed.id) > tuple_(Submission.sent_at, Submission.id))
    .exists()
)


def dataset_board(service: Service, viewer: Viewer, dataset_id: str, paging: Paging) -> Board:
    with service.db.read() as session:
        metric = find_dataset(session, viewer, dataset_id).metric
        # In this order, an entry that is scored between the two queries is in both, and never in neither.
        unscored = [summary_of(*row) for row in session.execute(_unscored(viewer), {"dataset": dataset_id})]
        session.expire_all()
        page = page_of(session, _scored(viewer, METRICS[metric].higher_is_better), paging, entry_of, dataset=dataset_id)
        entries = with_all_seeds(session, page.items)
    scored_ids = {scored.id for scored in entries}
    pending = [waiting for waiting in unscored if waiting.id not in scored_ids]
    return Board(dataset_id=dataset_id, metric=metric, entries=entries, pending=pending, total=page.total)


def latest_attempts(viewer: Viewer) -> Select[Submission, float | None]:
    """A row for each entry: its latest attempt, with its baseline's score."""
    return submissions_seen_by(viewer).where(Submission.on_board, _IS_LATEST)


def _mean_over_seeds(figure: InstrumentedAttribute[float | None]) -> ColumnElement[Any]:
    return select(func.avg(figure)).where(_OF_THE_ENTRY).scalar_subquery()


@built_once
def _scored(viewer: Viewer, highest_first: bool) -> Select[Submission, float | None, int | None]:
    reported, score = Submission.evidence == "reported", _mean_over_seeds(_seed.score)
    gain = func.round(_mean_over_seeds(_seed.gain) * 10.0**GAIN_DECIMALS)
    rank = func.rank().over(partition_by=reported, order_by=gain.desc())
    best_first = score.desc() if highest_first else score.asc()
    return (
        latest_attempts(viewer)
        .add_columns(case((~reported, rank)))
        .where(Submission.dataset_id == bindparam("dataset"), ~_AWAITS_VERDICT)
        .order_by(reported, best_first, Submission.verdict.is_not(None), Submission.created_at, Submission.id)
    )


@built_once
def _unscored(viewer: Viewer) -> Select[Submission, float | None]:
    here = latest_attempts(viewer).where(Submission.dataset_id == bindparam("dataset"), _AWAITS_VERDICT)
    return here.order_by(Submission.created_at, Submission.id).limit(_MOST_PENDING)


def entry_of(latest: Submission, baseline_score: float | None, rank: int | None = None) -> Entry:
    """With the figures of its latest attempt alone. `with_all_seeds` completes it."""
    return Entry(**dict(summary_of(latest, baseline_score)), label=latest.method.name, rank=rank)


def with_all_seeds(session: Session, entries: Sequence[Entry]) -> list[Entry]:
    """The same entries, each with the mean over its seeds, the test of that mean, and a label that is its own."""
    seeds: defaultdict[tuple[str | None, str, str], list[Submission]] = defaultdict(list)
    if keys := [(one.dataset_id, one.method_id) for one in entries if one.commit and one.attempts > 1]:
        judged = select(Submission).where(Submission.on_board, Submission.verdict.is_not(None), ~_AWAITS_VERDICT)
        for seed in session.scalars(judged.where(tuple_(Submission.dataset_id, Submission.method_id).in_(keys))):
            seeds[seed.dataset_id, seed.method_id, seed.evidence].append(seed)
    labels = told_apart([(one.method, one.owner) for one in entries])
    return [
        _averaged(one, seeds[one.dataset_id, one.method_id, one.evidence]).model_copy(update={"label": label})
        for one, label in zip(entries, labels, strict=True)
    ]


def _averaged(latest: Entry, seeds: list[Submission]) -> Entry:
    if len(seeds) < 2 or latest.baseline_score is None or latest.margin is None:
        return latest
    metric, scores = METRICS[latest.metric], [seed.score or 0.0 for seed in seeds]
    score, each = fmean(scores), [summary_of(seed, None) for seed in seeds]
    difference = metric.difference(score, latest.baseline_score)
    errors, degrees = np.array([(seed.standard_error, seed.degrees_of_freedom) for seed in seeds], np.float64).T
    test = over_seeds(difference, errors, degrees, scores)
    verdict = verdict_over_seeds(test, latest.margin, [seed.verdict for seed in seeds])
    figures = {
        "seeds": len(seeds),
        "score": score,
        "deviation": deviation(scores),
        "difference": difference,
        **{name: getattr(test, name, None) for name in ("interval", "p_value", "standard_error", "degrees_of_freedom")},
        **dict.fromkeys(("seed", "score_interval", "detectable", "advice")),
        **{name: mean_time([getattr(one, name) for one in each]) for name in ("fit_seconds", "predict_seconds")},
        "verdict": verdict,
        "not_worse": is_not_worse(verdict, test.interval if test else None, latest.margin),
        "summary": f"Over {len(seeds)} seeds, {latest.method} has a mean {metric.label} of {metric.format(score)}, "
        f"against tuned k-NN's {metric.format(latest.baseline_score)}. The verdict is {verdict}.",
        "flags": list(dict.fromkeys(flag for one in each for flag in one.flags)),
        "warnings": list(dict.fromkeys(warning for one in each for warning in one.warnings)),
        "predicts_one_class": any(one.predicts_one_class for one in each),
    }
    return latest.model_copy(update=figures)


def mean_time(seconds: Sequence[float | None]) -> float | None:
    """Over the seeds that have a time."""
    known = [value for value in seconds if value is not None]
    return fmean(known) if known else None
