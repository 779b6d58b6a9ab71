import itertools
import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from beatknn.compare.results import MAX_DIAGRAM_METHODS, gain, holm, rank_methods, signed_rank_test
from beatknn.metrics.registry import WORST_GAIN


def ranking_of(**columns):
    gains = {name: dict(enumerate(values)) for name, values in columns.items()}
    return rank_methods(gains, range(max(map(len, columns.values()))), "knn")


@pytest.mark.parametrize(("size", "decimals"), [(1, 9), (6, 9), (30, 9), (50, 9), (51, 9), (300, 1)])
def test_wilcoxon_matches_scipy(size, decimals):
    samples = np.random.default_rng(size).normal(0.2, 1, (5, size)).round(decimals)
    assert signed_rank_test(samples)[0] == pytest.approx([stats.wilcoxon(one).pvalue for one in samples])


def test_wilcoxon_is_exact_with_ties_and_zeros():
    samples = np.random.default_rng(0).integers(-2, 4, (30, 10)).astype(float)
    samples[0] = 0
    for sample, p_value in zip(samples, signed_rank_test(samples)[0], strict=True):
        sample = sample[sample != 0]
        ranks = stats.rankdata(np.abs(sample))
        flips = np.array(list(itertools.product([-1, 1], repeat=len(sample))))
        assert p_value == pytest.approx(np.mean(np.abs(flips @ ranks) >= abs(np.sign(sample) @ ranks)))


def test_holm_by_hand():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005, 0.9])) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_mean_ranks_and_counts_match_scipy():
    table = np.random.default_rng(1).integers(-2, 3, (4, 12)) / 100
    entries = {one.method: one for one in ranking_of(**dict(zip("abcd", table, strict=True))).ranked}
    expected = stats.rankdata(-np.vstack([table, np.zeros(12)]), axis=0).mean(axis=1)
    assert [entries[name].mean_rank for name in [*"abcd", "knn"]] == pytest.approx(expected)
    assert [entries[name].rank for name in [*"abcd", "knn"]] == stats.rankdata(expected, "min").tolist()
    assert [one.rank for one in entries.values()] == sorted(one.rank for one in entries.values())
    assert (entries["a"].wins, entries["a"].losses) == ((table[0] > 0).sum(), (table[0] < 0).sum())
    assert (entries["knn"].ties, entries["knn"].p_holm) == (12, None)


def test_groups_join_what_the_tests_cannot_tell_apart():
    rng = np.random.default_rng(2)
    lifts = {"top": 0.1, "also_top": 0.1, "level": 0, "poor": -0.1}
    ranking = ranking_of(**{name: lift + rng.normal(0, 0.01, 20) for name, lift in lifts.items()})
    assert [set(group) for group in ranking.groups] == [{"top", "also_top"}, {"level", "knn"}]
    verdicts = {one.method: one.verdict for one in ranking.ranked}
    assert [verdicts[name] for name in lifts] == ["better", "better", "inconclusive", "worse"]
    assert ranking.notes == []
    json.dumps(asdict(ranking), allow_nan=False)


def test_groups_overlap():
    ranking = ranking_of(top=np.full(12, 0.01), between=np.tile([0.02, -0.01], 6))
    assert ranking.groups == [["top", "between"], ["between", "knn"]]


def test_too_few_datasets_are_said_to_be():
    five, six = ranking_of(a=[0.1] * 5), ranking_of(a=[0.1] * 6)
    assert "fewer than six" in five.notes[0]
    assert (five.ranked[0].verdict, five.groups) == ("inconclusive", [["a", "knn"]])
    assert (six.ranked[0].verdict, six.groups, six.notes) == ("better", [], [])


def test_a_verdict_against_the_baseline_does_not_depend_on_who_else_is_ranked():
    wins = np.arange(1, 9) / 100
    others = {f"reference {number}": np.random.default_rng(number).normal(0, 0.02, 8) for number in range(12)}
    for ranking in (ranking_of(mine=wins), ranking_of(mine=wins, **others)):
        mine = next(one for one in ranking.ranked if one.method == "mine")
        assert (mine.verdict, mine.p_value) == ("better", 2 / 2**8)
        assert not any({"mine", "knn"} <= set(group) for group in ranking.groups)
    assert mine.p_holm > 0.05


def test_partial_coverage_is_listed_unranked():
    gains = {"part": {"x": 0.5, "other": -1}, "none": {"other": 1}, "full": {"x": 1e-17, "y": -0.1}}
    ranking = rank_methods(gains, ["x", "y"], "knn")
    assert [(one.method, one.ties) for one in ranking.ranked] == [("knn", 2), ("full", 1)]
    assert [(one.method, one.datasets, one.wins, one.losses) for one in ranking.unranked] == [("part", 1, 1, 0)]
    assert rank_methods(gains, [], "knn").ranked == []
    assert [one.method for one in rank_methods({}, ["x"], "knn").ranked] == ["knn"]


def test_the_diagram_of_thousands_of_methods_is_bounded_and_holds_the_baseline():
    ranking = ranking_of(**{f"m{i}": [i + 1, i + 2] for i in range(3000)})
    assert (len(ranking.ranked), len(ranking.diagram)) == (3001, MAX_DIAGRAM_METHODS)
    assert (ranking.diagram[0], ranking.diagram[-1]) == ("m2999", "knn")


def test_gain():
    assert gain(0.9, 0.8, "accuracy") == pytest.approx(0.1)
    assert gain(3, 4, "rmse") == 0.25
    assert (gain(0, 0, "mae"), gain(1, 0, "mae"), gain(1e300, 1e-300, "mae")) == (0, WORST_GAIN, WORST_GAIN)
