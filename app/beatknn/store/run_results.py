"""A run's result, as it is stored and as the API shows it. A new field needs a default that is right for old runs."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, computed_field, model_validator

from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.validation import grid_metric
from beatknn.metrics import MetricName
from beatknn.store.documents import Document, Interval, Part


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
