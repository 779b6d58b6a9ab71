"""A frozen report: everything that its page and its exports show."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from beatknn.problem import MetricName, Task, Verdict
from beatknn.store.documents.base import Document, Interval, Part


class ReportDataset(Part):
    id: str
    name: str
    sha256: str | None = Field(description="Of the uploaded file; null where the dataset does not show it.")
    task: Task
    rows: int
    n_features: int
    metric: MetricName = Field(description="Of this report's scores.")
    declared_metric: MetricName = Field(description="The dataset's own, for which k-NN was tuned.")
    protocol: int
    folds: int
    repeats: int
    seed: int
    validation: str = Field(description="How the rows were split, in words.")
    test: str | None = Field(description="The test of a difference on this dataset.")
    table: int = Field(description="Datasets with the same number are copies of one table.")
    sealed: bool = Field(description="If so, the archive holds none of its rows.")
    credit: str | None = Field(None, description="Its source and licence.")


class ReportAttempt(Part):
    submission_id: str
    evidence: str
    created_at: datetime
    attempts: int = Field(description="How many the method had made on this dataset. This is the latest.")
    parameters: str | None
    seed: int | None
    commit: str | None
    source: str | None
    flags: list[str] = Field(description="Why the score is implausible, if it is.")
    warnings: list[str] = Field([], description="Why its verdict on the declared metric may mislead.")


class DatasetDifference(Part):
    """Two methods on one dataset, in the metric's units. Positive favours the first. It is not corrected."""

    difference: float
    interval: Interval | None = None
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    p_value: float | None = None
    verdict: Verdict = "inconclusive"


class MeanDifference(Part):
    """The mean gain on these very datasets, with its error from each dataset's own."""

    gain: float = Field(description="Of differences in score, or of shares of k-NN's error.")
    interval: Interval = Field(description="95%, not corrected.")
    standard_error: float
    degrees_of_freedom: float
    p_value: float
    p_holm: float
    verdict: Verdict


class MethodPair(Part):
    a: str
    b: str
    wins: int = Field(description="Datasets on which a scores better than b, by however little.")
    ties: int
    losses: int
    p_value: float = Field(description="On datasets like these: Wilcoxon's signed-rank test.")
    p_holm: float = Field(description="Corrected over the pairs of the chosen methods.")
    verdict: Literal["better", "worse", "inconclusive"] = Field(description="Of a, by p_holm.")
    on_these_datasets: MeanDifference | None = Field(description="null if a dataset has no test of this pair.")
    by_dataset: list[DatasetDifference]


class Findings(Part):
    version: str = Field(description="Of beatknn.")
    suite: str | None
    protocol: int
    datasets: list[ReportDataset]
    methods: list[str] = Field(description="Tuned k-NN is always last.")
    scores: list[list[float]] = Field(description="A row a dataset, a column a method.")
    attempts: list[list[ReportAttempt]] = Field(description="The attempt behind each score.")
    pairs: list[MethodPair] = Field(description="Every pair, in the order of methods.")
    mean_ranks: list[float]
    groups: list[list[str]] = Field(description="The critical-difference diagram's bars.")
    notes: list[str]


class StoredReport(Findings, Document):
    paragraph: str
