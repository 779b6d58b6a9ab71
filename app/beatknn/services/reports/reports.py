"""Frozen reports: make, read, list, delete. A report copies all that it shows, and never looks at its sources again."""

from importlib.resources import files
from itertools import combinations

from sqlalchemy import Select, delete, insert, select, true
from sqlalchemy.orm import Session, undefer

from beatknn import metering
from beatknn.services.access import Viewer, not_found, page_of
from beatknn.services.accounts import quotas
from beatknn.services.context import Service
from beatknn.services.reports import findings
from beatknn.services.reports.choosing import choose
from beatknn.services.reports.findings import findings_of, score_dataset
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.reports import ReportRequest, ReportSummary, ReportView
from beatknn.store.documents import StoredReport
from beatknn.store.tables import Report, ReportFile


def create_report(service: Service, viewer: Viewer, request: ReportRequest) -> ReportView:
    viewer.require_account()
    with service.db.read() as session:
        quotas.check_storage(session, service.settings, viewer, 0)
        chosen = choose(session, viewer, request, request.methods)
    pairs = list(combinations(range(len(chosen[0].attempts)), 2))
    scored = [score_dataset(service, one, pairs, with_arrays=True) for one in chosen]
    found = findings_of(chosen, scored, pairs, request.suite)
    content = StoredReport(**dict(found), paragraph=findings.methods_paragraph(found))
    archive = {f"datasets/{row}.npz": one.arrays for row, one in enumerate(scored) if one.arrays}
    # The script is frozen too, since a later one may read other files.
    archive["recompute.py"] = files(__package__).joinpath("recompute.py").read_bytes()
    size = len(content.model_dump_json()) + sum(map(len, archive.values()))

    with service.transaction() as session:
        owner_id = quotas.lock_account(session, viewer)
        quotas.check_storage(session, service.settings, viewer, size)
        report = Report(
            owner_id=owner_id,
            title=request.title or findings.default_title(found),
            public=all(one.dataset.public and not one.dataset.hidden for one in chosen),
            size=size,
            content=content,
        )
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


def archive_names(service: Service, viewer: Viewer, report_id: str) -> list[str]:
    with service.db.read() as session:
        report = _find(session, _one(viewer, report_id))
        names = sorted(session.scalars(select(ReportFile.name).where(ReportFile.report_id == report_id)))
    metering.count(report.id, "archive", report.size)
    return names


def archive_file(service: Service, viewer: Viewer, report_id: str, name: str) -> bytes:
    """One of `archive_names`."""
    with service.db.read() as session:
        _find(session, _one(viewer, report_id))
        return session.scalars(select(ReportFile.data).filter_by(report_id=report_id, name=name)).one()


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
