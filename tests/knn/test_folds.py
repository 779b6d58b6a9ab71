from dataclasses import replace

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.folds import class_counts, class_shift, make_folds
from beatknn.knn.order import row_rank
from beatknn.knn.protocols import NEWEST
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


def grouped(groups, labels):
    return replace(smooth(len(groups)), y=labels * 1.0, n_classes=int(labels.max()) + 1, groups=groups)


@pytest.mark.parametrize("seed", range(20))
def test_every_fold_has_every_class(seed):
    random = np.random.default_rng(seed)
    n_groups, n_classes = random.integers(12, 40), random.integers(2, 5)
    groups = np.repeat(np.arange(n_groups), random.integers(3, 30, n_groups))
    main = np.r_[np.arange(2 * n_classes) // 2, random.integers(n_classes, size=n_groups)]
    others = random.random(len(groups)) < 0.1 * (seed % 2)
    problem = grouped(groups, np.where(others, random.integers(n_classes, size=len(groups)), main[groups]))
    folds, notes = make_folds(problem, repeats=2, seed=seed)
    assert all(class_counts(problem, fold_of).all() for fold_of in folds.fold_of)
    assert (folds.n_folds < 10) == any("in place of 10" in note for note in notes)


def test_there_are_fewer_folds_only_where_the_groups_or_times_ask_for_it():
    animals = np.arange(200) // 20
    assert make_folds(grouped(animals, animals % 2))[0].n_folds == 5
    assert make_folds(grouped(animals, np.arange(200) % 2))[0].n_folds == 10
    assert make_folds(grouped(animals // 2, np.arange(200) % 2))[0].n_folds == 5
    assert make_folds(replace(smooth(200), times=animals // 2))[0].n_folds == 4
    nearly_pure = grouped(animals, (animals + (np.arange(200) % 20 == 0)) % 2)
    assert class_shift(class_counts(nearly_pure, make_folds(nearly_pure)[0].fold_of[0])).max() < 0.15
    folds, notes = make_folds(grouped(animals, np.where(animals == 0, 2, np.arange(200) % 2)))
    assert folds.n_folds == 9 and "Only one group has class number 2" in notes[1]


@pytest.mark.parametrize("rows", [300, 3000])
def test_a_few_copies_leave_the_folds_as_even_as_single_rows_do(rows):
    groups = np.r_[np.arange(rows - 10), np.arange(10)]
    problem = grouped(groups, np.where(groups // 3 == 20, 2, groups % 4 == 0))
    counts = class_counts(problem, make_folds(problem)[0].fold_of[0])
    assert len(counts) == 10 and np.ptp(counts, axis=0).max() <= 3 and np.ptp(counts.sum(axis=1)) <= 3


def test_called_directly_it_follows_the_newest_protocol():
    problem = messy(grouped=True)
    np.testing.assert_array_equal(make_folds(problem)[0].fold_of, NEWEST.make_folds(problem)[0].fold_of)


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
        (messy(grouped=True), {"folds": 30, "adapt": False}, "Too few groups"),
        (replace(smooth(), groups=np.arange(80) % 2), {}, "as `fold_column` in place of `group_column`"),
        (messy(grouped=True), {"given": np.arange(70) % 2}, "one group into different folds"),
        (smooth(), {"given": np.zeros(80, int)}, "fewer than 2 to train on"),
        (smooth(), {"given": np.full(80, NEVER_TESTED)}, "0 test folds"),
        (smooth(), {"given": np.arange(80) % 2, "repeats": 2}, "Leave `repeats` at 1"),
    ],
)
def test_impossible_folds_are_refused(problem, options, message):
    with pytest.raises(InputError, match=message):
        make_folds(problem, **options)
