"""The client, its commands and the example script, against a running service in token mode."""

import io
import json
import os
import runpy
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from beatknn.cli import main
from beatknn.client import Client, ServiceError
from beatknn.errors import InputError
from beatknn.settings import Settings
from tests.browser.web import LiveSite
from tests.servers import environment, free_port
from tests.shared_data import SHARED, needs_shared
from tests.site import blobs_csv, patients_csv, to_csv

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """It reads files in helper processes, as `beatknn serve` does."""
    folder = tmp_path_factory.mktemp("service")
    with closing(LiveSite(Settings(data_dir=folder).resolved_database_url, isolate=True)) as site, site.working():
        yield site, CliRunner().invoke(main, ["token", "create", "alice", "--data-dir", str(folder)]).stdout.strip()


@pytest.fixture
def access(service):
    """The variables that a user of the service sets."""
    site, token = service
    yield {"BEATKNN_URL": site.url, "BEATKNN_TOKEN": token}
    site.cancel_jobs()


@pytest.fixture
def client(access):
    with Client(*access.values()) as client:
        yield client


@pytest.fixture
def beatknn(access):
    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(main, [str(part) for part in arguments], env=access, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


def test_one_call_scores_an_estimator_as_scikit_learn_does(client):
    dataset = client.upload(blobs_csv(labels=("None", "01", "=x")))
    verdict = client.evaluate(LinearDiscriminantAnalysis(), dataset["id"], "my-lda")
    table = pd.read_csv(io.BytesIO(blobs_csv()))
    folds = pd.read_csv(io.BytesIO(client.request("GET", f"datasets/{dataset['id']}/folds.csv").content))
    X, y = table.iloc[:, :-1], table["target"]
    predicted = cross_val_predict(LinearDiscriminantAnalysis(), X, y, cv=PredefinedSplit(folds["fold"]))
    assert verdict["score"] == pytest.approx(np.mean(predicted == y))
    assert verdict["details"]["log_loss"] > 0
    assert client.evaluate(DummyClassifier(), dataset["id"], "my-dummy")["verdict"] == "worse"
    with pytest.raises(InputError, match="classification"):
        client.evaluate(LinearRegression(), dataset["id"], "my-line")


def test_an_estimator_that_knows_only_numbers_runs_on_mixed_data(client):
    sizes = np.random.default_rng(0).normal(size=60).round(3).tolist()
    rows = [(("red", "blue")[i % 2], "?" if i == 7 else x, 10 * (i % 2) + x) for i, x in enumerate(sizes)]
    dataset = client.upload(to_csv([("colour", "size", "price"), *rows]), repeats=2)
    assert client.evaluate(LinearRegression(), dataset["id"], "my-line")["score"] < 0.3


def test_errors_say_what_is_wrong(client):
    with pytest.raises(ServiceError, match="no such dataset") as refusal:
        client.dataset("nope")
    assert refusal.value.status == 404
    with (
        Client(f"http://127.0.0.1:{free_port()}") as nobody,
        pytest.raises(ServiceError, match="Cannot reach"),
    ):
        nobody.dataset("any")


def test_upload_submit_predict_and_leaderboard(beatknn, client, tmp_path):
    data, good, bad = (tmp_path / f"{name}.csv" for name in ("data", "good", "bad"))
    data.write_bytes(blobs_csv(90, gap=1))
    for path, shift in ((good, 0), (bad, 1)):
        path.write_bytes(to_csv([("row_id", "prediction"), *((i, "abc"[(i + shift) % 3]) for i in range(90))]))
    dataset_id = beatknn("upload", data, "--suite", "mine", "--wait").stdout.strip()

    assert "better" in beatknn("submit", dataset_id, good, "--method", "good", "--require", "better").stdout
    beatknn("submit", dataset_id, bad, "--method", "bad")
    beatknn("submit", dataset_id, bad, "--method", "bad", "--require", "not_worse", exit_code=1)
    beatknn("submit", dataset_id, data, "--method", "wrong file", exit_code=2)
    beatknn("submit", dataset_id, "--method", "claimed", "--score", 0.9, "--link", "https://example.org")
    methods = [line.split()[1] for line in beatknn("leaderboard", dataset_id).stdout.splitlines()[1:-1]]
    assert (methods[0], methods[-1]) == ("good", "bad")
    assert json.loads(beatknn("leaderboard", "--suite", "mine", "--json").stdout)["datasets"] == 1
    assert "1/0/0" in beatknn("leaderboard", "--suite", "mine").stdout
    run_id = client.dataset(dataset_id)["baseline"]["id"]
    assert len(beatknn("predict", run_id, data).stdout.splitlines()) == 91


def test_the_documented_gate_passes_and_a_closed_gate_differs_from_an_error(access, beatknn, client, tmp_path):
    def shell(script, **variables):
        env = environment() | access | variables
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        return subprocess.run(["sh", "-ec", script], env=env, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "examples").symlink_to(EXAMPLES)
    in_ci = (EXAMPLES.parent / "docs/api.md").read_text("utf-8").split("## In CI")[1]
    passed = shell(in_ci.split("```sh\n")[1].split("```")[0])
    assert passed.returncode == 0, passed.stderr
    submission = client.request(
        "GET", f"submissions/{json.loads(passed.stdout.splitlines()[-1])['submission_id']}"
    ).json()

    again = f"sh examples/gate.sh {submission['dataset_id']} '@other; name' python examples/my_method.py"
    closed = shell(again, AGAINST="my-method", METRIC="brier")
    assert closed.returncode == 1 and "does not hold" in closed.stderr and "@other; name" in closed.stderr
    (tmp_path / 'my; "data".csv').write_bytes(blobs_csv())
    refused = shell("""sh examples/gate.sh -o 'target=no "such"' 'my; "data".csv' m true""")
    assert refused.returncode == 2 and "such" in refused.stderr
    assert shell(f"sh examples/gate.sh {submission['dataset_id']} m false").returncode == 2

    asked = ("compare", submission["id"], "--against", "@other; name", "--metric", "auc", "--require")
    assert "Verdict: equivalent" in beatknn(*asked, "not_worse").stdout
    assert "must show a gain" in beatknn(*asked, "better", exit_code=1).stderr
    beatknn("compare", submission["id"], "--against", "nobody", exit_code=2)


def test_the_script_gates_a_suite_commit_against_commit(access, client, tmp_path):
    for seed in (31, 32):
        client.upload(blobs_csv(gap=3, seed=seed), name=f"table {seed}", folds=3, protocol=1, suite="in ci")
    # It copies the targets but for the first rows, which are many if BREAK is a value in the table.
    (tmp_path / "method.sh").write_text(
        """wrong=$((6 + ${SEED:-0})); grep -qe "${BREAK:-nothing}" "$1" && wrong=45
        awk -F, -v n=$wrong 'NR == 1 { print "row_id,prediction"; next }
                             { print $1 "," (NR <= n ? "a" : $NF) }' "$1" >"$3"
        """
    )

    def gate(suite="in ci", **variables):
        command = ["sh", EXAMPLES / "gate.sh", suite, "in-ci", "sh", tmp_path / "method.sh"]
        env = environment() | access | {"REQUIRE": "no_regression"} | variables
        return subprocess.run(command, env=env, capture_output=True, text=True)

    gate(COMMIT="main", SEEDS="0 1")
    passed = gate(AGAINST_COMMIT="main", SEEDS="2")
    assert passed.returncode == 0, passed.stderr
    assert [one["against_seeds"] for one in json.loads(passed.stdout.splitlines()[-1])["datasets"]] == [2, 2]
    broken = gate(AGAINST_COMMIT="main", BREAK=blobs_csv(gap=3, seed=32).split()[1].split(b",")[1].decode())
    assert (broken.returncode, json.loads(broken.stderr.splitlines()[-1])["regressions"]) == (1, ["table 32"])
    assert broken.stdout.count("/submissions/") == 6  # three seeds, unasked
    assert gate(AGAINST_COMMIT="never ran", SEED="0").returncode == gate("no such suite").returncode == 2


@needs_shared
def test_the_kordos_tables_load_as_a_suite_of_reported_scores(beatknn, client, tmp_path):
    beatknn("reproduce", "kordos", "--data", SHARED / "datasets", "--load")
    datasets = client.request("GET", "datasets", params={"suite": "kordos"}).json()["items"]
    ids = {dataset["name"]: dataset["id"] for dataset in datasets}
    assert set(ids) == {"wbc_683", "appendicitis", "pima", "iris", "ionosphere"}
    assert {dataset["metric"] for dataset in datasets} == {"accuracy"}
    cart = next(e for e in client.leaderboard(ids["pima"])["entries"] if e["method"].startswith("CART"))
    assert (cart["score"], cart["evidence"], cart["rank"]) == (0.747, "reported", None)
    assert "Table 3" in cart["source"]


def test_the_example_that_probes_an_encoder(client, tmp_path):
    def letter_counts(texts):
        return np.array([[text.count(letter) for letter in "aeost"] for text in texts], np.float32)

    rows = [[f"{word * (2 + row % 5)} {'st' * (row % 7)}", word] for row in range(20) for word in ("baa", "moo")]
    (sentences := tmp_path / "sentences.csv").write_bytes(to_csv([["text", "label"], *rows]))
    verdict = runpy.run_path(str(EXAMPLES / "probe_encoder.py"))["probe"](client, sentences, letter_counts)
    assert (verdict["status"], verdict["score"]) == ("done", 1)


def test_a_suite_is_evaluated_reported_and_gated(client, beatknn, tmp_path):
    files = blobs_csv(seed=11), blobs_csv(seed=12), blobs_csv(labels=None, seed=13)
    ids = [client.upload(file, folds=3, protocol=1)["id"] for file in files]
    client.add_to_suite("mixed", ids)
    with pytest.raises(InputError, match="regression"):
        client.evaluate(DummyClassifier(), suite="mixed", method="branch")
    models = {"classification": LinearDiscriminantAnalysis(tol=0.01), "regression": LinearRegression()}
    sent = client.evaluate(models, suite="mixed", method="branch", commit="abc")
    assert [one["dataset_id"] for one in sent] == ids
    assert (sent[0]["parameters"], sent[0]["commit"]) == ("LinearDiscriminantAnalysis(tol=0.01)", "abc")
    for dataset_id in ids[:2]:
        assert client.evaluate(DummyClassifier(random_state=3), dataset_id, "trunk")["seed"] == 3
    noted = beatknn("submit", ids[0], "--method", "noted", "--score", 0.5, "--seed", 4, "--parameters", "k=1", "--json")
    assert (json.loads(noted.stdout)["seed"], json.loads(noted.stdout)["parameters"]) == (4, "k=1")

    printed = beatknn("report", "--suite", "mixed", "--method", "branch", "-o", tmp_path / "report.zip").stdout
    assert client.get_report(printed.split("/")[-1].strip())["scores"][2][0] == sent[2]["score"]
    assert "recompute.py" in zipfile.ZipFile(tmp_path / "report.zip").namelist()
    for seed in range(4):  # the leaderboard's protocol is no longer that of the two methods
        client.run(client.upload(blobs_csv(30, seed=20 + seed), folds=2)["baseline"]["id"])
    assert "branch beats trunk" in beatknn("versus", "branch", "trunk", "--require", "better").stdout
    beatknn("versus", "trunk", "branch", "--require", "not_worse", exit_code=1)
    assert "no scored predictions" in beatknn("versus", "trunk", "--suite", "mixed", exit_code=2).stderr
    assert "1000" in beatknn("leaderboard", "--suite", "mixed", "--task", "regression").stdout


def test_a_command_without_a_token_says_how_to_give_one(access):
    environment = access | {"BEATKNN_TOKEN": None}
    result = CliRunner().invoke(main, ["retry", "0" * 24], env=environment)
    assert result.exit_code == 2
    assert f"Make a token at {access['BEATKNN_URL']}/account, and set BEATKNN_TOKEN" in result.output


def test_a_copy_gets_the_folds_that_its_rows_call_for(beatknn, tmp_path):
    (tmp_path / "patients.csv").write_bytes(patients_csv(leak=True))
    sent = beatknn("upload", tmp_path / "patients.csv", "--split", "rows", "--folds", 3, "--no-tune")
    assert "lie in both training and test folds" in sent.stderr and "--ignore bill leaves it out" in sent.stderr
    copied = beatknn("copy", sent.stdout.strip(), "--split", "auto", "--without", "bill")
    assert "2 features" in copied.stderr and "Rows with the same `who` stay in one fold" in copied.stderr
    printed = beatknn("baseline", copied.stdout.strip()).stdout
    assert "% on new values of `who` (95% interval" in printed and "on folds dealt by rows: " in printed
