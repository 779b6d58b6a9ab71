"""The services' views with their links added. A route names one of these as its `response_model`."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field, computed_field, model_validator

from beatknn.services.schemas.accounts import PasswordLink
from beatknn.services.schemas.datasets import DatasetSummary, DatasetView
from beatknn.services.schemas.leaderboards import Board, Entry
from beatknn.services.schemas.runs import RunResult, RunView, VariantResult
from beatknn.services.schemas.submissions import ComparisonView, GateView, SubmissionSummary, SubmissionView
from beatknn.web.links import links, reduced_set_link


class Linked(BaseModel):
    @computed_field  # type: ignore[prop-decorator]
    @property
    def links(self) -> dict[str, str]:
        return links(self)


class DatasetItem(DatasetSummary, Linked):
    pass


class DatasetReply(DatasetView, Linked):
    pass


class SubmissionItem(SubmissionSummary, Linked):
    pass


class SubmissionReply(SubmissionView, Linked):
    pass


class ComparisonReply(ComparisonView, Linked):
    pass


class GateReply(GateView, Linked):
    pass


class PasswordLinkReply(PasswordLink, Linked):
    pass


class EntryItem(Entry, Linked):
    pass


class BoardReply(Board):
    entries: Sequence[EntryItem] = Field(description=Board.model_fields["entries"].description)
    pending: Sequence[SubmissionItem] = Field(description=Board.model_fields["pending"].description)


class VariantItem(VariantResult):
    model_config = {"json_schema_serialization_defaults_required": True, "frozen": False}

    download: str | None = Field(None, description="The rows kept when it is fitted on all rows.")


class RunResultReply(RunResult):
    variants: Sequence[VariantItem] = []


class RunReply(RunView, Linked):
    result: RunResultReply | None

    @model_validator(mode="after")
    def link_reduced_sets(self) -> Self:
        for variant in self.result.variants if self.result else ():
            variant.download = reduced_set_link(self, variant)
        return self
