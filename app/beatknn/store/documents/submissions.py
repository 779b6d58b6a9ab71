"""A method's predictions, judged against the baseline's."""

from typing import Any, Literal

from beatknn.problem import Verdict
from beatknn.store.documents.base import Document, Interval, Part


class StoredFileRemarks(Document):
    """What reading a submission's prediction file noticed."""

    notes: list[str] = []
    flags: list[str] = []


class StoredComparison(Document):
    """What a leaderboard shows. The baseline's own entry, and a reported score, have no test."""

    summary: str
    score_interval: Interval | None = None
    baseline_score: float | None = None
    difference: float | None = None
    interval: Interval | None = None
    p_value: float | None = None
    margin: float | None = None
    not_worse: bool | None = None
    flags: list[str] = []
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    detectable: float | None = None
    advice: str | None = None
    warnings: list[str] = []
    predicts_one_class: bool = False


class StoredProbabilities(Part):
    better: float
    equivalent: float
    worse: float


class StoredDisagreement(Part):
    row_id: int
    repeat: int
    fold: int
    truth: str | float
    method: str | float
    baseline: str | float
    right: Literal["method", "baseline", "neither"]


class StoredDisagreements(Part):
    compared: int
    differing: int
    method_right: int
    baseline_right: int
    neither_right: int
    rows: list[StoredDisagreement]


class StoredEvaluation(Document):
    """What only the submission's own page shows. It tells of the labels, so it is deleted with the dataset."""

    baseline_run_id: str | None = None
    test: str | None = None
    probabilities: StoredProbabilities | None = None
    fold_scores: list[float] = []
    baseline_fold_scores: list[float] = []
    fold_differences: list[float] = []
    fold_terms: list[float] = []
    variance_factor: float | None = None
    details: dict[str, Any] | None = None
    baseline_details: dict[str, Any] | None = None
    disagreements: StoredDisagreements | None = None
    earlier: list["StoredEarlierVerdict"] = []


class StoredFinalResult(Document):
    """An entry judged on a sealed dataset's private rows, with every digit."""

    score: float
    verdict: Verdict | None
    comparison: StoredComparison
    evaluation: StoredEvaluation


class StoredEarlierVerdict(Part):
    """A verdict against the baseline that the dataset had before it was given a newer protocol."""

    protocol: int
    verdict: Verdict
    comparison: StoredComparison
    evaluation: StoredEvaluation


StoredEvaluation.model_rebuild()
