"""The whole service inside the test's process. Jobs run only when the test says `work()`."""

import csv
import io
from contextvars import ContextVar

import joblib
import numpy as np
from cachetools import LRUCache, cached
from fastapi.testclient import TestClient

from beatknn.knn.learned import cross_validation
from beatknn.knn.learned.training import learn
from beatknn.services import accounts
from beatknn.services.context import Service
from beatknn.settings import Settings
from beatknn.store.database import migrate
from beatknn.web.app import create_app
from beatknn_workers.worker import Worker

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


class Caller(TestClient):
    """Relative paths are below /api/v1."""

    def __init__(self, app, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(app, base_url=f"{ORIGIN}/api/v1/", headers=headers)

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


@cached(
    LRUCache(1000),
    key=lambda problem, metric, recipe, seed, tick: (joblib.hash(problem), metric.name, id(recipe), seed),
)
def _learn_once(problem, metric, recipe, seed, tick):
    """Hundreds of tests upload the same few tables, and equal inputs give an equal model."""
    return learn(problem, metric, recipe, seed, tick)


_LEARN = ContextVar("learn", default=learn)
"""Only `Site.work` learns once. It may run on several threads, so it cannot patch and unpatch."""
cross_validation.learn = lambda *arguments: _LEARN.get()(*arguments)


class Site:
    def __init__(self, database_url, **settings):
        """The reference methods and the learning curve are off unless their budgets are given."""
        settings = {"reference_seconds": 0, "learning_curve_seconds": 0, **settings}
        self.service = Service(Settings(database_url=database_url, **settings))
        migrate(self.service.db)
        self.app = create_app(self.service)
        self.api = Caller(self.app)
        """With no token: the operator in open mode, and a stranger in token mode."""

    def account(self, name, *, admin=False):
        viewer = accounts.operator(self.service, name)
        accounts.change_account(self.service, viewer, name, admin=admin)
        return Caller(self.app, accounts.create_token(self.service, viewer).token)

    def work(self):
        """Runs every queued job to its end."""
        before = _LEARN.set(_learn_once)
        try:
            Worker(self.service, "test").work(idle_limit=0)
        finally:
            _LEARN.reset(before)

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
