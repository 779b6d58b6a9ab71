"""One method against another across datasets, as their latest attempts stand now. Nothing is stored."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from beatknn.compare.results import MEAN_GAIN_MARGIN, MeanGain
from beatknn.errors import ConflictError, InputError
from beatknn.services.access import Viewer
from beatknn.services.boards.leaderboards import DatasetChoice
from beatknn.services.boards.methods import BASELINE, name_key
from beatknn.services.boards.standings import board_datasets
from beatknn.services.context import Service
from beatknn.services.reports import findings
from beatknn.services.reports.choosing import choose
from beatknn.services.reports.findings import findings_of, score_dataset
from beatknn.services.schemas.reports import MOST_DATASETS, VersusDataset, VersusQuery, VersusView
from beatknn.services.schemas.submissions import Requirement
from beatknn.store.documents import Findings
from beatknn.store.tables import Method, Submission

_THE_PAIR = [(0, 1)]
_OPENINGS = {
    "better": "{} beats {}",
    "worse": "{} is worse than {}",
    "equivalent": "{} is practically equivalent to {}",
    "inconclusive": "The data cannot tell {} from {}",
}


def versus(service: Service, viewer: Viewer, query: VersusQuery) -> VersusView:
    names = [query.method, query.against or BASELINE]
    if name_key(query.method) in (name_key(names[1]), name_key(BASELINE)):
        raise InputError(f"`method` must differ from `against`, and from {BASELINE}.")
    with service.db.read() as session:
        if not (query.datasets or query.suite):
            query = query.model_copy(update={"datasets": _shared_datasets(session, viewer, names)})
        chosen = choose(session, viewer, query, names)
    scored = [score_dataset(service, one, _THE_PAIR, with_arrays=False) for one in chosen]
    found = findings_of(chosen, scored, _THE_PAIR, query.suite)
    own = [one.attempts[0].comparison for one in chosen if one.metric.name == one.dataset.metric]
    constant = any(comparison and comparison.predicts_one_class for comparison in own)
    return _view(found, MEAN_GAIN_MARGIN if query.margin is None else query.margin, constant)


def require(found: VersusView, requirement: Requirement) -> VersusView:
    """Raises unless the requirement holds on these datasets."""
    if found.predicts_one_class:
        raise ConflictError(
            f"`require={requirement}` does not hold: {found.method} predicts one class for every row of a dataset."
        )
    if not (found.verdict == "better" if requirement == "better" else found.not_worse):
        needs = "a gain" if requirement == "better" else f"that any mean loss is under {found.margin:g}"
        raise ConflictError(f"`require={requirement}` does not hold: the interval must show {needs}. {found.summary}")
    return found


def _shared_datasets(session: Session, viewer: Viewer, names: list[str]) -> list[str]:
    entered = select(Submission.dataset_id).join(Method).where(Submission.standing, Submission.gain.is_not(None))
    by_both = entered.where(Method.key.in_(map(name_key, names))).group_by(Submission.dataset_id)
    shared = set(filter(None, session.scalars(by_both.having(func.count() == len(names)))))
    ids = board_datasets(session, DatasetChoice(viewer, None, None), among=shared).ids
    if not 0 < len(ids) <= MOST_DATASETS:
        raise InputError(
            f"{names[0]} and {names[1]} share {len(ids):,} of the leaderboard's datasets, and a comparison takes 1 to "
            f"{MOST_DATASETS}. Check the names, or choose `datasets` or a `suite`."
        )
    return ids


def _view(found: Findings, margin: float, predicts_one_class: bool) -> VersusView:
    pair = found.pairs[0]
    tested = pair.on_these_datasets
    mean = tested and MeanGain(tested.gain, tested.standard_error, tested.degrees_of_freedom)
    verdict = mean.verdict(margin=margin) if mean else "inconclusive"
    datasets = [
        VersusDataset(
            **dict(difference),
            id=dataset.id,
            name=dataset.name,
            metric=dataset.metric,
            score=scores[0],
            against_score=scores[1],
            flags=attempts[0].flags + attempts[1].flags,
        )
        for dataset, difference, scores, attempts in zip(
            found.datasets, pair.by_dataset, found.scores, found.attempts, strict=True
        )
    ]
    figures = "some of them have no test of the two"
    if mean:
        gain, low, high = (f"{100 * value:+.2f}" for value in (mean.value, *mean.interval))
        figures = f"a mean gain of {gain} {findings.gain_unit_of(found.datasets)} (95% interval {low} to {high})"
    flagged = " Some of the scores are flagged as implausible." if any(one.flags for one in datasets) else ""
    return VersusView(
        method=pair.a,
        against=pair.b,
        protocol=found.protocol,
        verdict=verdict,
        not_worse=verdict == "equivalent" or (mean is not None and mean.interval[0] > -margin),
        predicts_one_class=predicts_one_class,
        margin=margin,
        summary=f"{_OPENINGS[verdict].format(pair.a, pair.b)} on these datasets: {figures}. It wins {pair.wins}, "
        f"ties {pair.ties} and loses {pair.losses}; on datasets like these the verdict is {pair.verdict}.{flagged}",
        on_these_datasets=tested and tested.model_copy(update={"verdict": verdict}),
        on_datasets_like_these=pair.verdict,
        p_value=pair.p_value,
        wins=pair.wins,
        ties=pair.ties,
        losses=pair.losses,
        datasets=datasets,
        notes=found.notes,
    )
