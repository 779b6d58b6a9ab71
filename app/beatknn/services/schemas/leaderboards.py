"""Leaderboards and suites."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from beatknn.metrics import MetricName
from beatknn.options import SuiteName
from beatknn.problem import Task, Verdict
from beatknn.services.schemas.common import Interval, Page, Prose, StrictRequest
from beatknn.services.schemas.submissions import MethodView, SubmissionSummary


class Entry(SubmissionSummary):
    """A method's latest attempt on a dataset. With other seeds of the same commit, the figures are of their mean."""

    label: str = Field(description="The method's name, with its owner's if another listed method has the same.")
    rank: int | None = Field(description="On its dataset's board. null for a reported score, which is never ranked.")
    seeds: int = Field(1, description="How many attempts score is the mean of.")
    deviation: float | None = Field(None, description="The standard deviation of their scores.")


class Board(BaseModel):
    dataset_id: str
    metric: MetricName
    entries: Sequence[Entry] = Field(description="Each method's entry, best first; reported ones last.")
    pending: Sequence[SubmissionSummary] = Field(description="Those with no score: waiting, failed or skipped.")
    total: int
    next: str | None = None


class StandingsQuery(BaseModel):
    suite: Prose | None = Field(None, description="Default: every dataset that you can see.")
    task: Task | None = None
    protocol: int | None = Field(
        None, ge=1, le=1000, description="Gains over different baselines are never pooled. Default: the most used."
    )


class Standing(BaseModel):
    """A method across datasets. But for `datasets`, every figure counts the copies of a table once."""

    method: str
    method_id: str | None
    owner: str | None = Field(description="null for a method that the service runs.")
    label: str = Field(description="Its name, with its owner's if another listed method has the same.")
    evidence: Literal["server", "scored"]
    is_baseline: bool
    datasets: int
    rank: int | None = None
    mean_rank: float | None = None
    mean_gain: float = Field(description="Of accuracy differences, and shares of k-NN's error removed.")
    wins: int = Field(description="Datasets on which it scores above k-NN, by however little.")
    ties: int
    losses: int
    better: int = Field(description="Datasets on which its verdict is better.")
    worse: int
    p_value: float | None = Field(None, description="Wilcoxon's signed-rank test against k-NN.")
    p_holm: float | None = Field(None, description="Corrected over all of entries.")
    verdict: Literal["better", "worse", "inconclusive"] | None = Field(None, description="By p_value.")
    rating: float = Field(description="On the Elo scale, with tuned k-NN at 1000.")
    rating_interval: Interval = Field(description="95%.")
    place: int | None = Field(description="By rating. null unless it has half of the tables, flagged results aside.")
    tables: int = Field(description="Its datasets, with the copies of a table counted once.")
    flagged: int = Field(description="Datasets on which its result is implausible.")
    sealed: int = Field(description="Datasets on which it was scored against targets that it could not see.")
    mean_gains: dict[MetricName, float] = Field(description="mean_gain for each metric, as their units differ.")
    on_these_datasets: Verdict | None = Field(description="By its mean gain on its tables, and their intervals.")
    on_datasets_like_these: Verdict | None = Field(description="By Wilcoxon's test on its tables.")


class Standings(BaseModel):
    suite: str | None
    datasets: int = Field(description="Those whose baseline is done.")
    tables: int = Field(description="The same, with the copies of a table counted once.")
    protocol: int | None = Field(description="Of these datasets. null if there are none.")
    datasets_by_protocol: dict[int, int] = Field(description="Each protocol has a board of its own.")
    entries: list[Standing] = Field(description="The methods that have every table, best first.")
    unranked: list[Standing] = Field(description="Those with partial coverage, widest first.")
    unranked_total: int
    diagram: list[str] = Field(description="The labels in the critical-difference diagram.")
    groups: list[list[str]] = Field(description="Its bars: methods that the tests cannot tell apart.")
    notes: list[str]

    @property
    def by_rating(self) -> list[Standing]:
        """Every method, those with a place first."""
        return sorted([*self.entries, *self.unranked], key=lambda one: (one.place is None, -one.rating, -one.tables))


class LackedDataset(BaseModel):
    id: str
    name: str


class ComplexityBand(BaseModel):
    """A method against k-NN on the easier, the middle or the harder third of its datasets."""

    name: str
    values: Interval = Field(description="The measure on the band's easiest and hardest dataset.")
    wins: int
    ties: int
    losses: int


class MethodResults(BaseModel):
    method: MethodView
    standing: Standing | None = Field(description="Its line of /leaderboard.")
    protocol: int | None = Field(description="Of standing, lacks and by_complexity.")
    datasets: int = Field(description="How many that board has.")
    results: Page[Entry] = Field(description="Its entry on each dataset, by name.")
    lacks: list[LackedDataset] = Field(description="Datasets without a verdict of it: the first 100.")
    by_complexity: list[ComplexityBand]


class SuiteChange(StrictRequest):
    description: Prose = ""
    datasets: list[Prose] = Field(max_length=5000, description="Their ids.")


class SuiteRequest(SuiteChange):
    name: SuiteName


class SuiteChoice(BaseModel):
    suite: SuiteName


class SuiteSummary(BaseModel):
    name: str
    owner: str
    description: str
    n_datasets: int = Field(description="Those that you can see.")


class SuiteView(SuiteSummary):
    datasets: list[str]
