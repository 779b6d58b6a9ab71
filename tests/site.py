"""The whole service inside the test's process. Jobs run only when the test says `work()`."""

import csv
import io
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import numpy as np
from anyio.from_thread import BlockingPortal
from fastapi.testclient import TestClient
from sqlalchemy import event

from beatknn.services import accounts
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.store.database import Database, migrate
from beatknn.web.app import create_app
from beatknn_workers.worker import Worker
from tests import memo

ORIGIN = "http://localhost"


def to_csv(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def blobs_csv(rows=60, *, features=3, labels=("a", "b", "c"), gap=1.5, seed=0):
    """Overlapping Gaussian classes or, with `labels=None`, a regression."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)).round(4)
    if labels is None:
        targets = (X[:, 0] ** 2 + X[:, 1] + random.normal(0, 0.3, rows)).round(4).tolist()
    else:
        codes = np.arange(rows) % len(labels)
        X[:, 0] = (X[:, 0] + gap * codes).round(4)
        targets = [labels[code] for code in codes]
    header = [*(f"x{index}" for index in range(features)), "target"]
    return to_csv([header, *([*row, target] for row, target in zip(X.tolist(), targets, strict=True))])


def ok(response, status=None):
    """The body of a reply that must have succeeded: JSON, or a CSV's rows."""
    assert response.status_code == status if status else response.is_success, response.text
    if "csv" in response.headers.get("content-type", ""):
        return list(csv.DictReader(io.StringIO(response.text)))
    return response.json() if response.content else None


def refused(response, status):
    """The detail of a problem+json reply."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


@cache
def _event_loop():
    """One for all requests, as in a server. The test client would start a loop and its threads for each."""
    started = Future()

    async def serve():
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    # A daemon, or the process could not end.
    threading.Thread(target=anyio.run, args=(serve,), daemon=True).start()
    return started.result()


class Caller(TestClient):
    """Relative paths are below /api/v1."""

    def __init__(self, app, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(app, base_url=f"{ORIGIN}/api/v1/", headers=headers)
        self.portal = _event_loop()

    def page(self, path, **options):
        return self.get(ORIGIN + path, **options)

    def send_file(self, content=None, filename="blobs.csv", **options):
        file = (filename, blobs_csv() if content is None else content)
        return self.post("datasets", files={"file": file}, data=options)

    def upload(self, content=None, **options):
        return ok(self.send_file(content, **options))

    def send_predictions(self, dataset_id, method, content, **fields):
        data = {"method": method, **fields}
        return self.post(f"datasets/{dataset_id}/submissions", data=data, files={"file": ("p.csv", content)})

    def true_predictions(self, dataset_id, wrong=0):
        """A predictions file that is right on all but its first `wrong` rows."""
        truths = {row["row_id"]: row["target"] for row in ok(self.get(f"datasets/{dataset_id}/data.csv"))}
        labels = sorted(set(truths.values()))
        truths |= {row_id: labels[labels.index(truths[row_id]) - 1] for row_id in list(truths)[:wrong]}
        tested = ok(self.get(f"datasets/{dataset_id}/folds.csv"))
        if tested[-1]["repeat"] == "0":
            return to_csv([("row_id", "prediction"), *((row["row_id"], truths[row["row_id"]]) for row in tested)])
        rows = [(row["row_id"], row["repeat"], truths[row["row_id"]]) for row in tested]
        return to_csv([("row_id", "repeat", "prediction"), *rows])


@cache
def _migrated_sqlite():
    with TemporaryDirectory() as folder:
        with closing(Database(f"sqlite:///{folder}/db")) as database:
            migrate(database)
        return Path(folder, "db").read_bytes()


def _migrate_quickly(database):
    """A new SQLite file starts as a copy of a migrated one, and no commit waits for the disk."""
    if not database.is_sqlite:
        return migrate(database)
    event.listen(database.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
    try:
        with Path(database.engine.url.database).open("xb") as file:
            file.write(_migrated_sqlite())
    except FileExistsError:
        migrate(database)


class _CompiledStatements(dict):
    """SQLAlchemy's cache, for all engines of one kind. Its keys begin with the engine's own dialect object."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


_compiled_statements = _CompiledStatements()
_first_app = None


def _app_of(service):
    """FastAPI takes a second to analyse the routes, which know no service. So all apps use the first one's."""
    global _first_app
    app = create_app(service)
    _first_app = _first_app or app
    app.router.routes, app.openapi = _first_app.router.routes, _first_app.openapi
    app.state.chart_cache = memo.RememberedCharts(app.state.chart_cache)
    return app


class Site:
    def __init__(self, database_url, *, isolate=False, **settings):
        """The reference methods and the learning curve are off unless their budgets are given."""
        settings = {"reference_seconds": 0, "learning_curve_seconds": 0, **settings}
        self.service = Service(Settings(database_url=database_url, **settings), isolate=isolate)
        _migrate_quickly(self.service.db)
        for engine in (self.service.db.engine, self.service.db.read_engine):
            engine.update_execution_options(compiled_cache=_compiled_statements)  # compiling is a tenth of a test
        self.app = _app_of(self.service)
        self.api = Caller(self.app)
        """With no token: the operator in open mode, and a stranger in token mode."""

    def account(self, name, *, admin=False):
        viewer = accounts.operator(self.service, name)
        accounts.change_account(self.service, viewer, name, admin=admin)
        return Caller(self.app, accounts.create_token(self.service, viewer).token)

    def work(self):
        """Runs every queued job to its end."""
        self._worker().work(idle_limit=0)

    @contextmanager
    def working(self):
        """Inside, a thread runs jobs as they come."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            ended = thread.submit(self._worker().work, stop=stop)
            try:
                yield
            finally:
                stop.set()
        ended.result()

    def _worker(self):
        worker = Worker(self.service, "test")
        worker._runner._work = memo.remembering(worker._runner._work)
        return worker

    def close(self):
        self.service.close()


def patients_csv(leak=False):
    """Each patient's label is drawn at random, so only their own other rows can tell it."""
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(24, 2)), random.permutation(24) % 2
    rows = [
        [f"P{patient}", *(centres[patient] + random.normal(0, 0.01, 2)).round(4)]
        + [round(labels[patient] + random.random() / 2, 3)] * leak
        + [("ill", "well")[labels[patient]]]
        for patient in np.arange(24).repeat(4)
    ]
    return to_csv([["who", "a", "b", *["bill"] * leak, "target"], *rows])
