import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit

from beatknn.compare.ratings import MOST_OPPONENTS, rate

MISSING = np.nan
ELO = 400 / np.log(10)


def ratings_of(*rows):
    return rate(np.array(rows, dtype=float))


def plain_bradley_terry(gains):
    """Every game one at a time, and a general optimiser."""
    gains = np.vstack([np.zeros(gains.shape[1]), gains])

    def loss(strengths):
        total = (log_expit(strengths) + log_expit(-strengths)).sum()
        for table in gains.T:
            here = np.flatnonzero(~np.isnan(table))
            for a in here:
                for b in here[here != a]:
                    points = (1 + np.sign(table[a] - table[b])) / 2
                    total += points * log_expit(strengths[a] - strengths[b]) / (len(here) - 1)
        return -total

    strengths = minimize(loss, np.zeros(len(gains)), tol=1e-9).x
    return strengths[1:] - strengths[0]


def test_the_fit_is_bradley_and_terrys():
    random = np.random.default_rng(0)
    gains = random.normal([[1], [0], [-1], [-2]], 1, (4, 12)).round()
    gains[2:][random.random((2, 12)) < 0.3] = MISSING
    assert rate(gains).rating == pytest.approx(1000 + ELO * plain_bradley_terry(gains), abs=0.01)


@pytest.mark.parametrize("field", [-2, 0, 2])
@pytest.mark.parametrize(("methods", "tables"), [(3, 2), (12, 5), (25, 40)])
def test_who_else_is_listed_never_lifts_a_method_past_the_baseline(field, methods, tables):
    others = np.random.default_rng(4).normal(field, 1, (methods, tables))
    same, never_better = np.zeros(tables), np.r_[-0.01, np.zeros(tables - 1)]
    found = ratings_of(same, never_better, -never_better, *others).rating
    assert found[1] < found[0] == 1000 < found[2]


def test_winning_or_losing_everything_is_finite_and_uncertain():
    found = ratings_of([1] * 1000, [-1] * 1000, [0] * 1000)
    assert np.isfinite([found.low, found.high]).all()
    assert found.rating[0] > 1800 and found.rating[1] < 200 and found.rating[2] == 1000
    assert (found.low < found.rating).all() and (found.rating < found.high).all()
    assert ratings_of([1]).low[0] < 1000


def test_one_great_result_does_not_beat_many_good_ones():
    lucky, steady = ratings_of([9] + [MISSING] * 9, [1] * 7 + [-1] * 3).rating
    assert 1000 < lucky < steady


@pytest.mark.parametrize(("wins", "tables"), [(6, 8), (9, 10), (80, 100)])
def test_leaving_out_ones_losses_gains_nothing(wins, tables):
    honest, choosy = ratings_of([1] * wins + [-1] * (tables - wins), [1] * wins + [MISSING] * (tables - wins)).rating
    assert choosy < honest


def test_nor_does_it_among_other_methods():
    random = np.random.default_rng(3)
    for _ in range(100):
        honest, others = random.normal(1, 1, 12), random.normal(random.normal(0, 1, (3, 1)), 1, (3, 12))
        others[random.random(others.shape) < 0.3] = MISSING
        found = ratings_of(honest, np.where(honest > 0, honest, MISSING), *others).rating
        # Only the small share of a lead that is always kept can be had that way.
        assert found[1] <= max(found[0], 1039) + 1e-3


def test_the_best_on_a_few_easy_tables_is_not_top():
    honest, choosy = ratings_of([1] * 6 + [-1] * 2, [2] * 3 + [MISSING] * 5).rating
    assert 1000 < choosy < honest


def test_missing_tables_neither_sink_a_good_method_nor_save_a_poor_one():
    good, poor, poor_and_narrow = ratings_of([1] * 4 + [MISSING] * 8, [-1] * 12, [-1] * 4 + [MISSING] * 8).rating
    assert poor < poor_and_narrow < 1000 < good


def test_methods_beyond_the_opponents_are_rated_like_the_others():
    gains = np.random.default_rng(1).normal(0, 1, (MOST_OPPONENTS + 5, 20))
    gains[-1] = gains[0]
    found = rate(gains)
    assert found.rating[-1] == pytest.approx(found.rating[0], abs=5)


def test_the_interval_holds_the_true_rating():
    random, strengths = np.random.default_rng(2), np.array([[0.0], [1.0], [0.3], [-0.8]])
    held = []
    for _ in range(300):
        # Gumbel noise makes the chance of each win exactly Bradley and Terry's.
        scores = strengths + random.gumbel(size=(4, 25))
        found, truth = rate(scores[1:] - scores[0]), 1000 + ELO * strengths[1:, 0]
        held.append((found.low < truth) & (truth < found.high))
    assert 0.93 < np.mean(held) < 0.995
