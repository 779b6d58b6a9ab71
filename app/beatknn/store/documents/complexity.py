"""A dataset's complexity measures."""

from typing import Any

from pydantic import ConfigDict

from beatknn.store.documents.base import Document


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
