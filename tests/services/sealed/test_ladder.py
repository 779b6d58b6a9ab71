import numpy as np
import pytest

from beatknn.metrics import METRICS
from beatknn.services.datasets import sealed_scores as sealed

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
        return sealed.climbs(ACCURACY, score, best, ROWS)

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
    assert [sealed.climbs(METRICS[metric], score, best, ROWS) for score in (best, small, clear)] == [False, False, True]
    assert not sealed.climbs(METRICS[metric], best, clear, ROWS)
