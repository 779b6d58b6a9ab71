"""A sealed dataset's own pages and forms: joining, the entrants, their finalists, closing and revealing."""

import re

from fastapi import APIRouter, Response

from beatknn.services.boards import dataset_changes
from beatknn.services.datasets import sealed, sealing
from beatknn.services.schemas.datasets import DatasetChange, EntrantsRequest
from beatknn.web.dependencies import Call
from beatknn.web.forms import Posted, code_in, done, require_confirmation
from beatknn.web.links import links
from beatknn.web.pages.dataset import Dataset
from beatknn.web.pages.rendering import render_page

router = APIRouter(prefix="/datasets/{dataset_id}")


@router.get("/join")
def join_page(call: Call, dataset: Dataset) -> Response:
    return render_page(call.request, "sealed/join.html", dataset=dataset)


@router.post("/join")
def join_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    sealed.join(call.service, call.viewer, dataset.id, code_in(form["code"]))
    return done(links(dataset)["page"], "You have joined, and can send attempts.")


@router.get("/entrants")
def entrants_page(call: Call, dataset: Dataset) -> Response:
    entrants = sealed.list_entrants(call.service, call.viewer, dataset.id)
    return render_page(call.request, "sealed/entrants.html", dataset=dataset, entrants=entrants)


@router.post("/entrants")
def add_entrants_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    wanted = EntrantsRequest(accounts=re.findall(r"[^\s,;]+", form["accounts"]))
    sealed.add_entrants(call.service, call.viewer, dataset.id, wanted.accounts)
    return done(f"{links(dataset)['page']}/entrants", "They can now send attempts.")


@router.post("/entrants/remove")
def remove_entrant_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    sealed.remove_entrant(call.service, call.viewer, dataset.id, form["account"])
    notice = f"{form['account']} is off the list and the board. Replace the join link if they must not come back."
    return done(f"{links(dataset)['page']}/entrants", notice)


@router.post("/join-link")
def renew_join_link_from_page(call: Call, dataset: Dataset, _form: Posted) -> Response:
    sealed.renew_join_code(call.service, call.viewer, dataset.id)
    return done(f"{links(dataset)['page']}/entrants", "The link is replaced. The old one no longer works.")


@router.post("/finalists")
def choose_finalists_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    sealed.choose_finalists(call.service, call.viewer, dataset.id, form.all("submissions"))
    return done(f"{links(dataset)['page']}#finalists", "Saved.")


@router.post("/rules")
def change_rules_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    change = form.changes(DatasetChange)
    sealing.check_closing_time(change.closes_at)  # a mistyped year must not close it for good
    dataset_changes.change_dataset(call.service, call.viewer, dataset.id, change)
    return done(f"{links(dataset)['page']}#rules", "Saved." if change.model_fields_set else "Nothing was changed.")


@router.post("/close")
def close_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    require_confirmation(form, "closing")
    sealed.close(call.service, call.viewer, dataset.id)
    return done(links(dataset)["page"], "It is closed, and the board is final.")


@router.post("/reveal")
def reveal_from_page(call: Call, dataset: Dataset, form: Posted) -> Response:
    require_confirmation(form, "revealing")
    sealed.reveal(call.service, call.viewer, dataset.id)
    return done(links(dataset)["page"], "The test targets are revealed.")
