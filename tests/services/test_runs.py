"""Users' own experiments, and using a tuned model."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from tests.site import blobs_csv, ok, refused, to_csv


@pytest.fixture
def dataset(site):
    return site.api.upload(tune="false")


def start(site, dataset, **request):
    return site.api.post(f"datasets/{dataset['id']}/runs", json=request)


def run_to_the_end(site, dataset, **request):
    run = ok(start(site, dataset, **request), 202)
    site.work()
    run = ok(site.api.get(f"runs/{run['id']}"))
    assert run["status"] == "done", run["error"]
    return run


def test_a_grid_is_an_experiment_and_not_the_baseline(site, dataset):
    run = run_to_the_end(site, dataset, grid={"k": [1, 3], "p": [0.7, "inf"]})
    rows = ok(site.api.get(f"runs/{run['id']}/grid.csv"))
    assert {(row["k"], row["p"]) for row in rows} == {(k, p) for k in "13" for p in ("0.7", "inf")}
    plain = {(row["vote"], row["scaling"], row["feature_weights"], row["distance"]) for row in rows}
    assert plain == {("uniform", "none", "none", "minkowski")}
    assert ok(site.api.get(f"datasets/{dataset['id']}"))["baseline"] is None
    assert ok(site.api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"] == []


def test_an_infinite_power_is_the_string_inf(site, dataset):
    assert run_to_the_end(site, dataset, grid={"p": ["inf"]})["result"]["settings"]["p"] == "inf"


def test_an_impossible_request_names_its_cause_and_stores_nothing(site, dataset):
    for request, cause in [
        ({"grid": {"k": [0]}}, "k"),
        ({"grid": {"k": [1000]}}, "k"),
        ({"grid": {"k": []}}, "k"),
        ({"grid": {"k": [True]}}, "grid.k"),
        ({"grid": {"p": [0]}}, "p"),
        ({"grid": {"p": [10**400]}}, "p"),
        ({"grid": {"vote": ["loudest"]}}, "uniform"),
        ({"grid": {"votes": ["uniform"]}}, "votes"),
        ({"reduce": ["half"]}, "drop3"),
        ({"search": ["psychic"]}, "psychic"),
    ]:
        assert cause in refused(start(site, dataset, **request), 422), request
    for body in (b'{"grid": {"p": [NaN]}}', b"{", b'{"grid": {"vote": ["\\ud800"]}}'):
        headers = {"content-type": "application/json"}
        refused(site.api.post(f"datasets/{dataset['id']}/runs", content=body, headers=headers), 422)
    assert ok(site.api.get(f"datasets/{dataset['id']}/runs"))["items"] == []


def test_work_past_the_budget_is_refused_with_what_to_reduce(make_site):
    site = make_site(max_job_seconds=1e-6)
    assert "fewer rows" in refused(site.api.send_file(), 422)
    assert "sample" in refused(start(site, site.api.upload(tune="false"), grid={}), 422)


def test_a_cancelled_baseline_stays_cancelled_and_can_be_started_anew(site, dataset):
    first = ok(start(site, dataset))
    assert ok(site.api.post(f"runs/{first['id']}/cancel"))["status"] == "cancelled"
    assert "cancelled" in refused(site.api.get(f"runs/{first['id']}/grid.csv"), 409)
    second = run_to_the_end(site, dataset)
    assert ok(site.api.get(f"runs/{first['id']}"))["status"] == "cancelled"
    assert ok(site.api.post(f"runs/{second['id']}/cancel"))["status"] == "done"
    refused(site.api.delete(f"runs/{second['id']}"), 409)
    ok(site.api.delete(f"runs/{first['id']}"), 204)


def test_new_rows_are_predicted_as_scikit_learn_would(site, dataset):
    run = run_to_the_end(site, dataset, grid={"k": [3], "vote": ["inverse"]})
    training = ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))
    X = [[float(row[name]) for name in ("x0", "x1", "x2")] for row in training]
    peer = KNeighborsClassifier(3, weights="distance").fit(X, [row["target"] for row in training])
    new = np.random.default_rng(1).normal(1, 1, (8, 3))
    reordered = to_csv([["x2", "x1", "x0"], *new[:, ::-1].tolist()])
    path = f"runs/{run['id']}/predict"
    rows = ok(site.api.post(path, files={"file": reordered}, data={"neighbours": "true"}))
    assert [row["prediction"] for row in rows] == peer.predict(new).tolist()
    confidences = [[float(row[f"confidence.{label}"]) for label in "abc"] for row in rows]
    np.testing.assert_allclose(confidences, peer.predict_proba(new), atol=1e-6)
    neighbours = [[int(row[f"neighbour.{place}"]) for place in (1, 2, 3)] for row in rows]
    assert neighbours == peer.kneighbors(new)[1].tolist()
    assert "x2" in refused(site.api.post(path, files={"file": b"x0,x1\n1,2\n"}), 422)


def test_cheap_prediction_is_reported_and_its_rows_can_be_downloaded(site):
    dataset = site.api.upload(blobs_csv(120), tune="false")
    run = run_to_the_end(site, dataset, grid={"k": [3]}, reduce=["drop3"], search=["kd_tree"])
    full, reduced, tree = run["result"]["variants"]
    assert full["score"] == tree["score"] == run["result"]["score"]
    assert 0 < reduced["kept_share"] < 0.6
    kept, whole = ok(site.api.page(reduced["download"])), ok(site.api.page(dataset["links"]["data"]))
    assert 0 < len(kept) < 72
    assert all(row in whole for row in kept)
