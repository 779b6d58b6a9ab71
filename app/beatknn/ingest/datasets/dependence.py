"""Makes a table's folds follow its rows: runs the search of `knn/dependence.py` on it, and acts on what is found."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells import MONTH, is_numeric
from beatknn.ingest.datasets.features import DATE, ROW_NUMBER, suggested_role
from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.raw import all_match, as_ints, joined, spread_sample
from beatknn.ingest.times import looks_like_date, rank_times
from beatknn.knn.copies import groups_of_resampled
from beatknn.knn.dependence import MIN_ROWS, MIN_SUBJECTS, Finding, SearchedColumn, find_dependence
from beatknn.problem import NEVER_TESTED, Bools, Floats, Ints, Problem
from beatknn.table import Dependence, Dropped, Feature, Table

GROUP_COLUMN, TIME_COLUMN = "group column", "time column"

_PERIOD = re.compile(
    rf"(?i)(19|20)\d\d\W{{0,2}}[qmw]?\d\d?|q[1-4]\W*(19|20)?\d\d|{MONTH}(\W*\d{{2,4}})?"
    r"|(0?[1-9]|1[0-2])[/.-](19|20)\d\d|(0[1-9]|1[0-2])/\d\d"
)
_LAST_NUMBER = r"[-_ ./][0-9]{1,4}(\.[A-Za-z]\w{1,3})?$"
_MONTHS_AS_DECIMALS = {*range(1, 13), *range(20, 100, 10)}
_FEWEST_GIVEN_GROUPS = 10
_MOST_DATE_COLUMNS = 4
_FEWEST_COPIES_TO_WARN_OF = 0.02
_BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Found:
    """A table's dependence, with the `groups` or `times` that would follow it."""

    dependence: Dependence
    groups: Ints | None = None
    times: Ints | None = None


def search_file(file: DatasetFile, table: Table, used: Bools, identifiers: frozenset[str]) -> Found:
    """Looks at the features, and at the columns that were left out. `identifiers` are features that will be."""
    position = {file.name(at): at for at in range(len(file.names))}
    features = zip(table.features, table.problem.X.T, strict=True)
    read = {position[feature.name] for feature, values in features if not _holds_periods(feature, values)}
    others = sorted({*position.values()} - read - {file.roles.target, file.roles.fold})
    further = _further_columns(file, table, others, used)
    stems = _stems(file, table, [at for at in others if file.name(at) not in further], used)
    found = _search(table, further | stems, identifiers)
    if stems.keys() & found.dependence.columns:
        return replace(found, dependence=replace(found.dependence, by_stem=True))
    if found.times is not None and len(found.dependence.columns) == 1:
        # The search sorts numbers by their size. As dates, 9912 comes before 0001.
        times = _ranks_in_time(file, table, position[found.dependence.columns[0]], used)
        return found if times is None else replace(found, times=times)
    return found


def or_resampled(found: Found, table: Table, identifiers: frozenset[str]) -> Found:
    """If nothing was found, the copies among a few coarse features, which only the target shows.

    It is for folds that are dealt here, and so never sees a sealed test set.
    """
    if found.dependence.kind != "none":
        return found
    X = table.problem.X[:, [one.name not in identifiers for one in table.features]] if identifiers else table.problem.X
    finding = Finding(groups=groups_of_resampled(X, table.problem.y))
    return found if finding.groups is None else Found(finding.described([]), finding.groups, None)


def search_stored(table: Table) -> Found:
    """A stored table lacks the columns that were left out. The file's order stands in for a date or a row number."""
    ordered = any(column.reason in (DATE, ROW_NUMBER) for column in table.dropped)
    rows = SearchedColumn(np.arange(table.problem.n_rows, dtype=np.float64), "numeric", feature=False)
    return _search(table, {"": rows} if ordered else {})


def _search(table: Table, further: Mapping[str, SearchedColumn], left_out: frozenset[str] = frozenset()) -> Found:
    left_out = left_out if len(left_out) < len(table.features) else frozenset()
    features = zip(table.features, table.problem.X.T, strict=True)
    columns = {feature.name: _column(feature, values, feature.name not in left_out) for feature, values in features}
    for name, column in further.items():
        columns[name] = replace(column, feature=name in columns and name not in left_out)
    finding = find_dependence(list(columns.values()))
    return Found(finding.described(list(columns)), finding.groups, finding.times)


def _column(feature: Feature, values: Floats, is_feature: bool) -> SearchedColumn:
    periods = feature.kind == "nominal" and all(map(_PERIOD.fullmatch, feature.levels))
    role = "time" if periods else suggested_role(feature.name)
    return replace(SearchedColumn.of(feature, values), feature=is_feature, named_as=role)


def _holds_periods(feature: Feature, values: Floats) -> bool:
    """Whether it may be dates whose order only their text shows: `1998 Q1`, `2019.10` or `10.2019`."""
    if feature.kind == "nominal":
        dated = all(_PERIOD.fullmatch(one) and not one.isalpha() for one in feature.levels)
        return dated and len(feature.levels) >= MIN_ROWS
    if not (values[0] % 1 and (1 < values[0] < 13 or 1900 < values[0] < 2100)):
        return False
    fraction, whole = np.modf(values)
    if ((whole >= 1) & (whole <= 12)).all():
        return bool(((fraction >= 0.19) & (fraction < 0.21)).all())
    in_years = bool(((whole >= 1900) & (whole < 2100)).all())
    return in_years and {11, 12} <= {*np.rint(100 * fraction)} <= _MONTHS_AS_DECIMALS


def _further_columns(file: DatasetFile, table: Table, positions: list[int], used: Bools) -> dict[str, SearchedColumn]:
    """The columns that were left out, as dates and names are, but may still tell subjects or times."""
    columns: dict[str, SearchedColumn] = {}
    for at in positions:
        cells, gaps, role = file.raw.text(at).filter(used), file.missing(at)[used], suggested_role(file.names[at])
        if gaps.mean() > 0.1:
            continue
        sample = spread_sample(cells.filter(~gaps), 100)
        if looks_like_date(sample).mean() >= 0.9 or all(map(_PERIOD.fullmatch, sample.to_pylist())):
            room = sum(column.kind == "date" for column in columns.values()) < _MOST_DATE_COLUMNS
            if room and not gaps.any() and (ranks := _ranks_in_time(file, table, at, used)) is not None:
                columns[file.name(at)] = SearchedColumn(ranks.astype(np.float64), "date", False)
        elif is_numeric(numbers := file.reader.read(cells), cells):
            values = np.where(np.isinf(numbers.values), np.nan, numbers.values)
            columns[file.name(at)] = SearchedColumn(values, "numeric", False, role)
        elif pc.count_distinct(cells).as_py() < 0.9 * len(cells):
            codes = as_ints(pc.rank(joined(cells), tiebreaker="dense"))
            columns[file.name(at)] = SearchedColumn(np.where(gaps, np.nan, codes), "nominal", False, role)
    return columns


def _stems(file: DatasetFile, table: Table, positions: list[int], used: Bools) -> dict[str, SearchedColumn]:
    """Rows' names without their last number, which may name a subject: `S01` in `S01_1.wav` and `S01_2.wav`."""
    columns: dict[str, SearchedColumn] = {}
    # The count of classes below would tell of a sealed dataset's test targets.
    for at in positions if table.unlabelled is None else ():
        cells = file.raw.text(at).filter(used)
        if all_match(cells, _LAST_NUMBER):
            codes = as_ints(pc.rank(joined(pc.replace_substring_regex(cells, _LAST_NUMBER, "")), tiebreaker="dense"))
            # Files are as often named after their class, as in `oak_17.jpg`.
            if codes.max() > 3 * table.problem.n_classes:
                columns[file.name(at)] = SearchedColumn(codes.astype(np.float64), "nominal", False)
    return columns


def _ranks_in_time(file: DatasetFile, table: Table, at: int, used: Bools) -> Ints | None:
    """None if the column holds no times. Of two readings, such as of 01/02/03, the features' smoothness picks one."""
    columns = zip(table.features, table.problem.X.T, strict=True)
    series = [values for feature, values in columns if feature.kind == "numeric" and feature.name != file.name(at)]
    try:
        return rank_times(file.raw.text(at).filter(used), file.reader, str, series)
    except InputError:
        return None


def unheeded(found: Found, given_folds: Ints | None) -> Dependence:
    """What to say of folds that were made without regard to what was found. Given ones may follow it all the same."""
    dependence, codes = found.dependence, found.groups if found.times is None else found.times
    if codes is None or (dependence.kind == "copies" and dependence.copies < _FEWEST_COPIES_TO_WARN_OF * len(codes)):
        return Dependence()
    follows = given_folds is not None and all(_follow(found, codes, one) for one in np.atleast_2d(given_folds))
    return replace(dependence, use="given" if follows else "ignored")


def with_given_groups(table: Table, found: Found) -> Table:
    """Where the user's own folds keep subjects or copies together, tuning and the tests do so too."""
    if table.dependence.use != "given" or found.groups is None or table.given_folds is None:
        return table
    fold_of_group = np.atleast_2d(table.given_folds)[:, np.unique(found.groups, return_index=True)[1]]
    tested = [np.bincount(one[one != NEVER_TESTED], minlength=1) for one in fold_of_group]
    # With fewer groups on either side, nothing could be tuned or tested.
    if any(one.sum() < _FEWEST_GIVEN_GROUPS or fold_of_group.shape[1] - one.max() < MIN_SUBJECTS for one in tested):
        return table
    return replace(table, problem=replace(table.problem, groups=found.groups))


def _follow(found: Found, codes: Ints, fold_of: Ints) -> bool:
    if found.times is not None:
        tested = fold_of != NEVER_TESTED
        return bool(
            fold_of.max() == 0 and tested.any() and (~tested).any() and codes[~tested].max() <= codes[tested].min()
        )
    fold_of_group = np.empty(codes.max() + 1, np.int64)
    fold_of_group[codes] = fold_of
    return bool((fold_of_group[codes] == fold_of).all())


def heeded(table: Table, found: Found) -> Table:
    """The table with the groups or times that were found, so that its folds will follow them."""
    problem = replace(table.problem, groups=found.groups, times=found.times)
    return replace(table, problem=problem, dependence=found.dependence, given_folds=None)


def reasons_to_leave_out(dependence: Dependence) -> dict[str, str]:
    """A subject's name or a time describes no row."""
    return dict.fromkeys(dependence.columns, GROUP_COLUMN if dependence.kind == "subjects" else TIME_COLUMN)


def without_columns(table: Table, reasons: Mapping[str, str], *, in_place: bool = False) -> Table:
    """Leaves out the named columns, unless no feature would remain. `in_place` reuses the memory of `X`."""
    kept = [at for at, feature in enumerate(table.features) if feature.name not in reasons]
    if not kept:
        kept = list(range(len(table.features)))
    gone = {feature.name for feature in table.features} - {table.features[at].name for at in kept}
    dropped = [Dropped(column.name, reasons.get(column.name, column.reason)) for column in table.dropped]
    dropped += [Dropped(name, reason) for name, reason in reasons.items() if name in gone]
    place = {name: at for at, name in enumerate(table.columns)}
    dropped.sort(key=lambda column: place.get(column.name, 0))
    X = narrowed(table.problem.X if in_place else table.problem.X.copy(), kept)
    problem = replace(table.problem, X=X, nominal=table.problem.nominal[kept])
    return replace(table, problem=problem, features=tuple(table.features[at] for at in kept), dropped=tuple(dropped))


def narrowed(X: Floats, columns: list[int]) -> Floats:
    """These columns as a contiguous array in the same memory: a copy would double the peak."""
    if len(columns) == X.shape[1]:
        return X
    narrow = X.reshape(-1)[: len(X) * len(columns)].reshape(len(X), len(columns))
    step = max(1, _BLOCK_CELLS // len(columns))
    for start in range(0, len(X), step):
        narrow[start : start + step] = X[start : start + step, columns]
    return narrow


# A feature that gives the target away

_SAMPLED_ROWS = 1000
_FEWEST_PAIRS = 20


def deciding_features(problem: Problem) -> list[int]:
    """The features that nearly decide the target alone, the most decisive first.

    The rows are sorted by a feature, and each is paired with the next. The feature decides the target if such pairs
    differ in it a twentieth as much as any two rows do, or a fiftieth in regression.
    """
    rows = np.random.RandomState(0).permutation(problem.n_rows)[:_SAMPLED_ROWS]
    sample = problem.take(rows)
    y = sample.y if problem.n_classes else np.searchsorted(np.sort(sample.y), sample.y).astype(np.float64)
    shares = np.bincount(sample.labels) / len(y) if problem.n_classes else None
    usual = 2 * y.var() if shares is None else 1 - shares @ shares
    limit, differences = usual * (0.05 if problem.n_classes else 0.02), []
    for values in sample.X.T:
        order = np.argsort(values, kind="stable")
        steps = np.diff(y[order])[_unrelated(sample, order[:-1], order[1:])]
        enough = len(steps) >= max(_FEWEST_PAIRS, len(y) / 10)
        differences.append(np.mean(steps != 0 if problem.n_classes else steps**2) if enough else np.inf)
    return [int(at) for at in np.argsort(np.array(differences), kind="stable") if differences[at] < limit]


def _unrelated(problem: Problem, first: Ints, second: Ints) -> Bools:
    """Rows of one subject, or close in time, would share their target whatever the feature."""
    if problem.times is not None:
        return np.asarray(np.abs(problem.times[first] - problem.times[second]) > 0.05 * problem.times.max())
    return np.ones(len(first), np.bool_) if problem.groups is None else problem.groups[first] != problem.groups[second]


def with_deciding_feature(table: Table, found: Found | None = None) -> Table:
    """Names the feature that nearly decides the target. If several do, the task is simply easy."""
    problem = replace(table.problem, groups=found.groups, times=found.times) if found else table.problem
    deciding = deciding_features(problem)
    stands_out = 0 < len(deciding) <= min(2, problem.n_features / 2)
    return replace(table, deciding_feature=table.features[deciding[0]].name if stands_out else None)
