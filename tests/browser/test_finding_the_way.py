"""Errors are in sight, and no page is a dead end."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.checks import PHONE
from tests.browser.web import as_file
from tests.site import blobs_csv

RAGGED = blobs_csv() + b"1,2,3,4,5,6,a\n" + blobs_csv().partition(b"\n")[2]


def test_an_error_comes_into_sight_wherever_the_person_is(sqlite_web):
    alice = sqlite_web.member(viewport=PHONE)
    page = alice.open("/upload")
    page.get_by_text("Description and credit").click()
    page.get_by_label("Licence").scroll_into_view_if_needed()
    page.get_by_label("Drop a file").set_input_files(as_file(RAGGED))
    expect(page.get_by_role("alert")).to_contain_text(re.compile("line 62", re.IGNORECASE))
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)

    alice.open(alice.api.upload(tune="false")["links"]["page"] + "#submit")
    page.get_by_label("Method’s name").fill("mine")
    page.get_by_label("Predictions", exact=True).set_input_files(as_file(b"row_id,prediction\n0,a\n1,zebra\n"))
    alice.press("Get the verdict")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_without_scripts_the_refused_field_has_the_focus(sqlite_web):
    alice = sqlite_web.member(viewport=PHONE, java_script_enabled=False)
    page = alice.open("/account")
    page.get_by_text("Make a new code").locator("xpath=ancestor::details/summary").click()
    page.locator("#recovery").get_by_label("Present password").fill("a wrong guess")
    alice.press("Make a new code")
    expect(page.locator("#recovery").get_by_label("Present password")).to_be_focused()


@pytest.mark.parametrize(
    ("address", "way_on", "heading"),
    [("/complexity?page=0", "without these choices", "Which datasets"), ("/nowhere", "Find a dataset", "Do we need")],
)
def test_an_error_page_offers_a_way_on(sqlite_web, address, way_on, heading):
    page = sqlite_web.visitor().open(address)
    page.get_by_role("link", name=way_on).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)


def test_paging_and_forms_keep_the_place(sqlite_web):
    alice = sqlite_web.member()
    alice.api.upload(name=f"Müller {alice.name}", tune="false")
    page = alice.open(f"/?q=muller+{alice.name}&page=7")
    page.get_by_role("link", name="Go to its last page").click()
    expect(page.locator("#datasets tbody th")).to_contain_text(["Müller"])
    expect(page.locator("#datasets tbody")).to_be_in_viewport()
    alice.open("/account?sent=2")
    alice.press("Revoke")
    expect(page).to_have_url(re.compile(r"/account\?sent=2#tokens$"))
