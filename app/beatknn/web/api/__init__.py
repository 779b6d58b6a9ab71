"""The REST API. A route parses, calls one service function and answers."""

from fastapi import APIRouter, Security
from fastapi.security import HTTPBearer

from beatknn.web.api import (
    accounts,
    comparisons,
    complexity,
    datasets,
    jobs,
    leaderboards,
    reports,
    runs,
    sealed,
    submissions,
)
from beatknn.web.links import API

# Only documents the scheme: the gatekeeper has checked the token by the time a route runs.
router = APIRouter(prefix=API, dependencies=[Security(HTTPBearer(auto_error=False))])
for part in (datasets, sealed, runs, complexity, submissions, comparisons, jobs, leaderboards, reports, accounts):
    router.include_router(part.router)
