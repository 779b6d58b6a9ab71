"""What an administrator does on the pages, and what the others then see."""

import secrets

from playwright.sync_api import expect

from beatknn.services import queue
from beatknn.store.tables import Job
from tests.browser.web import PASSWORD
from tests.site import ok, refused


def sign_in(person, name, password=PASSWORD):
    page = person.open("/login")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    person.press("Sign in")
    return page


def test_an_administrator_makes_promotes_blocks_and_deletes_an_account(web):
    root, carol, name = web.admin(), web.visitor(), f"carol-{secrets.token_hex(3)}"
    expect(carol.open("/admin").get_by_role("heading", level=1)).to_have_text("Sign in")
    page = root.open("/account")
    page.get_by_role("link", name="Admin", exact=True).click()
    page.get_by_label("The new account’s name").fill(root.name)
    root.press("Make the account")
    expect(page.locator("#accounts .field").get_by_role("alert")).to_contain_text("taken")
    page.get_by_label("The new account’s name").fill(name)
    root.press("Make the account")
    first = page.get_by_label("the one-time link", exact=True).inner_text()
    root.check()
    root.press("Make a one-time link")
    expect(page.get_by_role("status")).to_contain_text("The link is made")
    second = page.get_by_label("the one-time link", exact=True).inner_text()

    requested = []
    carol.page.on("request", lambda request: requested.append(request.url + request.headers.get("referer", "")))
    for link, outcome in ((first, "has expired"), (second, "Your password is set")):
        carol.open(link).get_by_label("New password").fill(PASSWORD)
        carol.press("Set the password and sign in")
        expect(carol.page.get_by_role("main")).to_contain_text(outcome)
    assert requested and not [address for address in requested if "code" in address]
    expect(carol.page.get_by_role("link", name="Admin", exact=True)).to_have_count(0)
    for path in ("/admin", f"/admin/accounts/{root.name}"):
        expect(carol.open(path).get_by_role("alert")).to_contain_text("Only an administrator")

    root.open("/admin").get_by_label("Part of a name").fill(name[2:].upper())
    root.press("Find")
    expect(page.locator("#accounts tbody tr")).to_have_count(1)
    page.get_by_role("link", name=name).click()
    root.press("Make it an administrator")
    expect(page.get_by_role("heading", level=1)).to_contain_text("administrator")
    expect(carol.open("/admin").get_by_role("heading", level=1)).to_have_text("Administration")
    root.press("Make it an ordinary account")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    root.press("Block")
    expect(page.get_by_role("heading", level=1)).to_contain_text("blocked")
    expect(sign_in(carol, name).get_by_role("alert")).to_contain_text("has blocked this account")
    root.press("Unblock")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)

    page.get_by_label("for good").check()
    root.press("Delete the account")
    expect(page.get_by_role("status")).to_contain_text(f"{name} is deleted")
    expect(carol.open("/").get_by_role("link", name="Sign in").first).to_be_visible()


def test_jobs_are_run_again_and_cancelled_by_an_administrator_or_whoever_started_them(sqlite_web):
    root, alice, bob, name = (
        sqlite_web.admin(),
        sqlite_web.member(),
        sqlite_web.member(),
        f"jobs-{secrets.token_hex(3)}",
    )
    dataset = alice.api.upload(name=name, public="true", tune="false")
    run = ok(bob.api.post(f"datasets/{dataset['id']}/runs", json={}))
    with sqlite_web.site.service.transaction() as session:
        queue.end(session, session.get_one(Job, run["id"]), "failed", "The worker ran out of memory.")

    def row(section):
        return root.page.locator(f"#{section} tr").filter(has_text=name).filter(has_text="Tuning")

    def status():
        return ok(bob.api.get(f"runs/{run['id']}"))["status"]

    sqlite_web.work()
    page = root.open("/admin")
    expect(row("failed")).to_contain_text("out of memory")
    root.press("Run it again", row("failed"))
    expect(row("queue")).to_contain_text(bob.name)
    root.check()
    root.press("Cancel", row("queue"))
    expect(page.get_by_role("status")).to_contain_text("cancelled")
    assert status() == "cancelled"

    ok(bob.api.post(f"jobs/{run['id']}/retry"))
    expect(sqlite_web.visitor().open(dataset["links"]["page"]).get_by_role("button", name="Cancel")).to_have_count(0)
    bob.open(dataset["links"]["page"])
    bob.press("Cancel")
    expect(bob.page.locator(".notice")).to_contain_text("cancelled")
    assert status() == "cancelled"


def test_an_attempt_is_hidden_shown_withdrawn_and_removed(web):
    root, alice, bob, reader = web.admin(), web.member(), web.member(), web.visitor()
    name, method = f"data-{secrets.token_hex(3)}", f"method-{secrets.token_hex(3)}"
    dataset = alice.api.upload(name=name, public="true", folds=3, protocol=1)
    web.work()
    attempt = ok(bob.api.send_predictions(dataset["id"], method, bob.api.true_predictions(dataset["id"], 9)))
    here = attempt["links"]["page"]

    page = root.open(f"{here}#manage")
    root.press("Hide it from the boards")
    expect(page.get_by_role("status")).to_contain_text("hidden")
    expect(reader.open(here).get_by_role("heading", level=1)).to_contain_text("Not found")
    expect(bob.open(here).get_by_role("main")).to_contain_text("An administrator has hidden this attempt")
    expect(bob.page.get_by_text("Show it again")).to_have_count(0)
    expect(bob.open("/account").locator("#submissions")).to_contain_text("hidden by an administrator")

    ok(root.api.patch(f"datasets/{dataset['id']}", json={"hidden": True}))
    for table in ("#hidden-datasets", "#hidden-attempts"):
        root.press("Show it again", root.open("/admin").locator(f"{table} tr").filter(has_text=name))
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
    expect(reader.open(here).get_by_role("heading", level=1)).to_contain_text(name)

    ok(alice.api.patch(f"datasets/{dataset['id']}", json={"public": False}))
    expect(reader.open(here).get_by_role("heading", level=1)).to_have_text(f"{method} on a withdrawn dataset")
    expect(reader.page.locator(".figure")).to_have_text(attempt["verdict"].capitalize())
    assert name not in reader.page.content()
    reader.check()

    root.open(f"{here}#manage").get_by_label("Remove this attempt for good.").check()
    root.press("Remove")
    expect(page.get_by_role("status")).to_contain_text("removed")
    refused(bob.api.get(f"submissions/{attempt['id']}"), 404)
