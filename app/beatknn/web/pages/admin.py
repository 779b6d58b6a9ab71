"""The administrators' pages: jobs, hidden things and accounts."""

from fastapi import APIRouter, Response

from beatknn.services import accounts, administration, datasets
from beatknn.services.boards import submissions
from beatknn.services.jobs import retrying
from beatknn.services.schemas import JobQuery
from beatknn.services.schemas.accounts import AccountChange, AccountQuery, AccountRequest
from beatknn.services.schemas.boards import SubmissionQuery
from beatknn.services.schemas.datasets import DatasetQuery
from beatknn.web.dependencies import Call, Caller
from beatknn.web.forms import Asked, PageNumber, Posted, back, done, require_confirmation, show_once
from beatknn.web.links import links
from beatknn.web.pages.rendering import Pager, origin_of, render_page, sign_in_first

router = APIRouter()

_ROWS = 25


@router.get("/admin")
def admin_page(
    call: Call,
    form: Asked,
    failed: PageNumber = 1,
    queue: PageNumber = 1,
    data: PageNumber = 1,
    sent: PageNumber = 1,
    people: PageNumber = 1,
) -> Response:
    service, viewer = call.service, call.viewer
    if viewer.account_id is None:
        return sign_in_first(call.request)
    viewer.require_admin()
    numbers = {"failed": failed, "queue": queue, "data": data, "sent": sent, "people": people}
    pagers = {name: Pager(name, number, _ROWS) for name, number in numbers.items()}
    return render_page(
        call.request,
        "admin/page.html",
        pagers=pagers,
        failed=administration.list_jobs(service, viewer, pagers["failed"].query(JobQuery, status="failed")),
        queue=administration.list_jobs(service, viewer, pagers["queue"].query(JobQuery)),
        datasets=datasets.list_datasets(service, viewer, pagers["data"].query(DatasetQuery, hidden=True)),
        submissions=submissions.list_submissions(service, viewer, pagers["sent"].query(SubmissionQuery, hidden=True)),
        accounts=accounts.list_accounts(service, viewer, form.parse(AccountQuery, **dict(pagers["people"].paging))),
    )


@router.post("/admin/jobs/{job_id}/retry")
def retry_job_from_page(call: Call, job_id: str, form: Posted) -> Response:
    job = retrying.retry_job(call.service, call.viewer, job_id)
    return done(back(form, "queue"), f"The job is {job.status}.")


@router.post("/admin/jobs/{job_id}/cancel")
def cancel_job_from_page(call: Call, job_id: str, form: Posted) -> Response:
    job = administration.cancel_job(call.service, call.viewer, job_id)
    return done(
        back(form, "queue"), "The job is cancelled." if job.status == "cancelled" else "The job had already ended."
    )


@router.get("/admin/accounts/{name}")
def managed_account_page(call: Call, name: str) -> Response:
    return render_page(
        call.request, "admin/account.html", account=accounts.summarise_account(call.service, call.viewer, name)
    )


def _show_link(call: Caller, name: str, notice: str) -> Response:
    link = accounts.create_link(call.service, call.viewer, name)
    reply = done(f"/admin/accounts/{link.name}", notice)
    return show_once(call.request, reply, "link", origin_of(call.request) + links(link)["page"])


@router.post("/admin/accounts")
def create_account_from_page(call: Call, form: Posted) -> Response:
    wanted = form.parse(AccountRequest)
    accounts.create_account(call.service, call.viewer, wanted.name, admin=wanted.admin)
    return _show_link(call, wanted.name, "The account is made.")


@router.post("/admin/accounts/{name}/password-link")
def create_link_from_page(call: Call, name: str, _form: Posted) -> Response:
    return _show_link(call, name, "The link is made. Any earlier one no longer works.")


@router.post("/admin/accounts/{name}/change")
def change_account_from_page(call: Call, name: str, form: Posted) -> Response:
    change = form.parse(AccountChange)
    accounts.change_account(call.service, call.viewer, name, admin=change.admin, blocked=change.blocked)
    has_left = name == call.viewer.name and (change.blocked or change.admin is False)
    return done("/" if has_left else f"/admin/accounts/{name}", "Saved.")


@router.post("/admin/accounts/{name}/delete")
def delete_account_from_page(call: Call, name: str, form: Posted) -> Response:
    call.viewer.require_admin()
    require_confirmation(form, "deleting")
    administration.delete_account(call.service, call.viewer, name)
    return done("/admin#accounts", f"The account {name} is deleted.")
