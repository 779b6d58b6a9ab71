"""Predictions taken apart into the training rows that made them."""

from pydantic import BaseModel, Field

Cell = str | float | None


class NeighbourView(BaseModel):
    row_id: int = Field(description="In the dataset.")
    values: list[Cell] = Field(description="Of `features`.")
    distance: float
    label: str | float
    weight: float = Field(description="It can be negative for a row that lies behind nearer ones.")
    adjustment: list[float] = Field(description="What the additive model adds to the label, for each output.")


class ExplainedRow(BaseModel):
    """outputs = Σ weight × (label + adjustment) + prior_weight × prior + calibration.

    Regression has one output. Otherwise each class has one, and a label counts as 1 for its class and else as 0.
    """

    row_id: int = Field(description="In the file that was sent.")
    values: list[Cell] = Field(description="Of `features`.")
    prediction: str | float
    outputs: list[float] = Field(description="The probability of each of `classes`, or the predicted number.")
    neighbours: list[NeighbourView] = Field(description="All that had a say, the largest weights first.")
    prior_weight: float
    prior: list[float] = Field(description="The class shares or the mean target, adjusted as a label is.")
    calibration: list[float] = Field(description="What turns the vote into calibrated probabilities. 0 in regression.")


class Explanations(BaseModel):
    features: list[str] = Field(description="The most important first; of a wide table, only the first 50.")
    classes: list[str] | None
    rows: list[ExplainedRow]
