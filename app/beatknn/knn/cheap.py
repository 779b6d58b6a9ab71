"""What cheaper prediction costs in accuracy: each way is fitted inside the folds, and timed."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from beatknn.errors import InputError
from beatknn.knn.cheap_search import SEARCHES, Search
from beatknn.knn.grid import Setting
from beatknn.knn.model import FittedKNN
from beatknn.knn.order import row_rank
from beatknn.knn.reduction import REDUCTIONS, with_references
from beatknn.knn.search import search_seconds
from beatknn.problem import Floats, Folds, Ints, Metric, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

__all__ = ["REDUCTIONS", "SEARCHES", "CheapPrediction", "Variant", "cheap_seconds"]

FULL = "full"
ONE_SHARD_SECONDS = 5.0

Predictor = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    """"full", or a key of REDUCTIONS or SEARCHES."""
    title: str
    kind: Literal["full", "reduce", "search"]
    approximate: bool
    """The search may miss true neighbours."""
    settings: Setting
    """What to predict with from `kept_rows`: a reduction may bring its own k."""
    predictions: Predictions | None
    kept_share: float
    """Of the training rows, averaged over the folds."""
    seconds_per_row: float
    """Processor time to predict, without fitting. A measurement: the one figure that is not repeatable."""
    kept_rows: Ints | None = None
    """A reduction fitted on all rows: ascending row positions."""
    reason: str | None = None
    """Why it could not run."""
    note: str | None = None


class CheapPrediction:
    """`Staged[list[Variant]]`: the full scan, then the reductions and searches in the order given."""

    def __init__(
        self,
        problem: Problem,
        folds: Folds,
        fold_settings: Sequence[Setting],
        settings: Setting,
        *,
        reduce: Sequence[str] = (),
        search: Sequence[str] = (),
        metric: Metric,
        seed: int = 0,
    ) -> None:
        self._costs = _piece_seconds(problem, folds, reduce, search)
        self._problem, self._folds, self._metric, self._seed = problem, folds, metric, seed
        self._fold_settings, self._settings = fold_settings, settings
        self._reduce, self._search = list(dict.fromkeys(reduce)), list(dict.fromkeys(search))
        # A piece is a fold; the one after the folds is the reductions' fit on all rows.
        pieces = list(range(len(self._costs)))
        self._shards = [pieces] if sum(self._costs) <= ONE_SHARD_SECONDS else [[piece] for piece in pieces]

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        return [[sum(self._costs[piece] for piece in shard) for shard in self._shards]]

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        arrays, splits = {}, self._folds.splits()
        for done, piece in enumerate(self._shards[index]):
            tick(done / len(self._shards[index]))
            found = self._on_fold(piece, *splits[piece]) if piece < len(splits) else self._on_all_rows()
            arrays.update({f"{piece}_{key}": value for key, value in found.items()})
        return arrays

    @cached_property
    def _by_rank(self) -> Ints:
        return np.argsort(row_rank(self._problem, self._seed, self._folds))

    def _fit(self, rows: Ints, setting: Setting) -> FittedKNN:
        rank = np.arange(len(rows))
        return FittedKNN(self._problem.take(rows), setting, metric=self._metric, seed=self._seed, rank=rank)

    def _on_all_rows(self) -> Arrays:
        rows = np.argsort(row_rank(self._problem, self._seed))
        model = self._fit(rows, self._settings)
        return {name: np.sort(rows[REDUCTIONS[name].select(model)]) for name in self._reduce}

    def _on_fold(self, piece: int, repeat: int, fold: int) -> Arrays:
        test = self._folds.test_mask(repeat, fold)
        model, X = (
            self._fit(self._by_rank[~test[self._by_rank]], self._fold_settings[piece]),
            self._problem.X[test],
        )
        arrays: Arrays = {}

        def record(name: str, predict: Predictor, kept_share: float = 1.0, obstacle: str = "") -> None:
            predict(X[:1])  # Loading kernels is no part of the time.
            start = time.thread_time()
            arrays[name] = predict(X)
            arrays[f"{name}_seconds"] = np.array(time.thread_time() - start)
            arrays[f"{name}_kept"], arrays[f"{name}_obstacle"] = np.array(kept_share), np.array(obstacle)

        record(FULL, _by_scan(model))
        for name in self._reduce:
            kept = REDUCTIONS[name].select(model)
            reduced = with_references(model, kept, REDUCTIONS[name].setting(model.setting))
            record(name, _by_scan(reduced), float(kept.mean()))
        for name in self._search:
            predictor = _by_search(model, SEARCHES[name])
            if isinstance(predictor, str):
                record(name, _by_scan(model), obstacle=predictor)
            else:
                record(name, predictor)
        return arrays

    def finish(self, outputs: Outputs) -> list[Variant]:
        arrays = {key: value for i in range(len(self._shards)) for key, value in outputs(0, i).items()}
        return [self._variant(name, arrays) for name in (FULL, *self._reduce, *self._search)]

    def _variant(self, name: str, arrays: Arrays) -> Variant:
        splits, values = self._folds.splits(), np.full(self._folds.fold_of.shape, np.nan)
        for piece, (repeat, fold) in enumerate(splits):
            values[repeat, self._folds.test_mask(repeat, fold)] = arrays[f"{piece}_{name}"]
        seconds, kept, obstacles = (
            [arrays[f"{piece}_{name}_{key}"].item() for piece in range(len(splits))]
            for key in ("seconds", "kept", "obstacle")
        )
        measured = Predictions(values), float(np.mean(kept)), sum(seconds) / int(self._folds.tested.sum())
        if name == FULL:
            return Variant(name, "All rows, exact scan", "full", False, self._settings, *measured)
        if reduction := REDUCTIONS.get(name):
            settings, rows = reduction.setting(self._settings), arrays[f"{len(splits)}_{name}"]
            note = reduction.k and f"Predicts with {reduction.k}-NN, the rule that its rows are chosen for."
            return Variant(
                name, reduction.title, "reduce", False, settings, *measured, rows, note=note or None
            )

        head = name, SEARCHES[name].title, "search", SEARCHES[name].approximate, self._settings
        blocked = [obstacle for obstacle in obstacles if obstacle]
        why = "; ".join(dict.fromkeys(blocked))
        if len(blocked) == len(splits):
            return Variant(*head, None, 1.0, 0.0, reason=f"The tuned settings rule it out: {why}.")
        note = f"{len(blocked)} of {len(splits)} folds used the full scan: {why}." if blocked else None
        return Variant(*head, *measured, note=note)


def _by_scan(model: FittedKNN) -> Predictor:
    return lambda X: model.predict(X).values


def _by_search(model: FittedKNN, search: Search) -> Predictor | str:
    """The predictor, or what in the model's setting stands in its way."""
    if (points := model.embed(model.problem.X)) is None:
        return "the distance has no plain coordinates to index"
    if obstacle := search.obstacle(model.setting.p):
        return obstacle
    index = search.build(points, model.problem, model.setting.p)

    def predict(X: Floats) -> Floats:
        queries = model.embed(X)
        assert queries is not None
        return model.vote(index.neighbours(queries, model.n_neighbours), X).values

    return predict


def cheap_seconds(problem: Problem, folds: Folds, reduce: Sequence[str], search: Sequence[str]) -> float:
    """Estimated core-seconds. InputError if a name is unknown or does not apply to the task."""
    return sum(_piece_seconds(problem, folds, reduce, search))


def _check_names(option: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"`{option}` cannot be {name[:40]!r}. Use: {', '.join(known)}.")


def _piece_seconds(
    problem: Problem, folds: Folds, reduce: Sequence[str], search: Sequence[str]
) -> list[float]:
    _check_names("reduce", reduce, REDUCTIONS)
    _check_names("search", search, SEARCHES)
    if reduce and not problem.n_classes:
        raise InputError("`reduce` picks rows by their classes, and this is regression. Leave it out.")
    d, scans = problem.n_features, sum(REDUCTIONS[name].scans for name in sorted(set(reduce)))

    def fitting(n: int) -> float:
        return 0.01 + n * d * 2e-7 + scans * (search_seconds(n, n, d, 2.0, 1) + n * 5e-6)

    def on_fold(n: int, m: int) -> float:
        searching = sum(SEARCHES[name].seconds(n, m, d) for name in sorted(set(search)))
        return fitting(n) + (1 + len(set(reduce))) * search_seconds(n, m, d, 2.0, 1) + searching

    tested = [int(folds.test_mask(*split).sum()) for split in folds.splits()]
    return [on_fold(problem.n_rows - m, m) for m in tested] + ([fitting(problem.n_rows)] if reduce else [])
