"""What the owner of a sealed dataset can do on its page."""

from fastapi import APIRouter, Response

from beatknn.services.boards import dataset_changes, seals
from beatknn.services.datasets import sealing
from beatknn.services.schemas.datasets import DatasetChange
from beatknn.web.dependencies import Call
from beatknn.web.links import links
from beatknn.web.pages.dataset import Dataset
from beatknn.web.pages.inputs import Posted, done, require_confirmation

router = APIRouter(prefix="/datasets/{dataset_id}")


@router.post("/rules")
def change_rules_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    change = form.changes(DatasetChange)
    sealing.check_closing_time(change.closes_at)  # a mistyped year must not close it for good
    dataset_changes.change_dataset(call.service, call.viewer, dataset.id, change)
    return done(f"{links(dataset)['page']}#rules", "Saved." if change.model_fields_set else "Nothing was changed.")


@router.post("/close")
def close_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    require_confirmation(form, "closing")
    seals.close(call.service, call.viewer, dataset.id)
    return done(links(dataset)["page"], "It is closed, and the board is final.")


@router.post("/reveal")
def reveal_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    require_confirmation(form, "revealing")
    seals.reveal(call.service, call.viewer, dataset.id)
    return done(links(dataset)["page"], "The test targets are revealed.")
