"""Frozen reports: make, read, list, delete.

A report copies all the figures that it shows, and they never change. The rows in its archive stay their dataset's: a
reader gets them only while they may read that dataset.
"""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from sqlalchemy import Select, delete, insert, select, true
from sqlalchemy.orm import Session, undefer

from beatknn import metering
from beatknn.services import quotas
from beatknn.services.access import Viewer, not_found, page_of, visible
from beatknn.services.context import Service
from beatknn.services.reports import paragraph
from beatknn.services.reports.choosing import choose_for_report
from beatknn.services.reports.findings import PROPER_SCORE, findings_of, score_dataset
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.reports import ReportRequest, ReportSummary, ReportView
from beatknn.store.documents import StoredReport
from beatknn.store.tables import Dataset, Report, ReportFile

_SCRIPT = "recompute.py"
_WITHHELD = (
    "The targets, folds and predictions of these datasets are not in this archive, because the datasets have been made "
    "private, hidden or deleted. They come back if a dataset is published again. The report's figures are unchanged."
)


def create_report(service: Service, viewer: Viewer, request: ReportRequest, *, reuse: bool = False) -> ReportView:
    """With `reuse`, an equal report of the same owner is returned in place of a new one: a form may be sent twice."""
    viewer.require_account()
    with service.db.read() as session:
        quotas.check_storage(session, service.settings, viewer, 0)
        choice = choose_for_report(session, viewer, request)
    with_proper = not choice.excess(also=PROPER_SCORE)
    scored = [
        score_dataset(service, one, choice.pairs, with_proper=with_proper, with_arrays=True) for one in choice.datasets
    ]
    found, datasets = findings_of(service, choice, scored), [one.dataset for one in choice.datasets]
    if not with_proper:
        found.notes.append("A proper score is not shown beside the scores, since it would pass a report's size limit.")
    content = StoredReport(
        **dict(found), paragraph=paragraph.methods_paragraph(found), dataset_owners=[one.owner_id for one in datasets]
    )
    archive = {_rows_file(row): one.arrays for row, one in enumerate(scored) if one.arrays} | {_SCRIPT: _script()}
    fields: dict[str, Any] = {
        "title": request.title or paragraph.default_title(found),
        "public": all(dataset.public and not dataset.hidden for dataset in datasets),
        "size": len(content.model_dump_json()) + sum(map(len, archive.values())),
    }

    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        alike = select(Report).filter_by(owner_id=owner_id, **fields).options(undefer(Report.content))
        report = next((one for one in session.scalars(alike).all() if one.content == content), None) if reuse else None
        if report is None:
            quotas.check_storage(session, service.settings, viewer, fields["size"])
            report = Report(owner_id=owner_id, content=content, **fields)
            session.add(report)
            session.flush()
            for name, data in archive.items():
                session.execute(insert(ReportFile).values(report_id=report.id, name=name, data=data))
    return get_report(service, viewer, report.id)


def _one(viewer: Viewer, report_id: str) -> Select[Report]:
    seen = true() if viewer.admin else Report.public | (Report.owner_id == (viewer.account_id or ""))
    return select(Report).where(Report.id == report_id, seen)


def _find(session: Session, query: Select[Report]) -> Report:
    report = session.scalar(query)
    if report is None:
        raise not_found("report")
    return report


def _summary(report: Report, viewer: Viewer) -> ReportSummary:
    return ReportSummary(
        id=report.id,
        title=report.title,
        owner=report.owner.name if report.owner else None,
        public=report.public,
        created_at=report.created_at,
        editable=viewer.controls(report.owner_id),
    )


def get_report(service: Service, viewer: Viewer, report_id: str) -> ReportView:
    with service.db.read() as session:
        report = _find(session, _one(viewer, report_id).options(undefer(Report.content)))
    return ReportView.model_validate(dict(report.content) | dict(_summary(report, viewer)))


def frozen_files(service: Service, viewer: Viewer, report_id: str) -> Iterator[tuple[str, bytes]]:
    """The archive's rows and its script, by name. Access is checked at once, and then they are read one at a time."""
    with service.db.read() as session:
        report = _find(session, _one(viewer, report_id).options(undefer(Report.content)))
        names = sorted(session.scalars(select(ReportFile.name).where(ReportFile.report_id == report_id)))
        withheld = {} if service.settings.is_open else _withheld(session, viewer, report.content, names)
    metering.count(report.id, "archive", report.size)
    # The script is frozen with the report, but one of release 0.1 cannot do without a dataset's rows.
    replaced = {"WITHHELD.txt": "\n".join([_WITHHELD, "", *withheld.values(), ""]).encode(), _SCRIPT: _script()}

    def read() -> Iterator[tuple[str, bytes]]:
        yield from replaced.items() if withheld else ()
        for name in names:
            if not (withheld and name in {*withheld, *replaced}):
                with service.db.read() as session:
                    data = session.scalar(select(ReportFile.data).filter_by(report_id=report_id, name=name))
                if data is None:
                    raise not_found("report")
                yield name, data

    return read()


def _withheld(session: Session, viewer: Viewer, report: StoredReport, names: list[str]) -> dict[str, str]:
    """The name of each dataset whose rows the viewer may no longer read, by its file among `names`."""
    ids = [dataset.id for dataset in report.datasets]
    readable = set(session.scalars(select(Dataset.id).where(Dataset.id.in_(ids), visible(viewer))))
    return {
        _rows_file(row): dataset.name
        for row, (dataset, owner_id) in enumerate(zip(report.datasets, report.dataset_owners, strict=True))
        if _rows_file(row) in names and not (dataset.id in readable or (owner_id and owner_id == viewer.account_id))
    }


def _rows_file(row: int) -> str:
    return f"datasets/{row}.npz"


def _script() -> bytes:
    return files(__package__).joinpath(_SCRIPT).read_bytes()


def list_reports(service: Service, viewer: Viewer, paging: Paging) -> Page[ReportSummary]:
    """The viewer's own, or all for an administrator. Others' public reports are found by their address."""
    listed = true() if viewer.admin else Report.owner_id == (viewer.account_id or "")
    newest_first = select(Report).where(listed).order_by(Report.created_at.desc(), Report.id)
    with service.db.read() as session:
        return page_of(session, newest_first, paging, lambda report: _summary(report, viewer))


def delete_report(service: Service, viewer: Viewer, report_id: str) -> None:
    with service.transaction() as session:
        viewer.require_control("report", _find(session, _one(viewer, report_id)).owner_id)
        session.execute(delete(Report).where(Report.id == report_id))


def delete_private_reports(session: Session, account_id: str) -> None:
    """For an account that is being deleted. Its public reports stay, since papers may cite them."""
    session.execute(delete(Report).where(Report.owner_id == account_id, ~Report.public))
