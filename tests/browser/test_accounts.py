"""Signing up, in and out, and tokens."""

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

    page.get_by_role("link", name=name).click()
    person.press("Create a token")
    bearer = {"Authorization": f"Bearer {page.get_by_label('the new token', exact=True).inner_text()}"}
    assert page.request.get("/api/v1/account", headers=bearer).json()["name"] == name
    person.check()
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
