"""Cross-validation folds: stratified, repeated, grouped, in time order, or the user's own.

Rows are dealt in their row rank (see `order.py`), so neither the file's order nor any name changes the folds.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from beatknn.errors import InputError, TooLargeError
from beatknn.knn.order import content_order, first_seen, random_stream, row_rank, with_columns
from beatknn.problem import MAX_FOLDS, MAX_REPEATS, NEVER_TESTED, Floats, Folds, Ints, Problem

MAX_SPLITS = 1000
"""Folds × repeats."""
MAX_TESTS = 20_000_000
"""Rows × repeats."""

SMALL_SHIFT = 0.1
"""Up to this `class_shift`, folds count as having about the same class shares."""

_NAMED_CLASSES = 5
_MOST_GROUPS_PLACED_SINGLY = 2000


def make_folds(
    problem: Problem,
    *,
    folds: int = 10,
    repeats: int = 1,
    seed: int = 0,
    given: Ints | None = None,
    classes: Sequence[str] | None = None,
    column_order: Callable[[Problem, Floats | Ints], Ints | None] = content_order,
    adapt: bool = True,
) -> tuple[Folds, list[str]]:
    """Make the folds of a dataset. The defaults are the newest protocol's.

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
    column_order : callable
        The order in which the columns are read; see `order.py`.
    adapt : bool
        Whether groups are dealt so that every fold has every class, and fewer folds are made where the groups or
        times cannot fill them. Protocols 1 and 2 do neither.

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
        made = _forward_folds(problem.times, folds, adapt)
    elif given is not None:
        made = _given_folds(problem, given, repeats)
    else:
        _check_counts(problem, folds, repeats)
        rank = row_rank(with_columns(problem, column_order(problem, problem.y)), seed)
        made = Folds(_deal(problem.take(np.argsort(rank)), folds, repeats, seed, adapt)[:, rank])
    _check_training_sets(problem, made, is_given=given is not None)
    fewer = [_fewer_folds_note(problem, made, folds)] if given is None and made.n_folds < folds else []
    return made, fewer + _class_notes(problem, made, classes)


def class_counts(problem: Problem, fold_of: Ints) -> Ints:
    """The test rows of one repeat, counted in an array of shape (folds, classes)."""
    tested, shape = fold_of != NEVER_TESTED, (int(fold_of.max()) + 1, problem.n_classes)
    cells = fold_of[tested] * problem.n_classes + problem.labels[tested]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def class_shift(counts: Ints) -> Floats:
    """For each class, how much a row's fold tells of whether it is of that class: the correlation ratio η².

    It is 0 if the class has the same share of every fold, and 1 if each fold has only that class or none of it.
    `counts` are those of `class_counts`.
    """
    sizes, overall = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    between = sizes @ (counts / sizes[:, None] - overall) ** 2 / sizes.sum()
    return np.asarray(between / np.maximum(overall * (1 - overall), np.finfo(float).tiny))


def left_out_together(problem: Problem) -> Ints:
    """Equal codes for rows that are never each other's neighbours: the times, the groups, or each row's own."""
    if problem.times is not None:
        return problem.times
    return np.arange(problem.n_rows) if problem.groups is None else problem.groups


def n_possible_neighbours(problem: Problem) -> Ints:
    """For each row, how many rows may predict it in leave-one-out: all others, other groups', or the earlier ones."""
    codes = left_out_together(problem)
    if problem.times is not None:
        return np.searchsorted(np.sort(codes), codes)
    return np.asarray(problem.n_rows - np.bincount(codes)[codes])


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


def _forward_folds(times: Ints, folds: int, adapt: bool) -> Folds:
    """The blocks of scikit-learn's TimeSeriesSplit, with each cut moved to the nearest change of time."""
    _, time_of, counts = np.unique(times, return_inverse=True, return_counts=True)
    rows_before = np.cumsum(counts) - counts
    earliest_cut = int(np.searchsorted(rows_before, 2))
    most = len(counts) - earliest_cut
    if adapt and most >= 2:
        folds = min(folds, most)
    if most < folds:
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


def _deal(ranked: Problem, folds: int, repeats: int, seed: int, adapt: bool) -> Ints:
    """The fold of each row in each repeat."""

    def repeated(deal: Callable[[int, np.random.RandomState], Ints], n_folds: int) -> Ints:
        return np.stack([deal(n_folds, random_stream(seed, 1, repeat)) for repeat in range(repeats)])

    if ranked.groups is None:
        return repeated(partial(_deal_rows, ranked), folds)
    n_groups = len(np.unique(ranked.groups))
    if n_groups < 3:
        raise InputError(
            f"Too few groups: there are {n_groups}, and tuning needs two to train on beside one to test. "
            "Add groups or, to test each on the other, give that column as `fold_column` in place of `group_column`."
        )
    if n_groups < folds and not adapt:
        raise InputError(f"Too few groups: {n_groups} cannot fill {folds} folds. Lower `folds` to {n_groups}.")
    if not (adapt and ranked.n_classes):
        return repeated(partial(_deal_groups_by_main_class, ranked), min(folds, n_groups))

    groups, complete = _GroupsByClass(ranked, folds), None
    for n_folds in range(groups.most_folds, 1, -1):
        fold_of = repeated(groups.deal, n_folds)
        if all(map(groups.has_every_class, fold_of)) and _fewest_to_train_on(ranked, fold_of) >= 2:
            if all(map(groups.has_even_shares, fold_of)):
                return fold_of
            complete = fold_of if complete is None else complete
    return repeated(groups.deal, min(folds, n_groups)) if complete is None else complete


def _deal_rows(ranked: Problem, folds: int, random: np.random.RandomState) -> Ints:
    """Deal the shuffled rows to the folds in turn, class after class."""
    order = random.permutation(ranked.n_rows)
    if ranked.n_classes:
        order = order[np.argsort(first_seen(ranked.labels[order]), kind="stable")]
    fold_of = np.empty(ranked.n_rows, np.int64)
    fold_of[order] = np.arange(ranked.n_rows) % folds
    return fold_of


class _GroupsByClass:
    """Deals whole groups so that every fold gets every class, in shares as equal as the groups allow."""

    def __init__(self, ranked: Problem, folds: int) -> None:
        assert ranked.groups is not None
        self._problem = replace(ranked, y=first_seen(ranked.labels).astype(np.float64))
        self._group_of, labels = first_seen(ranked.groups), self._problem.labels
        self._sizes, class_sizes = np.bincount(self._group_of), np.bincount(labels, minlength=ranked.n_classes)
        group, label = np.divmod(np.unique(self._group_of * ranked.n_classes + labels), ranked.n_classes)
        self._groups_with = np.bincount(label, minlength=ranked.n_classes)
        self._rarest_class = np.full(len(self._sizes), ranked.n_classes)
        np.minimum.at(self._rarest_class, group, np.argsort(np.argsort(self._groups_with, kind="stable"))[label])

        # The classes that every fold must have. Where most rows are alone, as when groups only hold copies together,
        # a tiny class is treated as in folds of single rows: it does not lower their number.
        mostly_alone = 2 * np.count_nonzero(self._sizes == 1) > ranked.n_rows
        self._needed = (self._groups_with >= 2) & (class_sizes >= (folds if mostly_alone else 0))
        self.most_folds = int(self._groups_with[self._needed].min(initial=min(folds, len(self._sizes))))

    def has_every_class(self, fold_of: Ints) -> bool:
        return bool(class_counts(self._problem, fold_of)[:, self._needed].all())

    def has_even_shares(self, fold_of: Ints) -> bool:
        by_chance = fold_of.max() / len(fold_of)
        return bool((class_shift(class_counts(self._problem, fold_of))[self._needed] <= by_chance + SMALL_SHIFT).all())

    def deal(self, folds: int, random: np.random.RandomState) -> Ints:
        """The fold of each row."""
        # The jitter lets repeats differ when no two groups are of one size.
        jitter = random.uniform(0.5, 1.5, len(self._sizes))
        if len(self._sizes) <= _MOST_GROUPS_PLACED_SINGLY:
            return self._place_singly(folds, jitter)[self._group_of]
        # So many groups even out when they are dealt in turn, class after class.
        return np.asarray(np.argsort(np.lexsort((-self._sizes * jitter, self._rarest_class))) % folds)[self._group_of]

    def _place_singly(self, folds: int, jitter: Floats) -> Ints:
        """Each group goes to the fold that lacks its classes, or else to the one that has the least of them.

        That keeps Σ (a fold's share of a class's rows)² small. Groups that hold much of a class go first. All sums
        are of integers, so that every processor breaks ties alike.
        """
        # The last column counts all rows, to keep the folds' sizes even.
        counts = np.column_stack([class_counts(self._problem, self._group_of), self._sizes])
        weighted = counts * (2**48 // np.maximum(counts.sum(axis=0), 1) ** 2)
        scarcity = (counts > 0) * np.append(len(counts) // np.maximum(self._groups_with, 1), 1)
        loads, fold_of = np.zeros((folds, counts.shape[1]), np.int64), np.empty(len(counts), np.int64)
        for group in np.argsort(-np.sqrt((counts * weighted).sum(axis=1)) * jitter, kind="stable"):
            fold_of[group] = np.lexsort((loads @ weighted[group], (loads > 0) @ scarcity[group]))[0]
            loads[fold_of[group]] += counts[group]
        return fold_of


def _deal_groups_by_main_class(ranked: Problem, folds: int, random: np.random.RandomState) -> Ints:
    """Give each group, large ones first, to the fold that has the fewest rows of its main class."""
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


def _fewest_to_train_on(problem: Problem, fold_of: Ints) -> int:
    """The rows, or groups, of the smallest training set. Tuning leaves one of them out, so it needs two."""
    units = np.arange(problem.n_rows) if problem.groups is None else np.unique(problem.groups, True)[1]
    return len(units) - max(int(np.bincount(one[one != NEVER_TESTED]).max()) for one in fold_of[:, units])


def _check_training_sets(problem: Problem, folds: Folds, *, is_given: bool) -> None:
    if _fewest_to_train_on(problem, folds.fold_of) >= 2:
        return
    unit = "rows" if problem.groups is None else "groups"
    cure = f"Add {unit}, or raise `folds`."
    if is_given:
        cure = "Test fewer rows in that fold." if problem.groups is None else "Leave out `group_column`."
    raise InputError(f"Too few {unit}: a fold leaves fewer than 2 to train on. {cure}")


def _fewer_folds_note(problem: Problem, made: Folds, asked: int) -> str:
    reason = "so that each has every class, in about the same shares"
    if problem.groups is None:
        reason = "since there are too few different times for more"
    elif made.n_folds == len(np.unique(problem.groups)):
        reason = "one for each group"
    return f"There are {made.n_folds} folds in place of {asked}, {reason}."


def _class_names(codes: Ints, classes: Sequence[str] | None) -> str:
    names = ", ".join(f"'{classes[code]}'" if classes else f"number {code}" for code in codes[:_NAMED_CLASSES])
    return f"{names} and {len(codes) - _NAMED_CLASSES} more" if len(codes) > _NAMED_CLASSES else names


def _late_class_notes(problem: Problem, folds: Folds, classes: Sequence[str] | None) -> list[str]:
    late = np.setdiff1d(problem.labels, problem.labels[folds.train_mask(0, 0)])
    if not len(late):
        return []
    names = _class_names(late, classes)
    return [f"The first block of time lacks class {names}. No method can predict a class before it appears."]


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
    if problem.groups is not None:
        labels = np.unique(problem.groups * problem.n_classes + problem.labels) % problem.n_classes
        confined = np.flatnonzero((np.bincount(labels, minlength=problem.n_classes) == 1) & (counts >= folds.n_folds))
        if len(confined):
            notes.append(
                f"Only one group has class {_class_names(confined, classes)}. No method can predict a class that it "
                "was not trained on."
            )
    return notes
