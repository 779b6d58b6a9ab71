from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.folds import make_folds, row_rank
from beatknn.problem import NEVER_TESTED
from tests.knn.problems import messy, numeric, smooth


def test_folds_are_even_and_stratified_and_repeats_differ():
    problem = smooth(103, n_classes=4)
    folds, notes = make_folds(problem, folds=7, repeats=3)
    assert not notes
    assert len({fold_of.tobytes() for fold_of in folds.fold_of}) == 3
    for fold_of in folds.fold_of:
        assert np.ptp(np.bincount(fold_of)) <= 1
        for label in range(4):
            assert np.ptp(np.bincount(fold_of[problem.y == label], minlength=7)) <= 1


def test_a_seed_gives_the_same_folds_for_ever():
    problem = numeric(np.arange(12)[:, None], np.arange(12) % 2)
    pinned = [[2, 1, 2, 2, 1, 2, 0, 0, 0, 1, 1, 0]]
    assert make_folds(problem, folds=3)[0].fold_of.tolist() == pinned
    assert make_folds(problem, folds=3, seed=2**63 - 1)[0].fold_of.tolist() != pinned


def test_groups_stay_together_in_even_stratified_folds():
    groups = np.repeat(np.arange(60), np.random.default_rng(0).integers(1, 12, 60))
    problem = numeric(smooth(len(groups)).X, groups % 3 == 0, groups=groups)
    folds = make_folds(problem, folds=5, repeats=2)[0]
    assert not np.array_equal(*folds.fold_of)
    for fold_of in folds.fold_of:
        assert len(set(zip(groups, fold_of, strict=True))) == 60
        for label in (0, 1):
            assert np.ptp(np.bincount(fold_of[problem.y == label], minlength=5)) <= 11


def test_the_rank_is_a_permutation_that_ignores_the_target_of_distinct_rows():
    problem = smooth()
    rank = row_rank(problem, 3)
    assert sorted(rank) == list(range(80))
    np.testing.assert_array_equal(rank, row_rank(replace(problem, y=problem.y[::-1]), 3))


def test_given_folds_are_kept():
    given = np.array([NEVER_TESTED, 0] * 10)
    assert make_folds(smooth(20), given=given)[0].fold_of.tolist() == [given.tolist()]


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (smooth(9), {}, "Too few rows: 9 cannot fill 10 folds"),
        (smooth(3), {"folds": 2}, "fewer than 2 to train on"),
        (smooth(), {"folds": 1}, "from 2 to"),
        (smooth(), {"repeats": 0}, "from 1 to"),
        (smooth(), {"folds": 50, "repeats": 50}, "at most 1,000"),
        (messy(grouped=True), {"folds": 30}, "Too few groups"),
        (messy(grouped=True), {"given": np.arange(70) % 2}, "one group into different folds"),
        (smooth(), {"given": np.zeros(80, int)}, "fewer than 2 to train on"),
        (smooth(), {"given": np.full(80, NEVER_TESTED)}, "0 test folds"),
        (smooth(), {"given": np.arange(80) % 2, "repeats": 2}, "Leave `repeats` at 1"),
    ],
)
def test_impossible_folds_are_refused(problem, options, message):
    with pytest.raises(InputError, match=message):
        make_folds(problem, **options)
