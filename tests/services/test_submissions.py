"""Submissions, verdicts, the gate and the boards."""

import numpy as np
import pytest
from scipy import stats

from beatknn.compare.references import REFERENCES
from tests.site import blobs_csv, ok, refused, to_csv


@pytest.fixture
def dataset_id(site):
    return site.api.upload(blobs_csv(90, gap=1))["id"]


def submit(site, dataset_id, method, wrong=0, status=201):
    content = site.api.true_predictions(dataset_id, wrong)
    return ok(site.api.send_predictions(dataset_id, method, content), status)


def report(site, dataset_id, method, score, **fields):
    return site.api.post(f"datasets/{dataset_id}/submissions", data={"method": method, "score": score, **fields})


def board(site, dataset_id):
    return {entry["method"]: entry for entry in ok(site.api.get(f"datasets/{dataset_id}/leaderboard"))["entries"]}


def gate(site, submission, require):
    return site.api.get(f"submissions/{submission['id']}/gate", params={"require": require})


def test_a_verdict_waits_for_the_baseline_and_under_protocol_1_is_the_corrected_t_test(site):
    dataset_id = site.api.upload(blobs_csv(90, gap=1), protocol=1)["id"]
    early = submit(site, dataset_id, "early", wrong=3)
    assert (early["status"], early["verdict"]) == ("queued", None)
    assert gate(site, early, "better").headers["retry-after"]
    refused(gate(site, early, "better"), 503)
    site.work()
    early, late = ok(site.api.get(f"submissions/{early['id']}")), submit(site, dataset_id, "late", wrong=3)
    figures = (
        "status",
        "evidence",
        "score",
        "baseline_score",
        "difference",
        "interval",
        "p_value",
        "verdict",
    )
    assert [early[key] for key in figures] == [late[key] for key in figures]

    differences = np.subtract(late["fold_scores"], late["baseline_fold_scores"])
    error = np.sqrt((1 / 10 + 1 / 9) * differences.var(ddof=1))
    assert late["score"] == pytest.approx(87 / 90)
    assert late["interval"] == pytest.approx(stats.t.interval(0.95, 9, differences.mean(), error))
    assert late["p_value"] == pytest.approx(2 * stats.t.sf(differences.mean() / error, 9))
    assert (late["verdict"], late["evidence"]) == ("better", "scored")


def test_the_gate(site, dataset_id):
    site.work()
    run_id = ok(site.api.get(f"datasets/{dataset_id}"))["baseline"]["id"]
    copy = site.api.get(f"runs/{run_id}/predictions.csv").content
    for submission, expected in [
        (submit(site, dataset_id, "good"), [200, 200]),
        (ok(site.api.send_predictions(dataset_id, "same", copy)), [409, 200]),
        (submit(site, dataset_id, "bad", wrong=90), [409, 409]),
        (ok(report(site, dataset_id, "claimed", 1)), [409, 409]),
    ]:
        assert [gate(site, submission, require).status_code for require in ("better", "not_worse")] == expected


def test_a_closed_gate_says_what_it_needs(site, dataset_id):
    site.work()
    bad = submit(site, dataset_id, "bad", wrong=90)
    assert "must show a gain" in gate(site, bad, "better").json()["detail"]
    assert "any loss is under the margin, 1.0 points of accuracy" in gate(site, bad, "not_worse").json()["detail"]


def test_a_smaller_error_is_a_positive_difference(site):
    dataset_id = site.api.upload(blobs_csv(labels=None))["id"]
    site.work()
    rows = ok(site.api.get(f"datasets/{dataset_id}/data.csv"))
    content = to_csv([("row_id", "prediction"), *((row["row_id"], float(row["target"]) + 0.05) for row in rows)])
    close = ok(site.api.send_predictions(dataset_id, "close", content))
    assert close["score"] == pytest.approx(0.05)
    assert close["difference"] == pytest.approx(close["baseline_score"] - 0.05)
    assert (close["verdict"], board(site, dataset_id)["close"]["rank"]) == ("better", 1)
    assert ok(report(site, dataset_id, "claimed", 100))["difference"] < 0


def test_every_attempt_is_kept_and_the_latest_stands(site, dataset_id):
    site.work()
    first, second = submit(site, dataset_id, "My net"), submit(site, dataset_id, "my-NET", wrong=30)
    entry = board(site, dataset_id)["My net"]
    assert (entry["id"], entry["attempts"]) == (second["id"], 2)
    assert ok(site.api.get(f"submissions/{first['id']}"))["score"] == 1
    assert submit(site, dataset_id, "My net", status=200)["id"] == first["id"]
    entry = board(site, dataset_id)["My net"]
    assert (entry["id"], entry["attempts"]) == (first["id"], 2)


def test_a_reported_score_is_shown_apart_and_never_ranked(site, dataset_id):
    site.work()
    claimed = ok(report(site, dataset_id, "claimed", 0.999, source="A paper"), 201)
    assert (claimed["evidence"], claimed["verdict"], claimed["source"]) == ("reported", None, "A paper")
    *scored, last = board(site, dataset_id).values()
    assert (last["method"], last["rank"], scored[0]["rank"]) == ("claimed", None, 1)
    across = ok(site.api.get("leaderboard"))
    assert "claimed" not in {entry["method"] for entry in across["entries"] + across["unranked"]}
    assert "0.973" in refused(report(site, dataset_id, "claimed", 97.3), 422)
    refused(report(site, dataset_id, "claimed", "nan"), 422)


def test_bad_submissions_store_nothing(site, dataset_id):
    good = site.api.true_predictions(dataset_id)
    lines = good.splitlines(keepends=True)
    for content, cause in [
        (b"".join(lines[:-2]), "88"),
        (good + lines[5], "4"),
        (good + b"900,a\n", "900"),
        (good.replace(b",c\n", b",zebra\n"), "zebra"),
    ]:
        assert cause in refused(site.api.send_predictions(dataset_id, "mine", content), 422)
    refused(site.api.send_predictions(dataset_id, "mine", good, score=0.5), 422)
    refused(site.api.send_predictions(dataset_id, "mine", good, links="javascript:alert(1)"), 422)
    refused(site.api.post(f"datasets/{dataset_id}/submissions", data={"method": "mine"}), 422)
    assert ok(site.api.get("submissions"))["items"] == ok(site.api.get("methods"))["items"] == []


def test_a_submission_fails_with_its_baseline_and_sending_it_again_restarts_both(site, dataset_id):
    waiting = submit(site, dataset_id, "mine")
    ok(site.api.post(f"runs/{ok(site.api.get(f'datasets/{dataset_id}'))['baseline']['id']}/cancel"))
    assert "cancelled" in ok(site.api.get(f"submissions/{waiting['id']}"))["error"]
    submit(site, dataset_id, "mine", status=200)
    site.work()
    assert ok(site.api.get(f"submissions/{waiting['id']}"))["verdict"] == "better"


@pytest.mark.parametrize(("task", "labels"), [("classification", ("a", "b")), ("regression", None)])
def test_the_reference_methods_fill_the_board(make_site, task, labels):
    chosen = {"Linear model", "Gradient boosting", "Tuned LightGBM"}
    site = make_site(reference_seconds=300, reference_methods=", ".join(chosen).lower())
    dataset_id = site.api.upload(blobs_csv(45, labels=labels), folds=2)["id"]
    site.work()
    entries = board(site, dataset_id)
    assert set(entries) == {"Tuned k-NN", "Classic k-NN", "Additive model", *chosen}
    assert all(entries[name]["fit_seconds"] > entries["Linear model"]["predict_seconds"] > 0 for name in chosen)
    assert "8 trials" in entries["Tuned LightGBM"]["source"] and "(lightgbm " in entries["Tuned LightGBM"]["source"]
    assert {entry["evidence"] for entry in entries.values()} == {"server"}
    assert all(entry["source"].startswith(("Tuned", "Defaults")) for entry in entries.values())
    scores = [entry["score"] for entry in entries.values()]
    assert scores == sorted(scores, reverse=task == "classification")


def test_a_reference_method_past_its_budget_says_so(make_site):
    site = make_site(reference_seconds=1e-9)
    dataset_id = site.api.upload()["id"]
    site.work()
    pending = ok(site.api.get(f"datasets/{dataset_id}/leaderboard"))["pending"]
    assert len(pending) == len(REFERENCES["classification"])
    assert all("budget" in entry["error"] for entry in pending)


def test_a_suite_ranks_only_the_methods_that_have_all_its_datasets(site):
    ids = [site.api.upload(blobs_csv(45, gap=1, seed=seed), folds=3)["id"] for seed in range(3)]
    site.work()
    ok(site.api.post("suites", json={"name": "two", "datasets": ids[:2]}), 201)
    refused(site.api.post("suites", json={"name": "two", "datasets": ids}), 409)
    refused(site.api.post("suites", json={"name": "none", "datasets": ["nope"]}), 422)
    for dataset_id in ids[:2]:
        oracle = submit(site, dataset_id, "oracle")
    submit(site, ids[0], "partial", wrong=40)

    suite = ok(site.api.get("leaderboard", params={"suite": "two"}))
    best = suite["entries"][0]
    assert (best["method"], best["mean_rank"], best["wins"], best["losses"]) == ("oracle", 1, 2, 0)
    assert [(entry["method"], entry["rank"], entry["datasets"]) for entry in suite["unranked"]] == [
        ("partial", None, 1)
    ]
    assert suite["notes"]
    assert [entry["method"] for entry in ok(site.api.get("leaderboard"))["unranked"]] == ["oracle", "partial"]

    ranking = ok(site.api.get("complexity", params={"method": "oracle", "suite": "two"}))["entries"]
    assert [entry["gain"] for entry in ranking] == pytest.approx([1 - e["baseline_score"] for e in ranking])
    assert len(ranking) == 2
    assert ranking[0]["value"] <= ranking[1]["value"]
    parts = ok(site.api.get(f"submissions/{oracle['id']}/breakdown"))["by_kind"]
    assert sum(part["rows"] * (part["gain"] or 0) for part in parts) / 45 == pytest.approx(oracle["difference"])
