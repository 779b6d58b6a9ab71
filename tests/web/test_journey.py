"""The whole journey in Chromium. Any console error, CSP violation or broken image fails it."""

import re
import shutil
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

from beatknn.cli import main
from tests.servers import Serve
from tests.site import blobs_csv, to_csv

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "<img src=x onerror=alert(1)> $\\x$"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("pages"), "--workers", 1, auth="token", reference_seconds=5) as serve:
        yield serve.url


@contextmanager
def visit(browser, url=None, refusals=0, **options):
    """Chromium reports each refused form as a console error: `refusals` of them are meant."""
    with browser.new_context(base_url=url, **options) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: errors.append(f"a script ran: {dialog.message}"))
        yield page
    assert [error for error in errors if "status of 422" not in error] == []
    assert len(errors) == refusals


def assert_sound(page):
    page.wait_for_function("() => [...document.images].every((image) => image.complete)")
    assert page.evaluate("[...document.images].filter((image) => !image.naturalWidth).map((i) => i.src)") == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    unlabelled = "[...document.querySelectorAll('input:not([type=hidden]), select')].filter((i) => !i.labels.length && !i.ariaLabel)"  # noqa: E501
    assert page.evaluate(f"{unlabelled}.map((i) => i.name)") == []


def sign_up(page, name):
    page.goto("/upload")
    page.get_by_role("main").get_by_role("link", name="Sign in").click()
    page.get_by_role("link", name="Sign up").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill("a long enough password")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Upload a dataset")


def as_file(content):
    return {"name": "flowers.csv", "mimeType": "text/csv", "buffer": content}


def test_from_sign_up_to_a_verdict_that_reviewers_can_read(browser, url):
    rows = [line.split(",") for line in blobs_csv(90, labels=("a", "b", HOSTILE)).decode().splitlines()]
    target_first = to_csv([row[-1:] + row[:-1] for row in rows])
    truth = [("row_id", "prediction"), *enumerate(row[-1] for row in rows[1:])]
    with visit(browser, url, refusals=2) as page:
        sign_up(page, "alice")
        dropped = page.evaluate_handle(
            "(text) => { const files = new DataTransfer(); files.items.add(new File([text], 'flowers.csv')); return files; }",  # noqa: E501
            target_first.decode(),
        )
        page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
        expect(page.locator("#reading")).to_contain_text("How it is read")
        page.get_by_label("Target: x2").check()
        expect(page.locator("#reading")).to_contain_text("Regression of x2")
        page.get_by_label("Target: target").check()
        expect(page.locator("#reading")).to_contain_text("Classification of target: 90 rows, 3 features")
        page.get_by_label("Ignore: x2").check()
        expect(page.locator("#reading")).to_contain_text("2 features")
        assert_sound(page)
        page.get_by_label("Name", exact=True).fill("bad\tname")
        page.get_by_role("button", name="Upload and tune").click()
        expect(page.get_by_role("alert")).to_contain_text("name")
        page.get_by_label("Name", exact=True).fill(HOSTILE)
        page.get_by_label("Public").check()
        page.get_by_role("button", name="Upload and tune").click()  # the file was kept

        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
        page.get_by_label("Method’s name").fill("oracle")
        expect(page.locator("#gold")).to_contain_text("nested accuracy")
        expect(page.locator("#complexity")).to_contain_text("Fisher")
        expect(page.locator("#board tr", has_text="Majority")).to_contain_text("worse")
        expect(page.locator("[data-working]")).to_have_count(0)
        expect(page.get_by_label("Method’s name")).to_have_value("oracle")  # progress did not wipe it
        assert_sound(page)
        dataset_page = page.url

        page.get_by_label("Predictions", exact=True).set_input_files(as_file(to_csv(truth[:-2])))
        page.get_by_role("button", name="Get the verdict").click()
        expect(page.get_by_role("alert")).to_contain_text("88")
        page.get_by_label("Predictions", exact=True).set_input_files(as_file(to_csv(truth)))
        page.get_by_role("button", name="Get the verdict").click()
        expect(page.locator(".card .figure")).to_have_text("Better")
        assert_sound(page)
        permanent_link = page.url

        page.goto(dataset_page)
        page.get_by_role("button", name="Try these").click()
        expect(page.locator("#cheap").get_by_role("link", name="Reduced set")).to_have_count(3)
        assert_sound(page)
        page.get_by_label("Add to a suite").fill("flowers")
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.locator("#standings h2")).to_have_text("Who beats k-NN on flowers")
        expect(page.locator("#wins")).to_contain_text("oracle")

    with visit(browser, url, viewport={"width": 360, "height": 740}, color_scheme="dark") as reviewer:
        for address in ("/", dataset_page, "/complexity?method=oracle", "/docs", "/login", permanent_link):
            reviewer.goto(address)
            assert_sound(reviewer)
        expect(reviewer.locator(".card")).to_contain_text("oracle")
        assert "dark=1" in reviewer.evaluate("document.querySelector('figure img').currentSrc")
        reviewer.keyboard.press("Tab")
        expect(reviewer.get_by_role("link", name="Skip to the content")).to_be_focused()


def test_without_scripts_a_user_uploads_makes_a_token_and_deletes(browser, url):
    with visit(browser, url, java_script_enabled=False) as page:
        sign_up(page, "bob")
        page.locator("[type=file]").set_input_files(as_file(blobs_csv(30, labels=None)))
        page.get_by_role("button", name="Upload and tune").click()
        expect(page.locator(".facts")).to_contain_text(re.compile("Regression.*private", re.DOTALL))
        page.get_by_label("Delete the data").check()
        page.get_by_role("button", name="Delete").click()
        page.get_by_role("link", name="bob").click()
        expect(page.locator("#datasets")).to_contain_text("None yet")
        page.get_by_role("button", name="Create a token").click()
        bearer = {"Authorization": f"Bearer {page.get_by_label('the new token', exact=True).inner_text()}"}
        assert page.request.get("/api/v1/account", headers=bearer).json()["name"] == "bob"
        page.get_by_role("button", name="Revoke").click()
        expect(page.locator("#tokens")).to_contain_text("None yet")
        assert page.request.get("/api/v1/account", headers=bearer).status == 401
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("link", name="Sign in")).to_be_visible()


def test_the_report_is_one_file_that_needs_no_server(browser, tmp_path):
    (tmp_path / "data.csv").write_bytes(blobs_csv())
    command = ["tune", str(tmp_path / "data.csv"), "--no-references", "--report", str(tmp_path / "out.html")]
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    with visit(browser, offline=True) as page:
        page.goto((tmp_path / "out.html").as_uri())
        expect(page.locator("#gold")).to_contain_text("nested accuracy")
        assert page.locator("img").count() == 5
        assert_sound(page)
        assert page.locator("form, script, a:not([href^='#'])").count() == 0
