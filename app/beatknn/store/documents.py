"""The JSON that the tables hold, as typed models. The API's replies are other models, in `services.schemas`.

What a release wrote must open in every later one. So a new field needs a default that is right for old rows, and any
other change needs a new `format` and a validator that converts the old one.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator
from sqlalchemy import JSON, Dialect, TypeDecorator

from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.validation import grid_metric
from beatknn.metrics import MetricName
from beatknn.options import Entrants
from beatknn.problem import Task, Verdict
from beatknn.table import Dependence, Dropped, Feature, Folding

# What all stored documents share, and the column type that holds one.

Interval = tuple[float, float]


class Part(BaseModel):
    """A piece of a document. It can be validated from a dataclass that has the same fields."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


class Document(Part):
    """All that one JSON column holds."""

    format: Literal[1] = 1


class DocumentColumn(TypeDecorator[Document]):
    """JSON in the database, and an instance of `model` in Python."""

    impl = JSON
    cache_ok = True

    def __init__(self, model: type[Document]) -> None:
        super().__init__(none_as_null=True)
        self.model = model

    def process_bind_param(self, value: Document | None, dialect: Dialect) -> dict[str, Any] | None:
        return None if value is None else value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Document | None:
        return None if value is None else self.model.model_validate(value)


# How a dataset's file was read.


class StoredClass(Part):
    label: str
    rows: int


class StoredReading(Document):
    features: list[Feature]
    classes: list[StoredClass] | None
    dropped: list[Dropped]
    notes: tuple[str, ...]
    columns: tuple[str, ...]
    missing_markers: tuple[str, ...] | None
    folding: Folding
    target_unit: str = ""
    positive: str | None = None
    """A label of `classes`; see `Problem.positive_class`."""
    dependence: Dependence
    deciding_feature: str | None = None
    inspected: bool = True
    """False until an older dataset has been searched for dependence and a deciding feature."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_0_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "dependence" in stored:
            return stored
        dependence = Dependence()
        if stored["grouped"] or stored["folding"] == "time":
            reason = "group column" if stored["grouped"] else "time column"
            columns = tuple(column["name"] for column in stored["dropped"] if column["reason"] == reason)
            dependence = Dependence("subjects" if stored["grouped"] else "series", columns)
        return {**stored, "dependence": dependence, "inspected": False}


class StoredSealing(Document):
    """Of a dataset with a sealed test set."""

    public_rows: int
    private_rows: int
    training_folds: int
    sha256: str
    """Of the file, which holds the targets. Like `notes`, it is for the owner alone until they are revealed."""
    notes: tuple[str, ...]
    """The reader's. They count and quote test targets, and name the lines that test rows are on."""
    entrants: Entrants = "anyone"
    join_code: str | None = None
    """The secret of the join link. It is not hashed, since the owner is shown the link again and again."""


# A dataset's complexity measures.


class StoredComplexity(Document):
    """The registry of measures decides the further keys, which docs/complexity.md describes."""

    model_config = ConfigDict(extra="allow")

    sanchez2007: dict[str, float | dict[str, int] | None]
    lorena2019: dict[str, float | None]
    reasons: dict[str, str]
    sampled: dict[str, Any]

    def as_summary(self) -> dict[str, Any]:
        """In the form that `beatknn.complexity` gives and takes."""
        return self.model_dump(exclude={"format"})


# A method's predictions, judged against the baseline's.


class StoredFileRemarks(Document):
    """What reading a submission's prediction file noticed."""

    notes: list[str] = []
    flags: list[str] = []


class VerdictFigures(BaseModel):
    """What `compare` found, and its words. The stored verdict and every reply that shows one have these fields."""

    summary: str
    difference: float | None = Field(default=None, description="Positive favours the method.")
    interval: Interval | None = Field(default=None, description="95%, of the difference; null on too few test rows.")
    p_value: float | None = None
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    detectable: float | None = Field(default=None, description="The true difference that is found four times in five.")
    margin: float | None = None
    not_worse: bool | None = None
    advice: str | None = Field(default=None, description="For an inconclusive verdict: what would settle it.")
    warnings: list[str] = Field(default=[], description="Why the verdict may mislead, as on imbalanced classes.")
    flags: list[str] = Field(default=[], description="Why the score is implausible, if it is.")
    predicts_one_class: bool = Field(default=False, description="If so, it passes no gate on this metric.")


class BoardFigures(VerdictFigures):
    """What a leaderboard shows. The baseline's own entry, and a reported score, have no test."""

    score_interval: Interval | None = None
    baseline_score: float | None = None


class StoredComparison(BoardFigures, Document):
    pass


class Probabilities(Part):
    """That the true difference is above, within or below the margin."""

    better: float
    equivalent: float
    worse: float


class DisagreementRow(Part):
    row_id: int
    repeat: int
    fold: int
    truth: str | float
    method: str | float
    baseline: str | float
    right: Literal["method", "baseline", "neither"]


class Disagreements(Part):
    compared: int
    differing: int
    method_right: int
    baseline_right: int
    neither_right: int
    rows: list[DisagreementRow]


class TestFigures(BaseModel):
    test: str | None = None
    probabilities: Probabilities | None = None
    variance_factor: float | None = Field(default=None, description="With terms.csv, this gives standard_error.")


class VerdictDetail(TestFigures):
    """What only the submission's own page shows. It tells of the labels, so it is deleted with the dataset."""

    baseline_run_id: str | None = None
    fold_scores: list[float] = []
    baseline_fold_scores: list[float] = []
    fold_differences: list[float] = []
    fold_terms: list[float] = Field(default=[], description="If the test is on folds: the value it takes for each.")
    details: dict[str, Any] | None = Field(default=None, description="Other metrics of the same predictions.")
    baseline_details: dict[str, Any] | None = None
    disagreements: Disagreements | None = None


class StoredEvaluation(VerdictDetail, Document):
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


# A frozen report: everything that its page and its exports show.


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
    scope: str | None = Field(None, description='What its scores speak of, such as "new values of `patient`".')
    scope_warning: str | None = Field(None, description="That its folds ignore dependence between its rows.")


class ReportAttempt(Part):
    """The latest attempt of an entry."""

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
    other_seeds: list[int | None] = Field([], description="Of the entry's other attempts.")
    skipped: str | None = Field(None, description="Why the service did not run this method here.")


class DatasetDifference(Part):
    """Two methods on one dataset, in the metric's units. Positive favours the first. It is not corrected."""

    difference: float
    interval: Interval | None = None
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    p_value: float | None = None
    verdict: Verdict = "inconclusive"

    def reversed(self) -> "DatasetDifference":
        """The second method against the first."""
        interval = self.interval and (0 - self.interval[1], 0 - self.interval[0])
        verdict = {"better": "worse", "worse": "better"}.get(self.verdict, self.verdict)
        return self.model_copy(update={"difference": 0 - self.difference, "interval": interval, "verdict": verdict})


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
    wins: int = Field(description="Tables on which a scores better than b, by however little.")
    ties: int
    losses: int
    p_value: float = Field(description="On datasets like these: Wilcoxon's signed-rank test.")
    p_holm: float = Field(description="Corrected over the report's pairs.")
    verdict: Literal["better", "worse", "inconclusive"] = Field(description="Of a, by p_holm.")
    on_these_datasets: MeanDifference | None = Field(description="null if a dataset has no test of this pair.")
    by_dataset: list[DatasetDifference | None] = Field(description="null where one of the two has no score.")


Figures = list[list[float | None]]
"""A row a dataset and a column a method, with None where the figure is not known."""


class ProperScores(Part):
    """A second score, of the confidences. It is not the declared one."""

    metric: MetricName
    scores: Figures = Field(description="null for a method without confidences, and for a dataset that has no need.")
    deviations: Figures
    pairs: list[MethodPair] = Field(description="Each on the datasets on which both have this score.")


class Findings(Part):
    version: str = Field(description="Of beatknn.")
    suite: str | None
    protocol: int
    datasets: list[ReportDataset]
    methods: list[str] = Field(description="Tuned k-NN is always last.")
    control: str | None = None
    tuning: list[str] = Field([], description="What was tuned, for each method.")
    scores: Figures = Field(description="A row a dataset, a column a method: the mean over seeds. null if skipped.")
    seeds: list[list[int | None]] = Field(description="How many seeds each score is the mean of.")
    deviations: Figures = Field(description="The standard deviation of each score over its seeds. null for one seed.")
    fit_seconds: Figures = Field(description="For one fold. A submitted method's are from its author's machine.")
    predict_seconds: Figures
    attempts: list[list[ReportAttempt]] = Field(description="The attempt behind each score.")
    pairs: list[MethodPair] = Field(description="Every pair, or the control against each other method.")
    datasets_needed: int | None = Field(None, description="The fewest on which a pair's verdict can be decided.")
    mean_ranks: list[float | None] = Field(description="null for a method that was skipped on some table.")
    groups: list[list[str]] = Field(description="The critical-difference diagram's bars.")
    copies_count_once: bool = Field(False, description="In the ranks and Wilcoxon's tests. Not so in release 0.1.")
    proper: ProperScores | None = None
    notes: list[str]

    @model_validator(mode="before")
    @classmethod
    def _with_what_old_reports_lack(cls, fields: Any) -> Any:
        """In release 0.1 each score was of one attempt, and none was timed."""
        if not isinstance(fields, dict) or "seeds" in fields:
            return fields
        unknown = {"seeds": 1, "deviations": None, "fit_seconds": None, "predict_seconds": None}
        return fields | {name: [[value] * len(row) for row in fields["scores"]] for name, value in unknown.items()}


class StoredReport(Findings, Document):
    paragraph: str
    dataset_owners: list[str | None]
    """Their accounts' ids, where known. An owner keeps the rows in the archive even after deleting the dataset."""


# A run's result, as it is stored and as the API shows it.


class KnnSettings(Part):
    """The settings of one k-NN."""

    k: int
    p: int | float | Literal["inf"]
    vote: str
    scaling: str
    feature_weights: str
    distance: str

    @classmethod
    def of(cls, setting: Setting) -> Self:
        return cls.model_validate(setting.as_dict())

    def setting(self) -> Setting:
        return Setting.from_dict(self.model_dump())


class BestOfGrid(Part):
    """Optimistic: the best of many settings, chosen on the very folds that score it."""

    score: float
    metric: MetricName = Field(
        description="Of this score and of grid.csv. It is the dataset's, but the Brier score for a metric of "
        "confidences, and accuracy for macro-F1."
    )
    settings: KnnSettings
    optimistic: Literal[True] = True


class EnsembleResult(Part):
    score: float
    members: list[KnnSettings] = Field(description="Picked on all rows, heaviest first.")
    weights: list[float]


class VariantResult(Part):
    """One way of making prediction faster, beside the full model. It has either its figures or a `reason`."""

    name: str
    title: str
    settings: KnnSettings = Field(description="To predict with from the rows kept: a reduction may change k.")
    note: str | None
    kind: Literal["full", "reduce", "search"]
    approximate: bool
    score: float | None
    kept_share: float | None = Field(description="The share of the training rows kept, over the folds.")
    seconds_per_row: float | None = Field(description="Measured on a worker: it varies from run to run.")
    reason: str | None = Field(description="Why it could not run.")

    @property
    def has_reduced_set(self) -> bool:
        return self.kind == "reduce" and self.reason is None


class Importance(Part):
    name: str
    importance: float = Field(description="Its share of the squared distance between two random rows.")


class LearnedSummary(Part):
    description: str
    classic_score: float
    features: list[Importance]


class RunResult(Part):
    """The score of the run's model, and beside it the scores of a grid of settings."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    protocol: int
    metric: MetricName
    score: float = Field(description="The nested score: every choice was made inside each training fold.")
    score_by_rows: float | None = Field(
        None, description="If subjects, a series or copies were found: the score on folds that ignore them."
    )
    interval: Interval | None
    fold_scores: list[float]
    details: dict[str, Any] = Field(description="Other metrics of the same predictions.")
    model_in_words: str = Field(description="The model that has this score, as it is fitted on all rows.")
    settings_in_words: str = Field(description="As `model_in_words`. In runs of version 0.1, `grid_choice_in_words`.")
    features: list[Importance] = Field(
        [], description="The 20 most important, if the model has curves. features.csv has all."
    )
    ensemble: EnsembleResult | None = Field(description="An average of k-NNs. A learned k-NN is one itself.")

    settings: KnnSettings = Field(description="The grid's choice on all rows.")
    fold_settings: list[KnnSettings] = Field(description="Its choice in each training fold.")
    best_of_grid: BestOfGrid
    grid_size: int
    sample: int | None = Field(description="If settings were chosen on a sample of rows, its size.")
    classic_score: float | None = Field(
        None, description="The nested score of the grid's choice, Classic k-NN, if the model is another."
    )
    variants: Sequence[VariantResult] = []

    notes: list[str]
    seconds: float = Field(0.0, description="Wall time from the first shard to the result.")
    version: str = Field(description="Of beatknn.")

    @computed_field(description="`settings` in words.")  # type: ignore[prop-decorator]
    @property
    def grid_choice_in_words(self) -> str:
        return self.settings.setting().describe()

    @computed_field(description="`model_in_words`, `classic_score` and `features` again.")  # type: ignore[prop-decorator]
    @property
    def learned(self) -> LearnedSummary | None:
        if self.classic_score is None:
            return None
        return LearnedSummary(description=self.model_in_words, classic_score=self.classic_score, features=self.features)


class StoredRun(RunResult, Document):
    @model_validator(mode="before")
    @classmethod
    def _from_version_0_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "model_in_words" in stored:
            return stored
        learned = stored.get("learned") or {"description": stored["settings_in_words"]}
        best = {**stored["best_of_grid"], "metric": grid_metric(stored["metric"])}
        return {**stored, **learned, "model_in_words": learned["description"], "best_of_grid": best}
