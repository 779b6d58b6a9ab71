"""The addresses of what the services return. The API's replies and the pages both take them from here."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Self
from urllib.parse import urlencode

from pydantic import BaseModel, Field, computed_field, model_validator

from beatknn.services.schemas.accounts import PasswordLink
from beatknn.services.schemas.boards import Board, ComparisonView, Entry, GateView, SubmissionSummary, SubmissionView
from beatknn.services.schemas.datasets import DatasetSummary, DatasetView
from beatknn.services.schemas.reports import ReportSummary
from beatknn.services.schemas.runs import RunResult, RunView, VariantResult

API = "/api/v1"


@singledispatch
def links(subject: object) -> dict[str, str]:
    """Paths by name: `self` is the subject in the API, and `page` in the browser."""
    raise TypeError(f"A {type(subject).__name__} has no links.")


@links.register
def _of_dataset(dataset: DatasetSummary) -> dict[str, str]:
    path = f"{API}/datasets/{dataset.id}"
    code = isinstance(dataset, DatasetView) and dataset.join_code
    return {
        "self": path,
        "page": f"/datasets/{dataset.id}",
        "data": f"{path}/data.csv",
        "folds": f"{path}/folds.csv",
        "complexity": f"{path}/complexity",
        "learning_curve": f"{path}/learning-curve",
        "leaderboard": f"{path}/leaderboard",
        **({"join": f"/datasets/{dataset.id}/join#code={code}"} if code else {}),
    }


@links.register
def _of_run(run: RunView) -> dict[str, str]:
    path = f"{API}/runs/{run.id}"
    curves = {"features": f"{path}/features.csv"} if run.result and run.result.features else {}
    files = {"grid": f"{path}/grid.csv", "predictions": f"{path}/predictions.csv", "model": f"{path}/model.npz"}
    return {"self": path, **files, **curves}


@links.register
def _of_submission(submission: SubmissionSummary) -> dict[str, str]:
    return submission_links(submission.id)


@links.register
def _of_gate(gate: GateView) -> dict[str, str]:
    return submission_links(gate.submission_id)


@links.register
def _of_report(report: ReportSummary) -> dict[str, str]:
    path, page = f"{API}/reports/{report.id}", f"/reports/{report.id}"
    files = {"table": "table.tex", "pairs": "pairs.tex", "methods": "methods.tex", "citation": "citation.bib"}
    exports = {name: f"{page}/{file}" for name, file in (files | {"diagram": "charts/ranks.pdf"}).items()}
    return {"self": path, "page": page, "archive": f"{path}/archive.zip", **exports}


@links.register
def _of_comparison(comparison: ComparisonView) -> dict[str, str]:
    asked = urlencode({"against": comparison.against_id, "metric": comparison.metric, "margin": comparison.margin})
    submission = submission_links(comparison.submission_id)
    return {
        "self": f"{submission['comparison']}?{asked}",
        "page": f"{submission['page']}?{asked}#compare",
        "terms": f"{submission['comparison']}/terms.csv?{asked}",
    }


@links.register
def _of_password_link(link: PasswordLink) -> dict[str, str]:
    """A browser sends nothing that follows #, so no log gets the code."""
    return {"page": f"/recover#{urlencode({'name': link.name, 'code': link.code})}"}


def submission_links(submission_id: str) -> dict[str, str]:
    path = f"{API}/submissions/{submission_id}"
    return {
        "self": path,
        "page": f"/submissions/{submission_id}",
        "gate": f"{path}/gate",
        "comparison": f"{path}/comparison",
    }


def reduced_set_link(run: RunView, variant: VariantResult) -> str | None:
    return f"{API}/runs/{run.id}/reduced/{variant.name}.csv" if variant.has_reduced_set else None


# The services' views with their links added. An API route names one of these as its `response_model`.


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
