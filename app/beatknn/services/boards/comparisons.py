"""Any two submissions on a dataset, compared afresh from their stored predictions on any metric."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from beatknn.compare.fairness import check_metric, uses_confidences
from beatknn.compare.paired import TUNED_KNN, check_margin, compare, explain, paired_difference
from beatknn.compare.scores import ClassCurves, curves_of
from beatknn.compare.significance import TESTS, pool
from beatknn.complexity import gain_by_kind
from beatknn.errors import ConflictError, InputError, NotFoundError, UnavailableError
from beatknn.job_status import ACTIVE
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS, Metric, get_metric, metrics_for
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.boards import methods
from beatknn.services.boards.submissions import find_submission, get_submission, submissions_seen_by
from beatknn.services.context import Service
from beatknn.services.datasets import kind_of
from beatknn.services.runs import complexity
from beatknn.services.schemas.boards import (
    Breakdown,
    ComparisonQuery,
    ComparisonView,
)
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.store.tables import Dataset, Run, Submission


@dataclass(frozen=True)
class _Side:
    id: str
    name: str
    sent: bool
    """Whether its predictions were sent in. The service's own cannot have seen a test label."""


@dataclass(frozen=True)
class _Pair:
    """All that a comparison needs. It holds no features, so it is cheap to send to a helper process."""

    data: LoadedDataset
    sides: tuple[_Side, _Side]
    predictions: list[Predictions]
    metric: Metric
    protocol: int

    @property
    def nbytes(self) -> int:
        arrays = (array for one in self.predictions for array in (one.values, one.confidences))
        return self.data.nbytes + sum(array.nbytes for array in arrays if array is not None)


def _side(submission: Submission) -> _Side:
    name = submission.method.name
    if submission.evidence == "reported":
        raise ConflictError(f"{name} reports a score without predictions, so it cannot be compared.")
    if submission.evidence == "server" and submission.score is None:
        if submission.job and submission.job.status in ACTIVE:
            raise UnavailableError(f"{name} has not finished running. Ask again soon.", seconds=5)
        raise ConflictError(f"{name} did not finish, so it has no predictions to compare.")
    return _Side(submission.id, name, submission.evidence != "server")


def _named(session: Session, viewer: Viewer, dataset_id: str, against: str) -> Submission:
    """By its id or, so that CI can ask for "main" without keeping an id, as a method's latest attempt."""
    seen = submissions_seen_by(viewer)
    method = methods.find_method(session, viewer, against, [dataset_id])
    by_name = seen.where(
        Submission.dataset_id == dataset_id,
        Submission.method_id == (method.id if method else ""),
        Submission.evidence != "reported",
    )
    found: Submission | None = session.scalar(seen.where(Submission.id == against)) or session.scalar(
        by_name.order_by(Submission.hidden, Submission.sent_at.desc()).limit(1)
    )
    if found is None:
        raise NotFoundError("`against` is neither a submission nor a method with predictions here.", field="against")
    if found.dataset_id != dataset_id:
        raise InputError("`against` is a submission on another dataset. Both must share their folds.", field="against")
    return found


def _baseline(session: Session, submission: Submission, dataset: Dataset) -> tuple[_Side, int]:
    """The one that gave the submission its verdict, and that verdict's protocol."""
    judged_by = submission.evaluation and submission.evaluation.baseline_run_id
    run_id = judged_by or dataset.baseline_id
    run = session.get(Run, run_id) if run_id else None
    if run is not None and run.score is not None:
        return _Side(run.id, methods.BASELINE, sent=False), run.protocol
    if run is not None and run.job and run.job.status in ACTIVE:
        raise UnavailableError(
            "Tuned k-NN is not done yet. Ask again, with wait=60.", seconds=5, on_page="Tuned k-NN is not done yet."
        )
    raise ConflictError("Tuned k-NN has no result here. Start it again, or name another submission as `against`.")


def _load(
    service: Service, viewer: Viewer, submission_id: str, query: ComparisonQuery, *, for_curves: bool = False
) -> _Pair:
    with service.db.read() as session:
        submission, _ = find_submission(session, viewer, submission_id)
        dataset = session.get_one(Dataset, submission.dataset_id)
        metric, ours = get_metric(query.metric or dataset.metric, dataset.task), _side(submission)
        if query.against is None:
            theirs, protocol = _baseline(session, submission, dataset)
        else:
            theirs, protocol = _side(_named(session, viewer, dataset.id, query.against)), dataset.protocol
    kind, confidences = kind_of(dataset), for_curves or metric.needs_confidences
    data, predictions = kind.load_scored(service, ours.id, theirs.id, confidences=confidences)
    if not confidences and uses_confidences(data.problem, data.folds, metric):
        data, predictions = kind.load_scored(service, ours.id, theirs.id)
    if metric.name != data.metric:
        check_metric(data.problem, data.folds, metric)
    if query.margin is not None:
        check_margin(data.problem, metric, query.margin)
    for side, given in zip((ours, theirs), predictions, strict=True):
        if metric.needs_confidences and given.confidences is None:
            others = ", ".join(one.name for one in metrics_for(dataset.task) if not one.needs_confidences)
            raise InputError(
                f"{metric.title} needs confidences, and {side.name} has none. Its labels support {others}.",
                field="metric",
            )
    return _Pair(data.without_features(), (ours, theirs), predictions, metric, protocol)


def _compare(pair: _Pair, margin: float | None) -> ComparisonView:
    data, (ours, theirs), metric, test = pair.data, pair.sides, pair.metric, PROTOCOLS[pair.protocol].test
    problem, folds, against_knn = data.problem, data.folds, not theirs.sent and theirs.name == methods.BASELINE
    found = compare(
        problem,
        folds,
        pair.predictions[0],
        pair.predictions[1],
        metric.name,
        test=test,
        margin=margin,
        against_knn=against_knn,
    )
    against = TUNED_KNN if against_knn else theirs.name
    if theirs.name == ours.name and theirs.id != ours.id:
        against = "its other attempt"
    named = list(zip((ours.name, against), pair.predictions, strict=True))
    explained = explain(problem, folds, named, metric, found, test=test, scope=data.table.dependence.scope)
    sentences = [explained.summary, explained.advice]
    if metric.name != data.metric:
        sentences.append(f"{metric.title} is not the declared metric, which is {METRICS[data.metric].label}.")
    particulars = {
        "submission_id": ours.id,
        "method": ours.name,
        "against_id": theirs.id,
        "against_method": theirs.name,
        "against_score": found.baseline_score,
        "metric": metric.name,
        "declared_metric": data.metric,
        "declared": metric.name == data.metric,
        "protocol": pair.protocol,
        "summary": " ".join(filter(None, sentences)),
        "flags": found.flags if ours.sent and against_knn else [],
    }
    return ComparisonView.model_validate(vars(found) | vars(explained) | particulars)


def compare_submissions(service: Service, viewer: Viewer, submission_id: str, query: ComparisonQuery) -> ComparisonView:
    pair = _load(service, viewer, submission_id, query)
    return service.offloader.run(pair.nbytes, _compare, pair, query.margin)


def _term_columns(pair: _Pair) -> list[Column]:
    problem, folds, test = pair.data.problem, pair.data.folds, PROTOCOLS[pair.protocol].test
    ours, theirs = pair.predictions
    found = paired_difference(problem, folds, ours, theirs, pair.metric.name, test=test)
    terms = found.terms
    columns = [Column("unit", np.zeros(len(terms.weights), np.int64), [terms.unit])]
    if terms.repeats is not None:
        columns += [Column("repeat", terms.repeats), Column("fold", folds.fold_of[terms.repeats, terms.first_rows])]
    columns += [
        Column("first_row_id", pair.data.table.row_ids[terms.first_rows]),
        Column("weight", terms.weights),
        Column("value", found.value + terms.deviations),
    ]
    for name, predictions in (("score", ours), ("against_score", theirs)):
        score = TESTS[test](problem, folds).estimate(pool(problem, folds, predictions, pair.metric))
        # Protocol 1 turns from folds to rows for a figure on which all folds agree.
        if score.terms.unit == terms.unit:
            columns.append(Column(name, score.value + score.terms.deviations))
    return columns


def terms_csv(service: Service, viewer: Viewer, submission_id: str, query: ComparisonQuery) -> list[Column]:
    """A line for each fold, row, group or block that the test takes as a unit."""
    pair = _load(service, viewer, submission_id, query)
    return service.offloader.run(pair.nbytes, _term_columns, pair)


def curves_beside_baseline(service: Service, viewer: Viewer, submission_id: str) -> tuple[str, dict[str, ClassCurves]]:
    """The label of the positive class, or else of the rarest, and its curves by method: those that have confidences."""
    pair = _load(service, viewer, submission_id, ComparisonQuery(), for_curves=True)
    problem, folds, classes = pair.data.problem, pair.data.folds, pair.data.table.classes
    if not classes or all(given.confidences is None for given in pair.predictions):
        raise NotFoundError("There are no confidences to draw.")
    present, sizes = np.unique(problem.labels[folds.tested.any(axis=0)], return_counts=True)
    code = int(present[sizes.argmin()]) if problem.positive_class is None else problem.positive_class
    return classes[code], {
        side.name: curves_of(problem, folds, given, code)
        for side, given in zip(pair.sides, pair.predictions, strict=True)
        if given.confidences is not None
    }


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
