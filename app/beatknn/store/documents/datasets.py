"""How a dataset's file was read."""

from typing import Literal

from beatknn.store.documents.base import Document, Part
from beatknn.table import Folding


class StoredFeature(Part):
    name: str
    kind: Literal["numeric", "nominal"]
    missing: int
    levels: tuple[str, ...]
    unit: str = ""


class StoredClass(Part):
    label: str
    rows: int


class StoredDropped(Part):
    name: str
    reason: str


class StoredReading(Document):
    features: list[StoredFeature]
    classes: list[StoredClass] | None
    dropped: list[StoredDropped]
    notes: tuple[str, ...]
    columns: tuple[str, ...]
    missing_markers: tuple[str, ...] | None
    folding: Folding
    grouped: bool
    target_unit: str = ""
    positive: str | None = None
    """A label of `classes`; see `Problem.positive_class`."""


class StoredSealing(Document):
    """Of a dataset with a sealed test set."""

    public_rows: int
    private_rows: int
    training_folds: int
    sha256: str
    """Of the file, which holds the targets. Like `notes`, it is for the owner alone until they are revealed."""
    notes: tuple[str, ...]
    """The reader's. They count and quote test targets, and name the lines that test rows are on."""
