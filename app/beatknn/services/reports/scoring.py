"""The chosen methods on one dataset: their scores, the test of every pair, and the arrays behind them."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from beatknn.compare.across import MANY_DEGREES, NORMAL_HALF_WIDTH
from beatknn.compare.paired import compare
from beatknn.compare.scores import pooled_score
from beatknn.errors import InputError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import MetricName, Predictions
from beatknn.services import stored
from beatknn.services.context import Service
from beatknn.services.reports.choosing import ChosenDataset
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents.reports import DatasetDifference
from beatknn.store.tables import Submission

Pairs = list[tuple[int, int]]
"""The methods to test against each other, by their positions."""


@dataclass(frozen=True)
class DatasetScores:
    scores: list[float]
    differences: list[DatasetDifference]
    """One for each pair."""
    test: str | None
    arrays: bytes | None
    """An .npz file of the targets, the folds and the predictions."""


def score_dataset(service: Service, chosen: ChosenDataset, pairs: Pairs, *, with_arrays: bool) -> DatasetScores:
    if chosen.is_sealed:
        return _from_the_final_board(chosen, pairs)
    dataset, metric = chosen.dataset, chosen.metric
    data = stored.load_data(service, dataset.id).without_features()
    predictions = []
    for attempt in chosen.attempts:
        predictions.append(
            stored.load_predictions(service, dataset.id, attempt.id, confidences=metric.needs_confidences)
        )
        if metric.needs_confidences and predictions[-1].confidences is None:
            raise InputError(
                f"`metric`: {metric.label} needs confidences, and {attempt.method.name} gave none on {dataset.name}."
            )
    size, test = 2 * len(pairs) * predictions[0].values.nbytes, PROTOCOLS[dataset.protocol].test
    return service.offloader.run(size, _from_predictions, data, predictions, pairs, metric.name, test, with_arrays)


def _from_predictions(
    data: LoadedDataset, predictions: list[Predictions], pairs: Pairs, metric: MetricName, test: str, with_arrays: bool
) -> DatasetScores:
    found = [compare(data.problem, data.folds, predictions[a], predictions[b], metric, test=test) for a, b in pairs]
    return DatasetScores(
        scores=[pooled_score(data.problem, data.folds, one, metric) for one in predictions],
        differences=[DatasetDifference.model_validate(one) for one in found],
        test=found[-1].test,
        arrays=_npz(data, predictions) if with_arrays else None,
    )


def _npz(data: LoadedDataset, predictions: list[Predictions]) -> bytes:
    """recompute.py describes the keys."""
    arrays: dict[str, Any] = {
        "row_id": data.table.row_ids,
        "target": data.problem.y,
        "fold": data.folds.fold_of,
        "group": data.problem.groups,
        "classes": data.table.classes,
        "positive": data.problem.positive_class,
    }
    for column, one in enumerate(predictions):
        arrays |= {f"prediction_{column}": one.values, f"confidence_{column}": one.confidences}
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **{key: value for key, value in arrays.items() if value is not None})
    return file.getvalue()


def _from_the_final_board(chosen: ChosenDataset, pairs: Pairs) -> DatasetScores:
    """Of a sealed dataset, a report knows only what its board shows. So only pairs with tuned k-NN have a test."""
    baseline = chosen.attempts[-1]
    differences = [
        _as_on_the_board(a)
        if b is baseline
        else DatasetDifference(difference=chosen.metric.difference(a.score or 0.0, b.score or 0.0))
        for a, b in ((chosen.attempts[first], chosen.attempts[second]) for first, second in pairs)
    ]
    return DatasetScores([attempt.score or 0.0 for attempt in chosen.attempts], differences, None, None)


def _as_on_the_board(attempt: Submission) -> DatasetDifference:
    assert attempt.comparison is not None
    return DatasetDifference(
        difference=attempt.comparison.difference or 0.0,
        interval=attempt.comparison.interval,
        standard_error=None if attempt.half_width is None else attempt.half_width / NORMAL_HALF_WIDTH,
        degrees_of_freedom=MANY_DEGREES,
        p_value=attempt.comparison.p_value,
        verdict=attempt.verdict or "inconclusive",
    )
