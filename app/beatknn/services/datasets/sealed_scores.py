"""What a sealed dataset's board shows of an entry. Every figure that leaves is named here, and rounded.

While the dataset is open, that is one score on the public rows. It moves only when an attempt clearly beats its
entrant's best, so many small probes teach next to nothing: this is Blum and Hardt's Ladder (ICML 2015). At closing,
the finalists show their results on the private rows. Callers hold the dataset's lock.
"""

import math
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from beatknn.metrics import METRICS, Metric
from beatknn.store.documents import Interval, StoredComparison, StoredFinalResult
from beatknn.store.tables import Dataset, FinalResult, Submission

PUBLIC_DIGITS = 3
FINAL_DIGITS = 4


def rounded(metric: Metric, value: float, digits: int) -> float:
    """To so many decimals or, for an error, significant digits. All 16 digits of a log loss could spell many labels."""
    return (float(f"{value:.{digits}g}") if metric.relative else round(value, digits)) + 0.0


def ladder_step(metric: Metric, best: float, rows: int) -> float:
    """How far an attempt must beat `best`: about one standard error of such a score on so many rows.

    It follows from figures that the entrant has seen. The paper's parameter-free step, the standard error of the
    difference between two attempts, is tiny for attempts that differ in a few rows, and would let those climb.
    """
    if metric.relative:
        return best * max(1 / math.sqrt(2 * rows), 10.0 ** (1 - PUBLIC_DIGITS))
    error = min(metric.error(best), 0.5)
    return max(math.sqrt(error * (1 - error) / rows), 1 / rows, 10.0**-PUBLIC_DIGITS)


def climbs(metric: Metric, score: float, best: float, rows: int) -> bool:
    return metric.difference(rounded(metric, score, PUBLIC_DIGITS), best) > ladder_step(metric, best, rows)


_VERDICTS = {
    "better": "It beats tuned k-NN.",
    "worse": "It is worse than tuned k-NN.",
    "equivalent": "It is equivalent to tuned k-NN.",
    "inconclusive": "That is inconclusive.",
}


@dataclass(frozen=True)
class SealedJudgement:
    """Both parts are scored at once, so that closing is one quick transaction that no attempt can race."""

    public_score: float
    public_baseline_score: float
    public_rows: int
    protocol: int
    private: StoredFinalResult

    def write_to(self, submission: Submission) -> None:
        session = object_session(submission)
        assert session is not None
        dataset = session.get_one(Dataset, submission.dataset_id)
        self._show_public(session, submission)
        session.merge(FinalResult(id=submission.id, dataset_id=dataset.id, result=self.private))
        if dataset.seal != "open" and (submission.scored_on == "private" or submission.evidence == "server"):
            show_final(submission, self.private, revealed=dataset.seal == "revealed")

    def _show_public(self, session: Session, submission: Submission) -> None:
        metric = METRICS[submission.metric]
        baseline_score = rounded(metric, self.public_baseline_score, PUBLIC_DIGITS)
        score, best = rounded(metric, self.public_score, PUBLIC_DIGITS), _best_so_far(session, submission)
        name, shown = submission.method.name, f"on the public test rows; tuned k-NN has {metric.format(baseline_score)}"
        if best is not None and not climbs(metric, self.public_score, best, self.public_rows):
            step = metric.format_size(ladder_step(metric, best, self.public_rows)) + metric.difference_unit
            score, submission.held = best, True
            summary = (
                f"This attempt does not beat its entrant's best by more than {step}, so its own score is not shown. "
                f"That best is {metric.format(best)} {shown}."
            )
        elif self.private.verdict is None:
            summary = f"The gold standard scores {metric.format(score)} on the public test rows."
        else:
            summary = f"{name} scores {metric.format(score)} {shown}."
        submission.score = submission.public_score = score
        submission.gain, submission.protocol = metric.gain(score, baseline_score), self.protocol
        submission.scored_on = submission.scored_on or "public"
        submission.comparison = StoredComparison(
            summary=f"{summary} Only the final board has verdicts.",
            baseline_score=baseline_score,
            difference=_difference(metric, score, baseline_score),
        )


def _best_so_far(session: Session, submission: Submission) -> float | None:
    """Over all of the account's methods: another name is no fresh start. None for whoever needs no Ladder."""
    if submission.evidence != "sealed":
        return None
    mine = select(Submission.public_score).filter_by(dataset_id=submission.dataset_id, owner_id=submission.owner_id)
    scores = [score for score in session.scalars(mine) if score is not None]
    return max(scores, key=lambda score: METRICS[submission.metric].sign * score, default=None)


def _difference(metric: Metric, score: float, baseline_score: float) -> float:
    return float(f"{metric.difference(score, baseline_score):.10g}")


def show_final(submission: Submission, result: StoredFinalResult, *, revealed: bool) -> None:
    """Revealing adds the per-class and per-row detail, and moves no figure of the board."""
    metric, found = METRICS[submission.metric], result.comparison

    def figure(value: float) -> float:
        return rounded(metric, value, FINAL_DIGITS)

    def bounds(interval: Interval | None) -> Interval | None:
        return interval and (figure(interval[0]), figure(interval[1]))

    score, baseline_score = figure(result.score), figure(found.baseline_score or 0.0)
    comparison = StoredComparison(
        summary="",
        score_interval=bounds(found.score_interval),
        baseline_score=baseline_score,
        difference=_difference(metric, score, baseline_score),
        interval=bounds(found.interval),
        p_value=found.p_value and float(f"{found.p_value:.2g}"),
        margin=found.margin and figure(found.margin),
        not_worse=found.not_worse,
        flags=found.flags if submission.evidence == "scored" else [],
        predicts_one_class=found.predicts_one_class,
    )
    summary = f"{submission.method.name} scores {metric.format(score)} on the private test rows"
    if result.verdict:
        difference = metric.describe_difference(metric.format_difference(comparison.difference or 0.0))
        interval = " to ".join(map(metric.format_difference, comparison.interval or ()))
        summary += f", against tuned k-NN's {metric.format(baseline_score)}: {difference}"
        summary += f" (95% interval {interval})" if interval else ""
    summary += f". {_VERDICTS[result.verdict] if result.verdict else 'It is the gold standard.'}"
    submission.score, submission.gain, submission.verdict = score, metric.gain(score, baseline_score), result.verdict
    submission.scored_on, submission.held = "private", False
    submission.comparison = comparison.model_copy(update={"summary": summary})
    submission.evaluation = result.evaluation if revealed else None
