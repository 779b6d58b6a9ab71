"""Scores a method's predictions against the baseline's. Every entry of every board is judged here."""

from dataclasses import asdict, dataclass

from sqlalchemy.orm import undefer

from beatknn.compare.disagreements import disagreements
from beatknn.compare.paired import compare, summarise
from beatknn.compare.ranks import gain
from beatknn.compare.scores import evaluate
from beatknn.problem import Predictions
from beatknn.services.context import Service
from beatknn.services.stored import arrays
from beatknn.services.stored.arrays import Data
from beatknn.store.tables import Json, Run, Submission, Verdict


@dataclass(frozen=True)
class Baseline:
    run_id: str
    result: Json
    predictions: Predictions


@dataclass(frozen=True)
class Judgement:
    score: float
    gain: float
    verdict: Verdict | None
    comparison: Json
    """What a board shows."""
    evaluation: Json
    """The rest, for the submission's own page."""

    def write_to(self, submission: Submission) -> None:
        submission.score, submission.gain, submission.verdict = self.score, self.gain, self.verdict
        # What the service ran itself cannot have seen a test label, however good it looks.
        trusted: Json = {"flags": []} if submission.evidence == "server" else {}
        submission.comparison, submission.evaluation = self.comparison | trusted, self.evaluation


def load_baseline(service: Service, run_id: str | None) -> Baseline | None:
    """None until it is done."""
    with service.db.read() as session:
        run = session.get(Run, run_id, options=[undefer(Run.result)]) if run_id else None
    if run is None or run.result is None:
        return None
    return Baseline(run.id, run.result, arrays.load_predictions(service, run.dataset_id, run.id))


def judge(data: Data, method: str, predictions: Predictions, baseline: Baseline) -> Judgement:
    found = compare(data.problem, data.folds, predictions, baseline.predictions, data.metric)
    scores = evaluate(data.problem, data.folds, predictions, data.metric, data.table.classes)
    comparison = {
        "score_interval": scores.interval,
        "baseline_score": found.baseline_score,
        "difference": found.difference,
        "interval": found.interval,
        "p_value": found.p_value,
        "margin": found.margin,
        "not_worse": bool(found.not_worse),
        "summary": summarise(found, method, data.metric),
        "flags": found.flags,
    }
    evaluation = {
        "baseline_run_id": baseline.run_id,
        "protocol": baseline.result["protocol"],
        "test": found.test,
        "probabilities": found.probabilities,
        "fold_scores": scores.fold_scores,
        "baseline_fold_scores": baseline.result["fold_scores"],
        "fold_differences": found.fold_differences,
        "details": scores.details,
        "baseline_details": baseline.result["details"],
        "disagreements": _disagreements(data, predictions, baseline.predictions),
    }
    method_gain = gain(found.score, found.baseline_score, data.metric)
    return Judgement(found.score, method_gain, found.verdict, comparison, evaluation)


def baseline_entry(baseline: Baseline) -> Judgement:
    """The baseline's own line on the board."""
    result = baseline.result
    comparison = {
        "score_interval": result["interval"],
        "baseline_score": result["score"],
        "difference": 0.0,
        "summary": "The gold standard: k-NN, tuned inside each training fold.",
    }
    evaluation = {key: result[key] for key in ("protocol", "fold_scores", "details")}
    return Judgement(result["score"], 0.0, None, comparison, {**evaluation, "baseline_run_id": baseline.run_id})


def _disagreements(data: Data, method: Predictions, baseline: Predictions) -> Json:
    found = asdict(disagreements(data.problem, data.folds, method, baseline))
    for row in found["rows"]:
        row["row_id"] = int(data.table.row_ids[row.pop("row")])
        if classes := data.table.classes:
            row.update({key: classes[int(row[key])] for key in ("truth", "method", "baseline")})
    return found
