"""Today's code against what the first release, aad6b52, wrote down with `record.py`."""

import importlib
import inspect
import json
import lzma
import pickle
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from beatknn.knn.search import _cost
from beatknn.knn.tuning import costs, plan
from tests.released import cases
from tests.site import Site


def recorded(name):
    return lzma.decompress((Path(__file__).parent / name).read_bytes())


GOLDEN = json.loads(recorded("protocol-1.json.xz"))
NAMES = json.loads(recorded("names.json.xz"))


def assert_same(now, then, where=""):
    """Numbers may differ in the last digits, as they do between processors. Records may have gained fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_same(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    else:
        # Distances are rounded to 28 bits, so a last bit can move one by 4e-9.
        assert now == (pytest.approx(then, rel=1e-7, abs=1e-10) if isinstance(then, float) else then), where


@pytest.mark.parametrize("name", cases.CASES)
def test_the_released_python_names_give_the_released_results(name):
    assert_same(cases.plain(cases.through_python(cases.CASES[name])), GOLDEN["python"][name])


@pytest.mark.parametrize("name", cases.CASES)
def test_protocol_1_through_the_api_gives_the_released_results(name, tmp_path):
    with closing(Site(f"sqlite:///{tmp_path / 'site.sqlite3'}")) as site:
        assert_same(cases.through_api(site, cases.CASES[name], protocol=1), GOLDEN["api"][name])


@pytest.fixture
def recalibrated(monkeypatch):
    """Every estimate of time is far off, so the work is cut into other pieces and blocks."""
    monkeypatch.setattr(_cost, "scan_seconds", lambda *_: 0.01)
    monkeypatch.setattr(costs.Costs, "fit", lambda *_: 0.3)
    monkeypatch.setattr(plan, "PIECE_SECONDS", 2.0)


def test_no_estimate_of_time_moves_the_sample(recalibrated):
    assert len({sample for sample, _ in GOLDEN["samples"].values()}) > 5
    assert cases.sample_sizes() == GOLDEN["samples"]


@pytest.mark.parametrize("name", ["missing", "repeats"])
def test_no_estimate_of_time_moves_a_result(name, recalibrated):
    assert_same(cases.plain(cases.through_python(cases.CASES[name])), GOLDEN["python"][name])


def assert_takes_the_old_calls(value, then, where):
    if then["arguments"]:
        now = inspect.signature(value).parameters
        positional = [name for name, kind, _ in then["arguments"] if kind.startswith("POSITIONAL")]
        assert [name for name in now if now[name].kind.name.startswith("POSITIONAL")][: len(positional)] == positional
        required = {name for name, _, has_default in then["arguments"] if not has_default}
        assert {name for name, *_ in then["arguments"]} <= set(now), where
        assert {n for n, each in now.items() if each.default is each.empty and "VAR" not in each.kind.name} <= required
    for name, member in then["members"].items():
        assert_takes_the_old_calls(inspect.getattr_static(value, name), member, f"{where}.{name}")


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in NAMES.items() for name in names])
def test_every_released_name_imports_and_takes_its_old_arguments(module, name):
    assert_takes_the_old_calls(getattr(importlib.import_module(module), name), NAMES[module][name], name)


def test_old_paths_import_first_thing_in_a_new_process():
    script = "from beatknn.knn.tuning import *; from beatknn.knn import cheap; Tuning, cheap.Variant"
    script += "; from beatknn.knn.cheap import *; from beatknn.complexity import *; CheapPrediction, Complexity"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_released_pickles_load_predict_the_same_and_can_be_pickled_again():
    estimators = pickle.loads(recorded("estimators.pickle.xz"))
    assert len(estimators) > 70
    for classes, frame, pickled, answers in estimators:
        queries, loaded = cases.estimator_data(classes, frame)[2], pickle.loads(pickled)
        for estimator in loaded, pickle.loads(pickle.dumps(loaded)):
            assert_same(cases.plain(cases.estimator_answers(estimator, queries)), answers, repr(estimator))
