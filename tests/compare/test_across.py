import numpy as np
import pytest
from scipy import stats

from beatknn.compare.results import mean_gain, table_key


def test_the_mean_of_two_is_welchs_test():
    random = np.random.default_rng(0)
    samples = random.normal(0.5, 1, 10), random.normal(0.2, 3, 25)
    found = mean_gain(*np.array([(one.mean(), stats.sem(one), len(one) - 1) for one in samples]).T)
    welch = stats.ttest_ind(samples[0], -samples[1], equal_var=False)
    assert (found.p_value, found.degrees_of_freedom) == pytest.approx((welch.pvalue, welch.df))
    assert 2 * np.array(found.interval) == pytest.approx(welch.confidence_interval())


def test_copies_of_a_table_add_no_evidence():
    gains, errors = np.full(9, 0.02), np.full(9, 0.02)
    assert mean_gain(gains, errors).verdict() == "better"
    assert mean_gain(gains, errors, tables=np.zeros(9, int)).verdict() == "inconclusive"


def test_the_same_predictions_everywhere_are_equivalent():
    found = mean_gain(np.zeros(3), np.zeros(3))
    assert (found.verdict(), found.p_value, found.interval) == ("equivalent", 1, (0, 0))


def test_a_table_keeps_its_key_when_rearranged():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(50, 2)), random.integers(0, 3, 50)]
    X[3, 0], nominal = np.nan, np.array([False, False, True])
    renamed = np.c_[X[:, :2].astype(np.float32), 2 - X[:, 2]]
    assert table_key(renamed[random.permutation(50), ::-1], nominal[::-1]) == table_key(X, nominal)
    assert table_key(X + np.array([0, 1, 0]), nominal) != table_key(X, nominal)
