"""The table of results, its tests and the gate's rule, against SciPy and plain sums."""

import itertools

import numpy as np
import pytest
from scipy import stats

from beatknn.compare.gate import Gate, regressed
from beatknn.compare.ratings import in_order_of, rate
from beatknn.compare.results import (
    Difference,
    Results,
    datasets_needed,
    holm,
    numbered,
    over_seeds,
    signed_rank_test,
    table_key,
    verdict_over_seeds,
)


def results_of(*methods, tables=None):
    """Tuned k-NN follows the methods."""
    gains = np.column_stack([*methods, np.zeros(len(methods[0]))])
    return Results(gains, numbered(tables or range(len(gains))))


def groups_of(results, p_values=None):
    return results.groups(sorted(results.mean_ranks, key=results.mean_ranks.get), p_values or {})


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


@pytest.mark.parametrize(("n_pairs", "needed"), [(1, 6), (5, 8), (15, 10)])
def test_the_datasets_needed_are_the_fewest_that_can_decide(n_pairs, needed):
    best = [holm(signed_rank_test(np.ones((n_pairs, count)))[0]).min() for count in (needed - 1, needed)]
    assert datasets_needed(n_pairs) == needed and best[1] < 0.05 <= best[0]


def test_mean_ranks_and_counts_match_scipy_and_leave_out_a_method_that_lacks_a_table():
    table = np.random.default_rng(1).integers(-2, 3, (4, 12)) / 100
    results = results_of(*table, np.r_[np.nan, np.ones(11)])
    expected = stats.rankdata(-np.vstack([table, np.zeros(12)]), axis=0).mean(axis=1)
    assert results.mean_ranks == pytest.approx(dict(zip([0, 1, 2, 3, 5], expected, strict=True)))
    first, partial = results.test([(0, 5), (4, 5)])
    assert (first.wins, first.losses) == ((table[0] > 0).sum(), (table[0] < 0).sum())
    assert (partial.wins, partial.ties, partial.p_value, partial.mean_gain) == (11, 0, 2 / 2**11, 1)


def test_the_mean_of_two_is_welchs_test():
    random = np.random.default_rng(0)
    samples = random.normal(0.5, 1, 10), random.normal(0.2, 3, 25)
    gains, errors, degrees = np.array([(one.mean(), stats.sem(one), len(one) - 1) for one in samples]).T
    found = results_of(gains).test([(0, 1)], errors[:, None], degrees[:, None])[0].on_these_datasets
    welch = stats.ttest_ind(samples[0], -samples[1], equal_var=False)
    assert (found.p_value, found.degrees_of_freedom) == pytest.approx((welch.pvalue, welch.df))
    assert 2 * np.array(found.interval) == pytest.approx(welch.confidence_interval())


def test_copies_of_a_table_change_no_figure():
    gains, errors, degrees = np.array([0.02, 0.03, -0.01]), np.full((3, 1), 0.02), np.full((3, 1), 50.0)
    copies = [0, 1, 0, 2, 1, 1]
    once, repeated = results_of(gains), results_of(gains[copies], tables=copies)
    assert repeated.mean_ranks == once.mean_ranks
    assert repeated.test([(0, 1)], errors[copies], degrees[copies]) == once.test([(0, 1)], errors, degrees)


def test_the_same_predictions_everywhere_are_equivalent():
    found = results_of(np.zeros(3)).test([(0, 1)], np.zeros((3, 1)), np.zeros((3, 1)))[0].on_these_datasets
    assert (found.verdict(), found.p_value, found.interval) == ("equivalent", 1, (0, 0))


def test_groups_join_what_the_tests_cannot_tell_apart():
    random = np.random.default_rng(2)
    results = results_of(*(lift + random.normal(0, 0.01, 20) for lift in (0.1, 0.1, 0, -0.1)))
    assert list(map(set, groups_of(results))) == [{0, 1}, {2, 4}]
    assert groups_of(results_of(np.full(12, 0.01), np.tile([0.02, -0.01], 6))) == [[0, 1], [1, 2]]


def test_groups_follow_the_p_values_of_the_table_beside_them():
    results = results_of(np.arange(1, 7) / 100, np.tile([0.1, -0.1], 3))
    assert any({0, 2} <= set(group) for group in groups_of(results))
    assert not any({0, 2} <= set(group) for group in groups_of(results, {(0, 2): 2 / 2**6}))


def test_ratings_never_reverse_the_mean_ranks():
    reversed_before = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        gains = random.normal(0, 1, (8, 6))
        gains[4:][random.random((4, 6)) < 0.5] = np.nan
        ranks, plain = results_of(*gains).mean_ranks, rate(gains)
        ordered = in_order_of(plain, ranks)
        for ratings in (plain, ordered):
            rating = [*ratings.rating, 1000]
            is_reversed = any(ranks[a] < ranks[b] and rating[a] < rating[b] for a in ranks for b in ranks)
            reversed_before += is_reversed
        assert not is_reversed and (ordered.low <= ordered.rating).all() and (ordered.rating <= ordered.high).all()
    assert reversed_before


def test_seeds_add_their_variance_and_do_not_shrink_that_of_the_rows():
    errors, degrees, ours, theirs = np.full(3, 0.01), np.full(3, 99.0), [0.8, 0.84, 0.82], [0.7, 0.76]
    assert over_seeds(0.1, errors, degrees, [0.8] * 3).standard_error == pytest.approx(0.01)
    found = over_seeds(0.09, errors, degrees, ours, theirs)
    assert found.standard_error**2 == pytest.approx(0.01**2 + stats.sem(ours) ** 2 + stats.sem(theirs) ** 2)
    assert over_seeds(0.1, np.array([0.01, np.nan]), degrees[:2], ours) is None
    clear = Difference(-0.1, 0.01, 99)
    assert [verdict_over_seeds(clear, 0.01, [one]) for one in ("worse", "inconclusive")] == ["worse", "inconclusive"]


@pytest.mark.parametrize(
    ("verdict", "interval", "more", "passes"),
    [
        ("better", (0.01, 0.05), {}, {"better", "not_worse", "no_regression"}),
        ("inconclusive", (-0.005, 0.05), {}, {"not_worse", "no_regression"}),
        ("inconclusive", None, {}, {"no_regression"}),
        ("worse", (-0.05, -0.005), {}, {"no_regression"}),
        ("worse", (-0.05, -0.02), {}, set()),
        ("better", (0.01, 0.05), {"regressions": ["iris"]}, {"better", "not_worse"}),
        ("better", (0.01, 0.05), {"predicts_one_class": True}, set()),
        ("equivalent", (0, 0), {"predicts_one_class": True, "against_predicts_one_class": True}, {"no_regression"}),
    ],
)
def test_the_gates_rule(verdict, interval, more, passes):
    gate = Gate(verdict, interval, 0.01, "1 point", **more)
    assert {need for need in ("better", "not_worse", "no_regression") if not gate.why_closed(need)} == passes


def test_a_regression_is_a_loss_beyond_the_margin_after_holms_correction():
    slight, clear = Difference(-0.035, 0.01, 500), Difference(-0.06, 0.01, 500)
    assert regressed([slight], 0.01) == [True]
    assert regressed([slight, clear, Difference(0.5, 0.01, 500), None, None, None], 0.01) == [False, True, *[False] * 4]
    assert regressed([clear], 0.05) == [False]


def test_a_table_keeps_its_key_when_rearranged():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(50, 2)), random.integers(0, 3, 50)]
    X[3, 0], nominal = np.nan, np.array([False, False, True])
    renamed = np.c_[X[:, :2].astype(np.float32), 2 - X[:, 2]]
    assert table_key(renamed[random.permutation(50), ::-1], nominal[::-1]) == table_key(X, nominal)
    assert table_key(X + np.array([0, 1, 0]), nominal) != table_key(X, nominal)
