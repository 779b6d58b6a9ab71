"""What faster prediction costs in accuracy: each reduction and search index is fitted inside the folds, and timed.

Each is built from the training rows' coordinates, in row-rank order.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from beatknn.errors import InputError
from beatknn.jit import kernel
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.plan import Costs
from beatknn.knn.grid.reduction import REDUCTIONS, with_references
from beatknn.knn.grid.settings import Setting
from beatknn.knn.models import Answer
from beatknn.knn.order import row_rank
from beatknn.knn.search import Neighbours, nearest, search_seconds
from beatknn.problem import Floats, Folds, Ints, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

# Search indexes from Kordos's paper, to compare with the built-in search.

PROBES = 5
"""The nearest clusters that the second stage searches."""

MAX_TREE_P = 8.0
"""Above it the library's powers underflow."""

_LLOYD_STEPS = 10
_ROWS_PER_CENTRE = 40


class OtherIndex(Protocol):
    def neighbours(self, queries: Floats, k: int) -> Neighbours: ...


@dataclass(frozen=True)
class IndexMethod:
    title: str
    build: Callable[[Floats, Problem, float], OtherIndex]
    seconds: Callable[[int, int, int, float], float]
    """To build it and answer, from the numbers of references, queries and features, and p."""
    approximate: bool = False
    needs_triangle_inequality: bool = False

    def obstacle(self, p: float) -> str | None:
        if self.needs_triangle_inequality and not (1 <= p <= MAX_TREE_P or p == math.inf):
            return f"a tree needs p from 1 to {MAX_TREE_P:g}, or infinite"
        return None


class _Tree:
    """scikit-learn's tree, asked again for more until ties at the k-th place can go by row rank."""

    def __init__(self, kind: str, points: Floats, _problem: Problem, p: float) -> None:
        from sklearn import neighbors

        # A power of two changes no digit, and keeps the library's powers from overflowing.
        self._unit = 2.0 ** math.frexp(np.abs(points).max())[1]
        self._points, self._p = points, p
        self._tree = getattr(neighbors, kind)(points / self._unit, metric="minkowski", p=p)

    def neighbours(self, queries: Floats, k: int) -> Neighbours:
        found, n = _no_neighbours(len(queries), k), len(self._points)
        open_rows = np.arange(len(queries))
        for asked in (k + 2, 4 * k + 8):
            if asked > n or not len(open_rows):
                break
            distances, indices = self._tree.query(queries[open_rows] / self._unit, asked)
            distances = _rounded(distances * self._unit)
            order = np.lexsort((indices, distances))[:, :k]
            found.indices[open_rows] = np.take_along_axis(indices, order, axis=1)
            found.distances[open_rows] = np.take_along_axis(distances, order, axis=1)
            open_rows = open_rows[distances[:, k - 1] >= distances[:, -1]]
        if len(open_rows):
            scanned = nearest(self._points, queries[open_rows], k, self._p)
            found.indices[open_rows], found.distances[open_rows] = scanned
        return found


class _Clusters:
    """Kordos's two stages: the nearest of √n cluster centres, then the rows of those clusters."""

    def __init__(self, points: Floats, problem: Problem, p: float) -> None:
        centres = _k_means(points, math.isqrt(len(points)), p)
        used, cluster = np.unique(nearest(centres, points, 1, p).indices[:, 0], return_inverse=True)
        self._centres, self._p = centres[used], p
        self._members = _split_by(cluster, len(used))
        self._points = [points[members] for members in self._members]
        self._sole_class = np.array(
            [problem.y[m[0]] if problem.n_classes and not np.ptp(problem.y[m]) else -1 for m in self._members]
        )

    def neighbours(self, queries: Floats, k: int) -> Neighbours:
        found = _no_neighbours(len(queries), k)
        probed = nearest(self._centres, queries, min(PROBES, len(self._centres)), self._p).indices
        classes = self._sole_class[probed]
        settled = (classes[:, 0] >= 0) & (classes == classes[:, :1]).all(axis=1)
        # Where all the clusters hold one class, any member gives the answer and no second stage runs.
        found.indices[settled, 0] = np.array([members[0] for members in self._members])[probed[settled, 0]]
        found.distances[settled, 0] = 0.0
        open_rows = np.flatnonzero(~settled)
        visits = _split_by(probed[open_rows].ravel(), len(self._centres))
        for members, points, visit in zip(self._members, self._points, visits, strict=True):
            if len(rows := open_rows[visit // probed.shape[1]]):
                more = nearest(points, queries[rows], min(k, len(members)), self._p)
                _merge(found.indices, found.distances, rows, members[more.indices], more.distances)
        return found


def _k_means(points: Floats, count: int, p: float) -> Floats:
    """Lloyd's steps under the model's own distance. The first rows are a seeded sample."""
    sample, centres = points[: count * _ROWS_PER_CENTRE], points[:count].copy()
    for _ in range(_LLOYD_STEPS):
        cluster = nearest(centres, sample, 1, p).indices[:, 0]
        sums, sizes = np.zeros_like(centres), np.bincount(cluster, minlength=count)[:, None]
        np.add.at(sums, cluster, sample)
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return centres


def _split_by(codes: NDArray[np.integer], count: int) -> list[Ints]:
    """For each code, the ascending positions that hold it."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=count))[:-1])


def _no_neighbours(rows: int, k: int) -> Neighbours:
    return Neighbours(np.full((rows, k), -1, np.int32), np.full((rows, k), np.inf))


def _rounded(distances: Floats) -> Floats:
    """As the built-in search rounds them."""
    mantissas, exponents = np.frexp(distances)
    return np.asarray(np.ldexp(np.floor(mantissas * 2.0**28 + 0.5), exponents - 28))


@kernel()
def _merge(indices: NDArray[np.int32], distances: Floats, rows: Ints, more: Ints, farther: Floats) -> None:
    """Merge sorted lists into the sorted lists of `rows`. Ties go to the lower index."""
    for i, row in enumerate(rows):
        old_indices, old_distances = indices[row].copy(), distances[row].copy()
        old = new = 0
        for at in range(indices.shape[1]):
            if new < more.shape[1] and (farther[i, new], more[i, new]) < (
                old_distances[old],
                old_indices[old],
            ):
                indices[row, at], distances[row, at] = more[i, new], farther[i, new]
                new += 1
            else:
                indices[row, at], distances[row, at] = old_indices[old], old_distances[old]
                old += 1


def _tree_seconds(n: int, m: int, d: int, p: float) -> float:
    # Past a dozen dimensions a tree visits nearly every row. Other powers call `pow` for every term.
    visited, term = min(n, 500 * 2 ** min(d / 1.5, 30)), 1e-9 if p in (1, 2, math.inf) else 1e-8
    return 2e-8 * n * d * math.log2(n + 1) + m * (1e-4 + visited * (d + 5) * term)


def _cluster_seconds(n: int, m: int, d: int, p: float) -> float:
    count = math.isqrt(n)
    building = search_seconds(count, n + _LLOYD_STEPS * min(n, count * _ROWS_PER_CENTRE), d, p, 1)
    return building + count * search_seconds(count, PROBES * m // count + 1, d, p, 1)


SEARCHES = {
    "kd_tree": IndexMethod("KD-tree", partial(_Tree, "KDTree"), _tree_seconds, needs_triangle_inequality=True),
    "ball_tree": IndexMethod("Ball tree", partial(_Tree, "BallTree"), _tree_seconds, needs_triangle_inequality=True),
    "clusters": IndexMethod("Two-stage search through clusters", _Clusters, _cluster_seconds, approximate=True),
}


# What faster prediction costs in accuracy: each reduction and search index is fitted inside the folds, and timed.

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
        return model.vote(space.true_distances(index.neighbours(queries, model.reach)), X)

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
