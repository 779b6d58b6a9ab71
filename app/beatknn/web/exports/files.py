"""What people take away: tables as CSV and LaTeX, the methods paragraph, and badges."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from beatknn.charts.names import metric_name
from beatknn.errors import ConflictError
from beatknn.metrics import METRICS
from beatknn.services.runs import runs
from beatknn.services.schemas.submissions import SubmissionView
from beatknn.web.dependencies import Call, Caller
from beatknn.web.exports import paragraph, sheets
from beatknn.web.exports.charts import SVG_HEADERS
from beatknn.web.exports.tables import Sheet
from beatknn.web.pages import formats
from beatknn.web.pages.dataset import Dataset
from beatknn.web.pages.rendering import templates
from beatknn.web.pages.submission import Submission, methods_paragraph

router = APIRouter()

_BADGE_COLOURS = {"better": "#13773f", "worse": "#b3261e", "equivalent": "#0b62a4"}


def add_table(path: str, sheet_of: Callable[[Caller], Sheet]) -> None:
    @router.get(f"{path}.csv")
    def table_as_csv(call: Call) -> Response:
        return Response(sheet_of(call).csv(), media_type="text/csv")

    @router.get(f"{path}.tex")
    def table_as_latex(call: Call) -> Response:
        return PlainTextResponse(sheet_of(call).latex())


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
    finding = f"{metric_name(dataset.metric)} {formats.score(baseline.score, dataset.metric)}"
    return _badge("tuned k-NN", f"{finding} on the training rows" if dataset.sealed else finding)


@router.get("/submissions/{submission_id}/badge.svg")
def submission_badge(submission: Submission) -> Response:
    """Only an unflagged result that is on a board gets its verdict's colour."""
    subject, finding = _finding(submission)
    states = {
        "superseded": submission.superseded,
        "hidden": submission.hidden,
        "dataset withdrawn": submission.withdrawn,
    }
    finding = ", ".join([finding, *(state for state, holds in states.items() if holds)])
    return _badge(subject, finding, submission.verdict if submission.latest and not submission.flags else None)
