"""Who may enter a sealed dataset, how often, and which attempts stand. Writers hold the dataset's lock."""

from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, InputError, QuotaError
from beatknn.services.access import Viewer
from beatknn.store.tables import Dataset, Evidence, Submission, utc_now

METHODS_AN_ENTRANT = 2
"""Each standing attempt gets a private score, so more would be both probes and lottery tickets."""
_DAY = timedelta(days=1)


def evidence_of(dataset: Dataset, viewer: Viewer) -> Evidence:
    """Of predictions. The owner and administrators can read the targets, so theirs prove no more than usual."""
    return "sealed" if dataset.seal and not viewer.controls(dataset.owner_id) else "scored"


def is_due(dataset: Dataset) -> bool:
    return dataset.closes_at is not None and dataset.closes_at <= utc_now()


def check_open(dataset: Dataset, *, has_predictions: bool) -> None:
    if dataset.seal is None:
        return
    if dataset.seal != "open" or is_due(dataset):
        raise ConflictError(
            f"This sealed dataset closed on {dataset.closes_at:%Y-%m-%d at %H:%M} UTC. Its board is final."
        )
    if not has_predictions:
        raise InputError("A sealed dataset takes no reported `score`. Send a `file` of predictions for its test rows.")


def attempts_today(session: Session, dataset: Dataset, viewer: Viewer) -> list[datetime]:
    """When the account made each attempt of the last 24 hours, under any method's name."""
    mine = select(Submission.created_at).filter_by(dataset_id=dataset.id, owner_id=viewer.require_account())
    return sorted(session.scalars(mine.where(Submission.created_at > utc_now() - _DAY)))


def check_attempts(session: Session, dataset: Dataset, viewer: Viewer) -> None:
    if evidence_of(dataset, viewer) != "sealed" or dataset.attempts_per_day is None:
        return
    made = attempts_today(session, dataset, viewer)
    if len(made) >= dataset.attempts_per_day:
        raise QuotaError(
            f"This sealed dataset takes {dataset.attempts_per_day} of an account's attempts in 24 hours, "
            "and you have made yours.",
            seconds=int((made[-dataset.attempts_per_day] + _DAY - utc_now()).total_seconds()) + 1,
        )


def limit_standing(session: Session, submission: Submission) -> None:
    """Narrows the usual rule, that each method's latest attempt stands, after it has been applied."""
    dataset = session.get_one(Dataset, submission.dataset_id)
    if dataset.seal is None:
        return
    mine = (Submission.dataset_id == dataset.id) & (Submission.owner_id == submission.owner_id)
    if dataset.seal != "open":
        # Hiding a finalist brings no earlier attempt onto the final board.
        is_finalist = Submission.scored_on.is_not_distinct_from("private")
        session.execute(update(Submission).where(mine).values(standing=is_finalist & ~Submission.hidden))
    elif submission.evidence == "sealed":
        shown = select(Submission.method_id, Submission.id).where(mine, ~Submission.hidden)
        latest: dict[str, str] = {}
        for method_id, attempt_id in session.execute(shown.order_by(Submission.sent_at.desc())):
            latest.setdefault(method_id, attempt_id)
        standing = list(latest.values())[:METHODS_AN_ENTRANT]
        session.execute(update(Submission).where(mine).values(standing=Submission.id.in_(standing)))
