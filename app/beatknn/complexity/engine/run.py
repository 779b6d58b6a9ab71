"""All measures of one dataset, as shards that any worker can run."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from beatknn.complexity.engine import shards
from beatknn.complexity.engine.budget import budget
from beatknn.complexity.engine.collector import SummaryCollector
from beatknn.complexity.engine.data import PreparedData, prepare
from beatknn.complexity.engine.options import Options
from beatknn.complexity.measures.registry import MEASURES, Measure
from beatknn.complexity.measures.undefined import NEEDS_CLASSES
from beatknn.complexity.rows import hardness, projection
from beatknn.complexity.rows.neighbours import PAPER_KS, Neighbourhoods, NeighbourVotes, neighbour_votes, neighbourhoods
from beatknn.complexity.summary import findings, profile
from beatknn.errors import InputError
from beatknn.knn.search import search_seconds
from beatknn.problem import Problem
from beatknn.staged import Arrays, Outputs, Tick, run_here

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
        drawn = projection.draw(data, dataset_outputs[0]["map_rows"], dataset_outputs[0]["map_points"], rows["kind"])
        report.add("accuracy", profile.accuracy, near)
        report.add("r_squared", profile.r_squared, near)
        report.add("standardised", profile.standardised, standardised)
        report.add("distributions.N2", profile.separability_distribution, near)
        report.add("distributions.D2", profile.volume_distribution, near)
        report.add("findings.outliers", findings.outliers, rows["outlier"], data.k)
        report.add("findings.mislabelled", findings.mislabelled, data, rows["mislabelled"])
        report.values |= {
            "kinds": {kind: int(np.sum(rows["kind"] == code)) for code, kind in enumerate(hardness.KINDS)},
            "row_scaling": row_scaling,
            "map.rows": len(drawn["map_rows"]),
            "map.overlap_level": projection.OVERLAP_LEVEL,
            "data": profile.shape(data),
            "options": profile.settings(data),
            "notes": profile.notes(data, self._problem, row_scaling),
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

        plan = [shard(limits.whole_seconds, shards.whole_data)]
        if "columns" in sources:
            plan.append(shard(limits.column_seconds, shards.columns_and_pairs, limits))
        if "geometry" in sources:
            plan.append(shard(limits.geometry_seconds, shards.pairs_of_rows, limits))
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
