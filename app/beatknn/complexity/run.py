"""All measures of one dataset, as shards that any worker can run."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beatknn.complexity import findings, hardness, profile, projection, shards
from beatknn.complexity.budget import budget
from beatknn.complexity.data import Data, prepare
from beatknn.complexity.neighbours import PAPER_KS, Neighbourhoods, survey
from beatknn.complexity.options import Options
from beatknn.complexity.registry import MEASURES, Measure
from beatknn.complexity.report import Report
from beatknn.complexity.undefined import NEEDS_CLASSES
from beatknn.errors import InputError
from beatknn.knn.search import search_seconds
from beatknn.problem import Problem
from beatknn.staged import Arrays, Outputs, Tick, run_here

DEFAULTS = Options()
SHARD_SECONDS = 12.0
_MOST_SHARD_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class ComplexityResult:
    summary: dict[str, Any]
    """Ready for JSON. A null has its reason under "reasons"; an estimate is listed under "sampled"."""
    rows: Arrays
    """Each row's kind and hardness, in the problem's order, and the 2-D map under keys that start `map_`."""


class Complexity:
    """One stage: the measures of the whole dataset, then a neighbour search for each slice of its rows."""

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
        self._prepared: Data | None = None
        self._preparing = threading.Lock()
        self._wholes = self._plan_wholes()
        self._slices, self._slice_seconds = self._plan_slices()

    @property
    def stages(self) -> list[list[float]]:
        return [[seconds for seconds, _ in self._wholes] + [self._slice_seconds] * len(self._slices)]

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        data = self._data()
        tick(0.0)
        if index < len(self._wholes):
            return self._wholes[index][1](data, tick)
        return survey(data, np.array(self._slices[index - len(self._wholes)]), tick)

    def finish(self, outputs: Outputs) -> ComplexityResult:
        data, report = self._data(), Report()
        parts = [outputs(0, index) for index in range(len(self.stages[0]))]
        for part in parts[: len(self._wholes)]:
            report.absorb(part["report"])
        near = Neighbourhoods.join(data, parts[len(self._wholes) :])
        for measure in MEASURES.values():
            if reason := self._why_not(measure):
                report.no_measure(measure, reason)
            elif measure.source == "neighbours":
                report.add_measure(measure, near)

        rows = hardness.per_row(near)
        drawn = projection.draw(data, parts[0]["map_rows"], parts[0]["map_points"], rows["kind"])
        report.add("accuracy", profile.accuracy, near)
        report.add("r_squared", profile.r_squared, near)
        report.add("distributions.N2", profile.separability_distribution, near)
        report.add("distributions.D2", profile.volume_distribution, near)
        report.add("findings.outliers", findings.outliers, rows["outlier"], data.k)
        report.add("findings.mislabelled", findings.mislabelled, data, rows["mislabelled"])
        report.values |= {
            "kinds": {kind: int(np.sum(rows["kind"] == code)) for code, kind in enumerate(hardness.KINDS)},
            "map.rows": len(drawn["map_rows"]),
            "map.overlap_level": projection.OVERLAP_LEVEL,
            "data": profile.shape(data),
            "options": profile.settings(data),
            "notes": profile.notes(data, self._problem),
        }
        position = np.argsort(data.order)
        return ComplexityResult(
            report.nested(first=list(MEASURES)),
            {name: values[position] for name, values in rows.items()} | drawn,
        )

    def _data(self) -> Data:
        with self._preparing:
            if self._prepared is None:
                self._prepared = prepare(
                    self._problem, self._classes, self._feature_names, self._options, self._seed
                )
            return self._prepared

    def _why_not(self, measure: Measure) -> str | None:
        if not (self._problem.n_classes or measure.regression):
            return NEEDS_CLASSES
        if measure.family == "lorena2019" and not self._options.lorena:
            return "Lorena's measures were not asked for."
        return None

    def _plan_wholes(self) -> list[tuple[float, Callable[[Data, Tick], Arrays]]]:
        wanted = [measure for measure in MEASURES.values() if not self._why_not(measure)]
        sources = {measure.source for measure in wanted}
        limits = budget(self._problem, self._options)
        plan: list[tuple[float, Callable[[Data, Tick], Arrays]]] = [
            (0.01 + 2e-7 * self._problem.X.size, lambda data, tick: shards.whole_data(data, wanted, tick))
        ]
        if "columns" in sources:
            plan.append(
                (
                    limits.column_seconds,
                    lambda data, tick: shards.columns_and_pairs(data, wanted, limits, tick),
                )
            )
        if "geometry" in sources:
            plan.append(
                (limits.geometry_seconds, lambda data, tick: shards.pairs_of_rows(data, wanted, limits, tick))
            )
        return plan

    def _plan_slices(self) -> tuple[list[range], float]:
        n_rows, n_features = self._problem.X.shape
        # Rows deep inside their class need a second search, for their nearest enemy.
        searches = 1.5 if self._problem.n_classes else 1.0
        width = max(self._options.k, PAPER_KS[-1])
        seconds = searches * search_seconds(n_rows, n_rows, n_features, 2.0, 1) + n_rows * 1e-7 * (
            width + n_features
        )
        count = min(max(math.ceil(seconds / SHARD_SECONDS), math.ceil(n_rows / _MOST_SHARD_ROWS)), n_rows)
        return [range(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)], seconds / count


def warm_up() -> None:
    """Compile or load every kernel that the measures use."""
    points = np.random.default_rng(0).random((40, 2))
    problem = Problem(points, np.zeros(2, bool), np.arange(40.0) % 2, n_classes=2)
    run_here(Complexity(problem, None, ("x", "y")), threads=1)
