"""Time order, a test file and given splits, from the upload to the verdict."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

from beatknn.client.out_of_fold import DatasetRows
from tests.site import blobs_csv, ok, refused, to_csv

DAYS = np.random.default_rng(0).permutation(60) // 2
DRIFTING = to_csv(
    [("day", "x", "target"), *((f"2024-01-{day + 1:02}", row % 7, day + row / 100) for row, day in enumerate(DAYS))]
)


def send(api, content, options=None, **further):
    return api.post("datasets", files={"file": content, **further}, data=options)


def fold_of(api, dataset):
    return {int(row["row_id"]): int(row["fold"]) for row in ok(api.get(f"datasets/{dataset['id']}/folds.csv"))}


@pytest.mark.parametrize("protocol", [1, 2])
def test_in_time_order_nothing_trains_on_the_future(site, protocol):
    dataset = site.api.upload(DRIFTING, time_column="day", folds=2, protocol=protocol)
    assert (dataset["folding"], [feature["name"] for feature in dataset["features"]]) == ("time", ["x"])
    assert fold_of(site.api, dataset) == {row: day // 10 - 1 for row, day in enumerate(DAYS) if day >= 10}
    site.work()
    for row in ok(site.api.get(f"runs/{dataset['baseline']['id']}/predictions.csv")):
        assert float(row["prediction"]) < 10 * int(row["fold"]) + 12

    files = (site.api.get(f"datasets/{dataset['id']}/{name}.csv").content for name in ("data", "folds", "groups"))
    latest = DummyRegressor(strategy="quantile", quantile=1)
    predictions, _ = DatasetRows.read(dataset, *files).predict_out_of_fold(latest, encode=True)
    sent = ok(site.api.send_predictions(dataset["id"], "latest", predictions))
    scored = ok(site.api.get(f"submissions/{sent['id']}/predictions.csv"))
    assert {(row["fold"], int(float(row["prediction"]))) for row in scored} == {("0", 9), ("1", 19)}
    assert "forward chaining over 3 blocks" in site.api.page(f"/datasets/{dataset['id']}/methods.txt").text


def test_a_test_file_is_one_split_and_part_of_the_upload(site):
    train, test = blobs_csv(40), blobs_csv(12, seed=1)
    dataset = ok(send(site.api, train, test_file=test), 202)
    assert (dataset["rows"], fold_of(site.api, dataset)) == (52, dict.fromkeys(range(40, 52), 0))
    assert ok(send(site.api, train, test_file=test), 200)["id"] == dataset["id"]
    assert ok(send(site.api, train, test_file=blobs_csv(12, seed=2)), 202)["id"] != dataset["id"]


def test_folds_with_repeats_carry_over_to_another_upload(site):
    first = site.api.upload(folds=3, repeats=2, tune=False)
    folds = site.api.get(f"datasets/{first['id']}/folds.csv").content
    second = ok(send(site.api, blobs_csv(), splits=folds), 202)
    assert (second["folds"], second["repeats"], second["folding"]) == (3, 2, "given")
    assert site.api.get(f"datasets/{second['id']}/folds.csv").content == folds
    site.work()
    assert ok(site.api.send_predictions(second["id"], "oracle", site.api.true_predictions(second["id"])))["score"] == 1


@pytest.mark.parametrize(
    ("options", "further", "cause"),
    [
        ({"time_column": "day", "fold_column": "x"}, {}, "time_column"),
        ({"time_column": "day", "repeats": 2}, {}, "repeats"),
        ({"time_column": "day"}, {"test_file": DRIFTING}, "test_file"),
        ({}, {"test_file": DRIFTING.replace(b"day,x", b"day,other")}, "other"),
        ({}, {"test_file": DRIFTING, "splits": b"row_id,repeat,fold\n0,0,0\n"}, "splits"),
    ],
)
def test_an_impossible_combination_names_its_cause_and_stores_nothing(site, options, further, cause):
    assert cause in refused(send(site.api, DRIFTING, options, **further), 422)
    assert ok(site.api.get("datasets"))["total"] == 0
