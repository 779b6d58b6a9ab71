import io
import runpy
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from beatknn.metrics import METRICS
from beatknn.services.reports import choosing
from tests.services.test_dependence import as_stored_by_version_0_1, patients_csv
from tests.site import Site, blobs_csv, ok, refused, to_csv
from tests.studies import enter, noisy_predictions, unpack_archive, upload_tables

FILES = ("table.tex", "table.csv", "pairs.tex", "datasets.csv", "methods.txt", "citation.bib", "charts/ranks.svg")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Eight tables on which `good` beats `fair`, which beats k-NN."""
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('study')}/db")) as site:
        ids = upload_tables(site.api, 8)
        site.work()
        for number, dataset_id in enumerate(ids):
            enter(site.api, dataset_id, "good", 40)
            enter(site.api, dataset_id, "good", 4 + number % 3, parameters='{"depth": 3}', seed=7, commit="abc123")
            enter(site.api, dataset_id, "fair", 10 + number % 4)
        ok(site.api.post("suites", json={"name": "eight", "datasets": ids}))
        yield site, ids


def make(api, **request):
    return ok(api.post("reports", json=request), 201)


def recompute(folder):
    return runpy.run_path(str(folder / "recompute.py"))["main"](folder)


def test_the_table_and_the_tests(study):
    site, ids = study
    report = make(site.api, datasets=ids[::-1], methods=["tuned knn", "GOOD", "fair", "good"])
    assert report["methods"] == ["good", "fair", "Tuned k-NN"]
    assert [dataset["id"] for dataset in report["datasets"]] == ids[::-1]
    for dataset, scores in zip(report["datasets"], report["scores"], strict=True):
        board = {
            one["method"]: one["score"] for one in ok(site.api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]
        }
        assert scores == [board[method] for method in report["methods"]]
        assert len(dataset["sha256"]) == 64
    assert [(pair["a"], pair["b"]) for pair in report["pairs"]] == [
        ("good", "fair"),
        ("good", "Tuned k-NN"),
        ("fair", "Tuned k-NN"),
    ]
    scores = np.array(report["scores"])
    for pair, (a, b) in zip(report["pairs"], ((0, 1), (0, 2), (1, 2)), strict=True):
        assert (pair["p_value"], pair["p_holm"], pair["verdict"]) == (2 / 2**8, 3 * 2 / 2**8, "better")
        assert pair["on_these_datasets"]["gain"] == pytest.approx(np.mean(scores[:, a] - scores[:, b]))
    assert report["mean_ranks"] == pytest.approx(stats.rankdata(-scores, axis=1).mean(axis=0))
    assert report["groups"] == []
    attempt = report["attempts"][0][0]
    assert [attempt[key] for key in ("parameters", "seed", "commit", "attempts")] == ['{"depth": 3}', 7, "abc123", 2]
    assert "good was submitted 16 times" in report["paragraph"]
    submission = ok(site.api.get(f"submissions/{attempt['submission_id']}"))
    assert report["pairs"][1]["by_dataset"][0]["p_value"] == submission["p_value"]


def test_holm_corrects_over_the_chosen_methods_only_and_five_datasets_can_decide(study):
    site, ids = study
    (alone,) = make(site.api, suite="eight", methods=["good"])["pairs"]
    assert alone["p_holm"] == alone["p_value"]
    (few,) = make(site.api, datasets=ids[:5], methods=["good"])["pairs"]
    assert (few["on_these_datasets"]["verdict"], few["verdict"]) == ("better", "inconclusive")


def test_the_archives_script_runs_alone_and_notices_a_changed_prediction(study, tmp_path):
    site, _ = study
    unpack_archive(site.api, make(site.api, suite="eight", methods=["good", "fair"]), tmp_path)
    without_beatknn = "import sys, runpy; sys.modules['beatknn'] = sys.modules['sklearn'] = None; "
    command = [sys.executable, "-c", without_beatknn + "runpy.run_path('recompute.py', run_name='__main__')"]
    assert (
        "Every figure agrees"
        in subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    )
    arrays = dict(np.load(tmp_path / "datasets/3.npz"))
    arrays["prediction_0"][0, -1] = 1 - arrays["prediction_0"][0, -1]
    np.savez(tmp_path / "datasets/3.npz", **arrays)
    assert recompute(tmp_path) == 1


def test_the_script_recomputes_every_metric(study, tmp_path):
    site, _ = study
    api = site.api
    classes = upload_tables(api, 1, 20, repeats=2) + upload_tables(api, 1, 21, labels=("a", "b", "c"))
    ids = {"classification": classes, "regression": upload_tables(api, 2, 22, labels=None)}
    site.work()
    for dataset_id in (*classes, *ids["regression"]):
        for method, noise in (("sharp", 0.6), ("blunt", 1.0)):
            ok(api.send_predictions(dataset_id, method, noisy_predictions(api, dataset_id, noise)))
    for name, metric in METRICS.items():
        report = make(api, datasets=ids[metric.task], methods=["sharp", "blunt"], metric=name)
        assert {dataset["metric"] for dataset in report["datasets"]} == {name}
        assert recompute(unpack_archive(api, report, tmp_path / name)) == 0, name
    mixed = make(api, datasets=[classes[0], ids["regression"][0]], methods=["sharp"])
    assert "different units" in mixed["paragraph"]
    assert recompute(unpack_archive(api, mixed, tmp_path / "mixed")) == 0


def test_what_cannot_be_reported_is_refused_with_its_cause(study, monkeypatch):
    site, ids = study
    api, before = site.api, ok(site.api.get("reports"))["total"]
    enter(api, ids[0], "narrow", 9)
    ok(api.post(f"datasets/{ids[0]}/submissions", data={"method": "cited", "score": 0.9}))
    (untuned,) = upload_tables(api, 1, 30, tune="false")
    for request, cause in (
        ({"methods": ["good"]}, "either"),
        ({"datasets": ids, "suite": "eight", "methods": ["good"]}, "either"),
        ({"datasets": ids, "methods": ["Tuned k-NN"]}, "besides Tuned k-NN"),
        ({"datasets": ids[:2], "methods": ["narrow"]}, "narrow has no scored predictions on set 1."),
        ({"datasets": ids[:1], "methods": ["cited"]}, "cited has no scored predictions"),
        ({"datasets": ids, "methods": ["good"], "metric": "rmse"}, "does not fit set 0"),
        ({"datasets": ids, "methods": ["good"], "metric": "auc"}, "good gave none on set 0"),
        ({"datasets": [untuned], "methods": ["good"]}, "has no baseline"),
    ):
        assert cause in refused(api.post("reports", json=request), 422)
    refused(api.post("reports", json={"datasets": ["0" * 24], "methods": ["good"]}), 404)
    monkeypatch.setattr(choosing, "MOST_VALUES", 900)
    assert "960 predictions" in refused(api.post("reports", json={"suite": "eight", "methods": ["good"]}), 413)
    assert ok(api.get("reports"))["total"] == before


def test_a_running_result_is_refused_and_protocols_are_not_pooled(study):
    site, ids = study
    (newer,) = upload_tables(site.api, 1, 31, protocol=2)
    enter(site.api, newer, "good", 5)
    request = {"datasets": [newer], "methods": ["good"]}
    assert "still running" in refused(site.api.post("reports?wait=0.1", json=request), 409)
    refused(site.api.get("comparison/gate", params={"method": "good", "datasets": [newer]}), 503)
    site.work()
    assert make(site.api, **request)["protocol"] == 2
    assert "never pooled" in refused(site.api.post("reports", json=request | {"datasets": [newer, ids[0]]}), 422)


def test_one_method_against_another(study):
    site, ids = study

    def ask(path, method, against, **more):
        return site.api.get(path, params={"method": method, "against": against, **more})

    found = ok(ask("comparison", "good", "fair"))
    assert (found["verdict"], found["on_datasets_like_these"], found["p_value"]) == ("better", "better", 2 / 2**8)
    assert [dataset["id"] for dataset in found["datasets"]] == ids
    assert ok(ask("comparison", "fair", "good"))["on_these_datasets"]["gain"] == -found["on_these_datasets"]["gain"]
    ok(ask("comparison/gate", "good", "fair", suite="eight"))
    assert "fair is worse than good" in refused(ask("comparison/gate", "fair", "good", require="not_worse"), 409)
    ok(ask("comparison/gate", "fair", "good", require="not_worse", margin=0.5))
    assert ok(site.api.get("comparison", params={"method": "fair"}))["against"] == "Tuned k-NN"
    ok(
        site.api.send_predictions(
            ids[0], "constant", to_csv([("row_id", "prediction"), *((row, "a") for row in range(60))])
        )
    )
    assert "one class" in refused(ask("comparison/gate", "constant", "fair", require="not_worse", margin=1), 409)
    assert "must differ" in refused(ask("comparison", "good", "Good"), 422)
    assert "share 0" in refused(ask("comparison", "good", "nobody"), 422)


def test_a_reports_figures_are_frozen_and_its_rows_follow_their_dataset(make_site, tmp_path):
    site = make_site(auth="token")
    alice, bob = site.account("alice"), site.account("bob")
    ids = upload_tables(alice, 1, public="true") + upload_tables(alice, 1, 1)
    site.work()
    for dataset_id in ids:
        enter(alice, dataset_id, "mine", 0)
    used = ok(alice.get("account"))
    public, private = (make(alice, datasets=chosen, methods=["mine"]) for chosen in (ids[:1], ids))
    assert ok(alice.get("account")) != used
    assert "implausible" in public["paragraph"]
    refused(site.api.post("reports", json={"datasets": ids[:1], "methods": ["mine"]}), 401)
    refused(bob.post("reports", json={"datasets": ids, "methods": ["mine"]}), 404)

    def all_of(report):
        links = report["links"]
        paths = [links["self"], links["page"], *(f"{links['page']}/{name}" for name in FILES)]
        return [(reply.status_code, reply.content) for reply in map(site.api.page, paths)]

    def archive(api):
        with zipfile.ZipFile(io.BytesIO(api.page(public["links"]["archive"]).content)) as files:
            return {name: files.read(name) for name in files.namelist()}

    def assert_the_rows_are_the_owners_alone():
        assert archive(alice) == whole
        for reader in (bob, site.api):
            left = archive(reader)
            assert b"set 0" in left.pop("WITHHELD.txt")
            assert left == {name: content for name, content in whole.items() if name != "datasets/0.npz"}

    before, whole = all_of(public), archive(bob)
    assert "datasets/0.npz" in whole
    assert {status for status, _ in before} == {200}
    enter(alice, ids[0], "mine", 20)
    ok(alice.patch(f"datasets/{ids[1]}", json={"public": True}))
    ok(alice.patch(f"datasets/{ids[0]}", json={"public": False, "name": "renamed"}))
    assert all_of(public) == before
    assert_the_rows_are_the_owners_alone()
    assert recompute(unpack_archive(bob, public, tmp_path)) == 0
    ok(alice.patch(f"datasets/{ids[0]}", json={"public": True}))
    assert archive(bob) == whole
    ok(site.account("admin", admin=True).patch(f"datasets/{ids[0]}", json={"hidden": True}))
    assert_the_rows_are_the_owners_alone()
    ok(alice.delete(f"datasets/{ids[0]}"))
    assert_the_rows_are_the_owners_alone()
    assert all_of(public) == before
    assert {status for status, _ in all_of(private)} == {404}
    assert ok(alice.get(f"reports/{private['id']}")) == private
    assert (ok(alice.get("reports"))["total"], ok(bob.get("reports"))["total"]) == (2, 0)
    refused(bob.delete(f"reports/{public['id']}"), 403)
    ok(alice.delete(f"reports/{public['id']}"))
    assert {status for status, _ in all_of(public)} == {404}


def test_scores_say_what_they_speak_of_and_a_stored_dataset_is_searched_first(tmp_path):
    with closing(Site(f"sqlite:///{tmp_path}/db")) as site:
        api = site.api
        stored = api.upload(patients_csv(), name="stored", folds=2, protocol=2)["id"]
        as_stored_by_version_0_1(site, {"id": stored})
        found = api.upload(patients_csv(), name="found", folds=2)["id"]
        site.work()
        by_rows = "With the rows dealt at random it was"
        for dataset_id, words in ((stored, "the same who lie in both"), (found, "Scores are on new values of who.")):
            report = make(api, datasets=[dataset_id], methods=["Classic k-NN"])
            assert words in report["paragraph"]
            for name in ("methods.txt", "leaderboard.tex"):
                assert words in api.page(f"/datasets/{dataset_id}/{name}").text
            assert (by_rows in api.page(f"/datasets/{dataset_id}/methods.txt").text) == (dataset_id == found)
            caption = "On stored the folds ignore dependence" if dataset_id == stored else words
            for name in ("", "/table.tex", "/pairs.tex"):
                assert caption in api.page(report["links"]["page"] + name).text
            assert (
                caption
                in ok(api.get("comparison", params={"method": "Classic k-NN", "datasets": dataset_id}))["summary"]
            )


def test_reports_fill_the_storage_quota(tmp_path):
    with closing(Site(f"sqlite:///{tmp_path}/db", auth="token", quota_storage_mb=0.025)) as site:
        owner, bob = site.account("owner", admin=True), site.account("bob")
        ids = upload_tables(owner, 1, public="true")
        site.work()
        enter(bob, ids[0], "his", 9)
        first = make(bob, datasets=ids, methods=["his"])
        assert "quota" in refused(bob.post("reports", json={"datasets": ids, "methods": ["his"]}), 429)
        ok(bob.delete(f"reports/{first['id']}"))
        make(bob, datasets=ids, methods=["his"])


def test_of_a_sealed_dataset_a_report_has_only_the_final_board(tmp_path):
    with closing(Site(f"sqlite:///{tmp_path}/db", auth="token")) as site:
        keeper, bob = site.account("keeper"), site.account("bob")
        header, *rows = (line.split(",") for line in blobs_csv(200, labels=("a", "b")).decode().splitlines())
        content = to_csv([["part", *header], *(["train" if at < 60 else "test", *row] for at, row in enumerate(rows))])
        options = {"fold_column": "part", "sealed": "true", "entrants": "anyone", "public": "true", "protocol": 1}
        dataset_id = keeper.upload(content, **options)["id"]
        site.work()
        tested = [row["row_id"] for row in ok(bob.get(f"datasets/{dataset_id}/folds.csv"))]
        ok(bob.send_predictions(dataset_id, "his", to_csv([("row_id", "prediction"), *((row, "a") for row in tested)])))
        request = {"datasets": [dataset_id], "methods": ["his"]}
        assert "still open" in refused(keeper.post("reports", json=request), 422)
        assert ok(bob.get("leaderboard"))["datasets"] == 0
        ok(keeper.post(f"datasets/{dataset_id}/close"))
        assert "sealed" in refused(bob.post("reports", json=request | {"metric": "macro_f1"}), 422)
        report = make(keeper, **request)
        board = {one["method"]: one["score"] for one in ok(bob.get(f"datasets/{dataset_id}/leaderboard"))["entries"]}
        assert report["scores"] == [[board["his"], board["Tuned k-NN"]]]
        assert (report["datasets"][0]["sha256"], report["attempts"][0][0]["evidence"]) == (None, "sealed")
        folder = unpack_archive(bob, report, tmp_path / "archive")
        assert list(folder.rglob("*.npz")) == []
        assert recompute(folder) == 0
        assert next(one for one in ok(bob.get("leaderboard"))["entries"] if one["method"] == "his")["sealed"] == 1
