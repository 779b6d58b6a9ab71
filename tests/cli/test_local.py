"""The commands that need no server."""

import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from beatknn.cli import main, remote
from beatknn.options import UploadOptions
from tests.site import blobs_csv, ok


def beatknn(*arguments, exit_code=0, **options):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "blobs.csv").write_bytes(blobs_csv())
    return path


def test_upload_has_an_option_for_every_field():
    assert set(UploadOptions.model_fields) <= {option.name for option in remote.upload.params}


def test_tune_gives_the_services_result_and_leaves_nothing_behind(data, site):
    printed = json.loads(beatknn("tune", data, "--folds", 5, "--seed", 3, "--json").stdout)
    dataset = site.api.upload(folds=5, seed=3)
    site.work()
    served = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["result"]
    assert printed["result"] | {"seconds": 0} == served | {"seconds": 0}
    assert printed["complexity"]["result"] == ok(site.api.page(dataset["links"]["complexity"]))["result"]
    assert not (data.parent / "beatknn-data").exists()


def test_tune_with_compiled_kernels_leaves_the_slow_imports_out(data):
    code = "import sys, beatknn.cli; beatknn.cli.main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "tune", data, "--protocol", "1"]
    beatknn(*command[3:])  # it compiles, unless the kernels are cached
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "nested accuracy" in printed
    assert not {"pandas", "sklearn", "celery", "alembic", "scipy.linalg", "numba.np.linalg"} & set(printed.split())


def test_tune_reads_dates_although_it_starts_without_pandas(tmp_path):
    rows = (f"{day} March 2021,{day % 7},{'ab'[day % 2]}" for day in range(1, 32))
    (file := tmp_path / "days.csv").write_text("\n".join(["day,x,class", *rows]))
    options = ["--protocol", "1", "--time-column", "day", "--folds", "2", "--json"]
    printed = subprocess.run([sys.executable, "-m", "beatknn", "tune", file, *options], check=True, capture_output=True)
    here = json.loads(beatknn("tune", file, *options).stdout)
    assert json.loads(printed.stdout)["result"] | {"seconds": 0} == here["result"] | {"seconds": 0}


def test_long_reference_methods_run_in_processes_with_the_same_result(data, monkeypatch):
    def scores():
        printed = beatknn(
            "tune", data, "--folds", 2, "--references", "--json", env={"BEATKNN_REFERENCE_METHODS": "LDA"}
        )
        return {entry["method"]: entry["score"] for entry in json.loads(printed.stdout)["leaderboard"]}

    on_threads = scores()
    for name, value in {"_WORTH_PROCESSES_SECONDS": 0, "_MOST_PROCESSES": 1, "thread_workers": None}.items():
        monkeypatch.setattr(f"beatknn.cli.scratch.{name}", value)
    assert "LDA" in on_threads
    assert scores() == on_threads


def test_a_report_is_one_file_with_the_score_in_it(data):
    printed = beatknn("tune", data, "--report", "out.html", "--no-references").stdout
    assert "optimistic" in printed
    report = (data.parent / "out.html").read_text()
    assert printed.split(": ")[1].split("%")[0][:-2] in report
    assert 'src="/' not in report
    assert 'href="/' not in report


def test_predict_tunes_on_one_file_and_answers_for_another(data):
    (data.parent / "new.csv").write_text("x0,x1,x2\n-2,0,0\n5,0,0\n")
    rows = list(csv.DictReader(io.StringIO(beatknn("predict", data, "new.csv", "--neighbours").stdout)))
    assert [row["prediction"] for row in rows] == ["a", "c"]
    assert {"confidence.b", "neighbour.1", "distance.1"} <= set(rows[0])


def test_bad_input_is_a_message_and_loses_nothing(data):
    for arguments, cause in [
        (("tune", data, "--target", "nope"), "nope"),
        (("tune", data, "--fold_column", "nope"), "nope"),
        (("tune", data, "--folds", 1), "folds"),
        (("tune", data, "--report", data), "overwritten"),
        (("tune", data, "--report", "no/such/out.html"), "no folder"),
        (("predict", "missing.csv", data), "missing.csv"),
        (("worker",), "BEATKNN_BROKER_URL"),
    ]:
        assert cause in beatknn(*arguments, exit_code=2).stderr
    assert "BEATKNN_AUTH" in beatknn("migrate", exit_code=2, env={"BEATKNN_AUTH": "maybe"}).stderr
    assert data.read_bytes() == blobs_csv()


def test_tokens_are_created_listed_and_revoked(data):
    secret = beatknn("token", "create", "Alice", "--label", "laptop").stdout
    assert secret.split() == [secret.removesuffix("\n")]
    listed = beatknn("token", "list").stdout
    assert "alice" in listed
    assert secret.strip() not in listed
    beatknn("token", "revoke", listed.splitlines()[1].split()[0])
    assert "alice" not in beatknn("token", "list").stdout
    beatknn("token", "revoke", secret.strip(), exit_code=2)
    beatknn("account", "alice", "--password", input="a long password\n" * 2)
    assert "no account" in beatknn("account", "bob", "--admin", exit_code=2).stderr


def test_the_operator_makes_accounts_and_promotes_no_stranger(data):
    beatknn("account", "root", "--create", "--admin", "--password", input="a long password\n" * 2)
    assert beatknn("token", "create", "root", "--admin").stdout.startswith("bk_")
    assert "--password" in beatknn("token", "create", "robot", "--admin").stderr

    beatknn("account", "stranger", "--create", "--password", input="a long password\n" * 2)
    assert "taken" in beatknn("account", "stranger", "--create", "--admin", exit_code=2).stderr
    assert "Somebody has had" in beatknn("token", "create", "stranger", "--admin", exit_code=2).stderr
    assert [line.split()[0] for line in beatknn("accounts").stdout.splitlines() if "admin" in line] == ["robot", "root"]
    link = beatknn("account", "stranger", "--link", "--url", "https://knn.example/").stdout
    assert link.startswith("https://knn.example/recover#name=stranger&code=")

    beatknn("account", "stranger", "--delete", input="n\n", exit_code=1)
    beatknn("account", "stranger", "--delete", input="y\n")
    assert "stranger" not in beatknn("accounts").stdout
