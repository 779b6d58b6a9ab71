"""What people take away: tables as CSV and LaTeX, the methods paragraph, and badges."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from beatknn.charts.names import metric_name
from beatknn.errors import ConflictError
from beatknn.metrics import METRICS
from beatknn.services.complexity import gains
from beatknn.services.datasets import datasets
from beatknn.services.leaderboards import leaderboards
from beatknn.services.leaderboards.standings import standings
from beatknn.services.runs import runs
from beatknn.services.schemas.common import Paging
from beatknn.services.schemas.complexity import MeasureQuery
from beatknn.services.schemas.leaderboards import StandingsQuery
from beatknn.services.submissions import submissions
from beatknn.web.dependencies import Call, Caller
from beatknn.web.exports import paragraph
from beatknn.web.exports.charts import SVG_HEADERS
from beatknn.web.exports.tables import Heading, Sheet
from beatknn.web.pages import formats
from beatknn.web.pages.dataset import Dataset
from beatknn.web.pages.inputs import query_as
from beatknn.web.pages.rendering import templates
from beatknn.web.pages.submission import Submission, methods_paragraph

router = APIRouter()

_WHOLE_BOARD = Paging.model_construct(limit=100_000, offset=0)
_BADGE_COLOURS = {"better": "#13773f", "worse": "#b3261e", "equivalent": "#0b62a4"}


def _board(call: Caller) -> Sheet:
    dataset = datasets.get_dataset(call.service, call.viewer, call.request.path_params["dataset_id"])
    board, metric = (
        leaderboards.dataset_board(call.service, call.viewer, dataset.id, _WHOLE_BOARD),
        dataset.metric,
    )
    change = partial(formats.difference, metric=metric)
    return Sheet(
        f"{formats.sentence(metric_name(metric))} on {dataset.name}, by {formats.validation(dataset)}. "
        f"Differences from tuned k-NN{', in points,' if METRICS[metric].percent else ''} favour the method "
        "when positive; low and high are the ends of the 95% interval. Reported scores are not checked.",
        [
            Heading("rank", "Rank", str),
            Heading("method", "Method"),
            Heading("evidence", "Evidence"),
            Heading("score", "Score", partial(formats.score, metric=metric)),
            Heading("difference", "Difference", change),
            Heading("interval_low", "Low", change),
            Heading("interval_high", "High", change),
            Heading("p_value", "p", formats.p_value),
            Heading("verdict", "Verdict"),
            Heading("attempts", "Attempts", str),
        ],
        [
            (
                e.rank,
                e.method,
                e.evidence,
                e.score,
                e.difference,
                *(e.interval or (None, None)),
                e.p_value,
                e.verdict,
                e.attempts,
            )
            for e in board.entries
        ],
    )


def _standings(call: Caller) -> Sheet:
    found = standings(call.service, call.viewer, query_as(StandingsQuery, call.request))
    headings = [
        Heading("rank", "Rank", str),
        Heading("method", "Method"),
        Heading("datasets", "Datasets", str),
        Heading("mean_rank", "Mean rank", "{:.2f}".format),
        Heading("mean_gain", "Mean gain", formats.points),
        Heading("wins", "Wins", str),
        Heading("ties", "Ties", str),
        Heading("losses", "Losses", str),
        Heading("p_holm", "Holm's p", formats.p_value),
        Heading("verdict", "Verdict"),
    ]
    return Sheet(
        f"Methods against tuned k-NN on {found.datasets} datasets{f' of {found.suite}' if found.suite else ''}, "
        "by Wilcoxon's signed-rank test with Holm's correction. Only a method with every dataset is ranked.",
        headings,
        [[getattr(entry, heading.name) for heading in headings] for entry in found.entries + found.unranked],
    )


def _ranking(call: Caller) -> Sheet:
    found = gains.rank_by_measure(call.service, call.viewer, query_as(MeasureQuery, call.request))
    gain = [Heading("gain", f"Gain of {found.method}", formats.points)] if found.method else []
    headings = [
        Heading("rank", "Rank", str),
        Heading("name", "Dataset"),
        Heading("value", "Value", formats.number),
        *gain,
    ]
    return Sheet(
        f"Datasets from easiest to hardest by {found.measure}: {found.title}. {found.warning or ''}".strip(),
        headings,
        [[getattr(entry, heading.name) for heading in headings] for entry in found.entries],
    )


def _folds(call: Caller) -> Sheet:
    found = submissions.get_submission(call.service, call.viewer, call.request.path_params["submission_id"])
    if not found.baseline_fold_scores:
        raise ConflictError("This submission has no folds to compare.")
    score, change = (partial(shown, metric=found.metric) for shown in (formats.score, formats.difference))
    columns = found.fold_scores, found.baseline_fold_scores, found.fold_differences
    return Sheet(
        f"{formats.sentence(metric_name(found.metric))} of {found.method} and tuned k-NN on {found.dataset_name}.",
        [
            Heading("fold", "Fold", str),
            Heading("score", found.method, score),
            Heading("baseline_score", "Tuned k-NN", score),
            Heading("difference", "Difference", change),
        ],
        [(fold, *figures) for fold, figures in enumerate(zip(*columns, strict=True))],
    )


def _add_table(path: str, sheet_of: Callable[[Caller], Sheet]) -> None:
    @router.get(f"{path}.csv")
    def table_as_csv(call: Call) -> Response:
        return Response(sheet_of(call).csv(), media_type="text/csv")

    @router.get(f"{path}.tex")
    def table_as_latex(call: Call) -> Response:
        return PlainTextResponse(sheet_of(call).latex())


_add_table("/leaderboard", _standings)
_add_table("/complexity", _ranking)
_add_table("/datasets/{dataset_id}/leaderboard", _board)
_add_table("/submissions/{submission_id}/folds", _folds)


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


@router.get("/datasets/{dataset_id}/badge.svg")
def dataset_badge(dataset: Dataset) -> Response:
    baseline = dataset.baseline
    if baseline is None or baseline.score is None:
        return _badge("tuned k-NN", baseline.status if baseline else "not run")
    return _badge("tuned k-NN", f"{metric_name(dataset.metric)} {formats.score(baseline.score, dataset.metric)}")


@router.get("/submissions/{submission_id}/badge.svg")
def submission_badge(submission: Submission) -> Response:
    if submission.verdict:
        change = formats.difference(submission.difference, submission.metric)
        return _badge("vs tuned k-NN", f"{submission.verdict} ({change})", submission.verdict)
    if submission.is_baseline:
        return _badge("tuned k-NN", formats.score(submission.score, submission.metric))
    return _badge("vs tuned k-NN", "reported, not checked" if submission.evidence == "reported" else submission.status)
