"""The result of tuning k-NN."""

from typing import Any, Literal, Self

from beatknn.knn.grid import Setting
from beatknn.problem import MetricName
from beatknn.store.documents.base import Document, Interval, Part


class StoredSetting(Part):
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


class StoredBestOfGrid(Part):
    score: float
    settings: StoredSetting


class StoredEnsemble(Part):
    score: float
    members: list[StoredSetting]
    weights: list[float]


class StoredVariant(Part):
    """One way of making prediction faster. It has either its figures or a `reason`."""

    name: str
    title: str
    settings: StoredSetting
    note: str | None
    kind: Literal["full", "reduce", "search"]
    approximate: bool
    score: float | None
    kept_share: float | None
    seconds_per_row: float | None
    reason: str | None


class StoredImportance(Part):
    name: str
    importance: float


class StoredLearned(Part):
    """The model itself is a blob."""

    description: str
    classic_score: float
    features: list[StoredImportance]


class StoredRun(Document):
    protocol: int
    version: str
    metric: MetricName
    score: float
    interval: Interval | None
    fold_scores: list[float]
    details: dict[str, Any]
    settings: StoredSetting
    settings_in_words: str
    fold_settings: list[StoredSetting]
    best_of_grid: StoredBestOfGrid
    grid_size: int
    sample: int | None
    ensemble: StoredEnsemble | None
    learned: StoredLearned | None = None
    notes: list[str]
    variants: list[StoredVariant] = []
    seconds: float = 0.0
    """Wall time from the first shard to the result."""

    @property
    def model_in_words(self) -> str:
        return self.learned.description if self.learned else self.settings_in_words
