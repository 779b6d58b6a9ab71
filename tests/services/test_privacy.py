"""Walks the route table, so that a new route cannot forget that a dataset may be private."""

import re
from datetime import timedelta

import pytest
from fastapi.routing import iter_route_contexts

from beatknn.services import accounts
from tests.site import ORIGIN, blobs_csv, ok, to_csv

# A route with a parameter that is in neither of these fails the walk, until it is put in one.
PRIVATE_PARAMETERS = ("dataset_id", "run_id", "submission_id", "method_id", "token_id", "job_id", "report_id")
OTHER_PARAMETERS = {"reduction": "drop3", "name": "secret-suite"}

VALID_BODIES = {
    "POST /api/v1/runs/{run_id}/explain": {"files": {"file": blobs_csv()}},
    "PATCH /api/v1/submissions/{submission_id}": {"json": {"hidden": True}},
    "POST /api/v1/runs/{run_id}/predict": {"files": {"file": blobs_csv()}},
    "POST /api/v1/datasets/{dataset_id}/submissions": {"data": {"method": "theirs", "score": 0.5}},
}


def routes(app):
    return [(method, route.path_format) for route in iter_route_contexts(app.routes) for method in route.methods or ()]


def parameters(path):
    return re.findall(r"{(\w+)}", path)


def stock(site, alice):
    dataset = alice.upload(blobs_csv(labels=("secret-a", "secret-b"), gap=1), name="secret-data")
    run = ok(alice.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [3]}, "reduce": ["drop3"]}))
    site.work()
    ok(alice.post(f"datasets/{dataset['id']}/learning-curve"))
    site.work()
    truths = [line.split(",") for line in alice.true_predictions(dataset["id"]).decode().split()[1:]]
    sure = [(row_id, int(label == "secret-a"), int(label == "secret-b")) for row_id, label in truths]
    confidences = to_csv([("row_id", "confidence.secret-a", "confidence.secret-b"), *sure])
    entry = ok(alice.send_predictions(dataset["id"], "secret-method", confidences))
    ok(alice.post("suites", json={"name": "secret-suite", "datasets": [dataset["id"]]}))
    report = ok(alice.post("reports", json={"suite": "secret-suite", "methods": ["secret-method"]}))
    token = ok(alice.post("tokens", json={"label": "secret-label"}))
    ids = (dataset["id"], run["id"], entry["id"], entry["method_id"], token["id"], run["id"], report["id"])
    return dict(zip(PRIVATE_PARAMETERS, ids, strict=True)) | OTHER_PARAMETERS


@pytest.fixture
def site(make_site, monkeypatch):
    monkeypatch.setattr(accounts, "_LAST_USE_STEP", timedelta(days=1))  # or looking would change what is seen
    return make_site(auth="token", writes_per_minute=10**6)


def test_a_private_thing_is_as_a_missing_one_on_every_route(site):
    alice, bob = site.account("alice"), site.account("bob")
    real = stock(site, alice)
    baseline_id = ok(alice.get(f"datasets/{real['dataset_id']}"))["baseline"]["id"]
    made_up = real | dict.fromkeys(PRIVATE_PARAMETERS, "0" * 24)
    walked = [(method, path) for method, path in routes(site.app) if set(parameters(path)) - {"name"}]
    assert len(walked) > 30
    for method, path in walked:
        body = VALID_BODIES.get(f"{method} {path}", {} if method in ("GET", "DELETE") else {"json": {}})
        if method == "GET":  # which also fills any cache
            of_baseline = {"run_id": baseline_id} if "features" in path else {}
            assert alice.page(path.format(**real | of_baseline)).status_code == 200, path
        for stranger, status in ((bob, 404), (site.api, 404 if method == "GET" else 401)):
            private, missing = (stranger.request(method, ORIGIN + path.format(**v), **body) for v in (real, made_up))
            assert (private.status_code, private.text) == (status, missing.text), (method, path)


def test_a_private_dataset_changes_nothing_that_others_see(site, charts_as_their_numbers):
    alice, bob = site.account("alice"), site.account("bob")
    public = bob.upload(public="true")
    site.work()
    paths = [path for method, path in routes(site.app) if method == "GET"]
    views = [
        path.format(dataset_id=public["id"], **OTHER_PARAMETERS) + query
        for path in paths
        if set(parameters(path)) <= {"dataset_id", "name"}
        for query in ("", "?suite=secret-suite", "?q=secret&method=secret-method")
        if not (query and "dataset_id" in path)
    ]

    def all_that_is_seen():
        return {(index, view): who.page(view).content for index, who in enumerate((bob, site.api)) for view in views}

    before = all_that_is_seen()
    stock(site, alice)
    after = all_that_is_seen()
    assert [view for view in before if before[view] != after[view]] == []
    assert b"secret-data" in alice.page("/").content
