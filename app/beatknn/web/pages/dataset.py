"""A dataset's page, for the site and as one file, and its forms."""

from base64 import b64encode
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Annotated, Any

from cachetools import LRUCache, cached
from fastapi import APIRouter, Depends, Response
from markupsafe import Markup
from starlette.concurrency import run_in_threadpool

from beatknn.charts.canvas import darken, render
from beatknn.complexity import MEASURES
from beatknn.errors import InputError
from beatknn.ingest import TOOLS, lines_for
from beatknn.job_status import ACTIVE
from beatknn.knn.grid.reduction import REDUCTIONS
from beatknn.knn.grid.trade_off import SEARCHES
from beatknn.knn.grid.validation import grid_metric
from beatknn.knn.protocols import NEWEST
from beatknn.metrics import METRICS, MetricName
from beatknn.services import datasets, downloads, runs
from beatknn.services.access import Viewer
from beatknn.services.boards import dataset_changes, leaderboards, submissions
from beatknn.services.context import Service
from beatknn.services.datasets import suites
from beatknn.services.runs import complexity, grids, learning_curves, predicting, uploads
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import SubmissionOptions, SuiteChoice
from beatknn.services.schemas.datasets import CopyRequest, DatasetChange, DatasetView
from beatknn.services.schemas.runs import PageRequest, RunRequest
from beatknn.spreadsheet import csv_text
from beatknn.web.dependencies import Call, Caller, OpenFileResponse
from beatknn.web.exports import drawings, paragraph
from beatknn.web.forms import PageNumber, Posted, Typed, done, require_confirmation
from beatknn.web.links import links
from beatknn.web.pages.formats import Scale
from beatknn.web.pages.rendering import STATIC, Pager, address, render_page, templates

BOARD_SIZE = 50
_TOP_OF_THE_BOARD = Paging(limit=BOARD_SIZE)
_RECENT_RUNS = Paging(limit=10)


@cached(LRUCache(1024), key=lambda _service, _viewer, run_id, _metric: run_id, lock=Lock())
def _gains_by_option(service: Service, viewer: Viewer, run_id: str, metric: MetricName) -> list[grids.OptionGain]:
    """A result never changes. The caller has found that the viewer may see this run."""
    return grids.gains_by_option(downloads.grid_of(service, viewer, run_id), grid_metric(metric))


def dataset_context(service: Service, viewer: Viewer, dataset_id: str, board_page: int = 1) -> dict[str, Any]:
    """Each job is read before what its end changes, so a page that shows no job at work is complete."""
    dataset, pager = datasets.get_dataset(service, viewer, dataset_id), Pager("page", board_page, BOARD_SIZE)
    upgrade = None
    if dataset.protocol < NEWEST.number:
        upgrade = runs.baseline_under(service, viewer, dataset_id, NEWEST.number)
        dataset = datasets.get_dataset(service, viewer, dataset_id)
    run = runs.get_run(service, viewer, dataset.baseline.id) if dataset.baseline else None
    result = run.result if run else None
    board = leaderboards.dataset_board(service, viewer, dataset_id, pager.paging)
    top = board if board_page == 1 else leaderboards.dataset_board(service, viewer, dataset_id, _TOP_OF_THE_BOARD)
    measured = complexity.peek_complexity(service, viewer, dataset_id)
    curve = learning_curves.peek_curve(service, viewer, dataset_id)
    experiments = runs.list_runs(service, viewer, dataset_id, _RECENT_RUNS, baselines=False).items
    return {
        "dataset": dataset,
        "run": run,
        "result": result,
        "upgrade": upgrade,
        "newest_protocol": NEWEST.number,
        "rows_header": csv_text([[feature.name for feature in dataset.features]]),
        "lines_by_tool": {
            tool: lines_for(tool, classification=dataset.task == "classification", forward=dataset.folding == "time")
            for tool in TOOLS
        },
        "board": board,
        "top_of_board": top,
        "board_pager": pager,
        "scale": Scale.around(entry for entry in board.entries if entry.rank),
        "gains_by_option": _gains_by_option(service, viewer, run.id, dataset.metric) if run and result else [],
        "curve": curve,
        "measured": measured,
        "measures": MEASURES,
        "experiments": experiments,
        "reductions": REDUCTIONS,
        "searches": SEARCHES,
        "paragraph": result and paragraph.of_baseline(dataset, result),
        "working": any(
            job and job.status in ACTIVE for job in (run, upgrade, curve, measured, *experiments, *board.pending)
        ),
    }


# A dataset's page as one file that needs no server.


@dataclass(frozen=True)
class _Report:
    service: Service
    viewer: Viewer

    @property
    def styles(self) -> Markup:
        return Markup((STATIC / "site.css").read_text(encoding="utf-8"))

    def chart(self, path: str) -> list[str]:
        """The chart at this address as data URIs: light, then dark."""
        _, subjects, subject_id, _, name = path.split("/")
        svg = render(drawings.OF_A_SUBJECT[subjects][name](self.service, self.viewer, subject_id)())
        return [f"data:image/svg+xml;base64,{b64encode(content).decode()}" for content in (svg, darken(svg))]


def dataset_report(service: Service, viewer: Viewer, dataset_id: str) -> str:
    context = dataset_context(service, viewer, dataset_id)
    return templates.get_template("dataset/page.html").render(context, report=_Report(service, viewer))


# The routes of the page and its forms.


router = APIRouter()


def _visible(call: Call, dataset_id: str) -> DatasetView:
    return datasets.get_dataset(call.service, call.viewer, dataset_id)


Dataset = Annotated[DatasetView, Depends(_visible)]


@router.get("/datasets/{dataset_id}")
def dataset_page(call: Call, dataset_id: str, page: PageNumber = 1) -> Response:
    context = dataset_context(call.service, call.viewer, dataset_id, page)
    return render_page(call.request, "dataset/page.html", **context)


@router.post("/datasets/{dataset_id}/submissions")
async def submit_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    options = form.parse(SubmissionOptions)
    if "%" in form["score"] and METRICS[dataset.metric].bounds != (0, 1):
        raise InputError(f"{METRICS[dataset.metric].title} is not a percentage. Give the number alone.", field="score")
    send = partial(submissions.submit, call.service, call.viewer, dataset.id, options)
    submission, is_new = await (call.with_content(form.file, send) if form.file else run_in_threadpool(send, None))
    notice = "Your attempt is stored." if is_new else "You had sent this before, so it is not a new attempt."
    return done(links(submission)["page"], submission.notice or notice)


@router.post("/datasets/{dataset_id}/start")
def start_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    runs.start_run(call.service, call.viewer, dataset.id, form.parse(RunRequest))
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
    require_confirmation(form, "deleting")
    dataset_changes.delete_dataset(call.service, call.viewer, dataset.id)
    return done("/", f"{dataset.name} is deleted.")


# The form that predicts new rows, and the page that explains its answers.


@router.post("/runs/{run_id}/predict")
async def predict_from_page(call: Call, run_id: str, form: Posted) -> Response:
    run = await run_in_threadpool(runs.get_run, call.service, call.viewer, run_id)
    dataset = await run_in_threadpool(datasets.get_dataset, call.service, call.viewer, run.dataset_id)
    answer = partial(_answer, call, run_id, dataset, form)
    header = csv_text([[feature.name for feature in dataset.features]])
    has_typed_rows = form["rows"].strip() not in ("", header.strip())
    if form.file and has_typed_rows and form["latest"] != "file":
        raise InputError("There is a file, and there are typed rows. Remove one of the two.", field="rows")
    if form.file:
        return await call.with_content(form.file, answer)
    if not has_typed_rows:
        raise InputError("Choose a file, or type some rows.", field="rows")
    return await run_in_threadpool(answer, form["rows"].encode())


def _answer(call: Caller, run_id: str, dataset: DatasetView, form: Typed, content: bytes) -> Response:
    request = form.parse(PageRequest)
    if form["download"]:
        file = predicting.predict(call.service, call.viewer, run_id, content, request)
        return OpenFileResponse(file, "text/csv", "predictions.csv")
    return render_page(
        call.request,
        "dataset/predicted.html",
        dataset=dataset,
        source=form.file.filename if form.file else None,
        coverage=request.coverage,
        shown=predicting.predict_for_page(call.service, call.viewer, run_id, content, request),
    )
