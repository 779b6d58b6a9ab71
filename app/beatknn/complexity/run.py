"""All measures of one dataset, as shards that any worker can run.

`SummaryCollector` gathers the figures, three kinds of shard compute those of the whole dataset, and `ComplexityRun`
adds the neighbour searches and puts the result together.
"""

import json
import math
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity import findings, hardness
from beatknn.complexity.data import (
    NEEDS_CLASSES,
    Budget,
    Options,
    PreparedData,
    UndefinedError,
    budget,
    class_members,
    prepare,
)
from beatknn.complexity.findings import MOST_TESTED_ROWS
from beatknn.complexity.lorena_features import Columns, Pair
from beatknn.complexity.lorena_neighbourhood import Geometry
from beatknn.complexity.registry import MEASURES, Measure
from beatknn.complexity.sanchez import (
    PAPER_KS,
    Neighbourhoods,
    NeighbourVotes,
    neighbour_votes,
    neighbourhoods,
    scatter,
)
from beatknn.errors import InputError
from beatknn.knn.search import search_seconds
from beatknn.problem import Floats, Ints, Problem, Task
from beatknn.reading_rules import numeric_task
from beatknn.staged import Arrays, Outputs, Tick, run_here


@dataclass
class SummaryCollector:
    """The figures so far, why some are null, and which were estimated from a sample."""

    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    sampled: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, name: str, compute: Callable[..., Any], *arguments: Any) -> None:
        """Record `compute(*arguments)`, or null and the reason if it raises `UndefinedError`."""
        try:
            self.values[name] = compute(*arguments)
        except UndefinedError as error:
            self.undefined(name, str(error))

    def undefined(self, name: str, reason: str) -> None:
        self.values[name], self.reasons[name] = None, reason

    def add_measure(self, measure: Measure, source: object) -> None:
        """Record a measure. One that is computed as a logarithm is recorded in both forms."""
        name, log_name = measure.name, f"log10.{measure.key}"
        self.add(name, measure.formula, source)
        log = self.values[name]
        if log is None:
            self.no_measure(measure, self.reasons[name])
        elif not measure.logarithmic:
            if isinstance(log, float) and not math.isfinite(log):
                self.undefined(name, "It is too large for a number.")
        elif log == -math.inf:
            self.values[name] = 0.0
            self.undefined(log_name, f"{measure.key} is 0.")
        else:
            self.values[log_name] = log
            if sys.float_info.min_10_exp < log < sys.float_info.max_10_exp:
                self.values[name] = 10.0**log
            else:
                size = "large" if log > 0 else "small"
                self.undefined(name, f"It is about 1e{log:.0f}, too {size} for a number: see its log10.")

    def no_measure(self, measure: Measure, reason: str) -> None:
        self.undefined(measure.name, reason)
        if measure.logarithmic:
            self.undefined(f"log10.{measure.key}", reason)

    def mark_sampled(self, name: str, rows: int, of: int, seed: int, pairs: tuple[int, int] = (0, 0)) -> None:
        """Say so if the figure came from only some of the rows, or (used, all) pairs of classes."""
        parts = [f"{rows:,} of the {of:,} rows"] if rows < of else []
        record: dict[str, Any] = {"rows": rows, "of": of, "seed": seed}
        if pairs[0] < pairs[1]:
            parts.append(f"{pairs[0]:,} of the {pairs[1]:,} pairs of classes")
            record |= {"class_pairs": pairs[0], "of_class_pairs": pairs[1]}
        if parts and self.values[name] is not None:
            self.sampled[name] = record | {"text": f"Estimated from {' and '.join(parts)}, drawn with seed {seed}."}

    def pack(self) -> NDArray[np.uint8]:
        """The report as bytes, to travel in a shard's output."""
        text = json.dumps([self.values, self.reasons, self.sampled], allow_nan=False)
        return np.frombuffer(text.encode(), np.uint8)

    def merge(self, packed: NDArray[np.uint8]) -> None:
        """Take in another report's `pack()`."""
        values, reasons, sampled = json.loads(packed.tobytes())
        self.values |= values
        self.reasons |= reasons
        self.sampled |= sampled

    def nested(self, first: list[str]) -> dict[str, Any]:
        """The summary as nested dicts, with the names in `first` at the top."""
        summary: dict[str, Any] = {}
        for name in dict.fromkeys([*first, *self.values]):
            group, _, key = name.partition(".")
            if key:
                summary.setdefault(group, {})[key] = self.values[name]
            else:
                summary[group] = self.values[name]
        return summary | {"reasons": self.reasons, "sampled": self.sampled}


_ONE_CLASS = "The sample that it is estimated from has a single class."


def whole_data(data: PreparedData, measures: Sequence[Measure], tick: Tick) -> Arrays:
    """The measures and findings that take a pass or two over all rows, and the 2-D map's coordinates."""
    report = SummaryCollector()
    for measure in measures:
        if measure.source == "data":
            report.add_measure(measure, data)
    tick(0.4)
    spread = scatter(data)
    _add_fisher_by_feature(report, data, spread.fisher)
    report.add("findings.imbalance", findings.imbalance, data)
    report.add("findings.scale", findings.scale, data, spread.total)
    report.add("findings.dimensionality", findings.dimensionality, data)
    tested = data.sample(MOST_TESTED_ROWS)
    report.add("findings.irrelevant_features", findings.irrelevant_features, data, tested)
    report.mark_sampled("findings.irrelevant_features", len(tested), data.n_rows, data.seed)
    tick(0.8)
    rows, points, axes = hardness.project(data)
    report.values["map.axes"] = axes
    return {"report": report.pack(), "map_rows": rows, "map_points": points}


def _add_fisher_by_feature(report: SummaryCollector, data: PreparedData, ratios: Floats) -> None:
    if not data.n_classes:
        report.undefined("f1_by_feature", NEEDS_CLASSES)
        return
    for name, value in zip(data.feature_names, ratios.tolist(), strict=True):
        if np.isfinite(value):
            report.values[f"f1_by_feature.{name}"] = value
        else:
            report.undefined(f"f1_by_feature.{name}", "It is infinite: the feature is constant within each class.")


def columns_and_pairs(data: PreparedData, measures: Sequence[Measure], budget: Budget, tick: Tick) -> Arrays:
    """Lorena's measures of single columns, and those of two classes averaged over the pairs of classes."""
    report, rows = SummaryCollector(), data.sample(budget.column_rows)
    columns = Columns.of(data, rows)
    for measure in measures:
        if measure.source == "columns":
            report.add_measure(measure, columns)
            report.mark_sampled(measure.name, len(rows), data.n_rows, data.seed)

    paired = [measure for measure in measures if measure.source == "pairs"]
    members, random = class_members(columns.labels), data.random(purpose=0)
    chosen = _class_pairs(len(members), budget.class_pairs, random)
    scores = np.empty((len(chosen), len(paired)))
    for index, (first, second) in enumerate(chosen):
        pair = Pair(columns.values[members[first]], columns.values[members[second]], random)
        scores[index] = [measure.formula(pair) for measure in paired]
        tick((index + 1) / len(chosen))
    all_pairs = data.n_classes * (data.n_classes - 1) // 2
    for measure, column in zip(paired, scores.T, strict=True):
        if len(chosen):
            report.values[measure.name] = float(column.mean())
            report.mark_sampled(measure.name, len(rows), data.n_rows, data.seed, (len(chosen), all_pairs))
        else:
            report.no_measure(measure, _ONE_CLASS)
    return {"report": report.pack()}


def _class_pairs(n_classes: int, most: int, random: np.random.RandomState) -> Ints:
    """All pairs or a draw, without listing all: the pair a < b has the number b(b − 1)/2 + a."""
    total = n_classes * (n_classes - 1) // 2
    numbers = np.arange(total if total <= most else 0)
    while missing := min(total, most) - len(numbers):
        numbers = np.union1d(numbers, random.randint(total, size=missing, dtype=np.int64))
    starts = np.cumsum(np.arange(n_classes))
    second = np.searchsorted(starts, numbers, side="right")
    return np.column_stack([numbers - starts[second - 1], second])


def pairs_of_rows(data: PreparedData, measures: Sequence[Measure], budget: Budget, tick: Tick) -> Arrays:
    """Lorena's measures that need the distance between every two rows."""
    report, rows = SummaryCollector(), data.sample(budget.geometry_rows)
    wanted = [measure for measure in measures if measure.source == "geometry"]
    try:
        if not np.ptp(data.labels[rows]):
            raise UndefinedError(_ONE_CLASS)
        space = Geometry(data, rows)
    except UndefinedError as error:
        for measure in wanted:
            report.no_measure(measure, str(error))
    else:
        for done, measure in enumerate(wanted, start=1):
            tick(done / (len(wanted) + 1))
            report.add_measure(measure, space)
            report.mark_sampled(measure.name, len(rows), data.n_rows, data.seed)
    return {"report": report.pack()}


DEFAULTS = Options()
SHARD_SECONDS = 12.0
_MOST_SHARD_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class ComplexityResult:
    """The measures of a dataset, and the figures for each of its rows."""

    summary: dict[str, Any]
    """Ready for JSON. A null has its reason under "reasons"; an estimate is listed under "sampled"."""
    rows: Arrays
    """Each row's kind and hardness, in the problem's order, and the 2-D map under keys that start `map_`."""


class _Shard(NamedTuple):
    seconds: float
    run: Callable[[Tick], Arrays]


class ComplexityRun:
    """The measures of a problem as shards. Run it with `staged.run_here`, or use `measure` for arrays and frames.

    The first shards compute the measures of the whole dataset. The others each search the neighbours of some rows.
    Unscaled features are searched again after standardising, to see how much their units matter.

    Parameters
    ----------
    problem : Problem
    classes : list of str or None
        The names of the classes, by code.
    feature_names : list of str
    seed : int
    options : Options
    """

    def __init__(
        self,
        problem: Problem,
        classes: Sequence[str] | None,
        feature_names: Sequence[str],
        *,
        seed: int = 0,
        options: Options = DEFAULTS,
    ) -> None:
        if problem.n_rows < 2 or problem.n_features < 1:
            raise InputError("Complexity needs at least two rows and one feature.")
        if problem.n_classes and not np.ptp(problem.y):
            raise InputError("All rows have the same class. Complexity needs at least two classes.")
        self._problem, self._classes, self._feature_names = problem, classes, feature_names
        self._seed, self._options = int(seed), options
        self._prepared: list[PreparedData] = []
        self._preparing = threading.Lock()
        units_matter = options.scaling == "none" and problem.n_features > 1 and not problem.nominal.all()
        self._dataset_shards, self._searches = self._plan_dataset_shards(), self._plan_searches(standardised=False)
        self._standardised_searches = self._plan_searches(standardised=True) if units_matter else []
        self._shards = self._dataset_shards + self._searches + self._standardised_searches

    @property
    def stages(self) -> list[list[float]]:
        return [[shard.seconds for shard in self._shards]]

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        tick(0.0)
        return self._shards[index].run(tick)

    def finish(self, outputs: Outputs) -> ComplexityResult:
        data, report = self._data(), SummaryCollector()
        parts = (outputs(0, index) for index in range(len(self._shards)))
        dataset_outputs = [next(parts) for _ in self._dataset_shards]
        near = Neighbourhoods.join(data, [next(parts) for _ in self._searches])
        standardised = (
            NeighbourVotes.join(self._data(standardised=True), list(parts)) if self._standardised_searches else None
        )
        for whole in dataset_outputs:
            report.merge(whole["report"])
        for measure in MEASURES.values():
            if reason := self._why_not(measure):
                report.no_measure(measure, reason)
            elif measure.source == "neighbours":
                report.add_measure(measure, near)

        votes = hardness.better_votes(near, standardised)
        rows, row_scaling = hardness.per_row(near, votes), votes.data.options.scaling
        drawn = hardness.draw(data, dataset_outputs[0]["map_rows"], dataset_outputs[0]["map_points"], rows["kind"])
        report.add("accuracy", findings.accuracy, near)
        report.add("r_squared", findings.r_squared, near)
        report.add("standardised", findings.standardised, standardised)
        report.add("distributions.N2", findings.separability_distribution, near)
        report.add("distributions.D2", findings.volume_distribution, near)
        report.add("findings.outliers", findings.outliers, rows["outlier"], data.k)
        report.add("findings.mislabelled", findings.mislabelled, data, rows["mislabelled"])
        report.values |= {
            "kinds": {kind: int(np.sum(rows["kind"] == code)) for code, kind in enumerate(hardness.KINDS)},
            "row_scaling": row_scaling,
            "map.rows": len(drawn["map_rows"]),
            "map.overlap_level": hardness.OVERLAP_LEVEL,
            "data": findings.shape(data),
            "options": findings.settings(data),
            "notes": findings.notes(data, self._problem, row_scaling),
        }
        position = np.argsort(data.order)
        return ComplexityResult(
            report.nested(first=list(MEASURES)),
            {name: values[position] for name, values in rows.items()} | drawn,
        )

    def _data(self, standardised: bool = False) -> PreparedData:
        with self._preparing:
            if not self._prepared:
                self._prepared.append(
                    prepare(self._problem, self._classes, self._feature_names, self._options, self._seed)
                )
            if standardised and len(self._prepared) == 1:
                self._prepared.append(self._prepared[0].standardised())
            return self._prepared[standardised]

    def _why_not(self, measure: Measure) -> str | None:
        """Why a measure is not computed, or None if it is."""
        if not (self._problem.n_classes or measure.regression):
            return NEEDS_CLASSES
        if measure.family == "lorena2019" and not self._options.lorena:
            return "Lorena's measures were not asked for."
        return None

    def _plan_dataset_shards(self) -> list[_Shard]:
        wanted = [measure for measure in MEASURES.values() if not self._why_not(measure)]
        sources = {measure.source for measure in wanted}
        limits = budget(self._problem, self._options)

        def shard(seconds: float, run: Callable[..., Arrays], *arguments: object) -> _Shard:
            return _Shard(seconds, lambda tick: run(self._data(), wanted, *arguments, tick))

        plan = [shard(limits.whole_seconds, whole_data)]
        if "columns" in sources:
            plan.append(shard(limits.column_seconds, columns_and_pairs, limits))
        if "geometry" in sources:
            plan.append(shard(limits.geometry_seconds, pairs_of_rows, limits))
        return plan

    def _plan_searches(self, standardised: bool) -> list[_Shard]:
        (n_rows, n_features), n_classes = self._problem.X.shape, self._problem.n_classes
        # For N2, rows deep inside their class need a second search, and so may each class.
        searches, class_seconds = (1.7, 4e-4 * n_classes) if n_classes and not standardised else (1.0, 0.0)
        per_row = 1e-7 * max(self._options.k, PAPER_KS[-1]) + (0 if standardised else 1e-7 * n_features)

        def seconds(queries: int) -> float:
            search = search_seconds(n_rows, queries, n_features, 2.0, 1)
            return searches * search + class_seconds + queries * per_row

        def run(rows: range, tick: Tick) -> Arrays:
            return (neighbour_votes if standardised else neighbourhoods)(self._data(standardised), np.array(rows), tick)

        count = math.ceil(min(max(seconds(n_rows) / SHARD_SECONDS, n_rows / _MOST_SHARD_ROWS), n_rows))
        slices = [range(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
        return [_Shard(seconds(len(rows)), partial(run, rows)) for rows in slices]


def warm_up() -> None:
    """Compile or load every kernel that the measures use."""
    points = np.random.default_rng(0).random((40, 2))
    problem = Problem(points, np.zeros(2, bool), np.arange(40.0) % 2, n_classes=2)
    run_here(ComplexityRun(problem, None, ("x", "y")), threads=1)


# The measures of arrays and data frames, with no server and no file.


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
