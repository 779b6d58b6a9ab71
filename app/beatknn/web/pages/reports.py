"""The form that makes a report, a report's page and files, and one method against another."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Response

from beatknn.compare.results import gain_unit
from beatknn.errors import InputError, NotFoundError
from beatknn.metrics import METRICS
from beatknn.services import datasets, reports
from beatknn.services.boards import methods
from beatknn.services.boards.standings import standings
from beatknn.services.datasets import suites
from beatknn.services.reports import gates
from beatknn.services.reports.paragraph import gain_unit_of, how_tuned
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import StandingsQuery
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.services.schemas.reports import MOST_DATASETS, ReportRequest, ReportView, VersusQuery
from beatknn.web.dependencies import Call
from beatknn.web.exports import report as exports
from beatknn.web.forms import Asked, PageNumber, Posted, done, query_as, require_confirmation, typed_margin
from beatknn.web.links import links
from beatknn.web.pages.rendering import Pager, origin_of, render_page

router = APIRouter()

_MOST_CHOICES = Paging(limit=200)
_EVERY_PAIR = "-"
"""The form's choice of no control. No method can have this name."""


def _visible(call: Call, report_id: str) -> ReportView:
    return reports.get_report(call.service, call.viewer, report_id)


VisibleReport = Annotated[ReportView, Depends(_visible)]


@router.get("/reports")
def reports_page(call: Call, page: PageNumber = 1) -> Response:
    service, viewer, chosen = call.service, call.viewer, query_as(StandingsQuery, call.request)
    board, pager = standings(service, viewer, chosen, with_groups=False), Pager("page", page, 20)
    offered = query_as(DatasetQuery, call.request).model_copy(
        update={"limit": MOST_DATASETS, "protocol": board.protocol}
    )
    linked = call.request.query_params.getlist("method")
    # The first ticked method becomes the control, so the list must not open with whichever did best.
    in_order = sorted(
        (line for line in board.by_rating if not line.is_baseline),
        key=lambda line: (
            min((at for at, name in enumerate(linked) if name in (line.label, line.method_id)), default=len(linked)),
            line.owner != viewer.name,
            line.label.casefold(),
        ),
    )
    return render_page(
        call.request,
        "report/new.html",
        offered=in_order[: _MOST_CHOICES.limit],
        linked_methods=linked,
        linked_datasets=call.request.query_params.getlist("datasets"),
        every_pair=_EVERY_PAIR,
        chosen=chosen,
        standings=board,
        suites=suites.list_suites(service, viewer, _MOST_CHOICES).items,
        datasets=datasets.list_datasets(service, viewer, offered),
        own=reports.list_reports(service, viewer, pager.paging),
        pager=pager,
    )


@router.post("/reports")
def create_report_from_page(call: Call, form: Posted) -> Response:
    if not (form["datasets"] and form["methods"]):
        raise InputError("Tick at least one dataset and one method.")
    control = None if form["control"] == _EVERY_PAIR else form["control"] or form.all("methods")[0]
    report = reports.create_report(call.service, call.viewer, form.parse(ReportRequest, control=control), reuse=True)
    return done(links(report)["page"], "The report is made. Its figures will not change.")


@router.get("/reports/{report_id}")
def report_page(call: Call, found: VisibleReport) -> Response:
    return render_page(
        call.request,
        "report/page.html",
        found=found,
        exports=exports,
        tuning=how_tuned(found),
        proper_unit=found.proper and gain_unit(METRICS[found.proper.metric]),
        flagged=exports.flagged_methods(found),
        unit=gain_unit_of(found.datasets),
        citation=exports.TEXT_FILES["citation.bib"](found, origin_of(call.request)),
    )


@router.post("/reports/{report_id}/delete")
def delete_report_from_page(call: Call, found: VisibleReport, form: Posted) -> Response:
    require_confirmation(form, "deleting")
    reports.delete_report(call.service, call.viewer, found.id)
    return done("/reports", "The report is deleted.")


def _add_file(name: str) -> None:
    @router.get(f"/reports/{{report_id}}/{name}")
    def report_file(call: Call, found: VisibleReport) -> Response:
        text = exports.TEXT_FILES[name](found, origin_of(call.request))
        if text is None:
            raise NotFoundError("This report has no such table.")
        return Response(text, media_type="text/csv" if name.endswith(".csv") else "text/plain")


for _name in exports.TEXT_FILES:
    _add_file(_name)


@router.get("/comparison")
def versus_page(call: Call, asked: Asked) -> Response:
    service, viewer, found, report_link = call.service, call.viewer, None, None
    if asked["method"]:
        query = asked.parse(VersusQuery, margin=typed_margin(asked["margin"]) or None)
        found = gates.versus(service, viewer, query)
        kept = {
            "method": [found.method_id, found.against_id],
            "metric": query.metric,
            "suite": query.suite,
            "datasets": None if query.suite else [dataset.id for dataset in found.datasets],
            "protocol": found.protocol,
        }
        report_link = "/reports?" + urlencode({name: value for name, value in kept.items() if value}, doseq=True)
    named = [(one.name, one.owner) for one in methods.list_methods(service, viewer, _MOST_CHOICES).items]
    return render_page(
        call.request,
        "method/versus.html",
        found=found,
        report_link=report_link,
        names=methods.told_apart(named),
        suites=suites.list_suites(service, viewer, _MOST_CHOICES).items,
    )
