"""Scores a method's predictions against the baseline's. Every entry of every board is judged here."""

from dataclasses import dataclass, replace

from sqlalchemy.orm import Session, undefer

from beatknn.compare.paired import TUNED_KNN, compare, explain
from beatknn.compare.scores import disagreements, evaluate
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS
from beatknn.problem import Predictions, Verdict
from beatknn.services import queue, stored
from beatknn.services.context import Service
from beatknn.services.datasets import load_kind
from beatknn.services.datasets.kinds import AnswerKey, Outcome
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents import (
    Disagreements,
    StoredComparison,
    StoredEarlierVerdict,
    StoredEvaluation,
    StoredRun,
)
from beatknn.store.tables import Run, Submission


@dataclass(frozen=True)
class FinishedBaseline:
    run_id: str
    result: StoredRun
    predictions: Predictions


@dataclass(frozen=True)
class Judgement:
    score: float
    gain: float
    verdict: Verdict | None
    protocol: int
    comparison: StoredComparison
    evaluation: StoredEvaluation

    def write_to(self, submission: Submission) -> None:
        earlier = self._earlier_verdicts(submission)
        submission.score, submission.gain, submission.verdict = self.score, self.gain, self.verdict
        submission.protocol, submission.comparison, submission.evaluation = (
            self.protocol,
            self.comparison,
            self.evaluation.model_copy(update={"earlier": earlier}),
        )
        if submission.evidence == "server":
            # What the service ran itself cannot have seen a test label, however good it looks.
            submission.comparison = self.comparison.model_copy(update={"flags": []})

    def _earlier_verdicts(self, old: Submission) -> list[StoredEarlierVerdict]:
        """A verdict of an older protocol may have been cited, so the attempt's page keeps it."""
        if old.evaluation is None:
            return []
        if not (old.protocol and old.protocol < self.protocol and old.verdict and old.comparison):
            return old.evaluation.earlier
        evaluation = old.evaluation.model_copy(update={"earlier": []})
        replaced = StoredEarlierVerdict(
            protocol=old.protocol, verdict=old.verdict, comparison=old.comparison, evaluation=evaluation
        )
        return [*old.evaluation.earlier, replaced]


def load_baseline(service: Service, run_id: str | None) -> FinishedBaseline | None:
    """None until it is done."""
    with service.db.read() as session:
        run = session.get(Run, run_id, options=[undefer(Run.result)]) if run_id else None
    if run is None or run.result is None:
        return None
    return FinishedBaseline(run.id, run.result, stored.load_unchecked_predictions(service, run.dataset_id, run.id))


@dataclass(frozen=True)
class Scorer:
    """Judges the entries of one board. It holds no features and no connection, so a helper process can use it."""

    key: AnswerKey
    baseline: FinishedBaseline

    @classmethod
    def of(cls, service: Service, dataset_id: str, baseline: FinishedBaseline) -> "Scorer":
        return cls(load_kind(service, dataset_id).answer_key(service), baseline)

    def judge(self, method: str, predictions: Predictions) -> Outcome:
        judgement = judge(self.key.data, method, self.key.select(predictions), self._baseline_on_judged_rows())
        return self.key.outcome(judgement, predictions, self.baseline.predictions)

    def baseline_entry(self) -> Outcome:
        predictions = self.baseline.predictions
        return self.key.outcome(baseline_entry(self._baseline_on_judged_rows()), predictions, predictions)

    def _baseline_on_judged_rows(self) -> FinishedBaseline:
        result = self.key.baseline_result(self.baseline.result, self.baseline.predictions)
        return replace(self.baseline, result=result, predictions=self.key.select(self.baseline.predictions))


def judge(data: LoadedDataset, method: str, predictions: Predictions, baseline: FinishedBaseline) -> Judgement:
    metric, test = METRICS[data.metric], PROTOCOLS[baseline.result.protocol].test
    found = compare(data.problem, data.folds, predictions, baseline.predictions, data.metric, test=test)
    scores = evaluate(data.problem, data.folds, predictions, data.metric, data.table.classes, test=test)
    named = (method, predictions), (TUNED_KNN, baseline.predictions)
    explained = explain(data.problem, data.folds, named, metric, found, test=test, scope=data.table.dependence.scope)
    figures = vars(found) | vars(explained)
    comparison = StoredComparison(**figures, score_interval=scores.interval)
    evaluation = StoredEvaluation(
        **figures,
        baseline_run_id=baseline.run_id,
        fold_scores=scores.fold_scores,
        baseline_fold_scores=baseline.result.fold_scores,
        details=scores.details,
        baseline_details=baseline.result.details,
        disagreements=_disagreements(data, predictions, baseline.predictions),
    )
    method_gain = metric.gain(found.score, found.baseline_score)
    return Judgement(found.score, method_gain, found.verdict, baseline.result.protocol, comparison, evaluation)


def baseline_entry(baseline: FinishedBaseline) -> Judgement:
    """The baseline's own line on the board."""
    result = baseline.result
    comparison = StoredComparison(
        score_interval=result.interval,
        baseline_score=result.score,
        difference=0.0,
        summary="The gold standard: k-NN, tuned inside each training fold.",
    )
    evaluation = StoredEvaluation(
        baseline_run_id=baseline.run_id, fold_scores=result.fold_scores, details=result.details
    )
    return Judgement(result.score, 0.0, None, result.protocol, comparison, evaluation)


def _disagreements(data: LoadedDataset, method: Predictions, baseline: Predictions) -> Disagreements:
    """With the file's own row ids and labels."""
    found, classes = disagreements(data.problem, data.folds, method, baseline), data.table.classes
    rows = [dict(vars(row), row_id=int(data.table.row_ids[row.row])) for row in found.rows]
    if classes:
        rows = [row | {key: classes[int(row[key])] for key in ("truth", "method", "baseline")} for row in rows]
    return Disagreements.model_validate(vars(found) | {"rows": rows})


def queue_verdict(session: Session, submission: Submission, method: str, baseline_id: str, payer_id: str) -> None:
    """Queues a job that judges the stored predictions once this baseline is done."""
    queue.discard(session, submission.id)
    queue.enqueue(
        session,
        submission.id,
        kind="verdict",
        dataset_id=str(submission.dataset_id),
        owner_id=payer_id,
        plan=queue.NOTHING_TO_COMPUTE,
        priority=queue.Priority.AWAITED,
        parameters={"method": method, "baseline_id": baseline_id},
        after_id=baseline_id,
    )
