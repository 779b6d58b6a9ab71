"""Sealed datasets: their entrants, closing and revealing."""

from fastapi import APIRouter, Response

from beatknn.services.datasets import get_dataset, sealed
from beatknn.services.schemas import Page
from beatknn.services.schemas.datasets import DatasetView, EntrantsRequest, EntrantView, FinalistsRequest, JoinRequest
from beatknn.web.dependencies import CSV, Call
from beatknn.web.links import DatasetReply

router = APIRouter(prefix="/datasets/{dataset_id}", tags=["Sealed datasets"])


@router.post("/join", response_model=DatasetReply)
def join_dataset(call: Call, dataset_id: str, request: JoinRequest) -> DatasetView:
    """Become an entrant, with the code of the owner's join link."""
    sealed.join(call.service, call.viewer, dataset_id, request.code)
    return get_dataset(call.service, call.viewer, dataset_id)


@router.post("/join-link", response_model=DatasetReply)
def renew_join_link(call: Call, dataset_id: str) -> DatasetView:
    """Replace the join link, which is in `links.join`. Those who have joined stay."""
    sealed.renew_join_code(call.service, call.viewer, dataset_id)
    return get_dataset(call.service, call.viewer, dataset_id)


@router.get("/entrants")
def list_entrants(call: Call, dataset_id: str) -> Page[EntrantView]:
    """For the owner: each entrant's attempts, public score and final score."""
    lines = sealed.list_entrants(call.service, call.viewer, dataset_id)
    return Page(items=lines, total=len(lines))


@router.get("/entrants.csv", **CSV)
def download_entrants(call: Call, dataset_id: str) -> Response:
    """The same, for grading."""
    return Response(sealed.entrants_csv(call.service, call.viewer, dataset_id), media_type="text/csv")


@router.post("/entrants")
def add_entrants(call: Call, dataset_id: str, request: EntrantsRequest) -> Page[EntrantView]:
    """Let these accounts enter."""
    sealed.add_entrants(call.service, call.viewer, dataset_id, request.accounts)
    return list_entrants(call, dataset_id)


@router.delete("/entrants/{name}", status_code=204)
def remove_entrant(call: Call, dataset_id: str, name: str) -> None:
    """Take an account off the list, and its attempts off the board."""
    sealed.remove_entrant(call.service, call.viewer, dataset_id, name)


@router.post("/finalists", response_model=DatasetReply)
def choose_finalists(call: Call, dataset_id: str, request: FinalistsRequest) -> DatasetView:
    """Choose up to two of your attempts for the final board. `seal.own_attempts` shows which count."""
    sealed.choose_finalists(call.service, call.viewer, dataset_id, request.submissions)
    return get_dataset(call.service, call.viewer, dataset_id)


@router.post("/close", response_model=DatasetReply)
def close_dataset(call: Call, dataset_id: str) -> DatasetView:
    """End a sealed dataset's submissions now. The standing attempts' private scores become its final board."""
    sealed.close(call.service, call.viewer, dataset_id)
    return get_dataset(call.service, call.viewer, dataset_id)


@router.post("/reveal", response_model=DatasetReply)
def reveal_targets(call: Call, dataset_id: str) -> DatasetView:
    """Show a closed dataset's test targets, and all predictions for them, to everyone who can see it."""
    sealed.reveal(call.service, call.viewer, dataset_id)
    return get_dataset(call.service, call.viewer, dataset_id)
