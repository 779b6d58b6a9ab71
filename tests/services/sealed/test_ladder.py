import numpy as np
import pytest
from scipy.special import expit

from beatknn.metrics import METRICS, TestRows
from beatknn.problem import NEVER_TESTED, Folds, Predictions, Problem
from beatknn.services.datasets.sealed_scores import PublicScore
from beatknn.services.stored import LoadedDataset
from beatknn.table import Table

ACCURACY, ROWS, PROBES = METRICS["accuracy"], 400, 600


def climb(seed, flipped, is_shown):
    """The last public score of an entrant who knows nothing, flips some guesses, and keeps what is shown to help."""
    random = np.random.default_rng(seed)
    right = random.random(ROWS) < 0.5
    for _ in range(PROBES):
        probe = right.copy()
        probe[random.choice(ROWS, flipped, replace=False)] ^= True
        if is_shown(probe.mean(), right.mean()):
            right = probe
    return right.mean()


@pytest.mark.parametrize("flipped", [1, 4, 16, 64, 200])
def test_probes_that_climb_an_ordinary_board_gain_little_on_the_ladder(flipped):
    def on_ladder(score, best):
        return PublicScore(score, 0, ROWS).climbs(ACCURACY, best)

    assert np.mean([climb(seed, flipped, on_ladder) for seed in range(5)]) < 0.61
    if flipped == 1:
        assert climb(0, flipped, float.__gt__) > 0.85


@pytest.mark.parametrize(
    ("metric", "best", "small", "clear"),
    [
        ("accuracy", 0.9, 0.91, 0.92),
        ("auc", 0.8, 0.81, 0.83),
        ("rmse", 2000, 1950, 1900),
        ("log_loss", 0.4, 0.39, 0.38),
    ],
)
def test_only_a_clear_gain_climbs(metric, best, small, clear):
    def climbs(score, best):
        return PublicScore(score, 0, ROWS).climbs(METRICS[metric], best)

    assert [climbs(score, best) for score in (best, small, clear)] == [False, False, True]
    assert not climbs(best, clear)


RARE = (np.arange(1000) < 20).astype(float)


def guesses(random, signal):
    chance = expit(signal * (RARE - 0.5) + random.normal(size=len(RARE)))
    return (chance > 0.5).astype(float), np.column_stack([1 - chance, chance])


def public_score(metric, values, confidences):
    """Of test rows in which one class has 2%, after two training rows."""
    y = np.append([0.0, 1.0], RARE)
    table = Table(Problem(np.empty((len(y), 0)), np.empty(0, bool), y, 2), np.arange(len(y)), (), "y", ("no", "yes"))
    data = LoadedDataset(table, Folds(np.where(np.arange(len(y)) < 2, NEVER_TESTED, 0)[None]), metric, 0)
    padded = (np.concatenate([part[:2], part])[None] for part in (values, confidences))
    return PublicScore.of(data, Predictions(*padded))


@pytest.mark.parametrize("signal", [0, 1.5])
@pytest.mark.parametrize("name", ["auc", "balanced_accuracy", "accuracy"])
def test_the_step_is_the_spread_of_the_score_over_fresh_test_rows(name, signal):
    metric, random = METRICS[name], np.random.default_rng(0)
    scores = [metric.score(TestRows(RARE, *guesses(random, signal))) for _ in range(300)]
    step = public_score(name, *guesses(random, signal)).step(metric, np.mean(scores))
    assert 0.85 < step / np.std(scores) < 1.5


def test_a_probe_cannot_shrink_the_step_by_giving_most_rows_one_confidence():
    confidences = np.full((len(RARE), 2), 0.5)
    confidences[0] = 0, 1
    probe = public_score("auc", np.zeros(len(RARE)), confidences)
    assert probe.value > 0.52 and probe.step(METRICS["auc"], 0.5) > 0.05
