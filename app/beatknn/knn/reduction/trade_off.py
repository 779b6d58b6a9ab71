"""What faster prediction costs in accuracy: each reduction and search index is fitted inside the folds, and timed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from beatknn.errors import InputError
from beatknn.knn.grid import Setting
from beatknn.knn.model import Answer, FittedKNN
from beatknn.knn.order import row_rank
from beatknn.knn.reduction.indexes import SEARCHES, IndexMethod
from beatknn.knn.reduction.methods import REDUCTIONS, with_references
from beatknn.knn.search import search_seconds
from beatknn.knn.tuning.costs import Costs
from beatknn.problem import Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

__all__ = ["REDUCTIONS", "SEARCHES", "SpeedTradeOff", "Variant", "trade_off_seconds", "warm_up"]

FULL = "full"
SHARD_SECONDS = 10.0

Predictor = Callable[[Floats], Answer]


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to predict, with its out-of-fold predictions and its cost."""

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


class _TimedPiece(NamedTuple):
    split: int
    """A split's position, or the one after them for the fit on all rows."""
    name: str
    seconds: float


class SpeedTradeOff:
    """Score and time k-NN with fewer training rows, or with another search index. Run it with `staged.run_here`.

    The result is a list of `Variant`: the full model, then the reductions and the searches in the order given.

    Parameters
    ----------
    problem : Problem
    folds : Folds
    fold_settings, settings : list of Setting, Setting
        What tuning chose in each fold, and on all rows.
    reduce, search : list of str
        Keys of `REDUCTIONS` and of `SEARCHES`.
    seed : int
    confidences : bool
        Whether the predictions keep their confidences, as AUC or log loss needs.

    Examples
    --------
    >>> from beatknn.staged import run_here
    >>> X = np.r_[np.arange(20.0), np.arange(100.0, 120.0)][:, None]
    >>> problem = Problem(X, np.array([False]), np.repeat([0.0, 1.0], 20), n_classes=2)
    >>> work = SpeedTradeOff(problem, Folds(np.arange(40)[None] % 2), [Setting()] * 2, Setting(), reduce=["cnn"])
    >>> [(variant.name, variant.kept_share) for variant in run_here(work)]
    [('full', 1.0), ('cnn', 0.1)]
    """

    def __init__(
        self,
        problem: Problem,
        folds: Folds,
        fold_settings: Sequence[Setting],
        settings: Setting,
        *,
        reduce: Sequence[str] = (),
        search: Sequence[str] = (),
        seed: int = 0,
        confidences: bool = False,
    ) -> None:
        self._problem, self._folds, self._seed = problem, folds, seed
        self._confidences = confidences
        self._settings = [*fold_settings, settings]
        self._names = _variant_names(problem, reduce, search)
        self._shards = _packed(_pieces(problem, folds, self._settings, self._names))

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        return [[sum(piece.seconds for piece in shard) for shard in self._shards]]

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        arrays, splits, done = {}, self._folds.splits(), 0.0
        total = sum(piece.seconds for piece in self._shards[index])
        for split, pieces in groupby(self._shards[index], attrgetter("split")):
            if split < len(splits):
                train, test = self._folds.train_mask(*splits[split]), self._folds.test_mask(*splits[split])
                rows, queries = self._by_rank[train[self._by_rank]], self._problem.X[test]
            else:
                rows, queries = np.argsort(row_rank(self._problem, self._seed)), None
            model = FittedKNN(self._problem.take(rows), self._settings[split], rank=np.arange(len(rows)))
            for _, name, seconds in pieces:
                tick(done / total)
                done += seconds
                if queries is None:
                    arrays[f"{name}_rows"] = np.sort(rows[REDUCTIONS[name].select(model)])
                else:
                    found = _measure(name, model, queries, self._confidences)
                    arrays.update({f"{name}_{key}_{split}": value for key, value in found.items()})
        return arrays

    @cached_property
    def _by_rank(self) -> Ints:
        return np.argsort(row_rank(self._problem, self._seed, self._folds))

    def finish(self, outputs: Outputs) -> list[Variant]:
        arrays = {key: value for i in range(len(self._shards)) for key, value in outputs(0, i).items()}
        return [self._variant(name, arrays) for name in self._names]

    def _variant(self, name: str, arrays: Arrays) -> Variant:
        splits, values = self._folds.splits(), np.full(self._folds.fold_of.shape, np.nan)
        confidences = np.full((*values.shape, self._problem.n_classes), np.nan) if self._confidences else None
        for split, (repeat, fold) in enumerate(splits):
            test = self._folds.test_mask(repeat, fold)
            values[repeat, test] = arrays[f"{name}_values_{split}"]
            if confidences is not None:
                confidences[repeat, test] = arrays[f"{name}_confidences_{split}"]
        seconds, kept, obstacles = (
            [arrays[f"{name}_{key}_{split}"].item() for split in range(len(splits))]
            for key in ("seconds", "kept", "obstacle")
        )
        measured = Predictions(values, confidences), float(np.mean(kept)), sum(seconds) / int(self._folds.tested.sum())
        tuned = self._settings[-1]
        if name == FULL:
            return Variant(name, "All rows, built-in exact search", "full", False, tuned, *measured)
        if reduction := REDUCTIONS.get(name):
            rule = f"Predicts with {reduction.k}-NN, the rule that its rows are chosen for."
            rows, note = arrays[f"{name}_rows"], rule if reduction.k else None
            return Variant(name, reduction.title, "reduce", False, reduction.setting(tuned), *measured, rows, note=note)

        variant = partial(Variant, name, SEARCHES[name].title, "search", SEARCHES[name].approximate, tuned)
        blocked = [obstacle for obstacle in obstacles if obstacle]
        why = "; ".join(dict.fromkeys(blocked))
        if len(blocked) == len(splits):
            return variant(None, 1.0, 0.0, reason=f"The tuned settings rule it out: {why}.")
        note = f"{len(blocked)} of {len(splits)} folds used the built-in search: {why}." if blocked else None
        return variant(*measured, note=note)


def _measure(name: str, model: FittedKNN, queries: Floats, confidences: bool) -> Arrays:
    """Fit the variant on the model's rows, and time its predictions."""
    predict: Predictor = model.predict
    kept_share, obstacle = 1.0, ""
    if reduction := REDUCTIONS.get(name):
        kept = reduction.select(model)
        predict = with_references(model, kept, reduction.setting(model.setting)).predict
        kept_share = float(kept.mean())
    elif search := SEARCHES.get(name):
        indexed = _indexed(model, search)
        predict, obstacle = (predict, indexed) if isinstance(indexed, str) else (indexed, "")
    predict(queries[:1])  # Loading kernels is no part of the time.
    start = time.thread_time()
    answer = predict(queries)
    figures = {"seconds": time.thread_time() - start, "kept": kept_share, "obstacle": obstacle}
    arrays: Arrays = {"values": answer.values, **{key: np.array(figure) for key, figure in figures.items()}}
    if confidences and answer.confidences is not None:
        arrays["confidences"] = answer.confidences
    return arrays


def _indexed(model: FittedKNN, search: IndexMethod) -> Predictor | str:
    """A predictor that searches through this index, or the reason why the model's setting rules the index out."""
    if (points := model.embed(model.problem.X)) is None:
        return "the distance has no plain coordinates to index"
    space = model.setting.space
    if obstacle := search.obstacle(space.search_power(model.setting.p)):
        return obstacle
    index = search.build(points, model.problem, space.search_power(model.setting.p))

    def predict(X: Floats) -> Answer:
        queries = model.embed(X)
        assert queries is not None
        return model.vote(space.true_distances(index.neighbours(queries, model.n_neighbours)), X)

    return predict


def trade_off_seconds(problem: Problem, folds: Folds, reduce: Sequence[str], search: Sequence[str]) -> float:
    """Estimated core-seconds, before tuning. InputError if a name is unknown or does not suit the task."""
    plain = [Setting()] * (len(folds.splits()) + 1)
    return sum(p.seconds for p in _pieces(problem, folds, plain, _variant_names(problem, reduce, search)))


def _variant_names(problem: Problem, reduce: Sequence[str], search: Sequence[str]) -> list[str]:
    for option, names, known in (("reduce", reduce, REDUCTIONS), ("search", search, SEARCHES)):
        for name in names:
            if name not in known:
                raise InputError(f"`{option}` cannot be {name[:40]!r}. Use: {', '.join(known)}.")
    if reduce and not problem.n_classes:
        raise InputError("`reduce` picks rows by their classes, and this is regression. Leave it out.")
    return list(dict.fromkeys([FULL, *reduce, *search]))


def _pieces(problem: Problem, folds: Folds, settings: Sequence[Setting], names: list[str]) -> list[_TimedPiece]:
    costs, pieces = Costs.of(problem), []
    sizes = [(int(folds.train_mask(*split).sum()), int(folds.test_mask(*split).sum())) for split in folds.splits()]
    for split, ((n, m), setting) in enumerate(zip([*sizes, (problem.n_rows, 0)], settings, strict=True)):
        d, p = setting.space.n_columns(problem), setting.p
        for name in names if m else filter(REDUCTIONS.__contains__, names):
            seconds = costs.fit(setting.space) + search_seconds(n, m, d, p, 1)
            if name in REDUCTIONS:
                seconds += REDUCTIONS[name].seconds(n, search_seconds(n, n, d, p, 1))
            elif name in SEARCHES and not SEARCHES[name].obstacle(p):
                seconds += SEARCHES[name].seconds(n, m, d, p)
            pieces.append(_TimedPiece(split, name, seconds))
    return pieces


def _packed(pieces: list[_TimedPiece]) -> list[list[_TimedPiece]]:
    shards: list[list[_TimedPiece]] = []
    room = 0.0
    for piece in pieces:
        if piece.seconds > room:
            shards.append([])
            room = SHARD_SECONDS
        shards[-1].append(piece)
        room -= piece.seconds
    return shards


def warm_up() -> None:
    """Compile or load the kernels of the reductions and searches."""
    problem = Problem(np.arange(24.0)[:, None], np.zeros(1, bool), np.arange(24.0) // 5 % 2, 2)
    model = FittedKNN(problem, Setting(), rank=np.arange(24))
    for name in ("drop3", "clusters"):
        _measure(name, model, problem.X, confidences=True)
