"""The pages that look across datasets: the leaderboard, a method's results, and complexity."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from beatknn.complexity import MEASURES
from beatknn.services import datasets
from beatknn.services.boards import methods
from beatknn.services.boards.standings import front_page, method_results, rank_by_measure
from beatknn.services.datasets import suites
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import MeasureQuery, StandingsQuery
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.web.dependencies import Call
from beatknn.web.forms import PageNumber, query_as
from beatknn.web.pages.rendering import Pager, render_page

router = APIRouter()

_MOST_CHOICES = Paging(limit=200)
_MEASURES = [measure for measure in MEASURES.values() if not measure.by_class]


@router.get("/")
def home_page(call: Call, page: PageNumber = 1, wins: PageNumber = 1, places: PageNumber = 1) -> HTMLResponse:
    service, viewer, chosen = call.service, call.viewer, query_as(StandingsQuery, call.request)
    listed, won = Pager("page", page, 20), Pager("wins", wins, 8)
    search = query_as(DatasetQuery, call.request).model_copy(update=listed.paging.model_dump())
    board, winners = front_page(service, viewer, chosen, won.paging)
    return render_page(
        call.request,
        "home.html",
        chosen=chosen,
        suite=suites.get_suite(service, viewer, chosen.suite) if chosen.suite else None,
        suites=suites.list_suites(service, viewer, _MOST_CHOICES).items,
        standings=board,
        standings_pager=Pager("places", places, 40),
        winners=winners,
        winners_pager=won,
        datasets=datasets.list_datasets(service, viewer, search),
        datasets_pager=listed,
    )


@router.get("/methods/{method_id}")
def method_page(call: Call, method_id: str, page: PageNumber = 1) -> HTMLResponse:
    chosen, pager = query_as(MeasureQuery, call.request), Pager("page", page, 50)
    return render_page(
        call.request,
        "method/page.html",
        chosen=chosen,
        found=method_results(call.service, call.viewer, method_id, chosen, pager.paging),
        measure=MEASURES[chosen.measure],
        measures=_MEASURES,
        suites=suites.list_suites(call.service, call.viewer, _MOST_CHOICES).items,
        pager=pager,
    )


@router.get("/complexity")
def complexity_page(call: Call, page: PageNumber = 1) -> HTMLResponse:
    chosen = query_as(MeasureQuery, call.request)
    ranking = rank_by_measure(call.service, call.viewer, chosen)
    listed = methods.list_methods(call.service, call.viewer, _MOST_CHOICES).items
    return render_page(
        call.request,
        "complexity.html",
        chosen=chosen,
        ranking=ranking,
        measure=MEASURES[chosen.measure],
        measures=_MEASURES,
        suites=suites.list_suites(call.service, call.viewer, _MOST_CHOICES).items,
        methods=methods.told_apart([(one.name, one.owner) for one in listed if one.name != methods.BASELINE]),
        pager=Pager("page", page, 50),
    )
