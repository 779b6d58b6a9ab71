"""Methods and their attempts. A method belongs to an account or to the service, and two accounts may use one name.

Each attempt keeps its own description and links. A method shows those of its latest public attempt, or those that
its owner has set since. A method with neither shows those of the latest attempt that the viewer can see.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Row, Select, delete, func, select, true, update
from sqlalchemy.orm import Session, aliased

from beatknn.errors import ForbiddenError, InputError
from beatknn.knn.baseline import CLASSIC, ENSEMBLE
from beatknn.services import queue, stored
from beatknn.services.access import ANONYMOUS, Viewer, lock_dataset, not_found, page_of, visible
from beatknn.services.context import Service
from beatknn.services.datasets import kind_of
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.boards import MethodChange, MethodView
from beatknn.store import blobs
from beatknn.store.tables import Dataset, Method, Submission, utc_now

BASELINE = "Tuned k-NN"

_SERVICE = "beatknn"
"""Stands for the account of the methods that the service runs. No account can have this name."""
_WITH_ACCOUNT = re.compile(r"(?P<name>.+)\((?P<account>[^()]+)\)\s*")


def name_key(name: str) -> str:
    """Names that differ in case, spacing, dashes or invisible marks are one name."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    shown = "".join(c for c in folded if unicodedata.category(c) not in ("Cf", "Pd"))
    return re.sub(r"[\s_]+", "", shown)


def full_name(name: str, owner: str | None) -> str:
    """A name that no other method has, such as "random forest (bob)"."""
    return f"{name} ({owner or _SERVICE})"


def told_apart(named: Sequence[tuple[str, str | None]]) -> list[str]:
    """A label for each pair of a method's name and its account: the name, with the account where two are alike."""
    accounts_using = Counter(key for key, _ in {(name_key(name), owner) for name, owner in named})
    return [full_name(name, owner) if accounts_using[name_key(name)] > 1 else name for name, owner in named]


def labels(methods: Sequence[Method]) -> list[str]:
    """What to call these methods when they are shown together. `find_method` takes a label back."""
    return told_apart([(method.name, method.owner.name if method.owner else None) for method in methods])


def find_method(
    session: Session, viewer: Viewer, name: str, dataset_ids: Collection[str] | None = None
) -> Method | None:
    """The method that this viewer means by a name, by "name (account)" or by an id.

    A bare name means the viewer's own method. Failing that, it means the oldest that the viewer can see, so that a
    newcomer who takes the same name does not change what a script gets. Among other accounts' methods, those with an
    attempt on one of `dataset_ids` come first.
    """
    meant = (Method.key == name_key(name)) | (Method.id == name)
    if parts := _WITH_ACCOUNT.fullmatch(name):
        account = parts["account"].strip().lower()
        is_theirs = Method.owner_id.is_(None) if account == _SERVICE else Method.owner.has(name=account)
        meant |= (Method.key == name_key(parts["name"])) & is_theirs
    order: list[ColumnElement[Any]] = [Method.owner_id.is_not_distinct_from(viewer.account_id or "").desc()]
    if dataset_ids is not None:
        order.append(_attempts_seen_by(viewer).where(Dataset.id.in_(dataset_ids)).exists().desc())
    return session.scalar(select(Method).where(meant, _seen_by(viewer)).order_by(*order, Method.created_at).limit(1))


def _owned_key(owner_id: str | None, name: str) -> str:
    return f"{owner_id or ''} {name_key(name)}"


def _ensure(service: Service, session: Session, name: str, owner_id: str | None) -> Method:
    owned_key = _owned_key(owner_id, name)
    service.db.insert_if_absent(session, Method, owned_key=owned_key, key=name_key(name), name=name, owner_id=owner_id)
    return session.scalars(select(Method).filter_by(owned_key=owned_key)).one()


def service_method(service: Service, session: Session, name: str) -> Method:
    return _ensure(service, session, name, None)


def usable_name(session: Session, viewer: Viewer, name: str) -> str:
    """The name as this account first spelled it. Refuses one that would pass for the service's own work."""
    key = name_key(name)
    if not key:
        raise InputError("A method's name needs a letter or a digit.", field="method")
    known = session.scalar(select(Method.name).filter_by(owned_key=_owned_key(viewer.require_account(), name)))
    if not known and (key in map(name_key, (BASELINE, ENSEMBLE, CLASSIC)) or key.endswith(f"({_SERVICE})")):
        raise ForbiddenError(
            f"{name!r} names a method that the service runs. Choose a name of your own.", field="method"
        )
    return known or name


def claim_method(service: Service, session: Session, viewer: Viewer, name: str) -> Method:
    """`name` has passed `usable_name`."""
    return _ensure(service, session, name, viewer.require_account())


def _described(service: Service, viewer: Viewer, also_public: str = "") -> Select[Method, str, list[str]]:
    """Methods, with the description and links of the attempt that gives them, or with nulls."""
    public = Dataset.id.is_not(None) if service.settings.is_open else visible(ANONYMOUS) | (Dataset.id == also_public)
    giver = (
        select(Submission.id)
        .join(Dataset, Dataset.id == Submission.dataset_id)
        .where(Submission.method_id == Method.id, Method.owner_id.is_not(None), ~Submission.hidden)
        .where(
            public | visible(viewer),
            Method.described_at.is_(None) | (public & (Submission.sent_at > Method.described_at)),
        )
        .order_by(public.desc(), Submission.sent_at.desc())
        .limit(1)
        .correlate(Method)
    )
    attempt = aliased(Submission)
    described = select(Method, attempt.description, attempt.links).select_from(Method)
    return described.outerjoin(attempt, attempt.id == giver.scalar_subquery())


def as_shown_on(service: Service, session: Session, method_id: str, dataset_id: str = "") -> MethodView:
    """With nothing that was typed for a private dataset, unless for this one."""
    return _view(*session.execute(_described(service, ANONYMOUS, dataset_id).where(Method.id == method_id)).one())


def _attempts_seen_by(viewer: Viewer) -> Select[str]:
    """Of the method of the enclosing query."""
    made = select(Submission.id).join(Dataset, Dataset.id == Submission.dataset_id)
    return made.where(Submission.method_id == Method.id, ~Submission.hidden, visible(viewer))


def _seen_by(viewer: Viewer) -> ColumnElement[bool]:
    if viewer.admin:
        return true()
    on_a_board = _attempts_seen_by(viewer).exists()
    return on_a_board if viewer.account_id is None else on_a_board | (Method.owner_id == viewer.account_id)


def _find(session: Session, viewer: Viewer, method_id: str) -> Method:
    method = session.scalar(select(Method).where(Method.id == method_id, _seen_by(viewer)))
    if method is None:
        raise not_found("method")
    return method


def _view(method: Method, description: str | None, links: list[str] | None) -> MethodView:
    return MethodView(
        id=method.id,
        name=method.name,
        owner=method.owner.name if method.owner else None,
        description=method.description if description is None else description,
        links=method.links if links is None else links,
    )


def get_method(service: Service, viewer: Viewer, method_id: str) -> MethodView:
    with service.db.read() as session:
        found = Method.id == _find(session, viewer, method_id).id
        return _view(*session.execute(_described(service, viewer).where(found)).one())


def list_methods(service: Service, viewer: Viewer, paging: Paging) -> Page[MethodView]:
    with service.db.read() as session:
        return page_of(
            session,
            _described(service, viewer).where(_seen_by(viewer)).order_by(Method.key, Method.created_at),
            paging,
            _view,
        )


def change_method(service: Service, viewer: Viewer, method_id: str, change: MethodChange) -> MethodView:
    with service.db.write() as session:
        method = _find(session, viewer, method_id)
        viewer.require_control("method", method.owner_id)
        shown = as_shown_on(service, session, method_id)
        method.description = shown.description if change.description is None else change.description
        method.links = shown.links if change.links is None else change.links
        method.described_at = utc_now()
        return _view(method, None, None)


def delete_method(service: Service, viewer: Viewer, method_id: str) -> None:
    """Removes the method and all its submissions."""
    with service.db.write() as session:
        method = _find(session, viewer, method_id)
        viewer.require_admin()
        if method.owner_id is None:
            raise ForbiddenError("The service's own methods stay.")
        made = select(Submission).where(Submission.method_id == method_id).order_by(Submission.dataset_id)
        for submission in session.scalars(made).all():
            remove_attempt(session, submission)
        session.execute(delete(Method).where(Method.id == method_id))


# Which of a method's attempts are on a board: the latest, with the other seeds of its commit. All are kept and counted.


_OVER_BUDGET = ("Skipped:", "Stopped after")
"""How the stored error of a reference method begins if its estimate, or its time so far, passed the budget."""

Attempt = TypeVar("Attempt", Submission, Row[str, str | None, int | None])


def update_board(session: Session, submission: Submission) -> None:
    """Counts this method's attempts again, and puts its entry on the board. Call it with the dataset locked.

    The count is of all that readers can list. Reported scores stand apart, so that a bare figure never displaces
    scored predictions.
    """
    session.flush()
    of_method = (Submission.dataset_id == submission.dataset_id) & (Submission.method_id == submission.method_id)
    if submission.owner_id is not None:
        count = session.scalar(select(func.count(Submission.id)).where(of_method, ~Submission.hidden))
        session.execute(update(Submission).where(of_method).values(attempts=count))
    siblings = of_method & (Submission.evidence == submission.evidence)
    kind = kind_of(session.get_one(Dataset, submission.dataset_id))
    shown = select(Submission.id, Submission.commit, Submission.seed).where(siblings, ~Submission.hidden)
    entry = entry_among(session.execute(shown.order_by(Submission.sent_at.desc(), Submission.id.desc())).all())
    # A reported score has no test to pool.
    counting = entry if kind.pools_seeds and submission.evidence != "reported" else entry[:1]
    session.execute(update(Submission).where(siblings).values(on_board=Submission.id.in_([one.id for one in counting])))
    kind.narrow_board(session, submission.owner_id)


def entry_among(newest_first: Sequence[Attempt]) -> list[Attempt]:
    """The latest of a method's attempts on a dataset and, if it names a commit, the latest of each other seed of it."""
    if not newest_first or newest_first[0].commit is None:
        return list(newest_first[:1])
    by_seed: dict[int | None, Attempt] = {}
    for attempt in newest_first:
        if attempt.commit == newest_first[0].commit:
            by_seed.setdefault(attempt.seed, attempt)
    return list(by_seed.values())


def says_skipped(error: str | None) -> bool:
    """Whether a job's error is that the service left its own method out, because of the cost."""
    return (error or "").startswith(_OVER_BUDGET)


def remove_attempt(session: Session, submission: Submission) -> None:
    if submission.dataset_id is not None:
        lock_dataset(session, submission.dataset_id)
        queue.discard(session, submission.id)
        blobs.drop(session, submission.dataset_id, stored.predictions_blob(submission.id))
    session.execute(delete(Submission).where(Submission.id == submission.id))
    if submission.dataset_id is not None:
        update_board(session, submission)
