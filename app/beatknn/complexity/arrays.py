"""The measures of arrays and data frames, with no server and no file."""

from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

from beatknn.complexity.engine.options import Options
from beatknn.complexity.engine.run import Complexity, ComplexityResult
from beatknn.errors import InputError
from beatknn.problem import Floats, Problem, Task
from beatknn.staged import run_here

_ALWAYS_CLASSES = 20


def measure(
    X: Any,
    y: Any,
    *,
    task: Task | None = None,
    nominal: Iterable[str | int] = (),
    k: int = Options.k,
    scaling: str = Options.scaling,
    squared: bool = Options.squared,
    sample: int = Options.sample,
    lorena: bool = Options.lorena,
    seed: int = 0,
    threads: int | None = None,
) -> ComplexityResult:
    """Every measure of a table `X` (rows, features) with the target `y`, matched by position.

    Text and categorical columns are nominal, as are those in `nominal` (names, or positions from 0).
    NaN and None are missing. Unless `task` says otherwise, `y` holds classes if it is not numeric,
    or is whole numbers with few distinct values. See `Options` for the rest.
    """
    import pandas as pd  # Slow to import, and the workers never need it.

    options = Options(k, scaling, squared, sample, lorena)
    if task is not None and task not in get_args(Task):
        raise InputError(f"task must be {' or '.join(get_args(Task))}, not {task!r}.")
    if hasattr(X, "toarray"):
        raise InputError("X is a sparse matrix. Pass X.toarray().")
    try:
        frame, targets = pd.DataFrame(X), pd.DataFrame(y)
    except ValueError as error:
        raise InputError(f"X must be a table of rows and y a column: {error}") from error
    if targets.shape != (len(frame), 1):
        raise InputError(f"y must have one value for each of X's {len(frame):,} rows; its shape is {targets.shape}.")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError("Two columns of X have the same name. Rename one.")

    declared = {_position(column, names) for column in ([nominal] if isinstance(nominal, str) else nominal)}
    values, is_nominal = np.empty(frame.shape), np.zeros(len(names), bool)
    for position, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True)):
        numbers = None if position in declared else _numbers(column, f"Column {name!r}", "list it in `nominal`")
        is_nominal[position] = numbers is None
        values[:, position] = _codes(column)[0] if numbers is None else numbers
    target, classes = _target(targets.iloc[:, 0], task)
    problem = Problem(values, is_nominal, target, len(classes))
    return run_here(Complexity(problem, classes or None, names, seed=seed, options=options), threads)


def _position(column: str | int, names: list[str]) -> int:
    if column in names:
        return names.index(str(column))
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(names):
        return int(column)
    raise InputError(f"nominal lists {column!r}, which is neither a name nor a position of a column of X.")


def _numbers(column: Any, subject: str, cure: str) -> Floats | None:
    """The column as numbers, or None if it holds categories."""
    import pandas as pd

    if column.dtype == "category":
        return None
    if column.dtype.kind in "cmM":
        raise InputError(f"{subject} has the type {column.dtype}. Convert it to real numbers.")
    if column.dtype.kind not in "biuf":
        distinct = column.dropna().drop_duplicates()
        words = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
        if len(words) and 2 * len(words) >= len(distinct):
            return None
        if len(words):
            raise InputError(f"{subject} mixes numbers with {words.iloc[0]!r}. Make that NaN, or {cure}.")
        column = pd.to_numeric(column)
    numbers: Floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise InputError(f"{subject} holds an infinite value. Replace it with a number or NaN.")
    return numbers


def _codes(column: Any) -> tuple[Floats, list[str]]:
    """Codes that follow the sorted values, whatever the rows' order. A missing value gets the last."""
    codes, levels = column.astype(object).factorize(sort=True)
    return np.where(codes < 0, len(levels), codes).astype(np.float64), [str(level) for level in levels]


def _target(column: Any, task: Task | None) -> tuple[Floats, list[str]]:
    if missing := int(column.isna().sum()):
        raise InputError(f"y is missing in {missing:,} of its rows. Leave those rows out of X and y.")
    numbers = None if task == "classification" else _numbers(column, "y", 'pass task="classification"')
    if numbers is None:
        if task == "regression":
            raise InputError('y is not numeric. Convert it, or pass task="classification".')
        return _codes(column)
    few = len(np.unique(numbers)) <= max(_ALWAYS_CLASSES, len(numbers) ** 0.5)
    return _codes(column) if task is None and few and not (numbers % 1).any() else (numbers, [])
