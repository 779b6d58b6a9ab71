"""The board across datasets: what must not buy its top place, and what must not empty it."""

import io
import re
from contextlib import closing

import pandas as pd
import pytest

from tests.site import Site, blobs_csv, ok
from tests.studies import enter, noisy_predictions, upload_tables


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Six public tables. `honest` has them all, and loses one."""
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('board')}/db", auth="token")) as site:
        keeper, alice, eve = (site.account(name) for name in ("keeper", "alice", "eve"))
        ids = upload_tables(keeper, 6, public="true", folds=5)
        site.work()
        for dataset_id, wrong in zip(ids, (12, 12, 12, 12, 12, 45), strict=True):
            enter(alice, dataset_id, "honest", wrong)
        yield site, ids, eve


def lines_of(api, **query):
    found = ok(api.get("leaderboard", params=query))
    return {line["method"]: line for line in found["entries"] + found["unranked"]}


def assert_below_honest(site, method):
    lines = lines_of(site.api)
    assert lines["honest"]["place"] == 1
    assert lines[method]["rating"] < lines["honest"]["rating"]
    return lines[method]


def test_the_baseline_is_at_1000_and_a_clear_loser_is_called_worse(board):
    site, ids, eve = board
    for dataset_id in ids[:4]:
        enter(eve, dataset_id, "poor", 44)
    lines = lines_of(site.api)
    assert (lines["Tuned k-NN"]["rating"], lines["Tuned k-NN"]["rating_interval"]) == (1000, [1000, 1000])
    low, high = lines["honest"]["rating_interval"]
    assert lines["poor"]["rating"] < 1000 < lines["honest"]["rating"] and low < lines["honest"]["rating"] < high
    assert (lines["poor"]["on_these_datasets"], lines["poor"]["on_datasets_like_these"]) == ("worse", "inconclusive")


def test_choosing_easy_datasets_does_not_buy_the_top_place(board):
    site, ids, eve = board
    enter(eve, ids[0], "one hit", 5)
    assert assert_below_honest(site, "one hit")["place"] is None
    for dataset_id in ids[:5]:
        enter(eve, dataset_id, "hides its loss", 12)
    assert_below_honest(site, "hides its loss")


def test_one_table_uploaded_many_times_counts_once(board):
    site, _, eve = board
    table = pd.read_csv(io.BytesIO(blobs_csv(labels=("a", "b"), gap=0.5, seed=50)))
    relabelled = table.assign(target=table["target"].map({"a": "yes", "b": "no"}))
    files = [
        table.to_csv(index=False).encode(),
        table.sample(frac=1, random_state=0).to_csv(index=False, sep=";").encode(),
        table[["x2", "x0", "x1", "target"]].rename(columns={"x0": "width"}).to_parquet(),
        relabelled.to_csv(index=False).encode(),
    ]
    ids = [
        eve.upload(file, name=f"copy {number}", seed=number, folds=3, protocol=1, public="true")["id"]
        for number, file in enumerate(files * 2)
    ]
    site.work()
    for dataset_id in ids:
        enter(eve, dataset_id, "copier", 5)
    line = assert_below_honest(site, "copier")
    assert (line["datasets"], line["tables"], line["place"]) == (8, 1, None)
    assert (line["wins"], line["better"] <= 1) == (1, True)
    assert line["on_datasets_like_these"] == "inconclusive"
    report = ok(eve.post("reports", json={"datasets": ids, "methods": ["copier"]}))
    assert "copies of one table" in report["paragraph"]
    for dataset_id in ids:
        ok(eve.delete(f"datasets/{dataset_id}"))


def test_tables_of_ones_own_do_not_buy_the_top_place_nor_unrank_the_others(board):
    site, _, eve = board
    ids = upload_tables(eve, 8, 60, public="true")
    site.work()
    for dataset_id in ids:
        enter(eve, dataset_id, "at home", 5)
    assert assert_below_honest(site, "at home")["place"] is None
    for dataset_id in ids:
        ok(eve.delete(f"datasets/{dataset_id}"))


def test_the_true_labels_get_no_place_and_are_marked_everywhere(board):
    site, ids, eve = board
    entry, *_ = (enter(eve, dataset_id, "oracle", 0) for dataset_id in ids)
    line = lines_of(site.api)["oracle"]
    assert (line["place"], line["flagged"], line["verdict"]) == (None, 6, "better")
    assert 1000 < line["rating"] < line["rating_interval"][1] < 3000
    front = site.api.page("/").text
    assert all("implausible" in row for row in re.findall(r"<tr.*?</tr>", front, re.S) if "oracle" in row)
    assert front.index(">honest<") < front.index(">oracle<")
    assert ">oracle<" not in re.findall(r"<tr.*?</tr>", front.partition('id="wins"')[2], re.S)[1]
    here, method = entry["links"]["page"], f"/methods/{entry['method_id']}"
    for path in (
        *(f"{here}/{name}" for name in ("badge.svg", "methods.txt", "folds.tex")),
        *(f"/datasets/{ids[0]}/leaderboard.{suffix}" for suffix in ("csv", "tex")),
        *(method, "/leaderboard.tex", "/complexity?method=oracle", "/comparison?method=oracle"),
    ):
        assert "implausibl" in site.api.page(path).text.lower(), path
    badge = site.api.page(f"{here}/badge.svg").text
    assert "scored" in badge and "#13773f" not in badge


def test_protocols_have_a_board_each(board):
    site, _, eve = board
    before = lines_of(site.api)
    (newer,) = upload_tables(eve, 1, 70, protocol=2, public="true")
    site.work()
    enter(eve, newer, "poor", 5)
    assert lines_of(site.api) == before
    assert ok(site.api.get("leaderboard"))["datasets_by_protocol"] == {"1": 6, "2": 1}
    assert lines_of(site.api, protocol=2)["poor"]["wins"] == 1
    ok(eve.delete(f"datasets/{newer}"))


def test_a_methods_results_and_what_it_lacks(board):
    site, ids, eve = board
    method_id = [enter(eve, dataset_id, "partial", 8) for dataset_id in ids[:4]][-1]["method_id"]
    found = ok(site.api.get(f"methods/{method_id}/results"))
    assert [one["dataset_name"] for one in found["results"]["items"]] == ["set 0", "set 1", "set 2", "set 3"]
    assert [one["id"] for one in found["lacks"]] == ids[4:]
    assert [band["wins"] for band in found["by_complexity"]] == [2, 1, 1]
    assert found["standing"] == lines_of(site.api)["partial"]


def test_gains_keep_their_units_and_the_filter_and_the_search_work_together(site):
    ids = upload_tables(site.api, 1, name="auto_parts") + upload_tables(site.api, 1, 1, labels=None, name="auto_mpg")
    site.work()
    gains = []
    for dataset_id in ids:
        entry = ok(site.api.send_predictions(dataset_id, "both", noisy_predictions(site.api, dataset_id, 0.5)))
        gains.append(entry["difference"] / (entry["baseline_score"] if entry["metric"] == "rmse" else 1))
    assert lines_of(site.api)["both"]["mean_gains"] == pytest.approx({"accuracy": gains[0], "rmse": gains[1]})
    for path in ("/", "/complexity?method=both&measure=lorena2019.T2"):
        assert "points of accuracy" in site.api.page(path).text and "s RMSE" in site.api.page(path).text

    def found(**query):
        return sorted(dataset["name"] for dataset in ok(site.api.get("datasets", params=query))["items"])

    assert found(q="Auto MPG") == found(q="auto-mpg") == found(q="auto", task="regression") == ["auto_mpg"]
    assert (found(q="auto"), found(q="%")) == (["auto_mpg", "auto_parts"], [])
