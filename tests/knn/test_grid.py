import json
import math

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds
from beatknn.knn.grid.settings import FIRST_GRID, Grid, Setting
from beatknn.knn.grid.tuning import Tuning
from tests.knn.problems import smooth


def test_the_first_grid_has_5400_settings_that_survive_json():
    assert len(set(FIRST_GRID.settings())) == FIRST_GRID.size == 5400
    assert Grid.from_dict(json.loads(json.dumps(FIRST_GRID.as_dict(), allow_nan=False))) == FIRST_GRID
    for p, text in [(2.0, '"p": 2,'), (1.5, '"p": 1.5,'), (math.inf, '"p": "inf",')]:
        stored = json.dumps(Setting(p=p).as_dict())
        assert text in stored
        assert Setting.from_dict(json.loads(stored)) == Setting(p=p)


def test_repeated_values_count_once():
    grid = Grid(k=[5, np.int64(1), 5.0], p=[2, 2.0, "inf"], vote="inverse")
    assert (grid.k, grid.p, grid.vote) == ((1, 5), (2.0, math.inf), ("inverse",))


def test_a_setting_describes_itself():
    setting = Setting(13, 1.0, "uniform", "zscore", "correlation")
    assert setting.describe() == (
        "13-NN with equal votes, Manhattan distance, zscore scaling, correlation feature weights"
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *[({"k": [k]}, "whole numbers from 1 to") for k in (0, 2.5, 1001, True, "3", None, math.nan, 10**400)],
        *[({"p": [p]}, "from 0.1 to 32") for p in (0, -math.inf, 33, math.nan, "two", [2])],
        ({"k": []}, "empty"),
        ({"vote": ["loud"]}, "Use: uniform, inverse"),
        ({"weights": ["none"]}, "no key 'weights'"),
        ({"p": np.linspace(1, 2, 51)}, "at most 50"),
        (
            {
                "k": range(1, 1001),
                "p": np.linspace(1, 2, 50),
                "distance": ["vdm", "mrm", "nca"],
                "vote": ["uniform", "sharp"],
            },
            "300,000",
        ),
    ],
)
def test_an_impossible_grid_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        Grid.from_dict(values)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (smooth(n_classes=0), {"grid": Grid(distance=["mrm"])}, "needs classes"),
        (smooth(n_classes=0), {"grid": Grid(vote=["balanced"])}, "does not apply to regression"),
        (smooth(), {"grid": Grid(vote=["linear"])}, "does not apply to classification"),
        (smooth(d=101, n_classes=0), {"grid": Grid(vote=["linear"])}, "at most 100 features"),
        (smooth(d=1001), {"grid": Grid(distance=["mahalanobis"])}, "at most 1,000 coordinates"),
        (smooth(), {"metric": "rmse"}, "is accuracy, balanced_accuracy"),
        (smooth(), {"sample": 0}, "at least 10"),
    ],
)
def test_a_run_that_does_not_suit_the_data_is_refused_up_front(problem, options, message):
    options = {"metric": "accuracy" if problem.n_classes else "rmse", **options}
    with pytest.raises(InputError, match=message):
        Tuning(problem, make_folds(problem)[0], **options)
