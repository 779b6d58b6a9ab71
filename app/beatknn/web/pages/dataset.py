"""A dataset's page, and its forms."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from starlette.concurrency import run_in_threadpool

from beatknn.errors import InputError
from beatknn.metrics import METRICS
from beatknn.services.boards import dataset_changes, submitting
from beatknn.services.datasets import datasets, suites
from beatknn.services.runs import complexity, learning_curves, runs, upgrading, uploads
from beatknn.services.schemas.datasets import CopyRequest, DatasetChange, DatasetView
from beatknn.services.schemas.leaderboards import SuiteChoice
from beatknn.services.schemas.runs import RunRequest
from beatknn.services.schemas.submissions import SubmissionOptions
from beatknn.web.dependencies import Call
from beatknn.web.links import links
from beatknn.web.pages.dataset_view import dataset_context
from beatknn.web.pages.inputs import PageNumber, Posted, done
from beatknn.web.pages.rendering import address
from beatknn.web.pages.rendering import page as render

router = APIRouter()


def _visible(call: Call, dataset_id: str) -> DatasetView:
    return datasets.get_dataset(call.service, call.viewer, dataset_id)


Dataset = Annotated[DatasetView, Depends(_visible)]


@router.get("/datasets/{dataset_id}")
def dataset_page(call: Call, dataset_id: str, page: PageNumber = 1) -> Response:
    context = dataset_context(call.service, call.viewer, dataset_id, page)
    return render(call.request, "dataset/page.html", **context)


@router.post("/datasets/{dataset_id}/submissions")
async def submit_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    options = form.parse(SubmissionOptions)
    if "%" in form["score"] and METRICS[dataset.metric].bounds != (0, 1):
        raise InputError(f"{METRICS[dataset.metric].title} is not a percentage. Give the number alone.", field="score")
    send = partial(submitting.submit, call.service, call.viewer, dataset.id, options)
    submission, is_new = await (call.with_content(form.file, send) if form.file else run_in_threadpool(send, None))
    notice = "Your attempt is stored." if is_new else "You had sent this before, so it is not a new attempt."
    return done(links(submission)["page"], submission.notice or notice)


@router.post("/datasets/{dataset_id}/start")
def start_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    upgrading.start_run(call.service, call.viewer, dataset.id, form.parse(RunRequest))
    return done(links(dataset)["page"], "Tuning has begun.")


@router.post("/datasets/{dataset_id}/copies")
def copy_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    copy, is_new = uploads.copy_dataset(call.service, call.viewer, dataset.id, form.parse(CopyRequest))
    notice = f"This is the new copy. {dataset.name} stays as it was." if is_new else "You had made this copy before."
    return done(links(copy)["page"], notice)


@router.post("/datasets/{dataset_id}/measure")
def measure_from_page(call: Call, dataset: Dataset, _form: Posted) -> Response:
    complexity.get_complexity(call.service, call.viewer, dataset.id, retry=True)
    return done(f"{links(dataset)['page']}#complexity", "Measuring has begun.")


@router.post("/datasets/{dataset_id}/learning-curve")
def start_learning_curve_from_page(call: Call, dataset: Dataset, _form: Posted) -> Response:
    learning_curves.start_curve(call.service, call.viewer, dataset.id)
    return done(f"{links(dataset)['page']}#learning-curve", "The learning curve is being drawn.")


@router.post("/datasets/{dataset_id}/cheapen")
def try_variants_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    request = RunRequest(reduce=form.all("reduce") or None, search=form.all("search") or None)
    if not request.asks_variants:
        raise InputError("Tick at least one selection or search.")
    runs.start_run(call.service, call.viewer, dataset.id, request)
    return done(f"{links(dataset)['page']}#experiments", "The run has begun.")


@router.post("/runs/{run_id}/cancel")
def cancel_from_page(call: Call, run_id: str, _form: Posted) -> Response:
    run = runs.cancel_run(call.service, call.viewer, run_id)
    return done(f"/datasets/{run.dataset_id}{'' if run.baseline else '#experiments'}", "The run is cancelled.")


@router.post("/datasets/{dataset_id}/suite")
def add_to_suite_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    name = form.parse(SuiteChoice).suite
    suites.add_to_suite(call.service, call.viewer, name, dataset.id)
    return done(address("/", suite=name), f"{dataset.name} is now in the suite {name}.")


@router.post("/datasets/{dataset_id}/change")
def change_dataset_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    change = form.changes(DatasetChange)
    dataset_changes.change_dataset(call.service, call.viewer, dataset.id, change)
    seen_by = {True: " The dataset is now public.", False: " The dataset is now private.", None: ""}[change.public]
    return done(links(dataset)["page"], f"Saved.{seen_by}" if change.model_fields_set else "Nothing was changed.")


@router.post("/datasets/{dataset_id}/delete")
def delete_dataset_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    if not form["sure"]:
        raise InputError("Tick the box to confirm: deleting cannot be undone.", field="sure")
    dataset_changes.delete_dataset(call.service, call.viewer, dataset.id)
    return done("/", f"{dataset.name} is deleted.")
