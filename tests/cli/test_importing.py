"""`beatknn import openml`, through the real openml package, from a stand-in on loopback into a running service."""

import io
import json
import secrets
import sys
import traceback
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from beatknn.cli import main
from beatknn.client import Client
from beatknn.client import openml as importer
from tests.browser.web import LiveSite
from tests.openml_site import OpenMLSite, Task

ROWS = 36
CREDIT = {
    "description": "Leaves <b>& stems</b>.",
    "creator": ["A. Botanist", "B. Gardener"],
    "licence": "CC BY 4.0",
    "citation": "Botanist and Gardener (1999)",
}


def invented(task_id, name, *, regression=False, repeats=1, **more):
    random = np.random.default_rng(task_id)
    frame = pd.DataFrame(
        {
            "serial": np.arange(ROWS) * 7.0,
            "note": random.normal(size=ROWS).round(2),
            "width": random.normal(size=ROWS).round(3) * (np.arange(ROWS) % 4 > 0),
            "y": random.integers(1, 4, ROWS).astype(float) if regression else pd.Categorical(["0", "1"] * (ROWS // 2)),
            "region": pd.Categorical(random.choice(["0", "1", "2"], ROWS)),
        }
    )
    fold_of = np.stack([random.permutation(ROWS) % 3 for _ in range(repeats)])
    about = CREDIT | {"row_id_attribute": "serial", "ignore_attribute": "note"}
    kind = {"type": "Supervised Regression"} if regression else {}
    return Task(task_id, name, frame, "y", **{"fold_of": fold_of, "about": about, **kind, **more})


TASKS = [
    invented(1, "leaves", repeats=2, measure="area_under_roc_curve"),
    invented(2, "yields", regression=True, form="Parquet", measure="mean_absolute_error"),
    invented(3, "words", form="Sparse_ARFF"),
    invented(4, "held", fold_of=np.array([[0, -1, -1] * (ROWS // 3)])),
]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with closing(LiveSite(f"sqlite:///{tmp_path_factory.mktemp('service') / 'db'}", quota_queued_jobs=1)) as site:
        yield site


@pytest.fixture
def access(live):
    """The variables that a new account's user sets."""
    token = live.account(f"user-{secrets.token_hex(3)}").headers["Authorization"].removeprefix("Bearer ")
    return {"BEATKNN_URL": live.url, "BEATKNN_TOKEN": token}


@pytest.fixture
def client(access):
    with Client(*access.values()) as client:
        yield client


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """The package reads its folders when it is imported, and never gets the real site's address."""
    for name, value in {"XDG_CONFIG_HOME": tmp_path, "OPENML_CACHE_DIR": tmp_path, "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    import openml

    with OpenMLSite() as site:
        openml.config.set_root_cache_directory(tmp_path)
        openml.config.set_retry_policy("human", 1)
        monkeypatch.setattr(openml.config, "server", site.api)
        site.add(*TASKS)
        yield site


@pytest.fixture
def run_import(access, stand_in):
    def run(*arguments, exit_code=0):
        command = ["import", "openml", "--server", stand_in.api, "--no-tune", *map(str, arguments)]
        result = CliRunner().invoke(main, command, env=access, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


def table(client, dataset_id, name):
    return pd.read_csv(io.BytesIO(client.request("GET", f"datasets/{dataset_id}/{name}.csv").content))


def test_a_suite_arrives_with_its_official_rows_folds_targets_and_credit(run_import, stand_in, client):
    stand_in.add_suite(99, "Invented (v1)", [task.id for task in TASKS])
    result = run_import("--suite", 99, "--json")
    done = json.loads(result.stdout)
    assert (done["suite"], done["failed"]) == ("Invented-v1", {})
    assert "[1/4] task 1: uploaded leaves, 36 rows, 2 features, 2 x 3 folds, by auc" in result.stderr
    assert set(client.request("GET", "suites/Invented-v1").json()["datasets"]) == set(done["datasets"].values())

    for task, metric in zip(TASKS, ("auc", "mae", "accuracy", "accuracy"), strict=True):
        dataset = client.dataset(done["datasets"][str(task.id)])
        assert (dataset["name"], dataset["target"], dataset["metric"]) == (task.name, "y", metric)
        assert [(f["name"], f["kind"]) for f in dataset["features"]] == [("width", "numeric"), ("region", "nominal")]
        rows = table(client, dataset["id"], "data")
        assert np.array_equal(rows[["width", "region", "y"]], task.frame[["width", "region", "y"]].astype(float))
        folds, fold_of = table(client, dataset["id"], "folds"), np.full(task.fold_of.shape, -1)
        fold_of[folds["repeat"], folds["row_id"]] = folds["fold"]
        assert np.array_equal(fold_of, task.fold_of)
        assert dataset["source"] == (
            f"A. Botanist, B. Gardener. OpenML dataset {task.id + 1000} (version 1), "
            f"task {task.id}: {stand_in.url}/t/{task.id}"
        )
        assert dataset["licence"] == "CC BY 4.0"
        assert dataset["description"] == "Please cite: Botanist and Gardener (1999)\n\nLeaves <b>& stems</b>."


def test_a_second_run_goes_on_where_the_first_stopped(run_import, stand_in, client, tmp_path):
    import openml

    late = invented(5, "late")
    stand_in.add_suite(7, "stopping", [1, 5, 4])
    first = run_import("--suite", "stopping", exit_code=2)
    assert "[2/3] task 5: not imported. Cannot get task 5" in first.stderr and "Unknown task" in first.stderr
    assert "2 of 3 tasks are imported. These are not: 5." in first.stderr

    stand_in.add(late)
    stand_in.asked.clear()
    openml.config.set_root_cache_directory(tmp_path / "another machine")
    second = run_import("--suite", "stopping", "--public")
    assert "task 1: leaves is there already, and now public" in second.stderr
    assert [path for path in stand_in.asked if "/task/" in path] == ["/api/v1/xml/task/5"]
    listed = client.request("GET", "datasets", params={"suite": "stopping"}).json()["items"]
    assert sorted((one["name"], one["public"]) for one in listed) == [("held", True), ("late", True), ("leaves", True)]

    other = json.loads(run_import("--task", 1, "--task", 2, "--metric", "brier", "--json").stdout)
    assert other["suite"] == "openml"
    assert [client.dataset(each)["metric"] for each in other["datasets"].values()] == ["brier", "mae"]


def test_what_cannot_be_a_dataset_is_named_and_the_rest_goes_on(stand_in, client):
    stand_in.add(invented(6, "groups", type="Clustering"), invented(7, "curve", untrained=5))
    done = client.import_openml(tasks=[6, 7, 4], into="mixed", tune=False)
    assert list(done["datasets"]) == [4]
    assert "Its type is Clustering" in done["failed"][6]
    assert "train once on every row that it does not test" in done["failed"][7]


def test_an_import_waits_for_room_in_the_queue(live, access, stand_in):
    waits = []

    def work_when_awaited(line):
        if "waiting" in line:
            waits.append(line)
            live.work()

    with Client(*access.values(), patience=0) as client:
        done = client.import_openml(tasks=[4, 3], into="tuned", progress=work_when_awaited)
    assert waits == ["[2/2] task 3: your quota is used up; waiting for the baseline of held"]
    assert list(done["datasets"]) == [4, 3]


def test_wrong_requests_are_refused_in_words(run_import, stand_in, monkeypatch):
    assert "Give --task or --suite" in run_import(exit_code=2).stderr
    assert "`metric` is accuracy" in run_import("--task", 1, "--metric", "f2", exit_code=2).stderr
    assert stand_in.asked == []
    assert "Cannot get suite 404" in run_import("--suite", 404, exit_code=2).stderr
    monkeypatch.setitem(sys.modules, "openml", None)
    assert "pip install openml" in run_import("--task", 1, exit_code=2).stderr


def three_classes(task_id, **more):
    task = invented(task_id, "three", **more)
    task.frame["y"] = pd.Categorical(["0", "1", "2"] * (ROWS // 3))
    return task


def test_tabarena_is_scored_by_its_own_rule_and_its_first_split_is_another_dataset(stand_in, client):
    stand_in.add(three_classes(8))
    stand_in.add_suite(457, "tabarena-v0.1", [1, 2, 8])
    whole, first = (
        [
            client.dataset(each)
            for each in client.import_openml(suite=457, first_split=alone, tune=False)["datasets"].values()
        ]
        for alone in (False, True)
    )
    assert [each["metric"] for each in whole] == [each["metric"] for each in first] == ["auc", "rmse", "log_loss"]
    assert (whole[0]["repeats"], whole[0]["folds"], first[0]["repeats"], first[0]["folds"]) == (2, 3, 1, 1)
    assert list(table(client, first[0]["id"], "folds")["row_id"]) == list(np.flatnonzero(TASKS[0].fold_of[0] == 0))
    assert [importer.Scoring(as_tabarena=True).repeats(rows, 10) for rows in (2499, 2500, 150_000)] == [10, 3, 3]


def test_openmls_auc_of_several_classes_is_weighted(stand_in, client):
    stand_in.add(three_classes(9, measure="area_under_roc_curve"))
    assert (
        client.dataset(client.import_openml(tasks=[9], into="weighted", tune=False)["datasets"][9])["metric"]
        == "weighted_auc"
    )


def test_a_dataset_past_the_limits_is_not_downloaded(stand_in, client):
    stand_in.add(invented(10, "pictures", claimed_shape=(70_000, 785)))
    failure = client.import_openml(tasks=[10], into="large", tune=False)["failed"][10]
    assert "54,950,000 cells" in failure and "BEATKNN_MAX_CELLS" in failure
    assert not [path for path in stand_in.asked if "download" in path or "splits" in path]


def test_the_key_is_in_no_error_and_goes_to_no_other_server(stand_in, client, monkeypatch):
    import openml

    key = secrets.token_hex(16)
    monkeypatch.setattr(openml.config, "apikey", key)
    stand_in.misdirecting_on.append("study")
    with pytest.raises(importer.OpenMLError, match="api_key=…") as raised:
        client.import_openml(suite=99)
    assert key in stand_in.queries[0] and key not in "".join(traceback.format_exception(raised.value))
    with OpenMLSite() as other:
        client.import_openml(tasks=[77], into="elsewhere", server=other.api)
    assert other.queries == [""]


@pytest.mark.parametrize("silent_on", ["/task/", "/datasets"])
def test_a_silent_server_is_given_up_on(stand_in, client, monkeypatch, silent_on):
    monkeypatch.setattr(importer, "SILENCE_SECONDS", 1)
    stand_in.silent_on.append(silent_on)
    assert "Cannot get task 2" in client.import_openml(tasks=[2], into=secrets.token_hex(4), tune=False)["failed"][2]
    assert any(silent_on in path for path in stand_in.asked)
