"""Upload, tune, download: the main job through the API."""

import numpy as np
import pytest

from beatknn.compare.scores import pooled_score
from beatknn.ingest import read_dataset
from beatknn.knn.protocols import PROTOCOLS
from beatknn.staged import run_here
from tests.site import blobs_csv, ok, refused, to_csv


def finished(site, dataset):
    site.work()
    run = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))
    assert (run["status"], run["progress"], run["error"]) == ("done", 1.0, None)
    return run


def test_an_upload_is_described_and_queued(site):
    dataset = ok(site.api.send_file(filename="My data.csv.gz"), 202)
    described = {key: dataset[key] for key in ("name", "task", "target", "metric", "rows", "folds", "public")}
    assert described == {
        "name": "My data",
        "task": "classification",
        "target": "target",
        "metric": "accuracy",
        "rows": 60,
        "folds": 10,
        "public": False,
    }
    assert dataset["features"][0] == {"name": "x0", "kind": "numeric", "missing": 0}
    assert dataset["classes"] == [{"label": label, "rows": 20} for label in "abc"]
    run = ok(site.api.get(f"runs/{dataset['baseline']['id']}", params={"wait": 0.1}))
    assert (run["status"], run["progress"], run["result"]) == ("queued", 0, None)
    assert run["seconds_left"] is not None


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=map(str, PROTOCOLS))
@pytest.mark.afresh
def test_the_result_is_the_engines_and_the_downloads_bear_it_out(site, protocol):
    dataset = site.api.upload(repeats=2, folds=4, seed=7, protocol=protocol.number)
    run = finished(site, dataset)
    result = run["result"]
    problem = read_dataset(blobs_csv()).problem
    folds, _ = protocol.make_folds(problem, folds=4, repeats=2, seed=7)
    direct = run_here(protocol.baseline(problem, folds, metric="accuracy", seed=7))
    assert result["score"] == pooled_score(problem, folds, direct.predictions, "accuracy")
    assert (result["protocol"], result["settings"]) == (protocol.number, direct.grid.settings.as_dict())

    truth = {row["row_id"]: row["target"] for row in ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))}
    predictions = ok(site.api.get(f"runs/{run['id']}/predictions.csv"))
    assert list(predictions[0])[:5] == ["row_id", "repeat", "fold", "prediction", "confidence.a"]
    right = [row["prediction"] == truth[row["row_id"]] for row in predictions]
    assert (len(right), np.mean(right)) == (120, pytest.approx(result["score"]))
    listed = ok(site.api.get(f"datasets/{dataset['id']}/folds.csv"))
    assert listed == [{key: row[key] for key in ("row_id", "repeat", "fold")} for row in predictions]
    grid = ok(site.api.get(f"runs/{run['id']}/grid.csv"))
    assert len(grid) == result["grid_size"]
    assert max(float(row["score"]) for row in grid) == result["best_of_grid"]["score"]


def test_regression(site):
    dataset = site.api.upload(blobs_csv(labels=None), metric="mae")
    assert (dataset["task"], dataset["classes"]) == ("regression", None)
    run = finished(site, dataset)
    truth = [float(row["target"]) for row in ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))]
    predicted = [float(row["prediction"]) for row in ok(site.api.get(f"runs/{run['id']}/predictions.csv"))]
    assert run["result"]["score"] == pytest.approx(np.abs(np.subtract(truth, predicted)).mean())
    measured = ok(site.api.get(f"datasets/{dataset['id']}/complexity"))["result"]
    assert measured["sanchez2007"]["D3"] is None
    assert measured["reasons"]["sanchez2007.D3"]


def test_a_single_split_tests_its_test_rows_alone(site):
    header, *rows = (line.split(",") for line in blobs_csv().decode().splitlines())
    parts = ["test" if index % 4 == 0 else "train" for index in range(len(rows))]
    content = to_csv([["part", *header], *([part, *row] for part, row in zip(parts, rows, strict=True))])
    dataset = site.api.upload(content, fold_column="part")
    run = finished(site, dataset)
    tested = [int(row["row_id"]) for row in ok(site.api.get(f"runs/{run['id']}/predictions.csv"))]
    assert (dataset["folds"], tested) == (1, list(range(0, 60, 4)))


def test_a_row_without_a_target_leaves_a_gap_in_the_row_ids(site):
    lines = blobs_csv().splitlines()
    lines[3] = lines[3].rpartition(b",")[0] + b",?"
    dataset = site.api.upload(b"\n".join(lines), tune="false")
    row_ids = [int(row["row_id"]) for row in ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))]
    assert row_ids == [0, 1, *range(3, 60)]


def test_the_same_upload_is_the_same_dataset(site):
    first = ok(site.api.send_file(), 202)
    assert ok(site.api.send_file(), 200)["id"] == first["id"]
    assert ok(site.api.send_file(seed=1), 202)["id"] != first["id"]


def test_tune_false_computes_nothing_until_asked(site):
    dataset = site.api.upload(tune="false")
    assert dataset["baseline"] is None
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={}), 202)
    assert ok(site.api.post(f"datasets/{dataset['id']}/runs", json={}))["id"] == run["id"]
    assert ok(site.api.get(f"datasets/{dataset['id']}/complexity"))["status"] == "queued"
    site.work()
    assert ok(site.api.get(f"datasets/{dataset['id']}"))["baseline"]["status"] == "done"
    measured = ok(site.api.get(f"datasets/{dataset['id']}/complexity"))
    sanchez = measured["result"]["sanchez2007"]
    assert sanchez["D3_star"] == pytest.approx(100 * sum(sanchez["D3"].values()) / 60)
    assert len(measured["result"]["lorena2019"]) == 22
    assert measured["explanation"]
    assert len(ok(site.api.get(f"datasets/{dataset['id']}/hardness.csv"))) == 60


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", {}, "empty"),
        (b"\x00\x01\x02\xff" * 40, {}, ""),
        (blobs_csv(labels=("only",)), {}, "one class"),
        (blobs_csv(3), {}, "rows"),
        (blobs_csv() + b"1,2\n", {}, "62"),
        (None, {"target": "nope"}, "nope"),
        (None, {"metric": "rmse"}, "accuracy"),
        (None, {"folds": 1}, "folds"),
        (None, {"seed": 2**70}, "seed"),
        (None, {"taget": "x0"}, "taget"),
        (None, {"name": "a\0b"}, "name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause_and_stores_nothing(site, content, options, cause):
    assert cause in refused(site.api.send_file(content, **options), 422)
    assert ok(site.api.get("datasets"))["items"] == []


def test_datasets_are_paged_and_searched(site):
    names = ["Émile 100%", "emile", "other"]
    for seed, name in enumerate(names):
        site.api.upload(name=name, seed=seed, tune="false")
    first = ok(site.api.get("datasets", params={"limit": 2}))
    rest = ok(site.api.page(first["next"]))
    assert [item["name"] for item in first["items"] + rest["items"]] == names[::-1]
    assert rest["next"] is None
    for query, found in (("éMILE", ["emile", "Émile 100%"]), ("%", ["Émile 100%"])):
        assert [item["name"] for item in ok(site.api.get("datasets", params={"q": query}))["items"]] == found


def test_text_stays_text_in_a_spreadsheet_and_our_own_files_read_back(site):
    dataset = site.api.upload(blobs_csv(labels=("=1+1", "-1", "a,b")))
    run = finished(site, dataset)
    labels = {row["target"] for row in ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))}
    assert labels == {"'=1+1", "-1", "a,b"}
    again = site.api.get(f"runs/{run['id']}/predictions.csv").content
    submission = ok(site.api.send_predictions(dataset["id"], "copy", again))
    assert (submission["difference"], submission["verdict"]) == (0, "equivalent")
