"""Leaderboards and suites."""

from typing import Annotated

from fastapi import APIRouter, Query

from beatknn.options import SuiteName
from beatknn.services.boards import leaderboards
from beatknn.services.boards.method_results import method_results
from beatknn.services.boards.standings import standings
from beatknn.services.datasets import suites
from beatknn.services.schemas.common import Page, Paging
from beatknn.services.schemas.complexity import MeasureQuery
from beatknn.services.schemas.leaderboards import (
    Board,
    MethodResults,
    Standings,
    StandingsQuery,
    SuiteChange,
    SuiteRequest,
    SuiteSummary,
    SuiteView,
)
from beatknn.web.api.replies import (
    BoardReply,
)
from beatknn.web.dependencies import Call, PagingQuery

router = APIRouter(tags=["Leaderboards"])


class MethodResultsQuery(MeasureQuery, Paging):
    pass


@router.get("/datasets/{dataset_id}/leaderboard", response_model=BoardReply)
def get_dataset_leaderboard(call: Call, dataset_id: str, paging: PagingQuery) -> Board:
    """Each method's latest attempt on this dataset, ranked with k-NN."""
    return call.with_next(leaderboards.dataset_board(call.service, call.viewer, dataset_id, paging), paging)


@router.get("/leaderboard")
def get_leaderboard(call: Call, query: Annotated[StandingsQuery, Query()]) -> Standings:
    """Methods across datasets: ratings, mean ranks, wins and losses, and verdicts against k-NN."""
    return standings(call.service, call.viewer, query)


@router.get("/methods/{method_id}/results")
def get_method_results(call: Call, method_id: str, query: Annotated[MethodResultsQuery, Query()]) -> MethodResults:
    """Its rating, its result on every dataset, the datasets that it lacks, and its wins by a complexity measure."""
    found = method_results(call.service, call.viewer, method_id, query, query)
    call.with_next(found.results, query)
    return found


@router.get("/suites")
def list_suites(call: Call, paging: PagingQuery) -> Page[SuiteSummary]:
    """Yours, and those with a dataset that you can see."""
    return call.with_next(suites.list_suites(call.service, call.viewer, paging), paging)


@router.post("/suites", status_code=201)
def create_suite(call: Call, suite: SuiteRequest) -> SuiteView:
    """Name a set of datasets."""
    return suites.save_suite(call.service, call.viewer, suite.name, suite, replace=False)


@router.get("/suites/{name}")
def get_suite(call: Call, name: str) -> SuiteView:
    """Its datasets, as far as you can see them."""
    return suites.get_suite(call.service, call.viewer, name)


@router.put("/suites/{name}")
def put_suite(call: Call, name: SuiteName, suite: SuiteChange) -> SuiteView:
    """Create a suite, or replace one of yours."""
    return suites.save_suite(call.service, call.viewer, name, suite, replace=True)


@router.delete("/suites/{name}", status_code=204)
def delete_suite(call: Call, name: str) -> None:
    """Its datasets stay."""
    suites.delete_suite(call.service, call.viewer, name)
