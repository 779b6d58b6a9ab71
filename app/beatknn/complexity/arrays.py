"""The measures of arrays and data frames, with no server and no file."""

from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

from beatknn.complexity.data import Options
from beatknn.complexity.run import ComplexityResult, ComplexityRun
from beatknn.errors import InputError
from beatknn.problem import Floats, Problem, Task
from beatknn.staged import run_here
from beatknn.task import numeric_task


def measure(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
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
    """Compute every complexity measure of a table.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, features)
        Text and categorical columns are nominal. NaN and None are missing.
    y : array of shape (rows,)
        The target, matched to `X` by position.
    groups : array of shape (rows,), optional
        Rows with the same value, such as a patient's visits, are not each other's neighbours. Without it every other
        row can be one, as in the papers.
    task : "classification" or "regression", optional
        By default it is inferred as for a file: `y` holds classes if it is text, or a few numbers that repeat.
    nominal : list of str or int
        Further columns to read as nominal, by name or by position from 0.
    k, scaling, squared, sample, lorena
        See `Options`.
    seed : int
        Decides between neighbours at equal distances, and draws any sample.
    threads : int, optional
        By default, one for each core.

    Returns
    -------
    ComplexityResult

    Examples
    --------
    >>> result = measure([[0], [1], [2], [10], [11], [12]], list("aaabbb"), k=2)
    >>> result.summary["lorena2019"]["N3"]  # the leave-one-out error of 1-NN
    0.0
    """
    import pandas as pd  # Slow to import, and the workers never need it.

    from beatknn.knn.frames import FrameCoding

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
    frame = pd.DataFrame(
        {
            name: column.astype("category").array
            if position in declared
            else _typed(column, f"Column {name!r}", "list it in `nominal`")
            for position, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True))
        },
        index=range(len(frame)),
    )
    coding, (target, classes) = FrameCoding.of(frame), _target(targets.iloc[:, 0], task)
    codes = None if groups is None else pd.factorize(np.ravel(groups), sort=True)[0].astype(np.int64)
    if codes is not None and (len(codes) != len(frame) or (codes < 0).any()):
        raise InputError(f"groups must have a value for each of X's {len(frame):,} rows.")
    problem = Problem(coding.encode(frame), coding.nominal, target, len(classes), codes)
    return run_here(ComplexityRun(problem, classes or None, names, seed=seed, options=options), threads)


def _position(column: str | int, names: list[str]) -> int:
    if column in names:
        return names.index(str(column))
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(names):
        return int(column)
    raise InputError(f"nominal lists {column!r}, which is neither a name nor a position of a column of X.")


def _typed(column: Any, subject: str, cure: str) -> Any:
    """The values as floats or as a categorical. As in a file, text that spells numbers is numbers."""
    import pandas as pd

    if column.dtype == "category":
        return column.array
    if column.dtype.kind in "cmM":
        raise InputError(f"{subject} has the type {column.dtype}. Convert it to real numbers.")
    if column.dtype.kind not in "biuf":
        distinct = column.dropna().drop_duplicates()
        words = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
        if len(words) and 2 * len(words) >= len(distinct):
            return column.astype("category").array
        if len(words):
            raise InputError(f"{subject} mixes numbers with {words.iloc[0]!r}. Make that NaN, or {cure}.")
        column = pd.to_numeric(column)
    numbers: Floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise InputError(f"{subject} holds an infinite value. Replace it with a number or NaN.")
    return numbers


def _target(column: Any, task: Task | None) -> tuple[Floats, list[str]]:
    """The target as numbers, and the sorted names of its classes, if it has any."""
    if missing := int(column.isna().sum()):
        raise InputError(f"y is missing in {missing:,} of its rows. Leave those rows out of X and y.")
    if task != "classification":
        values = _typed(column, "y", 'pass task="classification"')
        if isinstance(values, np.ndarray) and (task or numeric_task(values)[0]) == "regression":
            return values, []
        if task:
            raise InputError('y is not numeric. Convert it, or pass task="classification".')
    codes, classes = column.astype(object).factorize(sort=True)
    return codes.astype(np.float64), [str(name) for name in classes]
