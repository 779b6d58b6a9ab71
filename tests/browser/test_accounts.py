"""Signing up, in and out, tokens, passwords and leaving."""

import secrets

from playwright.sync_api import expect

from tests.browser.web import PASSWORD


def test_a_visitor_signs_up_makes_a_token_revokes_it_and_signs_in_again(web):
    person, name = web.visitor(), f"new-{secrets.token_hex(3)}"
    page = person.open("/upload")
    page.get_by_role("main").get_by_role("link", name="Sign in").click()
    page.get_by_role("link", name="Sign up").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Upload a dataset")

    expect(page.get_by_label("your recovery code", exact=True)).to_be_visible()

    page.get_by_role("link", name=name).click()
    person.press("Create a token")
    bearer = {"Authorization": f"Bearer {page.get_by_label('the new token', exact=True).inner_text()}"}
    assert page.request.get("/api/v1/account", headers=bearer).json()["name"] == name
    person.check()
    page.reload()
    expect(page.get_by_label("the new token", exact=True)).to_have_count(0)
    expect(page.locator("#tokens tbody tr")).to_have_count(1)
    expect(page.locator("#tokens tbody")).to_contain_text(bearer["Authorization"].split()[1][:9])
    expect(page.locator("#tokens tbody")).not_to_contain_text("never")
    person.press("Revoke")
    expect(page.locator("#tokens")).to_contain_text("None yet")
    assert page.request.get("/api/v1/account", headers=bearer).status == 401
    person.press("Sign out")

    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill("not the password")
    person.press("Sign in")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    expect(page.get_by_label("Name")).to_have_value(name)
    expect(page.get_by_label("Password")).to_be_empty()
    person.check()
    page.get_by_label("Password").fill(PASSWORD)
    person.press("Sign in")
    expect(page.get_by_role("link", name=name)).to_be_visible()


def test_a_member_changes_the_password_forgets_it_gets_back_in_and_leaves(sqlite_web):
    alice, elsewhere = sqlite_web.member(), sqlite_web.visitor()
    page, changed, recovered = alice.open("/account#password"), "a second long password", "a third long password"
    for present, outcome in (("a wrong guess", "not your present password"), (PASSWORD, "Your password is set")):
        page.locator("#password").get_by_label("Present password").fill(present)
        page.get_by_label("New password").fill(changed)
        page.get_by_label("Keep my tokens").check()
        alice.press("Change the password")
        expect(page.get_by_role("main")).to_contain_text(outcome)
    assert alice.api.get("account").status_code == 200
    replaced = page.get_by_label("your recovery code", exact=True).inner_text()
    alice.open("/account#recovery").locator("#recovery").get_by_label("Present password").fill(changed)
    with page.expect_navigation():
        alice.press("Make a new code")
    code = page.get_by_label("your recovery code", exact=True).inner_text()

    other = elsewhere.open("/login")
    other.get_by_role("link", name="Forgot your password?").click()
    other.get_by_label("Name").fill(alice.name)
    other.get_by_label("Recovery code").fill(replaced)
    other.get_by_label("New password").fill(recovered)
    elsewhere.press("Set the password and sign in")
    expect(other.get_by_role("alert")).to_contain_text("has been used")
    elsewhere.check()
    other.get_by_label("Recovery code").fill(code)
    other.get_by_label("New password").fill(recovered)
    elsewhere.press("Set the password and sign in")
    expect(other.get_by_role("heading", level=1)).to_have_text(alice.name)
    assert alice.api.get("account").status_code == 401
    expect(alice.open("/account").get_by_role("heading", level=1)).to_have_text("Sign in")

    elsewhere.open("/account#leave").locator("#leave").get_by_label("Present password").fill(recovered)
    other.get_by_label("for good").check()
    elsewhere.press("Delete my account")
    expect(other.get_by_role("status")).to_contain_text("Your account is deleted")
    expect(elsewhere.open("/account").get_by_role("heading", level=1)).to_have_text("Sign in")


def test_signing_in_returns_to_the_page_as_it_was(sqlite_web):
    alice = sqlite_web.member()
    here = alice.api.upload(public="true", tune="false")["links"]["page"]
    for start, within, end in [
        ("/?q=a+b&task=regression", "header", "/?q=a+b&task=regression"),
        (f"{here}#submit", "#submit", f"{here}#submit"),
        ("/datasets/private?page=2", "main", "/datasets/private?page=2"),
    ]:
        person = sqlite_web.visitor()
        page = person.open(start)
        page.locator(within).get_by_role("link", name="Sign in").click()
        page.get_by_role("banner").get_by_role("link", name="Sign in").click()
        page.get_by_label("Name").fill(alice.name)
        page.get_by_label("Password").fill(PASSWORD)
        person.press("Sign in")
        expect(page).to_have_url(sqlite_web.site.url + end)
