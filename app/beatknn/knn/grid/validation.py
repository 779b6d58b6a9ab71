"""Inside one split: each setting's leave-one-out loss, the best setting and an ensemble, and their predictions.

Under a squared loss, loss(average) = mean loss - ½ mean squared distance between two members' predictions.
The losses are known exactly. The distances come from a count-sketch of each candidate's leave-one-out
predictions, taken from the lists that validation has at hand: 4 kB in place of rows × classes numbers.

A space that is learned on the same rows makes that loss optimistic. As in Akaike's criterion, each learned parameter
adds a penalty, which shrinks as the rows grow.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import for_kernels, kernel
from beatknn.knn.folds import left_out_together
from beatknn.knn.grid.feature_weights import FEATURE_WEIGHTS
from beatknn.knn.grid.losses import VOTES_AT_ONCE, LossSums, ScoredRows, add_class_losses, add_mean_losses
from beatknn.knn.grid.plan import GridSettings, PredictionPiece, Search, ValidationPiece
from beatknn.knn.grid.scalings import SCALINGS
from beatknn.knn.grid.settings import Setting
from beatknn.knn.grid.spaces import Space
from beatknn.knn.grid.votes import VOTES, Predictor, Vote
from beatknn.knn.order import row_rank
from beatknn.knn.search import FoldSearch, FoldView, Indices, Lists, Neighbours
from beatknn.metrics import METRICS, MetricName, metrics_for
from beatknn.problem import Bools, Floats, Folds, Ints, Problem
from beatknn.staged import Arrays, Tick

# What tuning makes of a metric: the loss that chooses among settings, and the score that a grid reports.


def target_unit(problem: Problem) -> float:
    """A power of two near the largest target. Dividing by it changes no digit, and keeps squared errors in range."""
    return 1.0 if problem.n_classes else float(np.ldexp(0.5, np.frexp(np.abs(problem.y).max())[1]))


def grid_metric(metric: MetricName) -> MetricName:
    """The metric in which a grid's settings are scored, when `metric` is the dataset's.

    Thousands of settings are scored in one pass by adding up a loss per row, and their predictions are not kept. So
    metrics of confidences (AUC, log loss) give way to the Brier score, and other metrics of labels (macro-F1) to
    accuracy. The nested score is always in the dataset's own metric.
    """
    asked = METRICS[metric]
    wanted = "brier" if asked.needs_confidences else asked.loss, float(asked.balanced)
    return next(each.name for each in metrics_for(asked.task) if (each.loss, each.class_balance) == wanted)


class Objective(NamedTuple):
    """Classifiers are chosen by their Brier score, and regressors by their squared or absolute error."""

    grid_metric: MetricName
    """The metric in which every setting is scored on the test rows."""
    balanced: bool
    """Whether each class weighs the same in the losses, and not each row."""
    squared: bool
    """In regression, whether errors are squared."""
    scores_brier: bool
    """In classification, whether test rows are scored by their Brier score, and not by their mistakes."""

    @classmethod
    def of(cls, metric: MetricName) -> "Objective":
        scored = METRICS[grid_metric(metric)]
        return cls(scored.name, scored.balanced, scored.loss == "squared", scored.loss == "brier")

    def grid_scores(self, errors: Floats, problem: Problem) -> Floats:
        """The settings' mean losses on the test rows, as values of `grid_metric`."""
        if not problem.n_classes:
            return errors * target_unit(problem)
        if self.scores_brier:
            return errors / (2 if problem.n_classes == 2 else 1)
        # Rounding makes equal accuracies equal, in whatever order their errors were added.
        return np.round(1 - errors, 12) + 0.0


# The training and test rows of each fold, then of the whole dataset, in an order that the file's does not affect.

_BLOCK_ENTRIES = 1_100_000
_BLOCK_SECONDS = 0.5


def tuning_times(problem: Problem, folds: Folds) -> Ints | None:
    """The times that tuning follows: it predicts a row from earlier rows.

    If the whole first block has one time, none of its rows has an earlier one, and the first fold could not be tuned.
    Those rows are then put before all others, one after another, in the order in which they stand.
    """
    if problem.times is None:
        return None
    times, first = problem.times.copy(), folds.train_mask(0, 0)
    if not np.ptp(times[first]):
        times[first] += np.arange(-np.count_nonzero(first), 0)
    return times


def _block_size(n_rows: int, n_entries: int, seconds: float) -> int:
    """From the neighbours that a row has in all splits together, and the estimated seconds for all rows."""
    return max(16, int(min(_BLOCK_ENTRIES / n_entries, n_rows * _BLOCK_SECONDS / seconds)))


def _neighbours(found: Lists, split: int, space: Space) -> Neighbours:
    """Early rows in time order have short lists. Kernels check no bounds, so those repeat their first row."""
    indices, _ = lists = found.neighbours(split)
    if (indices[:, -1] < 0).any():
        np.copyto(indices, indices[:, :1].copy(), where=indices < 0)
    return space.true_distances(lists)


class TuningData:
    """A problem with its rows in row-rank order. A split is a position in `Folds.splits()`, or the one after them."""

    def __init__(self, problem: Problem, folds: Folds, objective: Objective, seed: int, sample: int | None) -> None:
        self.order = np.argsort(row_rank(problem, seed, folds))
        self.folds = replace(folds, fold_of=folds.fold_of[:, self.order])
        self.splits = folds.splits()
        self.unit = target_unit(problem)
        ranked = problem.take(self.order)
        times = tuning_times(ranked, self.folds)
        self.problem = replace(ranked, X=for_kernels(ranked.X), y=ranked.y / self.unit, times=times)
        self.labels = self.problem.labels
        self.objective = objective
        self.validation_rows = self._validation_rows(sample)
        self._complete = not np.isnan(self.problem.X.min())
        self._scales: dict[tuple[str, int], Floats] = {}
        self._importances: dict[tuple[str, str | None, int], Floats] = {}
        self._last_weighted: dict[tuple[range, range], tuple[Bools, Floats]] = {}

    def train_mask(self, split: int) -> Bools:
        if split == len(self.splits):
            return np.ones(self.problem.n_rows, bool)
        return self.folds.train_mask(*self.splits[split])

    def test_mask(self, split: int) -> Bools:
        return self.folds.test_mask(*self.splits[split])

    def predictor(self, space: Space, split: int) -> Predictor:
        """Fit the space on the split's training rows."""
        train = self.train_mask(split)
        if space.only_weighs and self._complete:
            fold = FoldView(self.problem.X, self._column_weights(space, split, train), self.problem.nominal, train)
        else:
            fold = space.fit(self.problem.take(train)).fold_view(self.problem.X, train)
        return Predictor(fold, self.problem.y, self.labels, self.problem.n_classes)

    def _column_weights(self, space: Space, split: int, train: Bools) -> Floats:
        """A grid pairs each scaling with each feature weighting, so both are fitted once and kept."""
        weighting = FEATURE_WEIGHTS[space.feature_weights]
        scaled = space.scaling, split
        weighted = space.feature_weights, space.scaling if weighting.by_descent else None, split
        if scaled not in self._scales or weighted not in self._importances:
            rows = self.problem.take(np.flatnonzero(train))
            if scaled not in self._scales:
                self._scales[scaled] = SCALINGS[space.scaling](rows.X, rows.nominal).weights
            if weighted not in self._importances:
                self._importances[weighted] = weighting(rows, self._scales[scaled])
        return self._scales[scaled] * self._importances[weighted]

    def weighted_rows(self, splits: range, part: range) -> tuple[Bools, Floats]:
        """Of a part of the validation rows: which are each split's training rows, and the weights of their losses.

        Both are (rows, splits). The next search usually needs the same, so they are kept.
        """
        if kept := self._last_weighted.get((splits, part)):
            return kept
        here = slice(part.start, part.stop)
        train = np.column_stack([self.train_mask(split)[self.validation_rows[here]] for split in splits])
        weights = np.column_stack([self.row_weights(split)[here] for split in splits])
        self._last_weighted = {(splits, part): (train, weights)}
        return train, weights

    def row_weights(self, split: int) -> Floats:
        """The weight of each validation row's loss.

        The weights sum to 1 over the split's training rows, and over the test rows of all folds of a repeat. A row
        that the split neither trains on nor tests, a later one in time order, weighs 0.
        """
        rows = self.validation_rows
        train = self.train_mask(split)[rows]
        weights = self._weights(train) * train
        if split < len(self.splits):
            test, tested = self.test_mask(split)[rows], self.folds.fold_of[self.splits[split][0], rows] >= 0
            weights[test] = self._weights(tested)[test]
        return weights

    def search(self, predictors: list[Predictor], space: Space, p: float, k: int) -> FoldSearch:
        folds, in_time = [predictor.fold for predictor in predictors], self.problem.times is not None
        return FoldSearch(folds, k, space.search_power(p), left_out_together(self.problem), earlier_only=in_time)

    def _weights(self, counted: Bools) -> Floats:
        if not self.objective.balanced:
            return np.full(len(counted), 1 / np.count_nonzero(counted))
        labels = self.labels[self.validation_rows]
        sizes = np.bincount(labels[counted], minlength=self.problem.n_classes)
        return np.asarray(1 / (np.maximum(sizes, 1)[labels] * np.count_nonzero(sizes)))

    def _validation_rows(self, sample: int | None) -> Ints:
        """The rows whose losses choose the settings. A sample is the first in row-rank order, with one of each fold."""
        times = self.problem.times
        rows = np.arange(self.problem.n_rows) if times is None else np.flatnonzero(times > times.min())
        if sample is None:
            return rows
        priority = np.ones(len(rows), np.int8)
        for fold_of in self.folds.fold_of:
            priority[np.unique(fold_of[rows], return_index=True)[1]] = 0
        return rows[np.sort(np.argsort(priority, kind="stable")[:sample])]


# The k-NN ensemble: the best setting of each search is a candidate, and a few are averaged.

PICKS = 12
_SEEDS = 3
SKETCH_SIZE = 1024
SKETCHED_ROWS = 4096


@kernel()
def _add_to_sketch(indices: Indices, shares: Floats, class_keys: Ints, rows: Ints, sketch: Floats) -> None:
    """Adds each neighbour's share, with a sign, to a bucket picked by (row, its class)."""
    for row in range(len(indices)):
        for j in range(shares.shape[1]):
            bits = np.uint64(rows[row] * 2_097_169 + class_keys[indices[row, j]] + 1)
            bits *= np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            sign = 1.0 - 2.0 * (bits >> np.uint64(63))
            sketch[(bits >> np.uint64(32)) & np.uint64(len(sketch) - 1)] += sign * shares[row, j]


def sketch_setting(
    predictor: Predictor, vote: Vote, k: int, found: Neighbours, rows: Ints, row_weights: Floats
) -> Floats:
    """A count-sketch of the residuals of `rows`: a short vector whose squared length estimates their mean square.

    A row of weight 0 adds exactly 0.
    """
    scale = np.sqrt(row_weights / max(row_weights.sum(), 1e-300))[:, None]
    result, itself = np.zeros(SKETCH_SIZE), rows.astype(np.int32)[:, None]
    if predictor.n_classes:
        weights = predictor.weights(vote, found, k)
        weights *= scale / weights.sum(axis=1, keepdims=True)
        keys = predictor.class_keys[predictor.labels]
        _add_to_sketch(found.indices, weights, keys, rows, result)
        _add_to_sketch(itself, -scale, keys, rows, result)
    else:
        errors = predictor.predict(vote, found, k, predictor.fold.values[rows]).values - predictor.y[rows]
        _add_to_sketch(itself, errors[:, None] * scale, np.zeros_like(predictor.labels), rows, result)
    return result


def pick_members(losses: Floats, sketches: Floats, most: int, first: int) -> Ints:
    """Greedy ensemble selection (Caruana et al. 2004): PICKS candidates with repeats, of which `most` may differ.

    It takes `first` and the next best two, then each time the one that lowers the average's loss most.
    """
    lengths = np.einsum("ij,ij->i", sketches, sketches)
    apart = lengths[:, None] + lengths - 2 * sketches @ sketches.T
    picks = [first]
    for size in range(2, PICKS + 1):
        added = losses - apart[picks].sum(axis=0) / size
        allowed = np.unique(picks) if len(set(picks)) >= most else np.arange(len(losses))
        # Starting from the best few, not from one, makes the greedy search overfit less.
        if size <= min(_SEEDS, len(losses)):
            added, allowed = losses, np.setdiff1d(allowed, picks)
        close = added[allowed] <= added[allowed].min() + 1e-6 * losses.min()
        picks.append(int(allowed[np.argmax(close)]))
    return np.array(picks)


def winners(confidences: Floats, class_keys: Ints) -> Floats:
    """The most probable class of each row. Of tied classes it is the one whose first training row comes first."""
    tied = confidences >= confidences.max(axis=1, keepdims=True) - 1e-12
    return np.asarray(np.where(tied, class_keys, np.inf).argmin(axis=1).astype(float))


# One search's losses: leave-one-out on each split's training rows, and on its test rows.

_TIE = 1e-9
SMALL_K = 12
"""It decides only how long tuning takes; see `validate`."""
_CLEARLY_WORSE = 1e-6


def first_best(losses: Floats) -> int:
    """The first of the lowest losses. Those that differ by rounding alone are equal."""
    return int(np.argmax(losses <= losses.min() * (1 + _TIE)))


class _Losses:
    """The summed losses of every setting of one search, in each split."""

    def __init__(self, search: Search, predictors: list[Predictor], objective: Objective) -> None:
        self._predictors, self._objective, self._ks_by_vote = predictors, objective, dict(search.votes)
        self._space = search.space
        means = [name for name in self._ks_by_vote if not VOTES[name].linear]
        self._mean_votes, self._sums = list[LossSums](), dict[str, Floats]()
        for names in (means[start : start + VOTES_AT_ONCE] for start in range(0, len(means), VOTES_AT_ONCE)):
            k = max(self._ks_by_vote[name][-1] for name in names)
            self._mean_votes.append(LossSums.empty([VOTES[name] for name in names], k, predictors))
            self._sums |= {name: self._mean_votes[-1].sums[..., position] for position, name in enumerate(names)}
        self._linear = [name for name in self._ks_by_vote if VOTES[name].linear]
        self._sums |= {name: np.zeros((len(predictors), 2, self._ks_by_vote[name][-1])) for name in self._linear}

    def add(self, found: Lists, rows: ScoredRows, queries: Ints) -> None:
        """Add the losses of one block of rows. `queries` are their positions in the tuning data."""
        first = self._predictors[0]
        for totals in self._mean_votes:
            if first.n_classes:
                add_class_losses(totals, found, rows, first.labels, self._objective.scores_brier)
            else:
                add_mean_losses(totals, found, rows, first.y, self._objective.squared)
        for name in self._linear:
            ks = np.array(self._ks_by_vote[name])
            for split, predictor in enumerate(self._predictors):
                lists = _neighbours(found, split, self._space)
                weights = predictor.weights(VOTES[name], lists, ks[-1])
                values = predictor.local_linear(lists.indices, weights, predictor.fold.values[queries], ks)
                errors = np.abs(values - predictor.y[queries, None]) ** (2 if self._objective.squared else 1)
                train, row_weights = rows.train[rows.positions, split], rows.weights[rows.positions, split]
                self._sums[name][split][:, ks - 1] += np.array([train, ~train]) * row_weights @ errors

    def by_setting(self) -> Floats:
        return np.concatenate([self._sums[name][..., np.array(ks) - 1] for name, ks in self._ks_by_vote.items()], 2)

    def best_k_is_small(self) -> bool:
        """Whether in every split, each k above SMALL_K already has clearly more loss than the best of the others."""
        losses, is_small = self.by_setting()[:, 0], np.concatenate(list(self._ks_by_vote.values())) <= SMALL_K
        return bool((losses[:, ~is_small].min(axis=1) > losses[:, is_small].min(axis=1) + _CLEARLY_WORSE).all())


def _may_leave_out_easy_rows(data: TuningData, search: Search, piece: ValidationPiece) -> bool:
    """Only the sums over all rows can show that a small k is best. Adaptive votes seldom favour one."""
    has_both = min(ks[0] for _, ks in search.votes) <= SMALL_K < max(ks[-1] for _, ks in search.votes)
    adaptive = any(VOTES[vote].reach > 1 for vote, _ in search.votes)
    return has_both and not adaptive and len(piece.rows) == len(data.validation_rows) and bool(data.problem.n_classes)


class FittedSplits:
    """One space, fitted in some splits. Its searches differ in p, and each starts from the one before."""

    def __init__(self, data: TuningData, space: Space, splits: range, tick: Tick) -> None:
        self.space, self.splits, self.predictors = space, splits, list[Predictor]()
        self._data, self._last_k = data, 0
        self._last: FoldSearch | None = None
        for split in splits:
            self.predictors.append(data.predictor(space, split))
            tick(0.0)

    def search(self, p: float, k: int) -> FoldSearch:
        if self._last and k == self._last_k:
            self._last = self._last.with_power(self.space.search_power(p))
        else:
            self._last = None  # freed before the next is made
            self._last, self._last_k = self._data.search(self.predictors, self.space, p, k), k
        return self._last


def validate(
    data: TuningData, search: Search, piece: ValidationPiece, fitted: FittedSplits, sketch: bool, tick: Tick
) -> tuple[Floats, NDArray[np.float32]]:
    """Score every setting of one search on a piece's rows.

    Returns the losses, (splits, 2, settings): leave-one-out on the training rows, then on the test rows. With
    `sketch`, it also returns what the ensemble needs to know of each split's best setting.

    A training row is *easy* if its first SMALL_K neighbours have its class. It adds no loss up to that k, so easy rows
    are left out at first. If the larger k lose even so, they cannot be chosen, and their leave-one-out losses stay
    lower bounds. Otherwise the easy rows are added. The losses on the test rows are always complete.
    """
    queries, k = data.validation_rows[piece.rows.start : piece.rows.stop], search.n_neighbours
    predictors = fitted.predictors
    train, row_weights = data.weighted_rows(piece.splits, piece.rows)
    truths, sums = data.problem.y[queries], _Losses(search, predictors, data.objective)
    fold_search, labels = fitted.search(search.p, k), data.labels
    left_out, done = np.zeros(train.shape, bool), 0

    def add(part: Ints, weights: Floats, **options: Any) -> tuple[Ints, Lists] | None:
        """Add the losses of these positions in `queries`. Returns the last block, with its lists."""
        nonlocal done
        last = None
        for block, found in fold_search.blocks(queries[part], **options) if len(part) else ():
            positions, _ = last = part[block], found
            rows = ScoredRows(positions, truths, train, weights, left_out, search.space.squares_distances)
            sums.add(found, rows, queries[positions])
            done += len(block)
            tick(min(1.0, done / len(queries)))
        return last

    size, n_sketched = _block_size(len(queries), len(predictors) * k, piece.seconds), SKETCHED_ROWS if sketch else 0
    everything = np.arange(len(queries))
    if not sketch and _may_leave_out_easy_rows(data, search, piece):
        # The nearer half of a list cannot be outvoted, so it settles whether a test row is right at every k.
        settling = k if data.objective.scores_brier else max(SMALL_K, (k + 1) // 2)
        add(everything, row_weights, size=size, labels=labels, enough=(SMALL_K, settling))
        if not sums.best_k_is_small():
            add(np.flatnonzero(left_out.any(axis=1)), row_weights * left_out, size=size, labels=labels)
    else:
        add(everything[n_sketched:], row_weights, size=size, labels=labels if data.problem.n_classes else None)
    sketched = add(everything[:n_sketched], row_weights, size=SKETCHED_ROWS)

    losses = sums.by_setting()
    sketches = np.zeros((len(predictors), SKETCH_SIZE if sketch else 0), np.float32)
    if sketched:
        positions, found = sketched
        for split, predictor in enumerate(predictors):
            best, lists = search.setting(first_best(losses[split, 0])), _neighbours(found, split, search.space)
            weights = row_weights[positions, split] * train[positions, split]
            sketches[split] = sketch_setting(predictor, VOTES[best.vote], best.k, lists, queries[positions], weights)
    return losses, sketches


# Model selection: the setting with the lowest leave-one-out loss, and its ensemble's members.

# The penalties for one learned parameter per row: added to a Brier score, and as a share of an error.
_BRIER_PENALTY = 1 / 3
_SQUARED_PENALTY, _ABSOLUTE_PENALTY = 2.0, 1.0


class Selector:
    def __init__(self, problem: Problem, searches: Sequence[Search], objective: Objective, n_rows: int) -> None:
        self._regression, self._squared = not problem.n_classes, objective.squared
        sizes = [search.size for search in searches]
        self._starts = GridSettings(searches).starts
        self._learned = np.repeat([search.space.n_learned(problem) / n_rows for search in searches], sizes)

    def picks(self, losses: Floats, sketches: Floats, most_members: int) -> list[int]:
        """Positions in the grid: of the chosen setting and then, if `most_members` is not 0, of the other picks."""
        share = _SQUARED_PENALTY if self._squared else _ABSOLUTE_PENALTY
        penalties = self._learned * (share * losses if self._regression else _BRIER_PENALTY)
        best = first_best(losses + penalties)
        if not most_members:
            return [best]
        candidates = [start + first_best(losses[start:end]) for start, end in itertools.pairwise(self._starts)]
        first = int(np.searchsorted(self._starts, best, "right")) - 1
        candidates[first] = best
        squared = (losses + penalties)[candidates]
        if self._regression and not self._squared:
            # The ensemble is picked by squared errors, which the sketches give.
            squared = np.sum(sketches**2, axis=1) * (1 + _SQUARED_PENALTY * self._learned[candidates])
        return [candidates[member] for member in pick_members(squared, sketches, most_members, first)]


# A split's test rows, predicted by its chosen setting and by its ensemble.


def predict(data: TuningData, piece: PredictionPiece, picks: Sequence[Setting], confident: bool, tick: Tick) -> Arrays:
    """Predict a piece's rows. `picks` are the chosen setting, then the ensemble's other members.

    The first axis of the values and confidences has the chosen setting, then the ensemble if there is one.
    """
    rows = np.flatnonzero(data.test_mask(piece.split))[piece.rows.start : piece.rows.stop]
    n_classes, averaged = data.problem.n_classes, len(picks) > 1
    values = np.zeros((1 + averaged, len(rows)))
    confidences = np.zeros((1 + averaged, len(rows), n_classes if confident or averaged else 0))
    members = sorted(Counter(picks).items(), key=lambda member: member[0].space)
    for done, (setting, count) in enumerate(members):
        if not done or setting.space != members[done - 1][0].space:
            predictor = data.predictor(setting.space, piece.split)
        vote = VOTES[setting.vote]
        k, seconds = max(setting.k, vote.reach), piece.seconds / len(members)
        answered = 0
        fold_search = data.search([predictor], setting.space, setting.p, k)
        for block, found in fold_search.blocks(rows, _block_size(len(rows), k, seconds)):
            lists = _neighbours(found, 0, setting.space)
            outcome = predictor.predict(vote, lists, setting.k, predictor.fold.values[rows[block]])
            if setting == picks[0]:
                values[0, block] = outcome.values
                if confidences.size:
                    confidences[0, block] = outcome.confidences
            if averaged and outcome.confidences is not None:
                confidences[1, block] += outcome.confidences * (count / len(picks))
            elif averaged:
                values[1, block] += outcome.values * (count / len(picks))
            answered += len(block)
            tick((done + answered / len(rows)) / len(members))
    if averaged and n_classes:
        values[1] = winners(confidences[1], predictor.class_keys)
    return {
        "rows": data.order[rows].astype(np.int32),
        "values": values * data.unit,
        "confidences": np.minimum(confidences, 1.0) if confident else confidences[:, :, :0],
    }
