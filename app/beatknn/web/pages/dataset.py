"""A dataset's page, and its forms."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from starlette.concurrency import run_in_threadpool

from beatknn.errors import InputError, NotFoundError
from beatknn.services.complexity import complexity
from beatknn.services.datasets import datasets, suites
from beatknn.services.runs import runs
from beatknn.services.schemas.datasets import DatasetChange, DatasetView
from beatknn.services.schemas.leaderboards import SuiteRequest
from beatknn.services.schemas.runs import RunRequest
from beatknn.services.schemas.submissions import SubmissionOptions
from beatknn.services.submissions import submitting
from beatknn.web.dependencies import Call
from beatknn.web.links import links
from beatknn.web.pages.dataset_view import dataset_context
from beatknn.web.pages.inputs import BLANK, REFUSALS, PageNumber, Posted, see
from beatknn.web.pages.rendering import address, refusal
from beatknn.web.pages.rendering import page as render

router = APIRouter()


def _visible(call: Call, dataset_id: str) -> DatasetView:
    return datasets.get_dataset(call.service, call.viewer, dataset_id)


Dataset = Annotated[DatasetView, Depends(_visible)]


@router.get("/datasets/{dataset_id}")
def dataset_page(call: Call, dataset_id: str, page: PageNumber = 1) -> Response:
    context = dataset_context(call.service, call.viewer, dataset_id, page)
    return render(call.request, "dataset/page.html", typed=BLANK, **context)


@router.post("/datasets/{dataset_id}/submissions")
async def submit_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    try:
        options = form.parse(SubmissionOptions, links=form.all("links") or None)
        send = partial(submitting.submit, call.service, call.viewer, dataset.id, options)
        submission, _ = await (call.with_content(form.file, send) if form.file else run_in_threadpool(send, None))
    except REFUSALS as error:
        return refusal(call.request, error, "dataset/resubmit.html", dataset=dataset, typed=form)
    return see(links(submission)["page"])


@router.post("/datasets/{dataset_id}/start")
def start_from_page(call: Call, dataset: Dataset, _form: Posted) -> Response:
    runs.start_run(call.service, call.viewer, dataset.id, runs.BASELINE_REQUEST)
    return see(links(dataset)["page"])


@router.post("/datasets/{dataset_id}/measure")
def measure_from_page(call: Call, dataset: Dataset, _form: Posted) -> Response:
    complexity.get_complexity(call.service, call.viewer, dataset.id, retry=True)
    return see(f"{links(dataset)['page']}#complexity")


@router.post("/datasets/{dataset_id}/cheapen")
def try_variants_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    request = RunRequest(reduce=form.all("reduce") or None, search=form.all("search") or None)
    if not request.asks_variants:
        raise InputError("Tick at least one selection or search.")
    runs.start_run(call.service, call.viewer, dataset.id, request)
    return see(f"{links(dataset)['page']}#experiments")


@router.post("/runs/{run_id}/cancel")
def cancel_from_page(call: Call, run_id: str, _form: Posted) -> Response:
    run = runs.cancel_run(call.service, call.viewer, run_id)
    return see(f"/datasets/{run.dataset_id}{'' if run.baseline else '#experiments'}")


@router.post("/datasets/{dataset_id}/suite")
def add_to_suite_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    suite = SuiteRequest(name=form["name"].strip(), datasets=[dataset.id])
    try:
        known = suites.get_suite(call.service, call.viewer, suite.name)
    except NotFoundError:
        suites.save_suite(call.service, call.viewer, suite.name, suite, replace=False)
    else:
        suite = SuiteRequest(name=known.name, description=known.description, datasets=[*known.datasets, dataset.id])
        suites.save_suite(call.service, call.viewer, suite.name, suite, replace=True)
    return see(address("/", suite=suite.name))


@router.post("/datasets/{dataset_id}/change")
def change_dataset_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    datasets.change_dataset(call.service, call.viewer, dataset.id, form.parse(DatasetChange))
    return see(links(dataset)["page"])


@router.post("/datasets/{dataset_id}/delete")
def delete_dataset_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    if not form["sure"]:
        raise InputError("Tick the box to confirm: deleting cannot be undone.")
    datasets.delete_dataset(call.service, call.viewer, dataset.id)
    return see("/")
