"""The gate: a verdict as a yes or a no, for CI."""

from beatknn.errors import ConflictError, UnavailableError
from beatknn.job_status import ACTIVE
from beatknn.metrics import METRICS
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.schemas.comparisons import ComparisonQuery, ComparisonView, GateView
from beatknn.services.schemas.submissions import Requirement, SubmissionView
from beatknn.services.submissions.comparisons import compare_submissions


def gate(
    service: Service, viewer: Viewer, submission: SubmissionView, require: Requirement, query: ComparisonQuery
) -> GateView:
    """Raises unless the requirement holds. Clients know a closed gate from an error by the words "does not hold"."""
    found: SubmissionView | ComparisonView = submission
    if query.against or query.margin is not None or query.metric not in (None, submission.metric):
        found = compare_submissions(service, viewer, submission.id, query)
    elif submission.status in ACTIVE:
        raise UnavailableError("There is no verdict yet. Ask again, with wait=60.", seconds=5)
    if found.verdict is None:
        raise ConflictError(f"There is no verdict to gate on. {found.summary}")
    advice = "" if found.advice is None or found.advice in found.summary else f" {found.advice}"
    summary = " ".join([found.summary + advice, *found.flags, *found.warnings])
    if reason := _why_closed(found, require):
        raise ConflictError(f"require={require} does not hold: {reason}. {summary}")
    return GateView(
        submission_id=submission.id, require=require, verdict=found.verdict, summary=summary, warnings=found.warnings
    )


def _why_closed(found: SubmissionView | ComparisonView, require: Requirement) -> str | None:
    metric = METRICS[found.metric]
    if require == "better" and found.verdict != "better":
        return "the interval must show a gain"
    if require == "not_worse" and not found.not_worse:
        margin = f"{metric.format_size(found.margin or 0.0)}{metric.difference_unit}"
        return f"the interval must show that any loss is under the margin, {margin} of {metric.label}"
    # CI reads only the status, so a warning alone would let a broken model through unseen.
    return "a method that predicts one class for every row passes no gate" if found.predicts_one_class else None
