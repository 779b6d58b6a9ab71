"""Cross-validation folds: stratified, repeated, grouped, in time order, or the user's own."""

import heapq
from collections.abc import Sequence

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.knn.order import first_seen, random_stream, row_rank
from beatknn.problem import MAX_FOLDS, MAX_REPEATS, NEVER_TESTED, Folds, Ints, Problem

MAX_SPLITS = 1000
"""Folds × repeats."""
MAX_TESTS = 20_000_000
"""Rows × repeats."""

_NAMED_CLASSES = 5


def make_folds(
    problem: Problem,
    *,
    folds: int = 10,
    repeats: int = 1,
    seed: int = 0,
    given: Ints | None = None,
    classes: Sequence[str] | None = None,
) -> tuple[Folds, list[str]]:
    """Make the folds of a dataset.

    Parameters
    ----------
    problem : Problem
        Folds are stratified by its classes, and keep its groups whole. If it has times, the rows are cut into
        `folds` + 1 blocks in time order, and each block but the first is tested after training on all before it.
    folds, repeats, seed : int
    given : array of shape (rows,) or (repeats, rows), optional
        Your own folds: the fold in which each row is tested, or -1 if it is only trained on.
    classes : list of str, optional
        The names of the classes, for the notes.

    Returns
    -------
    folds : Folds
    notes : list of str
        Remarks for the user, such as a class with fewer rows than there are folds.

    Examples
    --------
    >>> X, y = np.arange(8.0)[:, None], np.arange(8.0)
    >>> in_time = Problem(X, np.array([False]), y, n_classes=0, times=np.arange(8))
    >>> make_folds(in_time, folds=3)[0].fold_of
    array([[-1, -1,  0,  0,  1,  1,  2,  2]])
    """
    if problem.times is not None:
        _check_time_options(problem, repeats, given)
        _check_counts(problem, folds, repeats)
        made = _forward_folds(problem.times, folds)
    elif given is not None:
        made = _given_folds(problem, given, repeats)
    else:
        _check_counts(problem, folds, repeats)
        rank = row_rank(problem, seed)
        ranked = problem.take(np.argsort(rank))
        deal = _deal_rows if problem.groups is None else _deal_groups
        made = Folds(np.stack([deal(ranked, folds, random_stream(seed, 1, r))[rank] for r in range(repeats)]))
    _check_training_sets(problem, made)
    return made, _class_notes(problem, made, classes)


def _check_counts(problem: Problem, folds: int, repeats: int) -> None:
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"`folds` is {folds}; it must be from 2 to {MAX_FOLDS}.")
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"`repeats` is {repeats}; it must be from 1 to {MAX_REPEATS}.")
    if folds * repeats > MAX_SPLITS:
        raise InputError(f"`folds` × `repeats` is {folds * repeats:,}; lower them to at most {MAX_SPLITS:,}.")
    if problem.n_rows * repeats > MAX_TESTS:
        raise TooLargeError(f"Rows × `repeats` is above the limit of {MAX_TESTS:,}. Lower `repeats`.")
    if problem.n_rows < folds:
        raise InputError(f"Too few rows: {problem.n_rows} cannot fill {folds} folds. Add rows or lower `folds`.")
    if problem.groups is not None and (n_groups := len(np.unique(problem.groups))) < folds:
        raise InputError(
            f"Too few groups: {n_groups} cannot fill {folds} folds. Lower `folds` or check `group_column`."
        )


def _check_time_options(problem: Problem, repeats: int, given: Ints | None) -> None:
    if given is not None:
        raise InputError("`time_column` makes its own folds, so it cannot go with given ones. Leave one of them out.")
    if problem.groups is not None:
        raise InputError(
            "`time_column` cannot go with `group_column`: a group's rows may lie on both sides of a point in time. "
            "Use `time_column` to predict later rows, or `group_column` to predict new groups."
        )
    if repeats != 1:
        raise InputError("`time_column` gives one fixed set of folds. Leave `repeats` at 1.")


def _forward_folds(times: Ints, folds: int) -> Folds:
    """The blocks of scikit-learn's TimeSeriesSplit, with each cut moved to the nearest change of time."""
    _, time_of, counts = np.unique(times, return_inverse=True, return_counts=True)
    rows_before = np.cumsum(counts) - counts
    earliest_cut = int(np.searchsorted(rows_before, 2))
    if (most := len(counts) - earliest_cut) < folds:
        cure = f"Lower `folds` to {most}" if most >= 2 else "Choose a column with more times"
        raise InputError(
            f"Too few times: `time_column` has {len(counts):,} different values, which cannot fill {folds} test folds "
            f"after a first block of 2 or more rows to train on. {cure}."
        )
    cuts, block = [earliest_cut - 1], len(times) // (folds + 1)
    for folds_left in range(folds, 0, -1):
        nearest = int(np.abs(rows_before - (len(times) - folds_left * block)).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(counts) - folds_left))
    return Folds(np.searchsorted(cuts[1:], time_of, "right")[None] + NEVER_TESTED, forward=True)


def _given_folds(problem: Problem, given: Ints, repeats: int) -> Folds:
    option, given = "`fold_column`" if np.ndim(given) == 1 else "`splits`", np.atleast_2d(given)
    if given.ndim != 2 or given.shape[1] != problem.n_rows or not len(given):
        raise InputError(f"{option} must give a fold to each of the {problem.n_rows:,} rows, in each repeat.")
    if repeats not in (1, len(given)):
        raise InputError(f"{option} gives one fixed set of folds. Leave `repeats` at 1.")
    made = Folds(np.stack([_numbered_folds(problem, one, option) for one in given]))
    if len(counts := np.unique(made.fold_of.max(axis=1) + 1)) > 1:
        raise InputError(
            f"{option} has {counts[0]} folds in one repeat and {counts[-1]} in another. Give each repeat as many."
        )
    if made.n_repeats > MAX_REPEATS or made.n_repeats * made.n_folds > MAX_SPLITS:
        raise InputError(
            f"{option} has {made.n_repeats:,} repeats of {made.n_folds:,} folds. "
            f"Give at most {MAX_REPEATS} repeats, and {MAX_SPLITS:,} folds in all."
        )
    if made.n_repeats > 1 and given.size > MAX_TESTS:
        raise TooLargeError(f"Rows × repeats is above the limit of {MAX_TESTS:,}. Give {option} fewer repeats.")
    return made


def _numbered_folds(problem: Problem, given: Ints, option: str) -> Ints:
    """One repeat of the user's folds, numbered from 0."""
    tested = given != NEVER_TESTED
    names, codes = np.unique(given[tested], return_inverse=True)
    if not 1 <= len(names) <= MAX_FOLDS:
        raise InputError(f"{option} has {len(names):,} test folds; it must have from 1 to {MAX_FOLDS}.")
    fold_of = np.full(problem.n_rows, NEVER_TESTED, np.int64)
    fold_of[tested] = codes
    if problem.groups is not None:
        fold_of_group = np.empty(problem.groups.max() + 1, np.int64)
        fold_of_group[problem.groups] = fold_of
        if (fold_of_group[problem.groups] != fold_of).any():
            raise InputError(
                f"{option} puts rows of one group into different folds. "
                "Keep each group in one fold, or leave out `group_column`."
            )
    return fold_of


def _deal_rows(ranked: Problem, folds: int, random: np.random.RandomState) -> Ints:
    """Deal the shuffled rows to the folds in turn, class after class."""
    order = random.permutation(ranked.n_rows)
    if ranked.n_classes:
        order = order[np.argsort(first_seen(ranked.labels[order]), kind="stable")]
    fold_of = np.empty(ranked.n_rows, np.int64)
    fold_of[order] = np.arange(ranked.n_rows) % folds
    return fold_of


def _deal_groups(ranked: Problem, folds: int, random: np.random.RandomState) -> Ints:
    """Give each group, large ones first, to the fold that has the fewest rows of its stratum."""
    assert ranked.groups is not None
    groups = first_seen(ranked.groups)
    sizes = np.bincount(groups)
    strata = _main_classes(ranked, groups) if ranked.n_classes else np.zeros_like(sizes)
    # The jitter lets repeats differ when no two groups are of one size.
    order = np.lexsort((-sizes * random.uniform(0.5, 1.5, len(sizes)), strata))
    fold_of = np.empty(len(sizes), np.int64)
    loads = [(0, 0, fold) for fold in range(folds)]
    for stratum in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        loads = sorted((0, total, fold) for _, total, fold in loads)
        for group, size in zip(stratum.tolist(), sizes[stratum].tolist(), strict=True):
            own, total, fold = loads[0]
            fold_of[group] = fold
            heapq.heapreplace(loads, (own + size, total + size, fold))
    return fold_of[groups]


def _main_classes(ranked: Problem, groups: Ints) -> Ints:
    """The most frequent class of each group."""
    pairs, counts = np.unique(groups * ranked.n_classes + first_seen(ranked.labels), return_counts=True)
    group, label = np.divmod(pairs[np.argsort(-counts, kind="stable")], ranked.n_classes)
    return label[np.unique(group, return_index=True)[1]]


def _check_training_sets(problem: Problem, folds: Folds) -> None:
    """Tuning leaves one row, or one group, out of each training set, so it needs two."""
    units = np.arange(problem.n_rows) if problem.groups is None else np.unique(problem.groups, True)[1]
    for fold_of in folds.fold_of[:, units]:
        if len(units) - np.bincount(fold_of[fold_of != NEVER_TESTED]).max() < 2:
            unit = "rows" if problem.groups is None else "groups"
            raise InputError(
                f"Too few {unit}: a fold leaves fewer than 2 to train on. "
                f"Add {unit}, or change `folds` or `fold_column`."
            )


def _late_class_notes(problem: Problem, folds: Folds, classes: Sequence[str] | None) -> list[str]:
    late = np.setdiff1d(problem.labels, problem.labels[folds.train_mask(0, 0)])
    if not len(late):
        return []
    names = ", ".join(f"'{classes[code]}'" if classes else f"number {code}" for code in late[:_NAMED_CLASSES])
    more = f" and {len(late) - _NAMED_CLASSES} more" if len(late) > _NAMED_CLASSES else ""
    return [f"The first block of time lacks class {names}{more}. No method can predict a class before it appears."]


def _class_notes(problem: Problem, folds: Folds, classes: Sequence[str] | None) -> list[str]:
    if not problem.n_classes:
        return []
    if folds.forward:
        return _late_class_notes(problem, folds, classes)
    counts = np.bincount(problem.labels, minlength=problem.n_classes)
    rare = np.flatnonzero((counts > 0) & (counts < max(folds.n_folds, 2)))
    notes = []
    for code in rare[:_NAMED_CLASSES]:
        name = f"Class '{classes[code]}'" if classes else f"Class number {code}"
        if counts[code] == 1:
            notes.append(f"{name} has only 1 row, so it is never in the training set when it is tested.")
        else:
            notes.append(f"{name} has only {counts[code]} rows for {folds.n_folds} folds: some folds lack it.")
    if len(rare) > _NAMED_CLASSES:
        notes.append(f"{len(rare) - _NAMED_CLASSES} more classes have fewer rows than there are folds.")
    return notes


# Which other rows may predict a row in leave-one-out: all, those outside its group, or the earlier ones.


def left_out_together(problem: Problem) -> Ints:
    """Equal codes for rows that are never each other's neighbours: the times, the groups, or each row's own."""
    if problem.times is not None:
        return problem.times
    return np.arange(problem.n_rows) if problem.groups is None else problem.groups


def n_possible_neighbours(problem: Problem) -> Ints:
    """For each row, the number of rows that may predict it."""
    codes = left_out_together(problem)
    if problem.times is not None:
        return np.searchsorted(np.sort(codes), codes)
    return np.asarray(problem.n_rows - np.bincount(codes)[codes])
