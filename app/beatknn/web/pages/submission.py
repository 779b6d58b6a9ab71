"""A submission's page, and what an administrator may do there."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from beatknn.errors import ConflictError
from beatknn.metrics import METRICS, metrics_for
from beatknn.services import datasets, runs
from beatknn.services.boards import comparisons, submissions
from beatknn.services.boards.methods import told_apart
from beatknn.services.jobs import retrying
from beatknn.services.schemas.boards import (
    ComparisonQuery,
    SubmissionChange,
    SubmissionQuery,
    SubmissionSummary,
    SubmissionView,
)
from beatknn.web.dependencies import Call, Caller
from beatknn.web.exports import paragraph
from beatknn.web.forms import Asked, Posted, Typed, done, require_confirmation, typed_margin
from beatknn.web.links import links
from beatknn.web.pages import formats
from beatknn.web.pages.formats import Scale
from beatknn.web.pages.rendering import render_page

# What the submission page's "Compare" form offers, and what it found.

_NEWEST_RIVALS = SubmissionQuery(limit=200)


def _which_attempt(attempt: SubmissionSummary) -> str:
    seed = "" if attempt.seed is None or attempt.attempts == 1 else f", seed {attempt.seed}"
    return seed if attempt.latest else f"{seed}, sent {formats.moment(attempt.created_at)}"


def comparison_context(call: Caller, submission: SubmissionView, form: Typed) -> dict[str, Any]:
    """`rivals` is empty where there is nothing to compare: no predictions, or sealed targets."""
    hides_targets = submission.scored_on is not None and submission.details is None
    lacking = submission.evidence == "reported" or (submission.evidence == "server" and submission.score is None)
    if hides_targets or lacking or not submission.dataset_id:
        return {"rivals": []}
    listed = submissions.list_submissions(call.service, call.viewer, _NEWEST_RIVALS, submission.dataset_id)
    attempts = sorted(listed.items, key=lambda other: (not other.latest, other.method.casefold()))
    rivals = [
        (other.id, label + _which_attempt(other))
        for other, label in zip(attempts, told_apart([(one.method, one.owner) for one in attempts]), strict=True)
        if other.id != submission.id
        and not other.is_baseline
        and other.evidence != "reported"
        and (other.evidence != "server" or other.score is not None)
    ]
    declared = METRICS[submission.metric]
    margin = typed_margin(form["margin"], in_points=METRICS.get(form["metric"], declared).percent)
    asked = form.parse(ComparisonQuery, **{"margin": margin} if margin else {})
    others = [(metric.name, metric.title) for metric in metrics_for(declared.task) if metric is not declared]
    found = None
    if asked.model_fields_set:
        found = comparisons.compare_submissions(call.service, call.viewer, submission.id, asked)
    return {
        "rivals": [("", "Tuned k-NN"), *rivals],
        "metric_choices": [(declared.name, f"{declared.title} (declared)"), *others],
        "in_points": [metric.label for metric in metrics_for(declared.task) if metric.percent],
        "asked": asked,
        "comparison": found,
        "comparison_scale": found and Scale.around([found]),
    }


# A submission's page, and what an administrator may do there.

router = APIRouter(prefix="/submissions/{submission_id}")


def _visible(call: Call, submission_id: str) -> SubmissionView:
    return submissions.get_submission(call.service, call.viewer, submission_id)


Submission = Annotated[SubmissionView, Depends(_visible)]


def methods_paragraph(call: Caller, submission: SubmissionView) -> str | None:
    """None unless its predictions are scored and their dataset is still there."""
    is_final = submission.scored_on == "private" and submission.score is not None
    if not (submission.dataset_id and (submission.baseline_run_id or is_final)):
        return None
    dataset = datasets.get_dataset(call.service, call.viewer, submission.dataset_id)
    assert dataset.baseline is not None
    _, result = runs.finished_run(call.service, call.viewer, submission.baseline_run_id or dataset.baseline.id)
    baseline = paragraph.of_baseline(dataset, result)
    if dataset.kind.board_rows:
        baseline += f" {paragraph.of_board_rows(submission, dataset.kind.board_rows)}"
    return baseline if submission.is_baseline else f"{baseline} {paragraph.of_comparison(submission)}"


@router.get("")
def submission_page(call: Call, submission: Submission, form: Asked) -> Response:
    service, viewer, breakdown, attempts = call.service, call.viewer, None, None
    if submission.dataset_id and submission.evidence != "server":
        attempts = submissions.list_submissions(
            service, viewer, SubmissionQuery(method_id=submission.method_id), submission.dataset_id
        )
    if submission.verdict:
        with suppress(ConflictError):  # the complexity is not measured, or the dataset is gone
            breakdown = comparisons.breakdown(service, viewer, submission.id)
    return render_page(
        call.request,
        "submission/page.html",
        submission=submission,
        scale=Scale.around([submission]),
        breakdown=breakdown,
        attempts=attempts,
        may_retry=retrying.may_retry(service, viewer, submission.id),
        paragraph=methods_paragraph(call, submission),
        **comparison_context(call, submission, form),
    )


@router.post("/retry")
def retry_submission_from_page(call: Call, submission: Submission, _form: Posted) -> Response:
    retrying.retry_job(call.service, call.viewer, submission.id)
    return done(links(submission)["page"], "It is queued again.")


@router.post("/change")
def change_submission_from_page(call: Call, submission: Submission, form: Posted) -> Response:
    changed = submissions.change_submission(call.service, call.viewer, submission.id, form.parse(SubmissionChange))
    return done(
        links(submission)["page"], "The attempt is hidden." if changed.hidden else "The attempt is shown again."
    )


@router.post("/delete")
def delete_submission_from_page(call: Call, submission: Submission, form: Posted) -> Response:
    require_confirmation(form, "removing")
    submissions.delete_submission(call.service, call.viewer, submission.id)
    return done(f"/datasets/{submission.dataset_id}" if submission.dataset_id else "/", "The attempt is removed.")
