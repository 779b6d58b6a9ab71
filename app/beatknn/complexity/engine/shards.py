"""The shards that compute figures for the whole dataset. Each returns its part of the report."""

from collections.abc import Sequence

import numpy as np

from beatknn.complexity.engine.budget import Budget
from beatknn.complexity.engine.collector import SummaryCollector
from beatknn.complexity.engine.data import PreparedData, class_members
from beatknn.complexity.measures.lorena.columns import Columns
from beatknn.complexity.measures.lorena.geometry import Geometry
from beatknn.complexity.measures.lorena.pairs import Pair
from beatknn.complexity.measures.registry import Measure
from beatknn.complexity.measures.scatter import scatter
from beatknn.complexity.measures.undefined import NEEDS_CLASSES, UndefinedError
from beatknn.complexity.rows import projection
from beatknn.complexity.summary import findings
from beatknn.complexity.summary.relevance import MOST_TESTED_ROWS
from beatknn.problem import Floats, Ints
from beatknn.staged import Arrays, Tick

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
    rows, points, axes = projection.project(data)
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
