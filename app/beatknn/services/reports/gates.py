"""Two methods across datasets, and the gates that CI asks: of such a comparison, or of one submission.

Nothing is stored. The gates' rule is in `compare.gate`.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.compare.gate import ClosedGateError, Gate, Requirement, is_not_worse, regressed
from beatknn.compare.results import MEAN_GAIN_MARGIN, Difference, gain_scale
from beatknn.errors import ConflictError, InputError, UnavailableError
from beatknn.job_status import ACTIVE
from beatknn.metrics import METRICS
from beatknn.services.access import Viewer
from beatknn.services.boards.comparisons import compare_submissions
from beatknn.services.boards.methods import BASELINE, find_method, name_key
from beatknn.services.boards.standings import DatasetChoice, board_datasets
from beatknn.services.context import Service
from beatknn.services.reports.choosing import Choice, Named, choose_two
from beatknn.services.reports.findings import estimate_of, findings_of, score_dataset
from beatknn.services.reports.paragraph import dependence_warning, gain_unit_of, has_seeds, scope_of
from beatknn.services.schemas.boards import ComparisonQuery, ComparisonView, GateView, SubmissionView
from beatknn.services.schemas.reports import MOST_DATASETS, VersusDataset, VersusQuery, VersusView
from beatknn.store.documents import Findings
from beatknn.store.tables import Submission

_OPENINGS = {
    "better": "{} beats {}",
    "worse": "{} is worse than {}",
    "equivalent": "{} is practically equivalent to {}",
    "inconclusive": "The data cannot tell {} from {}",
}
_ONE_SEED = (
    "Both commits ran with one seed, so an unlucky seed looks like a loss. If the method depends on its seed, run "
    "either commit with three."
)


def submission_gate(
    service: Service, viewer: Viewer, submission: SubmissionView, require: Requirement, query: ComparisonQuery
) -> GateView:
    """Raises unless the requirement holds."""
    found: SubmissionView | ComparisonView = submission
    if query.against or query.margin is not None or query.metric not in (None, submission.metric):
        found = compare_submissions(service, viewer, submission.id, query)
    elif submission.status in ACTIVE:
        raise UnavailableError("There is no verdict yet. Ask again, with wait=60.", seconds=5)
    if found.verdict is None:
        raise ConflictError(f"There is no verdict to gate on. {found.summary}")
    advice = "" if found.advice is None or found.advice in found.summary else f" {found.advice}"
    summary = " ".join([found.summary + advice, *found.flags, *found.warnings])
    metric, margin = METRICS[found.metric], found.margin or 0.0
    margin_in_words = f"{metric.format_size(margin)}{metric.difference_unit} of {metric.label}"
    gate = Gate(found.verdict, found.interval, margin, margin_in_words, found.predicts_one_class)
    if reason := gate.why_closed(require):
        raise ClosedGateError(require, reason, summary)
    return GateView(
        submission_id=submission.id, require=require, verdict=found.verdict, summary=summary, warnings=found.warnings
    )


def comparison_gate(service: Service, viewer: Viewer, query: VersusQuery) -> VersusView:
    """Raises unless the query's requirement holds."""
    found = versus(service, viewer, query)
    if found.require and found.reason:
        raise ClosedGateError(found.require, found.reason, found.summary, found.regressions)
    return found


def versus(service: Service, viewer: Viewer, query: VersusQuery) -> VersusView:
    """One method against another, or one commit of a method against another."""
    if name_key(query.method) == name_key(BASELINE):
        raise InputError(f"`method` must differ from {BASELINE}. Give that as `against`.")
    against = query.against or (query.method if query.against_commit else BASELINE)
    with service.db.read() as session:
        if not (query.datasets or query.suite):
            query = query.model_copy(update={"datasets": _shared_datasets(session, viewer, query.method, against)})
        sides = Named(query.method, query.commit), Named(against, query.against_commit)
        choice = choose_two(session, viewer, query, *sides)
    scored = [score_dataset(service, one, choice.pairs) for one in choice.datasets]
    return _view(findings_of(service, choice, scored), choice, query)


def _shared_datasets(session: Session, viewer: Viewer, *names: str) -> list[str]:
    """Those that both methods have entered at any commit, so that a commit which left one out is noticed."""
    entered = select(Submission.dataset_id).where(Submission.on_board, Submission.evidence != "reported")
    having = []
    for name in names:
        method = find_method(session, viewer, name)
        scored = (Submission.gain.is_not(None) | Submission.owner_id.is_not(None)) & (Submission.method == method)
        having.append(set(filter(None, session.scalars(entered.where(scored)))))
    ids = board_datasets(session, DatasetChoice(viewer), among=set.intersection(*having)).ids
    if not 0 < len(ids) <= MOST_DATASETS:
        raise InputError(
            f"{names[0]} and {names[1]} share {len(ids):,} of the leaderboard's datasets, and a comparison takes 1 to "
            f"{MOST_DATASETS}. Check the names, or choose `datasets` or a `suite`."
        )
    return ids


def _view(found: Findings, choice: Choice, query: VersusQuery) -> VersusView:
    (pair,), unit = found.pairs, gain_unit_of(found.datasets)
    margin, tested = MEAN_GAIN_MARGIN if query.margin is None else query.margin, pair.on_these_datasets
    mean = Difference(tested.gain, tested.standard_error, tested.degrees_of_freedom) if tested else None
    verdict = mean.verdict(margin=margin) if mean else "inconclusive"
    datasets = _datasets(found, margin)
    ours, theirs = (_datasets_with_one_class(choice, column) for column in (0, 1))
    gate = Gate(
        verdict,
        mean.interval if mean else None,
        margin,
        f"{100 * margin:g} {unit}",
        predicts_one_class=bool(ours),
        against_predicts_one_class=ours <= theirs,
        regressions=[dataset.name for dataset in datasets if dataset.regressed],
    )
    reason = gate.why_closed(query.require) if query.require else None
    method_id, against_id = (entry[0].method_id for entry in choice.datasets[0].entries[:2])
    figures = "some of them have no test of the two"
    if mean:
        gain, low, high = (f"{100 * value:+.2f}" for value in (mean.value, *mean.interval))
        figures = f"a mean gain of {gain} {unit} (95% interval {low} to {high})"
    sentences = [
        f"{_OPENINGS[verdict].format(pair.a, pair.b)} on these datasets: {figures}.",
        f"It wins {pair.wins}, ties {pair.ties} and loses {pair.losses}; on datasets like these the verdict is "
        f"{pair.verdict}.",
        scope_of(found.datasets),
        dependence_warning(found.datasets),
        _ONE_SEED if reason and method_id == against_id and not has_seeds(found) else "",
        "Some of the scores are flagged as implausible." if any(dataset.flags for dataset in datasets) else "",
    ]
    return VersusView(
        method=pair.a,
        against=pair.b,
        method_id=method_id,
        against_id=against_id,
        commit=found.attempts[0][0].commit,
        against_commit=found.attempts[0][1].commit,
        protocol=found.protocol,
        verdict=verdict,
        not_worse=is_not_worse(verdict, gate.interval, margin),
        predicts_one_class=gate.predicts_one_class,
        regressions=list(gate.regressions),
        require=query.require,
        passed=reason is None if query.require else None,
        reason=reason,
        margin=margin,
        summary=" ".join(filter(None, sentences)),
        on_these_datasets=tested and tested.model_copy(update={"verdict": verdict}),
        on_datasets_like_these=pair.verdict,
        p_value=pair.p_value,
        wins=pair.wins,
        ties=pair.ties,
        losses=pair.losses,
        datasets=datasets,
        notes=found.notes,
    )


def _datasets(found: Findings, margin: float) -> list[VersusDataset]:
    tests = [test for test in found.pairs[0].by_dataset if test]  # no method of a comparison is skipped
    gains = []
    for dataset, test, scores in zip(found.datasets, tests, found.scores, strict=True):
        scale, estimate = gain_scale(METRICS[dataset.metric], scores[-1] or 0.0), estimate_of(test)
        gains.append(estimate.times(scale) if estimate and test.verdict == "worse" else None)
    return [
        VersusDataset(
            **dict(test),
            **dataset.model_dump(include={"id", "name", "metric", "scope"}),
            score=scores[0],
            against_score=scores[1],
            seeds=seeds[0],
            against_seeds=seeds[1],
            regressed=has_regressed,
            flags=attempts[0].flags + attempts[1].flags,
        )
        for dataset, test, scores, seeds, attempts, has_regressed in zip(
            found.datasets, tests, found.scores, found.seeds, found.attempts, regressed(gains, margin), strict=True
        )
    ]


def _datasets_with_one_class(choice: Choice, column: int) -> set[str]:
    """Those on which the method predicts one class for every row. It is known if the declared metric scores labels."""
    return {
        one.dataset.id
        for one in choice.datasets
        for attempt in one.entries[column]
        if not one.metric.needs_confidences and attempt.comparison and attempt.comparison.predicts_one_class
    }
