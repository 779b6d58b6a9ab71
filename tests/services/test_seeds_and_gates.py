"""Entries of several seeds, and the gate for a suite: the boards, a comparison and a report give the same figures."""

import re
import runpy
from contextlib import closing

import numpy as np
import pytest

from beatknn.compare.references import REFERENCES
from tests.site import Site, blobs_csv, ok, refused
from tests.studies import enter, noisy_predictions, unpack_archive, upload_tables

WRONG_BY_SEED = (12, 8, 4)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """Three tables, each uploaded twice. `net` has three seeds of the commit `one` on each."""
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('suite')}/db")) as site:
        options = {"protocol": 2, "suite": "twice"}
        ids = upload_tables(site.api, 3, **options) + upload_tables(site.api, 3, seed=1, name="copy", **options)
        site.work()
        for number, dataset_id in enumerate(ids):
            enter(site.api, dataset_id, "plain", 16 + 5 * (number % 3))
            for seed, wrong in enumerate(WRONG_BY_SEED):
                fields = {
                    "fit_seconds": 1 + seed,
                    "predict_seconds": 0.5,
                    "description": "Depth, 1 to 9, in 20 trials.",
                }
                enter(site.api, dataset_id, "net", wrong, commit="one", seed=seed, **fields)
        yield site.api, ids


def entry_on(api, dataset_id, method):
    (entry,) = (one for one in ok(api.get(f"datasets/{dataset_id}/leaderboard"))["entries"] if one["method"] == method)
    return entry


def gate(api, method="ci", **query):
    return api.get("comparison/gate", params={"method": method, "suite": "twice", "require": "no_regression", **query})


def test_the_front_page_its_diagram_a_comparison_the_gate_and_a_report_agree(suite):
    api, ids = suite
    front = ok(api.get("leaderboard", params={"suite": "twice"}))
    report = ok(api.post("reports", json={"suite": "twice", "methods": [one["method"] for one in front["entries"]]}))
    assert (front["datasets"], front["tables"]) == (6, 3)
    assert "on 3 datasets" in api.page("/leaderboard.tex", params={"suite": "twice"}).text
    ranks = dict(zip(report["methods"], report["mean_ranks"], strict=True))
    assert {one["method"]: one["mean_rank"] for one in front["entries"]} == ranks
    assert [one["method"] for one in sorted(front["entries"], key=lambda one: one["place"])] == front["diagram"]
    assert list(map(set, front["groups"])) == list(map(set, report["groups"]))
    for line in (one for one in front["entries"] if not one["is_baseline"]):
        name = line["method"]
        found = ok(api.get("comparison", params={"method": name, "suite": "twice"}))
        (pair,) = ok(api.post("reports", json={"suite": "twice", "methods": [name]}))["pairs"]
        for key in ("wins", "ties", "losses", "p_value"):
            assert line[key] == found[key] == pair[key]
        assert line["wins"] + line["ties"] + line["losses"] == 3 and line["p_value"] >= 0.25
        assert found["on_these_datasets"] == pair["on_these_datasets"]
        assert line["mean_gain"] == pytest.approx(pair["on_these_datasets"]["gain"])
        assert line["on_these_datasets"] == found["verdict"]
        assert gate(api, name, require="better").json()["passed"] == (found["verdict"] == "better")
        for dataset_id, test in zip(ids, pair["by_dataset"], strict=True):
            entry = entry_on(api, dataset_id, name)
            assert entry["verdict"] == test["verdict"]
            assert (entry["p_value"], *entry["interval"]) == pytest.approx((test["p_value"], *test["interval"]))


def test_a_report_has_the_seeds_the_times_and_what_was_tuned(suite, tmp_path):
    api, ids = suite
    report = ok(api.post("reports", json={"datasets": ids[:3], "methods": ["net", "plain"], "control": "NET"}))
    scores = 1 - np.array(WRONG_BY_SEED) / 60
    assert report["scores"][0][0] == pytest.approx(scores.mean())
    assert (report["seeds"][0], report["deviations"][0]) == ([3, 1, 1], [pytest.approx(scores.std(ddof=1)), None, None])
    assert (report["fit_seconds"][0][:2], report["predict_seconds"][0][:2]) == ([2, None], [0.5, None])
    assert all(row[-1] > 0 for name in ("fit_seconds", "predict_seconds") for row in report[name])
    assert [(pair["a"], pair["b"]) for pair in report["pairs"]] == [("net", "plain"), ("net", "Tuned k-NN")]
    assert report["datasets_needed"] == 7 and "at least 7 datasets" in report["paragraph"]
    assert "net was trained by its author, not by the service" in report["paragraph"]
    assert "submitted 9 times" not in report["paragraph"]
    seeds = ok(
        api.get(f"datasets/{ids[0]}/submissions", params={"method_id": entry_on(api, ids[0], "net")["method_id"]})
    )
    of_rows = np.mean([one["standard_error"] ** 2 for one in seeds["items"]])
    assert report["pairs"][1]["by_dataset"][0]["standard_error"] ** 2 == pytest.approx(of_rows + scores.var(ddof=1) / 3)

    folder = unpack_archive(api, report, tmp_path)
    assert "thus: Depth, 1 to 9, in 20 trials." in report["paragraph"]
    assert "The author of plain does not say what was tuned." in report["paragraph"]
    for name in ("table.tex", "pairs.tex", "times.tex"):
        text = (folder / name).read_text()
        assert "net: Depth, 1 to 9, in 20 trials." in text and "plain: Its author does not say" in text
    assert r"86.67\% $\pm$ 6.67" in (folder / "table.tex").read_text()
    assert "author's own machine" in (folder / "times.tex").read_text() and (folder / "times.pdf").exists()
    assert runpy.run_path(str(folder / "recompute.py"))["main"](folder) == 0
    assert "must be one of" in refused(
        api.post("reports", json={"suite": "twice", "methods": ["net"], "control": "x"}), 422
    )


def test_tuned_knn_can_be_the_control(suite):
    api, _ = suite
    ours, theirs = (
        ok(api.post("reports", json={"suite": "twice", "methods": ["net"], "control": control}))["pairs"][0]
        for control in ("net", "tuned knn")
    )
    assert (theirs["a"], theirs["losses"], theirs["p_value"]) == ("Tuned k-NN", ours["wins"], ours["p_value"])
    assert theirs["by_dataset"][0]["interval"] == [-end for end in ours["by_dataset"][0]["interval"][::-1]]


def test_a_lucky_seed_cannot_be_picked_and_a_later_commit_replaces_the_entry(suite):
    api, _ = suite
    (dataset_id,) = ok(api.get("suites/twice"))["datasets"][:1]
    lucky, *_ = (enter(api, dataset_id, "dice", wrong, commit="a", seed=seed) for seed, wrong in enumerate((6, 18, 30)))
    assert (
        enter(api, dataset_id, "dice", 6, commit="a", seed=0)["id"]
        == enter(api, dataset_id, "dice", 6)["id"]
        == lucky["id"]
    )
    entry = entry_on(api, dataset_id, "dice")
    assert (entry["score"], entry["seeds"], entry["deviation"]) == pytest.approx((0.7, 3, 0.2))
    assert entry["rank"] > entry_on(api, dataset_id, "plain")["rank"]
    assert "one of 3 seeds" in ok(api.get(f"submissions/{lucky['id']}"))["notice"]
    badge, paragraph = (api.page(f"{lucky['links']['page']}/{name}").text for name in ("badge.svg", "methods.txt"))
    assert lucky["verdict"] == "better" and "one of 3 seeds" in badge and "#13773f" not in badge
    assert "one of 3 seeds, whose mean was 70" in paragraph
    for seed in (0, 1):
        enter(api, dataset_id, "dice", 18, commit="b", seed=seed)
    entry = entry_on(api, dataset_id, "dice")
    assert (entry["commit"], entry["seeds"], entry["deviation"], entry["attempts"]) == ("b", 2, 0, 5)
    assert ok(api.get(f"submissions/{lucky['id']}"))["superseded"]


def test_the_gate_for_a_suite_never_mixes_commits_and_names_the_dataset_that_broke(suite):
    api, ids = suite
    for dataset_id in ids:
        enter(api, dataset_id, "ci", 15, commit="main")
    for dataset_id in ids[1:]:
        enter(api, dataset_id, "ci", 15, commit="partial")
    assert "different commits" in refused(gate(api), 422)
    assert "at commit partial has no scored predictions on set 0" in refused(gate(api, commit="partial"), 422)
    assert "must differ" in refused(gate(api, commit="main", against_commit="main"), 422)

    enter(api, ids[0], "ci", 15, commit="partial")
    same = ok(gate(api, against_commit="main"))
    assert (same["passed"], same["commit"], same["against"], same["verdict"]) == (
        True,
        "partial",
        "ci at main",
        "equivalent",
    )

    for dataset_id, wrong in zip(ids, (5, 5, 40, 5, 5, 5), strict=True):
        enter(api, dataset_id, "ci", wrong, commit="broken")
    asked = {"commit": "broken", "against_commit": "main"}
    closed = gate(api, **asked)
    assert "on set 2" in refused(closed, 409)
    assert (closed.json()["passed"], closed.json()["regressions"]) == (False, ["set 2"])
    assert ok(gate(api, **asked, require="not_worse"))["on_these_datasets"]["gain"] > 0
    assert ok(gate(api, **asked, margin=0.4))["regressions"] == []


def test_a_commit_with_one_seed_is_taken_to_vary_as_the_methods_other_commit(suite):
    api, ids = suite
    asked = {"suite": "", "datasets": ids[0], "commit": "new"}
    for commit, seed, wrong in (("single", 0, 3), ("three", 0, 3), ("three", 1, 15), ("three", 2, 9), ("new", 3, 24)):
        enter(api, ids[0], "noisy", wrong, commit=commit, seed=seed)
    assert "with one seed" in refused(gate(api, "noisy", against_commit="single", **asked), 409)
    (found,) = ok(gate(api, "noisy", against_commit="three", **asked))["datasets"]
    assert found["standard_error"] ** 2 > np.var([3 / 60, 15 / 60, 9 / 60], ddof=1) * (1 + 1 / 3)


def test_an_upload_joins_its_suite_or_stores_nothing(tmp_path):
    with closing(Site(f"sqlite:///{tmp_path}/db", auth="token")) as site:
        alice, bob, table = site.account("alice"), site.account("bob"), blobs_csv()
        dataset_id = alice.upload(table, tune=False, suite="first")["id"]
        assert ok(alice.send_file(table, tune=False, suite="second"), 200)["id"] == dataset_id
        assert ok(alice.get("suites/first"))["datasets"] == ok(alice.get("suites/second"))["datasets"] == [dataset_id]
        assert "is taken" in refused(bob.send_file(table, suite="first"), 409)
        assert "suite" in refused(bob.send_file(table, suite="a/b"), 422)
        assert ok(bob.get("datasets"))["total"] == 0


def test_a_proper_score_stands_beside_the_declared_one_where_there_are_confidences(suite, tmp_path):
    api, ids = suite
    for dataset_id in ids[:2]:
        for seed in (0, 1):
            ok(
                api.send_predictions(
                    dataset_id, "sure", noisy_predictions(api, dataset_id, 1, seed), commit="c", seed=seed
                )
            )
    request = {"datasets": ids[:2], "methods": ["sure"]}
    by_brier = ok(api.post("reports", json=request | {"metric": "brier"}))
    report = ok(api.post("reports", json=request | {"methods": ["sure", "plain"]}))
    assert report["proper"]["scores"] == [[ours, None, theirs] for ours, theirs in by_brier["scores"]]
    assert report["proper"]["pairs"] == by_brier["pairs"] and by_brier["proper"] is None
    folder = unpack_archive(api, report, tmp_path)
    assert "not the declared metric" in (folder / "proper.tex").read_text()
    assert runpy.run_path(str(folder / "recompute.py"))["main"](folder) == 0
    assert api.page(f"{by_brier['links']['page']}/proper.tex").status_code == 404


def test_every_table_and_paragraph_says_what_was_tuned(tmp_path):
    rivals = ["Tuned gradient boosting", "LDA", "Naive Bayes"]
    with closing(Site(f"sqlite:///{tmp_path}/db", reference_seconds=60, reference_methods=",".join(rivals))) as site:
        (dataset_id,) = upload_tables(site.api, 1, folds=2)
        site.work()
        report = ok(site.api.post("reports", json={"datasets": [dataset_id], "methods": rivals}))
        here, entry = report["links"]["page"], entry_on(site.api, dataset_id, rivals[0])["links"]["page"]
        in_full = REFERENCES["classification"][rivals[0]].describe().split(". ", 2)[2]
        assert in_full in report["paragraph"] and in_full in site.api.page(f"{entry}/methods.txt").text
        boards = "/leaderboard", f"/datasets/{dataset_id}/leaderboard"
        for path in (*boards, f"{entry}/folds", *(f"{here}/{name}" for name in ("table", "pairs", "times"))):
            text = site.api.page(f"{path}.tex").text
            assert r"Tuned gradient boosting: Tuned in 8 trials over learning\_rate, max\_leaf\_nodes" in text, path
            assert "folds" in path or re.search("(LDA and Naive Bayes|Naive Bayes and LDA): Not tuned", text), path


def test_a_rival_that_was_skipped_for_its_cost_is_listed_as_skipped(tmp_path):
    with closing(Site(f"sqlite:///{tmp_path}/db", reference_seconds=60, reference_methods="LDA")) as site:
        ids = upload_tables(site.api, 1)
        site.work()
    with closing(Site(f"sqlite:///{tmp_path}/db", reference_seconds=1e-9, reference_methods="LDA")) as site:
        ids += upload_tables(site.api, 1, 1)
        site.work()
        report = ok(site.api.post("reports", json={"datasets": ids, "methods": ["LDA"]}))
        assert (report["scores"][1][0], report["mean_ranks"]) == (None, [None, 1])
        assert [test is None for test in report["pairs"][0]["by_dataset"]] == [False, True]
        assert (
            "LDA was skipped for its cost on set 1" in report["paragraph"] and ") was not tuned." in report["paragraph"]
        )
        assert "skipped" in site.api.page(report["links"]["page"]).text
        assert "Skipped for their cost: LDA." in site.api.page(f"/datasets/{ids[1]}/leaderboard.tex").text
        assert "Skipped for their cost: LDA on 1 dataset." in site.api.page("/leaderboard.tex").text
        folder = unpack_archive(site.api, report, tmp_path / "archive")
        assert "& skipped &" in (folder / "table.tex").read_text()
        assert runpy.run_path(str(folder / "recompute.py"))["main"](folder) == 0
        alone = ok(site.api.post("reports", json={"datasets": ids[1:], "methods": ["LDA"]}))
        assert alone["pairs"] == [] and site.api.page(alone["links"]["archive"]).status_code == 200
        refused(site.api.get("comparison", params={"method": "LDA", "datasets": ids}), 422)
