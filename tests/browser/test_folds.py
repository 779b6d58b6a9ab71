"""What the search for subjects, series and copies found: in the preview, beside the score, and one click away."""

import re

from playwright.sync_api import expect

from benchmarks import dependence_tables as made
from tests.browser.checks import PHONE
from tests.browser.test_upload import choose, stored
from tests.browser.web import as_file
from tests.site import patients_csv


def test_the_preview_shows_what_was_found_and_one_click_changes_it(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open("/upload")
    # A column that is called as one of the form's fields is still shown by its own name.
    frame = made.invented(made.visits_of_patients, seed=0).rename(columns={"who": "source", "nth": "visit, no."})
    choose(page, as_file(frame.assign(bill=frame["y"] * 2, y=frame["y"]).to_csv(index=False).encode()))
    page.get_by_label("Target: y").check()
    scope = page.locator("#scope")
    expect(page.locator("#reading")).to_contain_text("bill alone nearly decides the target")
    expect(scope).to_contain_text("Scores will be on new values of source.")
    page.set_viewport_size(PHONE)
    page.get_by_role("heading", level=1).scroll_into_view_if_needed()
    expect(scope).to_be_in_viewport(ratio=1)
    alice.check()
    alice.press("Deal the rows at random")
    expect(scope).to_have_text("Scores will be on new rows.")
    expect(page.locator("#reading")).to_contain_text("same source lie in both training and test folds")
    alice.press("Let the data decide the folds")
    alice.press("Test on later rows, by visit, no.")
    expect(scope).to_contain_text("Scores will be on later dates.")
    alice.press("Leave out bill")
    expect(page.get_by_label("Ignore: bill")).to_be_checked()
    dataset = stored(alice)
    assert (dataset["time_column"], dataset["deciding_feature"]) == ("visit, no.", None)


def test_the_headline_warns_and_its_owner_gets_a_copy_in_one_click(sqlite_web):
    alice = sqlite_web.member()
    old = alice.api.upload(patients_csv(leak=True), folds=3, protocol=2, public=True, references=False)
    sqlite_web.work()
    visitor = sqlite_web.visitor().open(old["links"]["page"]).locator("#gold")
    expect(visitor).to_contain_text("The score may be much worse on new values of who.")
    expect(visitor.get_by_role("button")).to_have_count(0)

    page = alice.open(old["links"]["page"])
    expect(page.locator("#gold .figure")).to_contain_text("on new rows")
    alice.check()
    alice.press("Make a copy with the right folds")
    expect(page.locator(".facts").first).to_contain_text("on new values of who")
    expect(page.locator("#gold")).to_contain_text("bill alone nearly decides the target")
    alice.press("Run a copy without it")
    expect(page.locator(".facts").first).to_contain_text("2 features")
    sqlite_web.work()
    expect(page.locator("#gold .figure")).to_contain_text("on new values of who")
    expect(page.locator("#gold")).to_contain_text(re.compile(r"On folds dealt by rows it scores (9\d|100)"))
    expect(page.locator("#gold .caution")).to_have_count(0)

    page.goto(old["links"]["page"])
    alice.press("Make a copy with the right folds")
    expect(page.get_by_role("status").first).to_have_text("You had made this copy before.")
    page.locator("#board").get_by_role("link", name="Classic k-NN").click()
    expect(page.locator("#verdict")).to_contain_text("on new values of who")
    alice.check()
