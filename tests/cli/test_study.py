"""`beatknn study`, as a researcher runs it: in a folder with some tables and a module of their own."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from sklearn.dummy import DummyClassifier

from beatknn.cli import main
from beatknn.errors import InputError
from beatknn.study import run_study
from tests.browser.web import LiveSite
from tests.site import blobs_csv, ok

MODULE = """
import os
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

class Regressor(ExtraTreesRegressor):
    def fit(self, X, y):
        if os.environ.get("POWER_CUT"):
            os._exit(9)
        return super().fit(X, y)

def make_model(task):
    return (ExtraTreesClassifier if task == "classification" else Regressor)(n_estimators=3)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "a.csv").write_bytes(blobs_csv(45))
    (tmp_path / "b.csv").write_bytes(blobs_csv(45, labels=None, seed=1))
    return tmp_path


def test_a_study_with_no_server_goes_on_after_a_crash_and_writes_the_papers_files(folder):
    one_worker = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}  # the manual's walk has one a core

    def study(**env):
        command = [sys.executable, "-P", "-m", "beatknn", "study", "a.csv", "b.csv", "--method", "Mine=mine:make_model"]
        command += ["--seeds", "2", "--folds", "2", "--rival", "linear model", "--output", "paper", "--json"]
        return subprocess.run(command, cwd=folder, env=one_worker | env, capture_output=True, text=True)

    assert study(POWER_CUT="1").returncode == 9
    (folder / "paper/report.tex").write_text("My own words.")
    second = study()
    assert second.returncode == 0, second.stderr
    assert "Mine on a, seed 1: done before" in second.stderr and "Mine on b, seed 0\n" in second.stderr
    report = json.loads(second.stdout)
    assert report["methods"] == ["Mine", "Linear model", "Tuned k-NN"]
    assert {pair["a"] for pair in report["pairs"]} == {"Mine"} and len(report["pairs"]) == 2
    assert [row[0] for row in report["seeds"]] == [2, 2] and report["deviations"][1][0] > 0
    assert all(seconds > 0 for row in report["fit_seconds"] for seconds in row)
    assert "\\documentclass" in (folder / "paper/report.tex").read_text()
    assert [path.read_text() for path in folder.glob("paper/report-before-*.tex")] == ["My own words."]
    assert list(folder.glob(".paper.beatknn-study/**/*.sqlite3")) and not list(folder.glob("paper/**/*.sqlite3"))
    subprocess.run([sys.executable, "recompute.py"], cwd=folder / "paper", check=True, capture_output=True)


def test_a_study_on_a_service_runs_again_only_what_was_edited(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    with closing(LiveSite(f"sqlite:///{folder}/db")) as site, site.working():
        alice = site.account("alice")
        access = {"BEATKNN_URL": site.url, "BEATKNN_TOKEN": alice.headers["Authorization"].split()[1]}

        def study():
            command = ["study", "a.csv", "--method", "mine:make_model", "--folds", "2", "-o", "paper"]
            result = CliRunner().invoke(main, command, env=access, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stderr

        assert "done before" not in study()
        assert "done before" in study()
        (folder / "mine.py").write_text(MODULE + "# an edit")
        assert "done before" not in study()
        assert len(ok(alice.get("datasets"))["items"]) == 1
    assert not list(folder.glob(".*/**/*.sqlite3")) and not list(folder.glob("paper/*-before-*"))


def test_mistakes_are_named_before_anything_is_tuned(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    missing = CliRunner().invoke(main, ["study", "a.csv", "--method", "nowhere:make", "-o", "paper"])
    assert missing.exit_code == 2 and "Cannot import nowhere:make" in missing.stderr
    for method, options, message in (
        (DummyClassifier(), {}, "The task of b is regression, which DummyClassifier does not do"),
        (lambda: 3, {}, "no scikit-learn estimator"),
        (lambda depth: None, {}, "only `task` and `seed`"),
        (DummyClassifier, {"rivals": ["TabPFN"]}, "is no reference method"),
        (DummyClassifier, {"openml_suite": 99, "folds": 3}, "Leave out: folds"),
    ):
        with pytest.raises(InputError, match=message):
            run_study(["a.csv", "b.csv"], {"mine": method}, "paper", **options)
