"""The sealed kind of dataset, and what only it has: entrants, their choice of finalists, closing and revealing.

`sealing` keeps the test targets apart at the upload, and `sealed_scores` decides which figures the board shows.
"""

import hmac
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from beatknn.compare.scores import evaluate, pooled_score
from beatknn.errors import ConflictError, ForbiddenError, InputError, NotFoundError, QuotaError, SealedError
from beatknn.ingest.raw import quoted
from beatknn.knn.protocols import PROTOCOLS
from beatknn.logs import log
from beatknn.metrics import METRICS, Metric
from beatknn.problem import Predictions
from beatknn.services import accounts, quotas, stored
from beatknn.services.access import Viewer, find_dataset, lock_dataset
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import NOT_SEALED, AnswerKey, DatasetKind, Outcome
from beatknn.services.datasets.sealed_scores import (
    FINALISTS_AN_ENTRANT,
    PublicScore,
    SealedJudgement,
    attempts_of,
    best_of,
    pick_finalists,
    show_final,
)
from beatknn.services.datasets.sealing import SealedTargets, load_targets, new_join_code, seal
from beatknn.services.schemas.datasets import DatasetChange, EntrantView, KindView, OwnAttempt, SealView
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column, csv_text
from beatknn.store.documents import StoredFinalResult, StoredRun, StoredSealing
from beatknn.store.tables import Account, Dataset, Entrant, Evidence, FinalResult, Submission, utc_now
from beatknn.table import Table
from beatknn.words import listed

_LISTED_ATTEMPTS = 50
_DAY = timedelta(days=1)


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
    def design_details(self) -> list[str]:
        return ["sealed test set"]

    @property
    def report_notes(self) -> list[str]:
        return ["A sealed dataset's figures are its final board's, which tests each method against k-NN alone."]

    @property
    def pools_seeds(self) -> bool:
        """Each seed would be one more look at the test targets."""
        return False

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
        view = SealView(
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
        for_all = {"seal": view, "entrants": sealing.entrants, "kind": self._kind_view(viewer, view)}
        return for_all | (of_the_file if self._shows_targets(viewer) else {})

    def _kind_view(self, viewer: Viewer, view: SealView) -> KindView:
        is_open = view.status == "open"
        rows = f"{view.public_rows:,} public" if is_open else f"{view.private_rows:,} private"
        return KindView(
            takes_attempts=is_open,
            needs_invitation=not view.may_enter,
            has_verdicts=not is_open,
            has_all_targets=False,
            shows_targets=self._shows_targets(viewer),
            baseline_rows="the training rows",
            board_rows=f"the {rows} rows of the sealed test set",
            board_title="Public leaderboard" if is_open else "Final leaderboard",
            board_caption=f"Scores are on the {rows} rows of a sealed test set, "
            "whose targets sealed entries could not see.",
        )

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
                counts=attempt.on_board,
                chosen=attempt.chosen,
            )
            for position, attempt in enumerate(attempts)
            if position < _LISTED_ATTEMPTS or attempt.on_board or attempt is best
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

    def narrow_board(self, session: Session, account_id: str | None) -> None:
        if self.dataset.seal == "open":
            pick_finalists(session, self.dataset, account_id)
        else:  # hiding a finalist brings no earlier attempt onto the final board
            mine = update(Submission).filter_by(dataset_id=self.dataset.id, owner_id=account_id)
            is_finalist = Submission.scored_on.is_not_distinct_from("private")
            session.execute(mine.values(on_board=is_finalist & ~Submission.hidden))

    def board_notice(self, session: Session, submission: Submission) -> str | None:
        attempts = attempts_of(session, self.dataset, submission.owner_id)
        if all(attempt.on_board for attempt in attempts):
            return None
        best = best_of(attempts)
        others = [repr(one.method.name) for one in attempts if one.on_board and one is not submission]
        if submission.on_board:
            counting = f"This attempt counts for the final board{f', with {others[0]}' if others else ''}."
        else:
            counting = f"This attempt does not count for the final board: you chose {' and '.join(others)}."
        dropped = " Your attempt with the best public score does not count." if best and not best.on_board else ""
        return f"{counting}{dropped} You can choose on the dataset's page."

    def check_protocol_may_change(self) -> None:
        raise ConflictError("A sealed dataset keeps the protocol that its entrants were promised.")

    def check_may_copy(self) -> None:
        raise ConflictError("A sealed dataset cannot be copied. Upload its files again with other options.")

    def check_may_report(self, metric: Metric) -> None:
        name, declared = self.dataset.name, METRICS[self.dataset.metric]
        if self.dataset.seal == "open":
            raise InputError(f"{name} is sealed and still open, so its scores are not final. Leave it out.")
        if metric != declared:
            raise InputError(f"`metric`: {name} is sealed, so it is scored by {declared.label} only.")

    prepare_upload = staticmethod(seal)

    def change_rules(self, session: Session, change: DatasetChange) -> None:
        """A time that has passed closes it now, and None leaves closing to the owner."""
        if not change.rules:
            return
        dataset = self.still_open()
        dataset.attempts_per_day = change.attempts_per_day or dataset.attempts_per_day
        if change.entrants:
            self.change_sealing(entrants=change.entrants, join_code=self.sealing.join_code or new_join_code())
        if "closes_at" in change.rules:
            dataset.closes_at = change.closes_at
            if not self.takes_attempts:
                dataset.closes_at = None  # it was open until now
                _close(session, dataset)

    def still_open(self) -> Dataset:
        if not self.takes_attempts:
            raise ConflictError(
                "This dataset has closed, and its board is final. Its owner can upload it for a new round."
            )
        return self.dataset

    def change_sealing(self, **fields: Any) -> None:
        self.dataset.sealing = self.sealing.model_copy(update=fields)


def _lock(session: Session, viewer: Viewer, dataset_id: str, *, as_owner: bool) -> SealedDataset:
    dataset = lock_dataset(session, dataset_id, viewer)
    if as_owner:
        viewer.require_control("dataset", dataset.owner_id)
    if dataset.seal is None:
        raise ConflictError(NOT_SEALED)
    return SealedDataset(dataset)


# Entrants


def _enlist(service: Service, session: Session, dataset: Dataset, account_id: str) -> None:
    if account_id != dataset.owner_id:
        service.db.insert_if_absent(session, Entrant, dataset_id=dataset.id, account_id=account_id)
        pick_finalists(session, dataset, account_id)


def join(service: Service, viewer: Viewer, dataset_id: str, code: str) -> None:
    """Joining again changes nothing."""
    with service.transaction() as session:
        account_id = quotas.lock_account(session, viewer)
        sealed = _lock(session, viewer, dataset_id, as_owner=False)
        dataset, right = sealed.still_open(), sealed.sealing.join_code
        if sealed.sealing.entrants == "invited" and not (right and hmac.compare_digest(right.encode(), code.encode())):
            raise ForbiddenError(
                f"This code is wrong, or has been replaced. Ask {dataset.owner.name} for the join link.", field="code"
            )
        _enlist(service, session, dataset, account_id)


def renew_join_code(service: Service, viewer: Viewer, dataset_id: str) -> None:
    """The old link stops working. Those who have joined stay."""
    with service.transaction() as session:
        sealed = _lock(session, viewer, dataset_id, as_owner=True)
        sealed.still_open()
        sealed.change_sealing(join_code=new_join_code())


def add_entrants(service: Service, viewer: Viewer, dataset_id: str, names: list[str]) -> None:
    """Only accounts that exist: a stranger could take a name that is invited ahead of its owner."""
    with service.transaction() as session:
        dataset = _lock(session, viewer, dataset_id, as_owner=True).still_open()
        found = {name: session.scalar(accounts.named(name)) for name in names}
        if unknown := [name for name, account in found.items() if account is None]:
            raise InputError(
                f"Nobody was added, since there is no account named {listed(map(quoted, unknown))}. "
                "Give them the join link, with which they can sign up.",
                field="accounts",
            )
        for account in filter(None, found.values()):
            _enlist(service, session, dataset, account.id)


def remove_entrant(service: Service, viewer: Viewer, dataset_id: str, name: str) -> None:
    """Its attempts keep their pages, but leave the board until it is an entrant again."""
    with service.transaction() as session:
        dataset = _lock(session, viewer, dataset_id, as_owner=True).still_open()
        listed_ids = select(Account.id).join(Entrant).where(Entrant.dataset_id == dataset.id)
        account_id = session.scalar(listed_ids.where(Account.name == name.strip().lower()))
        if account_id is None:
            raise NotFoundError("This dataset has no entrant of that name.")
        session.execute(delete(Entrant).filter_by(dataset_id=dataset.id, account_id=account_id))
        pick_finalists(session, dataset, account_id)


def list_entrants(service: Service, viewer: Viewer, dataset_id: str) -> list[EntrantView]:
    """For the owner: a line for each, by name, also for those who sent nothing."""
    with service.db.read() as session:
        dataset = find_dataset(session, viewer, dataset_id)
        viewer.require_account()
        if not viewer.controls(dataset.owner_id):
            raise ForbiddenError("Only the dataset's owner may list its entrants.")
        attempts = defaultdict(list)
        for attempt in session.scalars(select(Submission).filter_by(dataset_id=dataset.id, hidden=False)):
            attempts[attempt.owner_id].append(attempt)
        entrants = select(Account, Entrant).join(Entrant).where(Entrant.dataset_id == dataset.id)
        lines = [_line(account, entrant, attempts[account.id]) for account, entrant in session.execute(entrants)]
    return sorted(lines, key=lambda line: line.account)


def _line(account: Account, entrant: Entrant, attempts: list[Submission]) -> EntrantView:
    finalists = [attempt for attempt in attempts if attempt.scored_on == "private" and attempt.score is not None]
    best = best_of(attempts)
    final = max(finalists, key=lambda one: METRICS[one.metric].sign * (one.score or 0.0), default=None)
    shown = final or best
    return EntrantView(
        account=account.name,
        joined_at=entrant.joined_at,
        attempts=len(attempts),
        public_score=best.public_score if best else None,
        final_score=final.score if final else None,
        method=shown.method.name if shown else None,
        verdict=final.verdict if final else None,
        flagged=bool(final and final.flags),
    )


def entrants_csv(service: Service, viewer: Viewer, dataset_id: str) -> str:
    lines = (line.model_dump(mode="json").values() for line in list_entrants(service, viewer, dataset_id))
    return csv_text([EntrantView.model_fields, *lines])


def choose_finalists(service: Service, viewer: Viewer, dataset_id: str, attempt_ids: list[str]) -> None:
    """Exactly these of the viewer's attempts will count, whatever it sends later. With none, the service picks."""
    with service.transaction() as session:
        account_id = quotas.lock_account(session, viewer)
        dataset = _lock(session, viewer, dataset_id, as_owner=False).still_open()
        attempts = attempts_of(session, dataset, account_id)
        chosen = [attempt for attempt in attempts if attempt.id in attempt_ids]
        if len(chosen) < len(set(attempt_ids)):
            raise InputError("Choose only among your own attempts on this dataset.", field="submissions")
        if len(chosen) > FINALISTS_AN_ENTRANT:
            raise InputError(f"Choose at most {FINALISTS_AN_ENTRANT} attempts.", field="submissions")
        if len({attempt.method_id for attempt in chosen}) < len(chosen):
            raise InputError("A board has one line for a method, so choose one attempt of each.", field="submissions")
        for attempt in attempts:
            attempt.chosen = attempt in chosen
        pick_finalists(session, dataset, account_id)


# Closing and revealing


def _show_final_results(session: Session, dataset: Dataset) -> None:
    """A finalist that is still waiting for the baseline shows its result when it is scored."""
    finalists = select(Submission, FinalResult.result).join(FinalResult, FinalResult.id == Submission.id)
    for submission, result in session.execute(
        finalists.where(FinalResult.dataset_id == dataset.id, Submission.scored_on == "private")
    ).all():
        show_final(submission, result, revealed=dataset.seal == "revealed")


def _close(session: Session, dataset: Dataset) -> None:
    if SealedDataset(dataset).takes_attempts:
        dataset.closes_at = utc_now()
    dataset.seal = "closed"
    dataset.fingerprint = f"closed {dataset.id}"  # so that sending its file again begins a new round
    finalists = update(Submission).where(Submission.dataset_id == dataset.id, Submission.on_board)
    session.execute(finalists.values(scored_on="private"))
    _show_final_results(session, dataset)
    log.info("sealed dataset closed", dataset_id=dataset.id)


def close(service: Service, viewer: Viewer, dataset_id: str) -> None:
    """Closing again changes nothing."""
    with service.transaction() as session:
        dataset = _lock(session, viewer, dataset_id, as_owner=True).dataset
        if dataset.seal == "open":
            _close(session, dataset)


def close_due(service: Service) -> None:
    """Closes the datasets whose time has come. Every supervisor of workers calls this, about twice a second."""
    with service.db.read() as session:
        due = session.scalars(select(Dataset.id).where(Dataset.seal == "open", Dataset.closes_at <= utc_now())).all()
    for dataset_id in due:
        with suppress(NotFoundError), service.transaction() as session:
            dataset = lock_dataset(session, dataset_id)
            if dataset.seal == "open" and not SealedDataset(dataset).takes_attempts:
                _close(session, dataset)


def reveal(service: Service, viewer: Viewer, dataset_id: str) -> None:
    with service.transaction() as session:
        dataset = _lock(session, viewer, dataset_id, as_owner=True).dataset
        if dataset.seal == "open":
            if SealedDataset(dataset).takes_attempts:
                raise ConflictError("This dataset still takes submissions. Close it before you reveal its targets.")
            _close(session, dataset)
        assert dataset.sealing is not None
        dataset.seal, dataset.sha256 = "revealed", dataset.sealing.sha256
        _show_final_results(session, dataset)
