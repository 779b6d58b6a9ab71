"""Today's code against what each release wrote down with `record.py`."""

import json
import lzma
import pickle
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from beatknn.knn.grid import plan
from beatknn.knn.search import _engine
from tests.released import cases
from tests.site import Site


def recorded(name):
    return lzma.decompress((Path(__file__).parent / name).read_bytes())


pytestmark = pytest.mark.afresh

GOLDEN_1 = json.loads(recorded("protocol-1.json.xz"))
GOLDEN_2 = json.loads(recorded("protocol-2.json.xz"))


EXACT = {"rel": 1e-7, "abs": 1e-10}
"""Distances are rounded to 28 bits, so a last bit can move one by 4e-9."""
LEARNED = {"rel": 1e-4, "abs": 5e-5}
"""The learned k-NN trains in float32. With and without AVX-512, its predictions differ by up to 1e-5."""
MEMBER_WEIGHTS = {"abs": 1e-3}
"""Members that predict alike can trade weight: the release's own weights differ by 2e-4 between those processors."""


def assert_same(now, then, where="", within=EXACT):
    """Numbers may differ in the last digits, as they do between processors. Records may have gained fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            are_weights = within is LEARNED and where.endswith(".ensemble") and key == "weights"
            assert_same(now[key], value, f"{where}.{key}", MEMBER_WEIGHTS if are_weights else within)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_same(*pair, f"{where}[{at}]", within)
    else:
        assert now == (pytest.approx(then, **within) if isinstance(then, float) else then), where


def assert_same_learned(name, now, then):
    """Among many rows, some have two last neighbours within 1e-6 of each other, and a last digit decides which votes.

    The release itself moves those predictions by 1e-3 between BLAS kernels, and with them a p-value in its fourth
    digit. Scores get no such allowance.
    """
    if name.startswith("many rows"):
        for column, released in then["predictions"].items():
            if released is not None and not isinstance(released[0], str):
                ours, theirs = (np.array(each, float) for each in (now["predictions"][column], released))
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-3)
                moved = ~np.isclose(ours, theirs, LEARNED["rel"], LEARNED["abs"], equal_nan=True)
                assert moved.sum() <= 0.01 * np.isfinite(theirs).sum(), column
                now["predictions"][column] = cases.plain(np.where(moved, theirs, ours))
        verdict = "comparison" if "comparison" in then else "submission"
        for field in "p_value", "probabilities":
            assert_same(now[verdict][field], then[verdict][field], field, {"abs": 5e-4})
            now[verdict][field] = then[verdict][field]
    assert_same(now, then, within=LEARNED)


def with_the_sound_test(released):
    """Protocol 1's verdict on a single split, as it is given now: its variance allows for the 150 training rows."""
    error = (released["interval"][1] - released["difference"]) / stats.t.ppf(0.975, 49) * (1 + 50 / 150 / 3) ** 0.5
    true, margin = stats.t(49, released["difference"], error), released["margin"]
    shares = {"better": true.sf(margin), "equivalent": true.cdf(margin) - true.cdf(-margin), "worse": true.cdf(-margin)}
    return released | {
        "interval": list(true.interval(0.95)),
        "p_value": 2 * min(true.cdf(0), true.sf(0)),
        "probabilities": shares,
        "test": "corrected t-test on paired rows",
    }


for way, field in (("python", "comparison"), ("api", "submission")):
    GOLDEN_1[way]["one split"][field] = with_the_sound_test(GOLDEN_1[way]["one split"][field])


@pytest.mark.parametrize("name", cases.CASES)
def test_protocol_1_in_python_gives_the_released_results(name):
    assert_same(cases.plain(cases.grid_through_python(cases.CASES[name])), GOLDEN_1["python"][name])


@pytest.mark.parametrize("name", cases.CASES)
def test_protocol_1_through_the_api_gives_the_released_results(name, tmp_path):
    with closing(Site(f"sqlite:///{tmp_path / 'site.sqlite3'}")) as site:
        assert_same(cases.through_api(site, cases.CASES[name], protocol=1), GOLDEN_1["api"][name])


@pytest.mark.parametrize("name", cases.LEARNED_CASES)
def test_protocol_2_in_python_gives_the_released_results(name):
    now = cases.plain(cases.baseline_through_python(cases.LEARNED_CASES[name], 2))
    assert_same_learned(name, now, GOLDEN_2["python"][name])


@pytest.mark.parametrize("name", cases.LEARNED_CASES)
def test_protocol_2_through_the_api_gives_the_released_results(name, tmp_path):
    with closing(Site(f"sqlite:///{tmp_path / 'site.sqlite3'}")) as site:
        assert_same_learned(name, cases.through_api(site, cases.LEARNED_CASES[name], protocol=2), GOLDEN_2["api"][name])


@pytest.fixture
def recalibrated(monkeypatch):
    """Every estimate of time is far off, so the work is cut into other pieces and blocks."""
    monkeypatch.setattr(_engine, "scan_seconds", lambda *_: 0.01)
    monkeypatch.setattr(plan.Costs, "fit", lambda *_: 0.3)
    monkeypatch.setattr(plan, "PIECE_SECONDS", 2.0)


def test_no_estimate_of_time_moves_the_sample(recalibrated):
    assert len({sample for sample, _ in GOLDEN_1["samples"].values()}) > 5
    assert cases.sample_sizes() == GOLDEN_1["samples"]


@pytest.mark.parametrize("name", ["missing", "repeats"])
def test_no_estimate_of_time_moves_a_result(name, recalibrated):
    assert_same(cases.plain(cases.grid_through_python(cases.CASES[name])), GOLDEN_1["python"][name])


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize(("release", "count"), [(1, 70), (2, 12)])
def test_released_pickles_load_predict_the_same_and_can_be_pickled_again(release, count):
    estimators = pickle.loads(recorded(f"estimators-{release}.pickle.xz"))
    assert len(estimators) >= count
    for classes, frame, pickled, answers in estimators:
        queries, loaded = cases.estimator_data(classes, frame)[2], pickle.loads(pickled)
        learned = hasattr(loaded, "feature_importances_")
        answer, within = (cases.learned_answers, LEARNED) if learned else (cases.estimator_answers, EXACT)
        for estimator in loaded, pickle.loads(pickle.dumps(loaded)):
            assert_same(cases.plain(answer(estimator, queries)), answers, repr(estimator), within)
