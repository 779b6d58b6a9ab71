import gc
import os
import shutil
from contextlib import ExitStack, closing

import pytest

from beatknn.logs import configure_logs
from tests.servers import Postgres, Redis, postgres_folder

pytest.register_assert_rewrite("tests.site", "tests.browser.checks")

for _name in [name for name in os.environ if name.startswith("BEATKNN_")]:
    del os.environ[_name]  # a developer's own database must never be the one under test


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="A skipped test fails the run.")
    parser.addoption(
        "--every-control", action="store_true", help="A form, button or page that no browser test used fails the run."
    )


def pytest_configure(config):
    if config.getoption("--every-control") and not hasattr(config, "workerinput"):
        from tests.browser.controls import EveryControl

        config.pluginmanager.register(EveryControl())


_SLOWEST_FIRST = ("faults", "deploy", "contract", "cli", "test_manual.py", "browser", "workers", "services", "web")


def pytest_collection_modifyitems(config, items):
    """The quick files come last, so that all processes end together."""
    turns = {name: turn for turn, name in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: turns.get(item.path.relative_to(config.rootpath / "tests").parts[0], len(turns)))
    gc.freeze()  # otherwise every full collection walks all that was imported


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def logs_on_standard_error():
    """Otherwise a server in the test's process logs into the output of the command under test."""
    configure_logs("text")


@pytest.fixture(scope="session")
def needs_postgres():
    if postgres_folder() is None:
        pytest.skip("Postgres's server programs (initdb, postgres) are not installed")


@pytest.fixture(scope="session")
def needs_redis():
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")


@pytest.fixture(scope="session")
def postgres(needs_postgres):
    """Shared by many tests: one that kills Postgres starts its own."""
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture
def redis_server(needs_redis, tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_database(request, tmp_path_factory):
    """Makes the URL of an empty database. A test that uses it runs on both kinds."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'test.sqlite3'}"


@pytest.fixture
def make_site(new_database):
    from tests.site import Site

    with ExitStack() as sites:
        yield lambda **settings: sites.enter_context(closing(Site(new_database(), **settings)))


@pytest.fixture
def site(make_site):
    return make_site()
