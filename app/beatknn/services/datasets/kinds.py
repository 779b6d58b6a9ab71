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
from beatknn.errors import ConflictError, ForbiddenError, InputError, QuotaError, SealedError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.access import Viewer, not_found
from beatknn.services.context import Service
from beatknn.services.datasets.sealed_scores import PublicScore, SealedJudgement, attempts_of, best_of, pick_finalists
from beatknn.services.datasets.sealing import SealedTargets, load_targets
from beatknn.services.schemas.datasets import OwnAttempt, SealView
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.store.documents import StoredFinalResult, StoredRun, StoredSealing
from beatknn.store.tables import Dataset, Entrant, Evidence, Submission, utc_now
from beatknn.table import Table

HAS_VERDICTS = Dataset.seal.is_distinct_from("open")
"""`DatasetKind.has_verdicts`, for a query."""

_LISTED_ATTEMPTS = 50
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
        return {"seal": None, "entrants": None}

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
        """Is told of each new attempt, and refuses one that the viewer has no allowance for."""

    def evidence_of(self, viewer: Viewer) -> Evidence:
        """How far the viewer's predictions can be trusted."""
        return "scored"

    def answer_key(self, service: Service) -> AnswerKey:
        return AnswerKey(stored.load_data(service, self.dataset.id).without_features())

    def narrow_standing(self, session: Session, account_id: str | None) -> None:
        """Takes attempts of this account off the board, after each method's latest has been put on it."""

    def standing_notice(self, session: Session, submission: Submission) -> str | None:
        """What its author should know of which attempts stand, now that it is sent."""
        return None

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
        own, theirs = (self.targets.predictions_of("public", each) for each in (predictions, baseline))
        baseline_score = pooled_score(data.problem, data.folds, theirs, data.metric)
        private = StoredFinalResult.model_validate(judgement)
        return SealedJudgement(PublicScore.of(data, own), baseline_score, judgement.protocol, private)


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

    @property
    def sealing(self) -> StoredSealing:
        assert self.dataset.sealing is not None
        return self.dataset.sealing

    def _is_listed(self, session: Session, viewer: Viewer) -> bool:
        return session.get(Entrant, (self.dataset.id, viewer.account_id)) is not None

    def _may_enter(self, session: Session, viewer: Viewer) -> bool:
        needs_no_invitation = self.sealing.entrants == "anyone" or viewer.controls(self.dataset.owner_id)
        return viewer.account_id is not None and (needs_no_invitation or self._is_listed(session, viewer))

    def _shows_targets(self, viewer: Viewer) -> bool:
        return self.dataset.seal == "revealed" or viewer.controls(self.dataset.owner_id)

    def view_fields(self, session: Session, viewer: Viewer) -> dict[str, Any]:
        dataset, sealing = self.dataset, self.sealing
        assert dataset.seal and dataset.attempts_per_day
        invites = dataset.seal == "open" and sealing.entrants == "invited" and viewer.controls(dataset.owner_id)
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
            may_enter=self._may_enter(session, viewer),
            own_attempts=self._own_attempts(session, viewer),
            join_code=sealing.join_code if invites else None,
        )
        of_the_file = {"sha256": sealing.sha256, "notes": [*sealing.notes, *dataset.reading.notes]}
        return {"seal": seal, "entrants": sealing.entrants, **(of_the_file if self._shows_targets(viewer) else {})}

    def _own_attempts(self, session: Session, viewer: Viewer) -> list[OwnAttempt]:
        attempts = attempts_of(session, self.dataset, viewer.account_id) if viewer.account_id else []
        best = best_of(attempts)
        return [
            OwnAttempt(
                id=attempt.id,
                method=attempt.method.name,
                created_at=attempt.created_at,
                public_score=attempt.public_score,
                held=attempt.held,
                counts=attempt.standing,
                chosen=attempt.chosen,
            )
            for position, attempt in enumerate(attempts)
            if position < _LISTED_ATTEMPTS or attempt.standing or attempt is best
        ]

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
        if not self._may_enter(session, viewer):
            raise ForbiddenError(
                "This sealed dataset takes attempts only from invited accounts. "
                f"Ask its owner, {self.dataset.owner.name}, for the join link."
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
        if not self._is_listed(session, viewer):
            session.add(Entrant(dataset_id=self.dataset.id, account_id=viewer.account_id))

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
        if self.dataset.seal == "open":
            pick_finalists(session, self.dataset, account_id)
        else:  # hiding a finalist brings no earlier attempt onto the final board
            mine = update(Submission).filter_by(dataset_id=self.dataset.id, owner_id=account_id)
            is_finalist = Submission.scored_on.is_not_distinct_from("private")
            session.execute(mine.values(standing=is_finalist & ~Submission.hidden))

    def standing_notice(self, session: Session, submission: Submission) -> str | None:
        attempts = attempts_of(session, self.dataset, submission.owner_id)
        if all(attempt.standing for attempt in attempts):
            return None
        best = best_of(attempts)
        others = [repr(one.method.name) for one in attempts if one.standing and one is not submission]
        if submission.standing:
            counting = f"This attempt counts for the final board{f', with {others[0]}' if others else ''}."
        else:
            counting = f"This attempt does not count for the final board: you chose {' and '.join(others)}."
        dropped = " Your attempt with the best public score does not count." if best and not best.standing else ""
        return f"{counting}{dropped} You can choose on the dataset's page."

    def check_protocol_may_change(self) -> None:
        raise ConflictError("A sealed dataset keeps the protocol that its entrants were promised.")
