"""What the submission page's "Compare" form offers, and what it found."""

from typing import Any

from beatknn.metrics import METRICS, metrics_for
from beatknn.services.schemas.common import Paging
from beatknn.services.schemas.comparisons import ComparisonQuery
from beatknn.services.schemas.submissions import SubmissionView
from beatknn.services.submissions import comparisons, submissions
from beatknn.web.dependencies import Caller
from beatknn.web.forms.values import Typed
from beatknn.web.pages import formats
from beatknn.web.pages.scales import Scale

_NEWEST_RIVALS = Paging(limit=200)


def comparison_context(call: Caller, submission: SubmissionView, form: Typed) -> dict[str, Any]:
    """`rivals` is empty where there is nothing to compare: no predictions, or sealed targets."""
    sealed = submission.scored_on is not None and submission.details is None
    lacking = submission.evidence == "reported" or (submission.evidence == "server" and submission.score is None)
    if sealed or lacking or not submission.dataset_id:
        return {"rivals": []}
    listed = submissions.list_submissions(call.service, call.viewer, _NEWEST_RIVALS, dataset_id=submission.dataset_id)
    rivals = [
        (other.id, other.method if other.latest else f"{other.method}, sent {formats.moment(other.created_at)}")
        for other in sorted(listed.items, key=lambda other: (not other.latest, other.method.casefold()))
        if other.id != submission.id
        and not other.is_baseline
        and other.evidence != "reported"
        and (other.evidence != "server" or other.score is not None)
    ]
    declared, asked = METRICS[submission.metric], form.parse(ComparisonQuery)
    others = [(metric.name, metric.title) for metric in metrics_for(declared.task) if metric is not declared]
    found = None
    if asked.model_fields_set:
        found = comparisons.compare_submissions(call.service, call.viewer, submission.id, asked)
    return {
        "rivals": [("", "Tuned k-NN"), *rivals],
        "metric_choices": [(declared.name, f"{declared.title} (declared)"), *others],
        "asked": asked,
        "comparison": found,
        "comparison_scale": found and Scale.around([found]),
    }
