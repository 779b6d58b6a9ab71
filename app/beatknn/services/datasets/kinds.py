"""The two kinds of dataset, ordinary and sealed, behind one interface.

Both answer the same questions: what may this reader see, and how is an attempt taken and scored? Ask
`kind_of(dataset)`, and never test `dataset.seal`.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Protocol

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from beatknn.compare.scores import evaluate, pooled_score
from beatknn.errors import ConflictError, InputError, QuotaError, SealedError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.access import Viewer, not_found
from beatknn.services.context import Service
from beatknn.services.datasets.sealed_scores import SealedJudgement
from beatknn.services.datasets.sealing import SealedTargets, load_targets
from beatknn.services.schemas.datasets import SealView
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.store.documents import StoredFinalResult
from beatknn.store.run_results import StoredRun
from beatknn.store.tables import Dataset, Evidence, Submission, utc_now
from beatknn.table import Table

HAS_VERDICTS = Dataset.seal.is_distinct_from("open")
"""`DatasetKind.has_verdicts`, for a query."""

FINALISTS_AN_ENTRANT = 2
"""Each finalist gets a private score, so more would be both probes and lottery tickets."""
_DAY = timedelta(days=1)


def kind_of(dataset: Dataset) -> "DatasetKind":
    return DatasetKind(dataset) if dataset.seal is None else SealedDataset(dataset)


def load_kind(service: Service, dataset_id: str) -> "DatasetKind":
    """Checks no access: the caller has."""
    with service.db.read() as session:
        dataset = session.get(Dataset, dataset_id)
    if dataset is None:
        raise not_found("dataset")
    return kind_of(dataset)


class Outcome(Protocol):
    """What is to be stored of an entry that was judged."""

    @property
    def protocol(self) -> int: ...

    def write_to(self, submission: Submission) -> None: ...


@dataclass(frozen=True)
class AnswerKey:
    """The rows on which entries get their verdicts. It holds no features, so a helper process gets it quickly."""

    data: LoadedDataset

    def select(self, predictions: Predictions) -> Predictions:
        """An entry's predictions for the rows of `data`."""
        return predictions

    def baseline_result(self, result: StoredRun, predictions: Predictions) -> StoredRun:
        """The baseline's result, with its figures on the rows of `data`."""
        return result

    def outcome(self, judgement: Outcome, predictions: Predictions, baseline: Predictions) -> Outcome:
        """`judgement` is of the selected rows of these predictions."""
        return judgement


@dataclass(frozen=True)
class DatasetKind:
    """An ordinary dataset. Whoever can see it may read all of it, and may enter as often as they like."""

    dataset: Dataset

    # What may this reader see?

    @property
    def has_verdicts(self) -> bool:
        """Whether its board's scores are final, so that ratings and reports may use them."""
        return True

    @property
    def shares_rows(self) -> bool:
        """Whether a report may hold its targets and predictions, and so score them on another metric."""
        return True

    def view_fields(self, session: Session, viewer: Viewer) -> dict[str, Any]:
        """The fields of `DatasetView` that depend on the kind."""
        return {"seal": None}

    def table_for(self, service: Service, viewer: Viewer) -> Table:
        """All rows, with NaN for each target that the viewer may not see."""
        return stored.load_data(service, self.dataset.id).table

    def further_fold_columns(self, service: Service, viewer: Viewer) -> list[Column]:
        """What else the viewer may know of each test row."""
        return []

    def check_predictions_readable(self, viewer: Viewer) -> None:
        """Refuses a viewer who may not download other people's predictions."""

    def load_scored(
        self, service: Service, *entry_ids: str, confidences: bool = True
    ) -> tuple[LoadedDataset, list[Predictions]]:
        """The rows that the board was scored on, and these entries' predictions, for figures that anyone may see."""
        dataset_id = self.dataset.id
        predictions = [stored.load_predictions(service, dataset_id, one, confidences=confidences) for one in entry_ids]
        return stored.load_data(service, dataset_id), predictions

    # How is an attempt taken and scored? Writers hold the dataset's lock.

    def check_entry(self, session: Session, viewer: Viewer, *, has_predictions: bool) -> None:
        """Refuses what the viewer may not send now."""

    def admit(self, session: Session, viewer: Viewer) -> None:
        """Refuses a new attempt that the viewer has no allowance for."""

    def evidence_of(self, viewer: Viewer) -> Evidence:
        """How far the viewer's predictions can be trusted."""
        return "scored"

    def answer_key(self, service: Service) -> AnswerKey:
        return AnswerKey(stored.load_data(service, self.dataset.id).without_features())

    def narrow_standing(self, session: Session, account_id: str | None) -> None:
        """Takes attempts of this account off the board, after each method's latest has been put on it."""

    def check_protocol_may_change(self) -> None:
        """Refuses to judge the board again under a newer protocol."""


@dataclass(frozen=True)
class SealedAnswerKey(AnswerKey):
    """`data` has the private rows. The public ones give only a score."""

    public: LoadedDataset
    targets: SealedTargets

    def select(self, predictions: Predictions) -> Predictions:
        return self.targets.predictions_of("private", predictions)

    def baseline_result(self, result: StoredRun, predictions: Predictions) -> StoredRun:
        """The run's own figures are of the training rows."""
        data, test = self.data, PROTOCOLS[result.protocol].test
        scores = evaluate(
            data.problem, data.folds, self.select(predictions), data.metric, data.table.classes, test=test
        )
        figures = {name: getattr(scores, name) for name in ("score", "interval", "fold_scores", "details")}
        return result.model_copy(update=figures)

    def outcome(self, judgement: Outcome, predictions: Predictions, baseline: Predictions) -> Outcome:
        data = self.public
        score, baseline_score = (
            pooled_score(data.problem, data.folds, self.targets.predictions_of("public", each), data.metric)
            for each in (predictions, baseline)
        )
        private = StoredFinalResult.model_validate(judgement)
        return SealedJudgement(score, baseline_score, int(self.targets.public.sum()), judgement.protocol, private)


class SealedDataset(DatasetKind):
    """One split whose test targets only the owner and administrators may read, until the owner reveals them."""

    @property
    def has_verdicts(self) -> bool:
        return self.dataset.seal != "open"

    @property
    def shares_rows(self) -> bool:
        return False

    @property
    def takes_attempts(self) -> bool:
        """It stops at its closing time, even if no worker has closed it yet."""
        closes_at = self.dataset.closes_at
        return self.dataset.seal == "open" and (closes_at is None or closes_at > utc_now())

    def _shows_targets(self, viewer: Viewer) -> bool:
        return self.dataset.seal == "revealed" or viewer.controls(self.dataset.owner_id)

    def view_fields(self, session: Session, viewer: Viewer) -> dict[str, Any]:
        dataset, sealing = self.dataset, self.dataset.sealing
        assert sealing and dataset.seal and dataset.attempts_per_day
        left = None
        if dataset.seal == "open" and viewer.account_id and self.evidence_of(viewer) == "sealed":
            left = max(dataset.attempts_per_day - len(self._attempts_today(session, viewer)), 0)
        seal = SealView(
            status=dataset.seal,
            training_rows=dataset.rows - sealing.public_rows - sealing.private_rows,
            public_rows=sealing.public_rows,
            private_rows=sealing.private_rows,
            training_folds=sealing.training_folds,
            attempts_per_day=dataset.attempts_per_day,
            attempts_left=left,
        )
        of_the_file = {"sha256": sealing.sha256, "notes": [*sealing.notes, *dataset.reading.notes]}
        return {"seal": seal, **(of_the_file if self._shows_targets(viewer) else {})}

    def table_for(self, service: Service, viewer: Viewer) -> Table:
        split = stored.load_data(service, self.dataset.id).for_entries()
        if self._shows_targets(viewer):
            return load_targets(service, self.dataset.id).unsealed(split).table
        y = np.where(split.folds.tested[0], np.nan, split.problem.y)
        return replace(split.table, problem=replace(split.problem, y=y))

    def further_fold_columns(self, service: Service, viewer: Viewer) -> list[Column]:
        if not self._shows_targets(viewer):
            return []
        targets = load_targets(service, self.dataset.id)
        return [Column("part", targets.public, ("private", "public")), Column("file_row", targets.file_rows)]

    def check_predictions_readable(self, viewer: Viewer) -> None:
        if not self._shows_targets(viewer):
            raise SealedError("Predictions for sealed test rows are for their author and the dataset's owner alone.")

    def load_scored(
        self, service: Service, *entry_ids: str, confidences: bool = True
    ) -> tuple[LoadedDataset, list[Predictions]]:
        if self.dataset.seal != "revealed":
            raise SealedError("This needs the test rows' targets, and they are sealed.")
        key, dataset_id = self.answer_key(service), self.dataset.id
        whole = (
            stored.load_unchecked_predictions(service, dataset_id, one, confidences=confidences) for one in entry_ids
        )
        return key.data, list(map(key.select, whole))

    def check_entry(self, session: Session, viewer: Viewer, *, has_predictions: bool) -> None:
        if not self.takes_attempts:
            raise ConflictError(
                f"This sealed dataset closed on {self.dataset.closes_at:%Y-%m-%d at %H:%M} UTC. Its board is final."
            )
        if not has_predictions:
            raise InputError(
                "A sealed dataset takes no reported `score`. Send a `file` of predictions for its test rows."
            )

    def admit(self, session: Session, viewer: Viewer) -> None:
        allowed = self.dataset.attempts_per_day
        if self.evidence_of(viewer) != "sealed" or allowed is None:
            return
        made = self._attempts_today(session, viewer)
        if len(made) >= allowed:
            raise QuotaError(
                f"This sealed dataset takes {allowed} of an account's attempts in 24 hours, and you have made yours.",
                seconds=int((made[-allowed] + _DAY - utc_now()).total_seconds()) + 1,
            )

    def _attempts_today(self, session: Session, viewer: Viewer) -> list[datetime]:
        """When the account made each attempt of the last 24 hours, under any method's name."""
        mine = select(Submission.created_at).filter_by(dataset_id=self.dataset.id, owner_id=viewer.require_account())
        return sorted(session.scalars(mine.where(Submission.created_at > utc_now() - _DAY)))

    def evidence_of(self, viewer: Viewer) -> Evidence:
        """The owner and administrators can read the targets, so their entries prove no more than usual."""
        return "scored" if viewer.controls(self.dataset.owner_id) else "sealed"

    def answer_key(self, service: Service) -> AnswerKey:
        split = stored.load_data(service, self.dataset.id).without_features().for_entries()
        targets = load_targets(service, self.dataset.id)
        return SealedAnswerKey(targets.dataset_of("private", split), targets.dataset_of("public", split), targets)

    def narrow_standing(self, session: Session, account_id: str | None) -> None:
        mine = (Submission.dataset_id == self.dataset.id) & (Submission.owner_id == account_id)
        if self.dataset.seal != "open":
            # Hiding a finalist brings no earlier attempt onto the final board.
            is_finalist = Submission.scored_on.is_not_distinct_from("private")
            session.execute(update(Submission).where(mine).values(standing=is_finalist & ~Submission.hidden))
            return
        mine &= Submission.evidence == "sealed"
        shown = select(Submission.method_id, Submission.id).where(mine, ~Submission.hidden)
        latest: dict[str, str] = {}
        for method_id, attempt_id in session.execute(shown.order_by(Submission.sent_at.desc())):
            latest.setdefault(method_id, attempt_id)
        standing = list(latest.values())[:FINALISTS_AN_ENTRANT]
        session.execute(update(Submission).where(mine).values(standing=Submission.id.in_(standing)))

    def check_protocol_may_change(self) -> None:
        raise ConflictError("A sealed dataset keeps the protocol that its entrants were promised.")
