"""What a sealed dataset's board shows of an entry. Every figure that leaves is named here, and rounded.

While the dataset is open, that is one score on the public rows. It moves only when an attempt clearly beats its
entrant's best, so many small probes teach next to nothing: this is Blum and Hardt's Ladder (ICML 2015). At closing,
the finalists show their results on the private rows. Callers hold the dataset's lock.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from beatknn.compare.significance import pool
from beatknn.metrics import METRICS, Metric
from beatknn.problem import Predictions
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents import Interval, StoredComparison, StoredFinalResult
from beatknn.store.tables import Dataset, Entrant, FinalResult, Submission

PUBLIC_DIGITS = 3
FINAL_DIGITS = 4
FINALISTS_AN_ENTRANT = 2
"""Each finalist gets a private score, so more would be both probes and lottery tickets."""

_VERDICTS = {
    "better": "It beats tuned k-NN.",
    "worse": "It is worse than tuned k-NN.",
    "equivalent": "It is equivalent to tuned k-NN.",
    "inconclusive": "That is inconclusive.",
}


def rounded(metric: Metric, value: float, digits: int) -> float:
    """To so many decimals or, for an error, significant digits. All 16 digits of a log loss could spell many labels."""
    return (float(f"{value:.{digits}g}") if metric.relative else round(value, digits)) + 0.0


@dataclass(frozen=True)
class PublicScore:
    """An attempt's score on the public rows, with every digit, and how far chance could move it."""

    value: float
    standard_error: float
    rows: float
    """How many independent rows the public ones are worth to the metric. A rare class or large groups make it few."""

    @classmethod
    def of(cls, data: LoadedDataset, predictions: Predictions) -> "PublicScore":
        metric, tested, groups = METRICS[data.metric], data.folds.tested[0], data.problem.groups
        rows = float(tested.sum())

        def measure(predicted: Predictions) -> tuple[float, float]:
            """The standard error is that of drawing the test rows. Unlike a verdict's, it leaves out training."""
            score = pool(data.problem, data.folds, predicted, metric)
            influences = score.influences[0] if groups is None else np.bincount(groups, score.influences[0])
            return score.value, math.hypot(*influences) / rows

        worth = rows
        if not metric.relative:
            # A random guess, among the training rows' classes alone: the number of others is a private fact.
            shares, known = np.zeros((1, len(tested), data.problem.n_classes)), data.problem.labels[~tested].max() + 1
            shares[0, :, :known] = np.random.default_rng(0).dirichlet(np.ones(known), len(tested))
            guess, error = measure(Predictions(shares.argmax(axis=2).astype(np.float64), shares))
            if error and 0 < guess < 1:
                worth = min(rows, guess * (1 - guess) / error**2)
        return cls(*measure(predictions), worth)

    def step(self, metric: Metric, best: float) -> float:
        """How far it must beat `best`: its own standard error, or that of a typical score near `best` if larger.

        Its own is not enough, since a probe can be made to have a tiny one, as by giving most rows one confidence.
        """
        if metric.relative:
            typical = best * max(1 / math.sqrt(2 * self.rows), 10.0 ** (1 - PUBLIC_DIGITS))
        else:
            error = min(metric.error(best), 0.5)
            typical = max(math.sqrt(error * (1 - error) / self.rows), 1 / self.rows, 10.0**-PUBLIC_DIGITS)
        return max(self.standard_error, typical)

    def climbs(self, metric: Metric, best: float) -> bool:
        return metric.difference(rounded(metric, self.value, PUBLIC_DIGITS), best) > self.step(metric, best)


@dataclass(frozen=True)
class SealedJudgement:
    """Both parts are scored at once, so that closing is one quick transaction that no attempt can race."""

    public: PublicScore
    public_baseline_score: float
    protocol: int
    private: StoredFinalResult

    def write_to(self, submission: Submission) -> None:
        session = object_session(submission)
        assert session is not None
        dataset = session.get_one(Dataset, submission.dataset_id)
        self._show_public(session, submission)
        session.merge(FinalResult(id=submission.id, dataset_id=dataset.id, result=self.private))
        if dataset.seal == "open":
            pick_finalists(session, dataset, submission.owner_id)
        elif submission.scored_on == "private" or submission.evidence == "server":
            show_final(submission, self.private, revealed=dataset.seal == "revealed")

    def _show_public(self, session: Session, submission: Submission) -> None:
        metric = METRICS[submission.metric]
        baseline_score = rounded(metric, self.public_baseline_score, PUBLIC_DIGITS)
        score, best = rounded(metric, self.public.value, PUBLIC_DIGITS), _best_so_far(session, submission)
        name, shown = submission.method.name, f"on the public test rows; tuned k-NN has {metric.format(baseline_score)}"
        if submission.public_score is not None:  # it is judged again, and keeps its place on the Ladder
            best = submission.public_score if submission.held else None
        if best is not None and (submission.held or not self.public.climbs(metric, best)):
            score, submission.held = best, True
            summary = (  # not the step, whose size would tell of the attempt's own score
                "This attempt does not beat its entrant's best by a standard error, so its own score is not shown. "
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


def attempts_of(session: Session, dataset: Dataset, account_id: str | None) -> Sequence[Submission]:
    """An entrant's attempts that readers can see, the latest first."""
    mine = select(Submission).filter_by(dataset_id=dataset.id, owner_id=account_id, evidence="sealed", hidden=False)
    return session.scalars(mine.order_by(Submission.sent_at.desc())).all()


def best_of(attempts: Iterable[Submission]) -> Submission | None:
    """The attempt that last climbed the Ladder."""
    shown = [attempt for attempt in attempts if attempt.public_score is not None and not attempt.held]
    return max(shown, key=lambda one: METRICS[one.metric].sign * (one.public_score or 0.0), default=None)


def pick_finalists(session: Session, dataset: Dataset, account_id: str | None) -> None:
    """Puts on the board those of an entrant's attempts that will count at closing, and takes the others off.

    They are the ones that the entrant chose. Otherwise they are the latest attempts of two methods: the one with the
    best public score, and the latest other. Nothing counts of an entrant who was taken off the list.
    """
    attempts = attempts_of(session, dataset, account_id)
    if not attempts:
        return
    latest: dict[str, Submission] = {}
    for attempt in attempts:
        latest.setdefault(attempt.method_id, attempt)
    best = best_of(attempts) or attempts[0]
    usual = [latest.pop(best.method_id), *latest.values()]
    finalists = ([attempt for attempt in attempts if attempt.chosen] or usual)[:FINALISTS_AN_ENTRANT]
    is_listed = session.get(Entrant, (dataset.id, account_id)) is not None
    for attempt in attempts:
        attempt.on_board = is_listed and attempt in finalists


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
