"""One submission against another, and the gate that CI asks."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from beatknn.problem import MetricName, Verdict
from beatknn.services.schemas.common import Interval, Name
from beatknn.services.schemas.submissions import Probabilities, Requirement


class ComparisonQuery(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    against: Name | None = Field(
        None, description="A submission on the same dataset, or a method's name for its latest. Default: tuned k-NN."
    )
    metric: MetricName | None = Field(None, description="Default: the dataset's.")
    margin: float | None = Field(
        None, ge=0, description="The difference that does not matter, in the metric's units: 0.01 is 1% of accuracy."
    )

    @field_validator("against", "metric", "margin", mode="before")
    @classmethod
    def empty_is_default(cls, value: Any) -> Any:
        """A script leaves a variable empty more easily than it leaves a parameter out."""
        return None if value == "" else value


class ComparisonView(BaseModel):
    submission_id: str
    method: str
    against_id: str
    against_method: str
    metric: MetricName
    declared_metric: MetricName = Field(description="The dataset's own. A verdict on any other is a secondary one.")
    declared: bool = Field(description="Whether metric is the declared one.")
    protocol: int = Field(description="Whose test this is.")
    score: float
    against_score: float
    difference: float = Field(description="Positive favours the method.")
    interval: Interval | None = Field(description="95%. null, like the test's other figures, on too few test rows.")
    p_value: float | None
    standard_error: float | None
    degrees_of_freedom: float | None
    variance_factor: float | None = Field(description="With terms.csv, this gives standard_error.")
    test: str
    margin: float
    detectable: float | None = Field(description="The true difference that this test would find four times in five.")
    probabilities: Probabilities | None
    verdict: Verdict
    not_worse: bool
    predicts_one_class: bool = Field(description="If so, it passes no gate on this metric.")
    summary: str
    advice: str | None = Field(description="For an inconclusive verdict: what would settle it.")
    warnings: list[str] = Field(description="Why the verdict may mislead, as accuracy does on imbalanced classes.")
    flags: list[str] = Field(description="Why the score is implausible, if it is.")


class GateView(BaseModel):
    passed: Literal[True] = True
    submission_id: str
    require: Requirement
    verdict: Verdict
    summary: str
    warnings: list[str] = []
