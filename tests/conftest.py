import gc
import inspect
import os
import shutil
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from beatknn.logs import configure_logs
from tests import memo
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
    config.addinivalue_line("markers", "afresh: no other test's computations are used (see tests/memo.py)")
    gc.set_threshold(50_000)  # by default, looking for garbage takes a tenth of the time
    if config.getoption("--every-control") and not hasattr(config, "workerinput"):
        from tests.browser.controls import EveryControl

        config.pluginmanager.register(EveryControl())


_WITH_SERVERS = "faults", "deploy", "contract", "cli", "test_manual.py", "browser", "workers"
_SLOWEST_FIRST = *_WITH_SERVERS, "services", "released", "stored", "web", "knn"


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
    configure_logs("text", "warning")


@pytest.fixture(scope="session", autouse=True)
def shared_computations(request, tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    memo.folder = (own.parent if hasattr(request.config, "workerinput") else own) / "computed"
    memo.folder.mkdir(exist_ok=True)


@pytest.fixture(autouse=True)
def own_computations(request, shared_computations):
    """A test that takes `monkeypatch` may compute otherwise, so it neither uses others' results nor leaves its own."""
    shared = memo.folder
    if request.node.get_closest_marker("afresh") or "monkeypatch" in inspect.signature(request.function).parameters:
        memo.folder = request.getfixturevalue("tmp_path_factory").mktemp("computed")
    yield
    memo.folder = shared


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
    with Postgres("fsync=off", "autovacuum=off", "jit=off") as server:
        yield server


@pytest.fixture
def redis_server(needs_redis, tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def new_postgres_database(postgres):
    """Makes the URL of a database with empty tables. Copying a migrated one is quicker than migrating."""
    from beatknn.store.database import Database, migrate

    with closing(Database(template := postgres.new_database())) as database:
        migrate(database)
    return lambda: postgres.new_database(like=template)


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def database_kind(request):
    """A test that uses this, or a fixture that does, runs on both kinds."""
    return request.param


@pytest.fixture(scope="session")
def new_database(database_kind, request, tmp_path_factory):
    """Makes the URL of a database for a `Site`."""
    if database_kind == "postgres":
        return request.getfixturevalue("new_postgres_database")
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'test.sqlite3'}"


@pytest.fixture
def make_site(new_database):
    from tests.site import Site

    with ExitStack() as sites:
        yield lambda **settings: sites.enter_context(closing(Site(new_database(), **settings)))


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def charts_as_their_numbers(monkeypatch):
    """Comparing all that would be drawn is stricter than comparing the pictures, and far quicker."""

    def described(_cache, drawing, _format):
        with np.printoptions(threshold=sys.maxsize, precision=17):
            return repr((drawing.args, drawing.keywords)).encode()

    monkeypatch.setattr(memo.RememberedCharts, "file", described)
