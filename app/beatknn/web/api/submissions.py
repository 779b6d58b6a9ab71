"""Submissions and methods."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response, UploadFile
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from beatknn.services import downloads
from beatknn.services.boards import methods, submissions, submitting
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.submissions import (
    MethodChange,
    MethodView,
    SubmissionChange,
    SubmissionOptions,
    SubmissionSummary,
    SubmissionView,
)
from beatknn.web.api.replies import (
    SubmissionItem,
    SubmissionReply,
)
from beatknn.web.dependencies import CSV, MULTIPART, Call, CsvResponse, PagingQuery, Wait
from beatknn.web.links import links

router = APIRouter(tags=["Submissions"])


class SubmissionForm(SubmissionOptions):
    file: UploadFile | None = Field(None, description="Out-of-fold predictions: row_id and prediction.")


class SubmissionQuery(Paging):
    method_id: str | None = None
    mine: bool = False
    hidden: bool = Field(False, description="Only those that an administrator has hidden.")


@router.post(
    "/datasets/{dataset_id}/submissions",
    status_code=201,
    responses={200: {"model": SubmissionReply, "description": "Sent before."}},
    response_model=SubmissionReply,
)
async def submit(
    call: Call,
    dataset_id: str,
    form: Annotated[SubmissionForm, Form(media_type=MULTIPART)],
    response: Response,
) -> SubmissionView:
    """Have a method's predictions scored against k-NN, or record a reported figure."""
    send = partial(submitting.submit, call.service, call.viewer, dataset_id, form)
    submission, is_new = await (call.with_content(form.file, send) if form.file else run_in_threadpool(send, None))
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = links(submission)["self"]
    return submission


@router.get("/datasets/{dataset_id}/submissions", response_model=Page[SubmissionItem])
def list_dataset_submissions(
    call: Call, dataset_id: str, query: Annotated[SubmissionQuery, Query()]
) -> Page[SubmissionSummary]:
    """Every attempt on this dataset, newest first."""
    page = submissions.list_submissions(
        call.service,
        call.viewer,
        query,
        dataset_id=dataset_id,
        method_id=query.method_id,
        mine=query.mine,
        hidden=query.hidden,
    )
    return call.with_next(page, query)


@router.get("/submissions", response_model=Page[SubmissionItem])
def list_submissions(call: Call, query: Annotated[SubmissionQuery, Query()]) -> Page[SubmissionSummary]:
    """Every attempt that you can see, newest first. Yours on withdrawn datasets are here too."""
    page = submissions.list_submissions(
        call.service, call.viewer, query, method_id=query.method_id, mine=query.mine, hidden=query.hidden
    )
    return call.with_next(page, query)


@router.get("/submissions/{submission_id}", response_model=SubmissionReply)
async def get_submission(call: Call, submission_id: str, wait: Wait = 0) -> SubmissionView:
    """The verdict and all behind it. It is queued while the baseline is not done."""
    return await call.waited(lambda: submissions.get_submission(call.service, call.viewer, submission_id), wait)


@router.get("/submissions/{submission_id}/predictions.csv", **CSV)
def download_submission_predictions(call: Call, submission_id: str) -> CsvResponse:
    """The predictions as they were scored."""
    return CsvResponse(downloads.submission_predictions_csv(call.service, call.viewer, submission_id))


@router.patch("/submissions/{submission_id}", response_model=SubmissionReply)
def change_submission(call: Call, submission_id: str, change: SubmissionChange) -> SubmissionView:
    """Hide it from all but its owner, or show it again. Administrators only."""
    return submissions.change_submission(call.service, call.viewer, submission_id, change)


@router.delete("/submissions/{submission_id}", status_code=204)
def delete_submission(call: Call, submission_id: str) -> None:
    """Administrators only: everyone else's attempts are kept."""
    submissions.delete_submission(call.service, call.viewer, submission_id)


@router.get("/methods")
def list_methods(call: Call, paging: PagingQuery) -> Page[MethodView]:
    """Yours, and those on the boards that you can see."""
    return call.with_next(methods.list_methods(call.service, call.viewer, paging), paging)


@router.get("/methods/{method_id}")
def get_method(call: Call, method_id: str) -> MethodView:
    """Its owner, description and links."""
    return methods.get_method(call.service, call.viewer, method_id)


@router.patch("/methods/{method_id}")
def change_method(call: Call, method_id: str, change: MethodChange) -> MethodView:
    """Change its description or links. Its attempts keep their own."""
    return methods.change_method(call.service, call.viewer, method_id, change)


@router.delete("/methods/{method_id}", status_code=204)
def delete_method(call: Call, method_id: str) -> None:
    """Remove it and all its submissions. Administrators only."""
    methods.delete_method(call.service, call.viewer, method_id)
