"""What only a sealed dataset has: its entrants, their choice of finalists, closing, and revealing the targets."""

import hmac
from collections import defaultdict
from contextlib import suppress
from typing import Any

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from beatknn.errors import ConflictError, ForbiddenError, InputError, NotFoundError
from beatknn.ingest.raw import listed, quoted
from beatknn.logs import log
from beatknn.metrics import METRICS
from beatknn.services import accounts, quotas
from beatknn.services.access import Viewer, find_dataset, lock_dataset
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import SealedDataset
from beatknn.services.datasets.sealed_scores import (
    FINALISTS_AN_ENTRANT,
    attempts_of,
    best_of,
    pick_finalists,
    show_final,
)
from beatknn.services.datasets.sealing import new_join_code
from beatknn.services.schemas.datasets import DatasetChange, EntrantView
from beatknn.spreadsheet import csv_text
from beatknn.store.tables import Account, Dataset, Entrant, FinalResult, Submission, utc_now

_NOT_SEALED = "This dataset is not sealed. Only an upload with `sealed=true` is."


def _lock(session: Session, viewer: Viewer, dataset_id: str, *, as_owner: bool) -> SealedDataset:
    dataset = lock_dataset(session, dataset_id, viewer)
    if as_owner:
        viewer.require_control("dataset", dataset.owner_id)
    if dataset.seal is None:
        raise ConflictError(_NOT_SEALED)
    return SealedDataset(dataset)


def _still_open(sealed: SealedDataset) -> Dataset:
    if not sealed.takes_attempts:
        raise ConflictError("This dataset has closed, and its board is final. Its owner can upload it for a new round.")
    return sealed.dataset


def _change_sealing(dataset: Dataset, **fields: Any) -> None:
    dataset.sealing = SealedDataset(dataset).sealing.model_copy(update=fields)


def change_rules(session: Session, dataset: Dataset, change: DatasetChange) -> None:
    """Call with the dataset locked. A time that has passed closes it now, and None leaves closing to the owner."""
    if not (asked := sorted(change.model_fields_set & {"closes_at", "attempts_per_day", "entrants"})):
        return
    if dataset.seal is None:
        raise InputError(f"`{asked[0]}` is for sealed datasets. {_NOT_SEALED}")
    sealed = SealedDataset(dataset)
    _still_open(sealed)
    dataset.attempts_per_day = change.attempts_per_day or dataset.attempts_per_day
    if change.entrants:
        _change_sealing(dataset, entrants=change.entrants, join_code=sealed.sealing.join_code or new_join_code())
    if "closes_at" in asked:
        dataset.closes_at = change.closes_at
        if not sealed.takes_attempts:
            dataset.closes_at = None  # it was open until now
            _close(session, dataset)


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
        dataset, right = _still_open(sealed), sealed.sealing.join_code
        if sealed.sealing.entrants == "invited" and not (right and hmac.compare_digest(right.encode(), code.encode())):
            raise ForbiddenError(
                f"This code is wrong, or has been replaced. Ask {dataset.owner.name} for the join link.", field="code"
            )
        _enlist(service, session, dataset, account_id)


def renew_join_code(service: Service, viewer: Viewer, dataset_id: str) -> None:
    """The old link stops working. Those who have joined stay."""
    with service.transaction() as session:
        _change_sealing(_still_open(_lock(session, viewer, dataset_id, as_owner=True)), join_code=new_join_code())


def add_entrants(service: Service, viewer: Viewer, dataset_id: str, names: list[str]) -> None:
    """Only accounts that exist: a stranger could take a name that is invited ahead of its owner."""
    with service.transaction() as session:
        dataset = _still_open(_lock(session, viewer, dataset_id, as_owner=True))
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
        dataset = _still_open(_lock(session, viewer, dataset_id, as_owner=True))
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
        dataset = _still_open(_lock(session, viewer, dataset_id, as_owner=False))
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
    standing = update(Submission).where(Submission.dataset_id == dataset.id, Submission.standing)
    session.execute(standing.values(scored_on="private"))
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
