"""Protocol 2 in the service, and what becomes of a dataset that was stored under protocol 1."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

from beatknn import load_model
from beatknn.store.tables import Method
from tests.site import blobs_csv, ok, refused, to_csv


def board_of(api, dataset):
    return {entry["method"]: entry for entry in ok(api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]}


def result_of(api, dataset):
    return ok(api.get(f"runs/{dataset['baseline']['id']}"))["result"]


def test_an_upload_sent_again_finds_its_dataset_however_the_protocol_is_spelled(site):
    new, old = site.api.upload(tune=False), site.api.upload(tune=False, protocol=1)
    assert (new["protocol"], old["protocol"]) == (3, 1)
    assert ok(site.api.send_file(tune=False, protocol=3), 200)["id"] == new["id"]
    assert ok(site.api.send_file(tune=False, protocol=1), 200)["id"] == old["id"]
    assert "protocol" in refused(site.api.send_file(protocol=4), 422)


def test_classic_knn_is_kordos_grid_and_the_additive_model_is_a_reference(make_site):
    site = make_site(reference_seconds=1e-9)
    dataset, bare = site.api.upload(folds=3), site.api.upload(folds=3, references=False)
    site.work()
    result, board = result_of(site.api, dataset), board_of(site.api, dataset)
    assert set(board) == {"Tuned k-NN", "Classic k-NN", "Additive model"}
    assert set(board_of(site.api, bare)) == {"Tuned k-NN", "Classic k-NN"}
    assert board["Classic k-NN"]["score"] == result["learned"]["classic_score"]
    assert board["Tuned k-NN"]["score"] == result["score"] == result["ensemble"]["score"]
    assert result["learned"]["features"][0]["name"] == "x0"
    points = ok(site.api.get(f"runs/{dataset['baseline']['id']}/features.csv"))
    first = [float(point["effect.c"]) for point in points if point["feature"] == "x0"]
    assert first[0] < 0 < first[-1]


def test_an_account_keeps_a_name_that_it_took_before_the_service_used_it(site):
    dataset = site.api.upload(folds=3)
    sent = ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"], 9)))
    with site.service.db.write() as session:
        method = session.get_one(Method, sent["method_id"])
        method.name, method.key = "Classic k-NN", "classicknn"
        method.owned_key = f"{method.owner_id} classicknn"
    site.work()
    ok(site.api.send_predictions(dataset["id"], "Classic k-NN", site.api.true_predictions(dataset["id"], 8)), 201)
    entries = ok(site.api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]
    assert sorted(entry["evidence"] for entry in entries if entry["method"] == "Classic k-NN") == ["scored", "server"]


@pytest.mark.parametrize("labels", [("a", "b", "c"), None], ids=["classes", "numbers"])
def test_an_explanation_adds_up_to_the_prediction(site, labels):
    dataset = site.api.upload(blobs_csv(labels=labels), folds=2)
    site.work()
    run, new = f"runs/{dataset['baseline']['id']}", {"file": to_csv([("x2", "x1", "x0"), (0, 1, 2.5), (1, "", 0)])}
    explained, predicted = (
        ok(site.api.post(f"{run}/explain", files=new)),
        ok(site.api.post(f"{run}/predict", files=new)),
    )
    data = {int(row["row_id"]): row for row in ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))}
    for row, answer in zip(explained["rows"], predicted, strict=True):
        total = row["prior_weight"] * np.array(row["prior"]) + row["calibration"]
        for neighbour in row["neighbours"]:
            source = data[neighbour["row_id"]]
            assert neighbour["values"] == [float(source[name]) for name in explained["features"]]
            label = np.array(labels) == source["target"] if labels else float(source["target"])
            total += neighbour["weight"] * (label + np.array(neighbour["adjustment"]))
        columns = [f"confidence.{label}" for label in labels] if labels else ["prediction"]
        assert total == pytest.approx([float(answer[column]) for column in columns], abs=1e-4)


def test_an_owner_gives_an_old_dataset_the_new_baseline_and_old_verdicts_stay(make_site):
    site = make_site(auth="token")
    alice, bob = site.account("alice"), site.account("bob")
    dataset = alice.upload(protocol=1, folds=3, public=True)
    runs, old_run = f"datasets/{dataset['id']}/runs", f"runs/{dataset['baseline']['id']}"
    site.work()
    before = ok(bob.send_predictions(dataset["id"], "bobs", bob.true_predictions(dataset["id"], 3)))
    folds, old_result = ok(bob.get(f"datasets/{dataset['id']}/folds.csv")), ok(bob.get(old_run))["result"]
    assert "learned space" in refused(bob.get(f"{old_run}/features.csv"), 409)

    refused(bob.post(runs, json={"protocol": 2}), 403)
    run = ok(alice.post(runs, json={"protocol": 2}), 202)
    assert ok(alice.post(runs, json={"protocol": 2}))["id"] == run["id"]
    assert ok(bob.get(f"submissions/{before['id']}")) == before
    site.work()

    now, after = ok(bob.get(f"datasets/{dataset['id']}")), ok(bob.get(f"submissions/{before['id']}"))
    assert (now["protocol"], now["baseline"]["id"], after["baseline_run_id"]) == (2, run["id"], run["id"])
    assert (after["protocol"], after["baseline_score"]) == (2, now["baseline"]["score"])
    assert after["test"] != before["test"]
    [earlier] = after["earlier_verdicts"]
    assert earlier == {key: before[key] for key in earlier}
    assert "protocol 1" in bob.page(after["links"]["page"]).text
    board = ok(bob.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]
    assert sorted(entry["method"] for entry in board) == ["Classic k-NN", "Tuned k-NN", "bobs", "k-NN ensemble"]
    assert {entry["protocol"] for entry in board} == {2}
    assert ok(bob.get(f"datasets/{dataset['id']}/folds.csv")) == folds
    assert ok(alice.post(runs, json={"protocol": 1}))["result"] == old_result
    assert ok(alice.send_file(protocol=1, folds=3, public=True), 200)["id"] == dataset["id"]
    refused(alice.delete(old_run), 409)


@pytest.mark.parametrize("tune", [True, False])
def test_the_new_baseline_can_be_asked_for_before_the_old_one_is_done(make_site, tune):
    site = make_site(reference_seconds=0.2)
    dataset = site.api.upload(blobs_csv(30), protocol=1, folds=2, tune=tune)
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"protocol": 2}))
    ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"], 3)))
    site.work()
    board = ok(site.api.get(f"datasets/{dataset['id']}/leaderboard"))
    names = [entry["method"] for entry in (*board["entries"], *board["pending"])]
    assert len(names) == len(set(names)) and {"mine", "1-NN", "Additive model"} <= set(names)
    score = ok(site.api.get(f"runs/{run['id']}"))["result"]["score"]
    assert {(entry["protocol"], entry["baseline_score"]) for entry in board["entries"]} == {(2, score)}


def test_a_dataset_cannot_go_back_to_an_older_protocol(site):
    dataset = site.api.upload(tune=False)
    assert "protocol=1" in refused(site.api.post(f"datasets/{dataset['id']}/runs", json={"protocol": 1}), 409)


def test_derived_features_and_dates_are_readable_in_the_csv_on_the_page_and_in_the_model_file(site):
    random, size = np.random.default_rng(0), 420
    assets, days = random.lognormal(0, 3, size), random.integers(0, 3000, size)
    frame = pd.DataFrame({"debt": assets * random.random(size), "assets": assets})
    frame["founded"] = (np.datetime64("2001-01-01") + days).astype(str)
    frame["region"], frame["sector"] = random.choice(["north", "south"], size), random.choice(["farm", "shop"], size)
    alike = (frame.region == "north") == (frame.sector == "farm")
    frame["risk"] = np.sin(9 * frame.debt / frame.assets) + alike + days / 3000 + random.normal(0, 0.1, size)
    content = frame.to_csv(index=False).encode()
    dataset = site.api.upload(content, folds=2)
    site.work()

    run = f"runs/{dataset['baseline']['id']}"
    points = pd.DataFrame(ok(site.api.get(f"{run}/features.csv"))).groupby("feature")["value"].agg(list)
    [ratio], [cross] = (points.filter(like=sign).index for sign in (" / ", " & "))
    assert set(ratio.split(" / ")) == {"debt", "assets"}
    assert {"north & farm", "farm & north"} & set(points[cross])
    assert points["founded"][0] == frame.founded.min()
    assert ratio in site.api.page(dataset["links"]["page"]).text
    assert ratio in site.api.page(f"/{run}/charts/features.svg").text

    served = ok(site.api.post(f"{run}/predict", files={"file": content}))
    loaded = load_model(io.BytesIO(site.api.get(f"{run}/model.npz").content))
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert model.predict(frame) == pytest.approx([float(each["prediction"]) for each in served], abs=1e-6)
