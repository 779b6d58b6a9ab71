"""The routes of what people take away: charts, tables, the methods paragraph, badges, and a report's archive."""

import hashlib
import pickle
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from cachetools import LRUCache
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from beatknn.charts.canvas import MEDIA_TYPES, Format, darken, render
from beatknn.errors import ConflictError, NotFoundError
from beatknn.metrics import METRICS
from beatknn.services import reports, runs
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.schemas.boards import MeasureQuery, StandingsQuery, SubmissionView
from beatknn.services.schemas.reports import ReportView
from beatknn.settings import MEGABYTE
from beatknn.web.dependencies import Call, Caller
from beatknn.web.exports import drawings, paragraph, sheets
from beatknn.web.exports.report import CHARTS, TEXT_FILES, latex_document
from beatknn.web.exports.tables import Sheet
from beatknn.web.forms import query_as
from beatknn.web.pages import formats
from beatknn.web.pages.dataset import Dataset
from beatknn.web.pages.rendering import origin_of, templates
from beatknn.web.pages.submission import Submission, methods_paragraph

# Charts as SVG and PDF files.

router = APIRouter()

SVG_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
_FORMATS: tuple[Format, ...] = ("svg", "pdf")


class ChartCache:
    """Keyed by what is drawn, which is read afresh for each viewer: nothing is stale, and nothing leaks."""

    def __init__(self) -> None:
        self._files: LRUCache[bytes, bytes] = LRUCache(64 * MEGABYTE, getsizeof=len)
        self._lock = threading.Lock()

    def file(self, drawing: drawings.Drawing, format: Format) -> bytes:
        key = hashlib.sha256(pickle.dumps((drawing, format))).digest()  # never loaded
        with self._lock:
            content = self._files.get(key)
        if content is None:
            content = render(drawing(), format)
            with self._lock:
                self._files[key] = content
        return content


def _add(path: str, chart: drawings.Chart, subject_of: Callable[[Request], Any], format: Format) -> None:
    def draw_chart(call: Call, dark: bool = False) -> Response:
        drawing = chart(call.service, call.viewer, subject_of(call.request))
        content = call.request.app.state.chart_cache.file(drawing, format)
        if format == "pdf":
            return Response(content, media_type=MEDIA_TYPES[format])
        return Response(darken(content) if dark else content, 200, SVG_HEADERS, MEDIA_TYPES[format])

    router.add_api_route(f"{path}.{format}", draw_chart)


def _in_path(name: str) -> Callable[[Request], Any]:
    return lambda request: request.path_params[name]


def _of_report(name: str, service: Service, viewer: Viewer, report_id: str) -> drawings.Drawing:
    drawing = CHARTS[name](reports.get_report(service, viewer, report_id))
    if drawing is None:
        raise NotFoundError("This report has no such chart.")
    return drawing


for _format in _FORMATS:
    _add("/charts/ranks", drawings.ranks, lambda request: query_as(StandingsQuery, request), _format)
    _add("/charts/gains", drawings.gains, lambda request: query_as(MeasureQuery, request), _format)
    for _name in CHARTS:
        _add(f"/reports/{{report_id}}/charts/{_name}", partial(_of_report, _name), _in_path("report_id"), _format)
    for _subjects, _charts in drawings.OF_A_SUBJECT.items():
        _id = f"{_subjects.removesuffix('s')}_id"
        for _name, _chart in _charts.items():
            _add(f"/{_subjects}/{{{_id}}}/charts/{_name}", _chart, _in_path(_id), _format)


# Tables, the methods paragraph, and badges.

_BADGE_COLOURS = {"better": "#13773f", "worse": "#b3261e", "equivalent": "#0b62a4"}


def add_table(path: str, sheet_of: Callable[[Caller], Sheet]) -> None:
    @router.get(f"{path}.csv")
    def table_as_csv(call: Call) -> Response:
        return Response(sheet_of(call).csv(), media_type="text/csv")

    @router.get(f"{path}.tex")
    def table_as_latex(call: Call) -> Response:
        label = "-".join([path.rpartition("/")[2], *(one[:8] for one in call.request.path_params.values())])
        return PlainTextResponse(sheet_of(call).latex(label))


add_table("/leaderboard", sheets.across_datasets)
add_table("/complexity", sheets.by_complexity)
add_table("/datasets/{dataset_id}/leaderboard", sheets.dataset_board)
add_table("/submissions/{submission_id}/folds", sheets.folds)


@router.get("/datasets/{dataset_id}/methods.txt")
def baseline_paragraph(call: Call, dataset: Dataset) -> Response:
    if dataset.baseline is None:
        raise ConflictError("This dataset has no baseline yet.")
    _, result = runs.finished_run(call.service, call.viewer, dataset.baseline.id)
    return PlainTextResponse(paragraph.of_baseline(dataset, result) + "\n")


@router.get("/submissions/{submission_id}/methods.txt")
def comparison_paragraph(call: Call, submission: Submission) -> Response:
    text = methods_paragraph(call, submission)
    if text is None:
        raise ConflictError("This submission has no scored predictions.")
    return PlainTextResponse(text + "\n")


def _badge(subject: str, finding: str, verdict: str | None = None) -> Response:
    colour = _BADGE_COLOURS.get(verdict or "", "#5b6573")
    svg = templates.get_template("badge.svg").render(subject=subject, finding=finding, colour=colour)
    return Response(svg, 200, SVG_HEADERS, "image/svg+xml")


def _finding(submission: SubmissionView) -> tuple[str, str]:
    """The two halves of its badge."""
    if submission.verdict:
        finding = f"{submission.verdict} ({formats.difference(submission.difference, submission.metric)})"
        return "vs tuned k-NN", f"{'implausible: ' if submission.flags else ''}{finding}, {submission.evidence}"
    if submission.scored_on == "public" and submission.score is not None:
        return formats.public_score(submission), METRICS[submission.metric].format(submission.score)
    if submission.is_baseline:
        return "tuned k-NN", formats.score(submission.score, submission.metric)
    return "vs tuned k-NN", "reported, not checked" if submission.evidence == "reported" else submission.status


@router.get("/datasets/{dataset_id}/badge.svg")
def dataset_badge(dataset: Dataset) -> Response:
    baseline = dataset.baseline
    if baseline is None or baseline.score is None:
        return _badge("tuned k-NN", baseline.status if baseline else "not run")
    finding = f"{METRICS[dataset.metric].label} {formats.score(baseline.score, dataset.metric)}"
    rows = dataset.kind.baseline_rows
    return _badge("tuned k-NN", f"{finding} on {rows}" if rows else finding)


@router.get("/submissions/{submission_id}/badge.svg")
def submission_badge(submission: Submission) -> Response:
    """Only an unflagged result that is on a board by itself gets its verdict's colour."""
    subject, finding = _finding(submission)
    states = {
        f"one of {submission.entry_seeds} seeds": submission.entry_seeds > 1,
        "superseded": submission.superseded,
        "hidden": submission.hidden,
        "dataset withdrawn": submission.withdrawn,
    }
    finding = ", ".join([finding, *(state for state, holds in states.items() if holds)])
    counts = submission.latest and submission.entry_seeds == 1 and not submission.flags
    return _badge(subject, finding, submission.verdict if counts else None)


# A report's archive: what was frozen with it, and all its exports.


class ZipResponse(StreamingResponse):
    media_type = "application/zip"


def archive_of(call: Caller, report: ReportView) -> ZipResponse:
    """It is put together on disk, one file at a time."""
    frozen = reports.frozen_files(call.service, call.viewer, report.id)  # a large one waits its turn here

    def chunks() -> Iterator[bytes]:
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in chain(_exports(call, report), frozen):
                    entry = zipfile.ZipInfo(name, report.created_at.timetuple()[:6])
                    entry.external_attr = 0o644 << 16
                    archive.writestr(
                        entry, content, zipfile.ZIP_STORED if name.endswith(".npz") else zipfile.ZIP_DEFLATED
                    )
            file.seek(0)
            while chunk := file.read(MEGABYTE):
                yield chunk

    return ZipResponse(chunks(), headers={"Content-Disposition": f'attachment; filename="report-{report.id[:8]}.zip"'})


def _exports(call: Caller, report: ReportView) -> Iterator[tuple[str, str | bytes]]:
    yield "report.json", report.model_dump_json(indent=1, exclude={"editable"})
    yield "report.tex", latex_document(report)
    for name, chart in CHARTS.items():
        if drawing := chart(report):
            yield f"{name}.pdf", call.request.app.state.chart_cache.file(drawing, "pdf")
    for name, write in TEXT_FILES.items():
        if text := write(report, origin_of(call.request)):
            yield name, text
