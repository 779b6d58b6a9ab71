"""A reference method on every fold of a dataset, cut into shards."""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from beatknn.compare.references.catalogue import REFERENCES, Size
from beatknn.compare.references.design import design_width
from beatknn.compare.references.fitting import fit_and_predict, fit_seconds
from beatknn.compare.references.quiet import quiet
from beatknn.errors import InputError
from beatknn.knn.folds import row_rank
from beatknn.knn.tuning.nested_cv import MAX_CONFIDENCES
from beatknn.metrics import get_metric
from beatknn.problem import Folds, Ints, MetricName, Predictions, Problem
from beatknn.staged import Arrays, Outputs, Tick

ONE_SHARD_SECONDS = 10.0


class ReferenceRun:
    """`Staged[Predictions]`: one shard if the method is cheap on this data, else one a fold."""

    def __init__(self, name: str, problem: Problem, folds: Folds, *, metric: MetricName, seed: int = 0) -> None:
        known = REFERENCES[problem.task]
        if name not in known:
            raise InputError(f"{name!r} is no reference method for {problem.task}. Use: {', '.join(known)}.")
        self._reference, self._problem, self._folds = known[name], problem, folds
        self._metric, self._seed = get_metric(metric), seed
        self._keeps_confidences = folds.fold_of.size * problem.n_classes <= MAX_CONFIDENCES

        splits, width = folds.splits(), design_width(problem)
        sizes = [(int(folds.train_mask(*split).sum()), int(folds.test_mask(*split).sum())) for split in splits]
        wanted = self._metric.needs_confidences
        costs = [fit_seconds(self._reference, Size(n, m, width, problem.n_classes, wanted)) for n, m in sizes]
        together = sum(costs) <= ONE_SHARD_SECONDS
        self._shards = [splits] if together else [[split] for split in splits]
        self._costs = [sum(costs)] if together else costs

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        return [self._costs]

    @cached_property
    def _by_rank(self) -> Ints:
        return np.argsort(row_rank(self._problem, self._seed, self._folds))

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        # The limit reaches only libraries that are loaded, and OpenMP's holds only for this thread.
        import_module("sklearn.ensemble")
        # On small data, checking our own arguments would take longer than the fits.
        unchecked = import_module("sklearn").config_context(assume_finite=True, skip_parameter_validation=True)
        splits, arrays = self._shards[index], {}
        with threadpool_limits(1), quiet(), unchecked:
            for done, (repeat, fold) in enumerate(splits):
                tick(done / len(splits))
                train = self._problem.take(self._by_rank[self._folds.train_mask(repeat, fold)[self._by_rank]])
                test = self._by_rank[self._folds.test_mask(repeat, fold)[self._by_rank]]
                values, confidences = fit_and_predict(
                    self._reference, train, self._problem.X[test], self._metric, self._seed % 2**32
                )
                file_order = np.argsort(test)
                arrays[f"values_{repeat}_{fold}"] = values[file_order]
                if confidences is not None and self._keeps_confidences:
                    arrays[f"confidences_{repeat}_{fold}"] = confidences[file_order]
        return arrays

    def finish(self, outputs: Outputs) -> Predictions:
        arrays = {key: value for i in range(len(self._shards)) for key, value in outputs(0, i).items()}
        shape, splits = self._folds.fold_of.shape, self._folds.splits()
        values, confidences = np.full(shape, np.nan), None
        if all(f"confidences_{repeat}_{fold}" in arrays for repeat, fold in splits):
            confidences = np.full((*shape, self._problem.n_classes), np.nan)
        for repeat, fold in splits:
            test = self._folds.test_mask(repeat, fold)
            values[repeat, test] = arrays[f"values_{repeat}_{fold}"]
            if confidences is not None:
                confidences[repeat, test] = arrays[f"confidences_{repeat}_{fold}"]
        return Predictions(values, confidences)
