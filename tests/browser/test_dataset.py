"""A dataset's page and its forms."""

from click.testing import CliRunner
from playwright.sync_api import expect

from beatknn.cli import main
from tests.browser.checks import PHONE
from tests.browser.web import as_file
from tests.site import blobs_csv, ok

HOSTILE = "<img src=x onerror=alert(1)> $\\x$"


def notice(page):
    return page.locator(".notice")


def test_from_an_untuned_dataset_to_a_verdict_that_a_reviewer_reads_on_a_phone(sqlite_web):
    alice = sqlite_web.member()
    method = f"{alice.name}’s method"
    table = blobs_csv(90, labels=("a", "b", HOSTILE))
    dataset = alice.api.upload(table, name=HOSTILE, public="true", tune="false", folds=3)
    page = alice.open(dataset["links"]["page"])
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    alice.press("Tune k-NN")
    alice.press("Cancel")
    expect(notice(page)).to_have_text("The run is cancelled.")
    page.get_by_text("How hard the data is").click()
    alice.press("Measure it")
    alice.press("Tune k-NN")
    expect(notice(page)).to_have_text("Tuning has begun.")

    page.get_by_role("link", name="Submit a method").click()
    page.get_by_label("Method’s name").fill(method)
    in_a_live_part = page.get_by_role("link", name="data.csv", include_hidden=True)
    page.get_by_role("link", name="Cite and download").click()
    in_a_live_part.focus()
    sqlite_web.work()
    expect(page.locator("#board")).to_contain_text("Tuned k-NN")
    expect(page.locator("#complexity")).to_contain_text("Fisher")
    expect(page.locator("[data-working]")).to_have_count(0)
    expect(in_a_live_part).to_be_focused()
    expect(page.get_by_label("Method’s name")).to_have_value(method)

    truth = alice.api.true_predictions(dataset["id"], wrong=9)
    page.get_by_label("Predictions", exact=True).set_input_files(as_file(b"\n".join(truth.splitlines()[:-2])))
    alice.press("Get the verdict")
    expect(page.locator("#submit").get_by_role("alert")).to_contain_text("88")
    page.get_by_label("Predictions", exact=True).set_input_files(as_file(truth))
    page.get_by_text("More about it").click()
    page.get_by_label("Links").fill("javascript:alert(1)")
    alice.press("Get the verdict")
    expect(page.get_by_label("Links")).to_have_accessible_description(
        "Give web addresses, such as github.com/me/code, with spaces between. To the paper or the code, with spaces between."  # noqa: E501
    )
    alice.check()
    page.get_by_label("Links").fill("github.com/me/x")
    alice.press("Get the verdict")  # the file was kept
    expect(page.locator(".card .figure").first).to_have_text("Better")
    expect(page.get_by_role("link", name="https://github.com/me/x")).to_be_visible()
    alice.check()

    reviewer = sqlite_web.visitor(viewport=PHONE, color_scheme="dark")
    page = reviewer.open(dataset["links"]["page"])
    expect(page.locator("#gold .figure")).to_be_in_viewport()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.get_by_text("The score by k and p, and the gain from each option", exact=True).click()
    page.wait_for_function("() => document.querySelector('#tuning img').currentSrc.includes('dark=1')")


def test_a_reported_score_is_taken_as_people_write_it(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(tune="false")
    for typed, shown in (("95.3%", "95.30%"), ("0,78", "78.00%")):
        page = alice.open(f"{dataset['links']['page']}#submit")
        page.get_by_label("Method’s name").fill(f"{alice.name}’s paper")
        page.get_by_text("or a reported score").click()
        page.get_by_label("Reported score", exact=True).fill(typed)
        alice.press("Get the verdict")
        expect(page.locator(".card .figure").first).to_have_text(shown)


def test_a_regression_says_that_lower_is_better_and_lists_no_measure_of_classes(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(blobs_csv(40, labels=None), folds=2)
    sqlite_web.work()
    page = alice.open(dataset["links"]["page"])
    expect(page.locator("#gold")).to_contain_text("RMSE on new rows: lower is better")
    expect(page.locator("#complexity")).to_contain_text("D2")
    expect(page.locator("#complexity")).not_to_contain_text("compares classes")


def test_the_apis_page_leads_to_a_token_and_shows_a_submission(sqlite_web):
    reader = sqlite_web.visitor()
    page = reader.open("/docs")
    expect(page.get_by_label("the commands that submit", exact=True)).to_contain_text("/submissions")
    reader.check()
    page.get_by_role("link", name="your account’s page").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_an_old_tab_changes_only_what_was_changed_in_it(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(public="true", tune="false")
    page = alice.open(f"{dataset['links']['page']}#manage")
    other = alice.another_tab(page.url)
    other.get_by_label("Seen by").select_option("false")
    alice.press("Save", within=other)
    expect(notice(other)).to_have_text("Saved. The dataset is now private.")

    page.get_by_label("Name", exact=True).fill("bad\tname")
    alice.press("Save")
    expect(page.get_by_label("Name", exact=True)).to_have_value("bad\tname")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    expect(page.get_by_label("Seen by")).to_have_value("false")
    assert page.url.endswith(dataset["links"]["page"])
    page.get_by_label("Name", exact=True).fill("renamed")
    alice.press("Save")
    expect(notice(page)).to_have_text("Saved.")
    assert [ok(alice.api.get(f"datasets/{dataset['id']}"))[key] for key in ("name", "public")] == ["renamed", False]
    page.reload()
    expect(notice(page)).to_have_count(0)


def test_adding_to_a_suite_keeps_members_that_are_private_just_then(web):
    alice, bob = web.member(), web.member()
    own, others = (person.api.upload(public="true", tune="false") for person in (alice, bob))
    ok(alice.api.post("suites", json={"name": alice.name, "datasets": [others["id"]]}))
    ok(bob.api.post("suites", json={"name": bob.name, "datasets": []}))
    ok(bob.api.patch(f"datasets/{others['id']}", json={"public": False}))
    page = alice.open(f"{own['links']['page']}#manage")
    for name, error in (("two/words", "Use the letters A to Z"), (bob.name, "Someone else has a suite of this name")):
        page.get_by_label("Add to a suite").fill(name)
        alice.press("Add")
        expect(page.locator("#manage").get_by_role("alert")).to_contain_text(error)
    page.get_by_label("Add to a suite").fill(alice.name)
    alice.press("Add")
    expect(notice(page)).to_contain_text(f"is now in the suite {alice.name}")
    ok(bob.api.patch(f"datasets/{others['id']}", json={"public": True}))
    assert set(ok(alice.api.get(f"suites/{alice.name}"))["datasets"]) == {own["id"], others["id"]}


def test_deleting_is_confirmed_even_while_jobs_run(web):
    alice = web.member()
    dataset = alice.api.upload(name="short-lived")
    page = alice.open(f"{dataset['links']['page']}#manage")
    page.get_by_label("Delete the data").check()

    def answer_after_the_page_has_asked_again(route):
        reply = route.fetch(max_redirects=0)
        page.wait_for_timeout(1000)
        route.fulfill(response=reply)

    page.route("**/delete", answer_after_the_page_has_asked_again)
    alice.press("Delete")
    expect(notice(page)).to_have_text("short-lived is deleted.")
    alice.open(dataset["links"]["page"])
    expect(page.get_by_role("alert")).to_have_text("There is no such dataset, or it is private.")
    alice.check()


def test_back_after_signing_out_shows_nothing_private(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open(alice.api.upload(name="top secret", tune="false")["links"]["page"])
    page.get_by_role("link", name=alice.name).click()
    alice.press("Sign out")
    expect(notice(page)).to_have_text("You are signed out.")
    for _ in range(2):
        page.go_back()
        expect(page.get_by_role("banner").get_by_role("link", name="Sign in")).to_be_visible()
        assert "top secret" not in page.content()


def test_cheaper_prediction_is_tried_and_text_is_copied(sqlite_web):
    alice = sqlite_web.member(permissions=["clipboard-read", "clipboard-write"])
    dataset = alice.api.upload(folds=2)
    sqlite_web.work()
    page = alice.open(f"{dataset['links']['page']}#experiments")
    for box in page.locator("#experiments [type=checkbox]").all():
        box.uncheck()
    alice.press("Try these")
    expect(page.locator("#experiments").get_by_role("alert")).to_contain_text("Tick at least one")
    expect(page.locator("#experiments [type=checkbox]:checked")).to_have_count(0)
    page.locator("#experiments [name=reduce]").first.check()
    alice.press("Try these")
    alice.press("Cancel")
    alice.press("Try these")
    expect(notice(page)).to_have_text("The run has begun.")
    sqlite_web.work()
    expect(page.locator("#experiments").get_by_role("link", name="Reduced set")).to_have_count(3)

    page.get_by_role("link", name="Cite and download").click()
    page.get_by_role("button", name="Copy the methods paragraph").click()
    expect(page.get_by_role("button", name="Copy the methods paragraph")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#take pre").first.text_content()


def test_the_report_is_one_file_that_needs_no_server(sqlite_web, tmp_path):
    (tmp_path / "data.csv").write_bytes(blobs_csv())
    command = ["tune", f"{tmp_path}/data.csv", "--folds", "2", "--no-references", "--report", f"{tmp_path}/out.html"]
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    reader = sqlite_web.visitor(offline=True)
    page = reader.open((tmp_path / "out.html").as_uri())
    expect(page.locator("#gold")).to_contain_text("nested accuracy")
    expect(page.locator("#tuning img").first).to_be_visible()
    assert page.locator("form, script, a:not([href^='#'])").count() == 0
    reader.check()
