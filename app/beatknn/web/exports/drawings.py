"""The pages' charts by name. Each reads what the viewer may see, and returns how to draw it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from beatknn.charts import comparison
from beatknn.charts import dataset as tuning
from beatknn.charts.dataset import (
    MOST_FEATURES,
    MOST_LEVELS,
    MOST_LINES,
    FeatureCurve,
    data_map,
    effect_curves,
    histogram,
)
from beatknn.complexity import MEASURES
from beatknn.errors import NotFoundError
from beatknn.knn.grid.validation import grid_metric
from beatknn.services import datasets, downloads, runs
from beatknn.services.access import Viewer
from beatknn.services.boards import leaderboards
from beatknn.services.boards.comparisons import curves_beside_baseline
from beatknn.services.boards.standings import rank_by_measure, standings
from beatknn.services.boards.submissions import get_submission
from beatknn.services.context import Service
from beatknn.services.runs import complexity, grids, learning_curves, predicting
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import MeasureQuery, StandingsQuery
from beatknn.web.pages.formats import gain_unit, held

Drawing = partial[Figure]
Chart = Callable[[Service, Viewer, Any], Drawing]

_SECONDS_A_YEAR = 365.2425 * 86_400
_MOST_INTERVALS = Paging(limit=30)


def _nothing_to_draw() -> NotFoundError:
    return NotFoundError("There is nothing to draw here yet.")


def _by_k_and_p(draw: Callable[..., Figure], service: Service, viewer: Viewer, dataset_id: str) -> Drawing:
    dataset = datasets.get_dataset(service, viewer, dataset_id)
    if dataset.baseline is None:
        raise _nothing_to_draw()
    found = grids.surface(downloads.grid_of(service, viewer, dataset.baseline.id))
    return partial(draw, found.ks, found.ps, found.scores, grid_metric(dataset.metric), held(found.held))


def _intervals(service: Service, viewer: Viewer, dataset_id: str) -> Drawing:
    board = leaderboards.dataset_board(service, viewer, dataset_id, _MOST_INTERVALS)
    differences = [
        comparison.DrawnDifference(
            ("(implausible) " if entry.flags else "") + entry.method,
            entry.difference or 0.0,
            entry.interval,
            "inconclusive" if entry.flags else entry.verdict,
        )
        for entry in board.entries
        if entry.rank and entry.scored_on != "public"
    ]
    if not differences:
        raise _nothing_to_draw()
    return partial(comparison.intervals, differences, board.metric)


def _learning_curve(service: Service, viewer: Viewer, dataset_id: str) -> Drawing:
    curve = learning_curves.peek_curve(service, viewer, dataset_id)
    if curve is None or not curve.points:
        raise _nothing_to_draw()
    rows, scores, intervals = zip(*((point.rows, point.score, point.interval) for point in curve.points), strict=True)
    return partial(tuning.learning_curve, rows, scores, intervals, curve.metric)


def _measured(service: Service, viewer: Viewer, dataset_id: str) -> dict[str, Any]:
    measured = complexity.peek_complexity(service, viewer, dataset_id)
    if measured is None or measured.result is None:
        raise _nothing_to_draw()
    return measured.result.model_dump()


def _map(service: Service, viewer: Viewer, dataset_id: str) -> Drawing:
    titles = _measured(service, viewer, dataset_id)["map"]["axes"]
    dataset, rows = (
        datasets.get_dataset(service, viewer, dataset_id),
        complexity.per_row_results(service, viewer, dataset_id),
    )
    drawn = {name: array for name, array in rows.items() if name.startswith("map_")}
    classes = [entry.label for entry in dataset.classes] if dataset.classes else None
    return partial(data_map, drawn, titles, classes, dataset.target)


def _distribution(key: str, title: str, service: Service, viewer: Viewer, dataset_id: str) -> Drawing:
    found = _measured(service, viewer, dataset_id)["distributions"][key]
    if found is None:
        raise _nothing_to_draw()
    return partial(histogram, found["edges"], found["counts"], title)


def _tradeoffs(service: Service, viewer: Viewer, run_id: str) -> Drawing:
    _, result = runs.finished_run(service, viewer, run_id)
    variants = [
        tuning.Tradeoff(variant.title, variant.score, variant.kept_share, variant.seconds_per_row)
        for variant in result.variants
        if variant.score is not None and variant.kept_share is not None and variant.seconds_per_row is not None
    ]
    if not variants:
        raise _nothing_to_draw()
    return partial(tuning.tradeoffs, variants, result.metric)


def _features(service: Service, viewer: Viewer, run_id: str) -> Drawing:
    table, curves = predicting.feature_curves(service, viewer, run_id)
    names = table.classes or (table.target,)
    # The curves of two classes mirror each other, so one says it all.
    lines = slice(1, 2) if len(names) == 2 else slice(MOST_LINES)
    panels = []
    for curve in [each for each in curves if each.importance][:MOST_FEATURES]:  # one that was left out has no curve
        feature, values = curve.points(table.features)
        shown = values[:MOST_LEVELS] if curve.nominal else values
        points = [_level(predicting.spelled(feature, code)) for code in shown] if curve.nominal else shown
        if feature.unit == "date" and not curve.nominal:
            points = 1970 + shown / _SECONDS_A_YEAR
        panels.append(FeatureCurve(feature.name, curve.importance, points, curve.effects[: len(shown), lines]))
    return partial(effect_curves, panels, names[lines], "Higher favours" if table.classes else "The effect on")


def _level(cell: str | float | None) -> str:
    """A category, or a number that is read as one."""
    return f"{cell:.6g}" if isinstance(cell, float) else cell or "missing"


def _folds(service: Service, viewer: Viewer, submission_id: str) -> Drawing:
    found = get_submission(service, viewer, submission_id)
    if not found.baseline_fold_scores:
        raise _nothing_to_draw()
    return partial(comparison.folds, found.method, found.fold_scores, found.baseline_fold_scores, found.metric)


def _of_confidences(draw: Callable[..., Figure], service: Service, viewer: Viewer, submission_id: str) -> Drawing:
    return partial(draw, *curves_beside_baseline(service, viewer, submission_id))


def ranks(service: Service, viewer: Viewer, query: StandingsQuery) -> Drawing:
    board = standings(service, viewer, query)
    if len(board.diagram) < 2:
        raise _nothing_to_draw()
    lines = {line.label: line for line in board.entries}
    shown = {name: lines[name].mean_rank or 0.0 for name in board.diagram}
    baseline = next(line.label for line in board.entries if line.is_baseline)
    return rank_diagram(shown, board.groups, {name for name in shown if lines[name].flagged}, baseline)


def rank_diagram(mean_ranks: dict[str, float], groups: list[list[str]], flagged: set[str], baseline: str) -> Drawing:
    """`mean_ranks` has the methods best first."""
    names = list(mean_ranks)
    bars = [(names.index(group[0]), names.index(group[-1])) for group in groups]
    labels = [("(implausible) " if name in flagged else "") + name for name in names]
    return partial(comparison.critical_difference, labels, [*mean_ranks.values()], bars, names.index(baseline))


def gains(service: Service, viewer: Viewer, query: MeasureQuery) -> Drawing:
    ranking = rank_by_measure(service, viewer, query)
    several_protocols = len({entry.protocol for entry in ranking.entries if entry.gain is not None}) > 1
    points = [
        (
            entry.name,
            entry.value,
            entry.gain,
            gain_unit(entry.metric)
            + (f", protocol {entry.protocol}" if several_protocols else "")
            + (", implausible" if entry.flagged else ""),
        )
        for entry in ranking.entries
        if entry.value is not None and entry.gain is not None
    ]
    if not points:
        raise _nothing_to_draw()
    title = f"{ranking.title} ({MEASURES[query.measure].symbol})"
    return partial(comparison.gain_against, title, ranking.method or "", *zip(*points, strict=True))


OF_A_SUBJECT: dict[str, dict[str, Chart]] = {
    "datasets": {
        "curves": partial(_by_k_and_p, tuning.curves),
        "heat-map": partial(_by_k_and_p, tuning.heat_map),
        "intervals": _intervals,
        "learning-curve": _learning_curve,
        "map": _map,
        "n2": partial(_distribution, "N2", "A row's N2: above 1, another class is nearer than its own"),
        "d2": partial(_distribution, "D2", "log10 of a row's D2: the volume around its neighbours"),
    },
    "runs": {"tradeoffs": _tradeoffs, "features": _features},
    "submissions": {
        "folds": _folds,
        "roc": partial(_of_confidences, comparison.roc),
        "precision-recall": partial(_of_confidences, comparison.precision_recall),
        "calibration": partial(_of_confidences, comparison.calibration),
    },
}
"""By the first part of the address, then by name."""
