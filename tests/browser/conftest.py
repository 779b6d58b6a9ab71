"""One browser, and one server for each kind of database, shared by all the browser tests.

    def test_renaming(web):
        alice = web.member()                      # also web.admin() and web.visitor()
        dataset = alice.api.upload(tune="false")  # set up through the API; jobs run at `web.work()`
        page = alice.open(dataset["links"]["page"] + "#manage")
        ...
        alice.check()                             # axe, a phone's width, and no words meant for programs

`web` runs a test on SQLite and on Postgres; `sqlite_web` on SQLite alone, which is enough if tests/services sends the
same queries. Other tests' accounts and datasets are there too, so a test makes its own.
Any script error, CSP violation, missing asset or 500 fails the test.
"""

import shutil
from contextlib import closing

import pytest
from argon2 import PasswordHasher, profiles
from playwright.sync_api import expect, sync_playwright

from beatknn.services import accounts
from beatknn.web.pages.rendering import templates
from tests.browser import controls
from tests.browser.web import LiveSite, Web

# The headless shell comes first, as it takes far less processor time.
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = [
    "--disable-gpu",
    "--in-process-gpu",
    "--num-raster-threads=1",
    # No page lives long enough to repay optimising its scripts.
    "--js-flags=--no-opt --no-maglev --single-threaded-gc --min-semi-space-size=32",
]

expect.set_options(timeout=Web.PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser:
        yield browser


@pytest.fixture(scope="package")
def live_on_sqlite(tmp_path_factory):
    with closing(LiveSite(f"sqlite:///{tmp_path_factory.mktemp('browser') / 'db'}")) as site:
        yield site


@pytest.fixture(scope="package")
def live_on_postgres(postgres):
    with closing(LiveSite(postgres.new_database())) as site:
        yield site


@pytest.fixture
def make_web(browser, request, monkeypatch):
    """For a test that needs a site of its own: `make_web(LiveSite(url, auth="open"))`. The test closes that site."""
    monkeypatch.setattr(templates, "loader", controls.MARKING_LOADER)
    monkeypatch.setitem(templates.globals, "marked", controls.marked)
    # The proxy's tests, whose server is a process of its own, use the real cost.
    monkeypatch.setattr(accounts, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))
    made = []

    def make(site, **options):
        made.append(Web(browser, site, **options))
        return made[-1]

    yield make
    for web in made:
        web.close()
    request.node.user_properties.append((controls.PROPERTY, sorted(set().union(*(web.used for web in made)))))
    assert [fault for web in made for fault in web.faults] == []


@pytest.fixture(params=["sqlite", "postgres"])
def web(make_web, request):
    site = request.getfixturevalue(f"live_on_{request.param}")
    site.cancel_jobs()
    return make_web(site, checks_looks=request.param == "sqlite")


@pytest.fixture
def sqlite_web(make_web, live_on_sqlite):
    live_on_sqlite.cancel_jobs()
    return make_web(live_on_sqlite)
