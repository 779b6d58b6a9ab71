"""The REST API. A route parses, calls one service function and answers."""

from fastapi import APIRouter, Security
from fastapi.security import HTTPBearer

from beatknn.web.api import accounts, boards, datasets, reports, runs, sealed
from beatknn.web.links import API

# Only documents the scheme: the gatekeeper has checked the token by the time a route runs.
router = APIRouter(prefix=API, dependencies=[Security(HTTPBearer(auto_error=False))])
for part in (
    datasets.router,
    sealed.router,
    runs.router,
    runs.complexity_router,
    boards.router,
    boards.comparisons_router,
    runs.jobs_router,
    boards.leaderboards_router,
    reports.router,
    accounts.router,
):
    router.include_router(part)
