"""From each dataset's scores to what holds across datasets."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beatknn import __version__
from beatknn.compare.paired import compare
from beatknn.compare.results import (
    GAIN_DECIMALS,
    MANY_DEGREES,
    MIN_DATASETS,
    NORMAL_HALF_WIDTH,
    MeanGain,
    gain_scale,
    gain_unit,
    holm,
    mean_gain,
    mean_ranks_of,
    runs_without_a_difference,
    signed_rank_test,
    signed_rank_verdicts,
)
from beatknn.compare.scores import pooled_score
from beatknn.compare.significance import ALPHA
from beatknn.errors import InputError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS, MetricName
from beatknn.problem import Floats, Ints, Predictions
from beatknn.services import stored
from beatknn.services.boards.standings import numbered
from beatknn.services.context import Service
from beatknn.services.reports.choosing import ChosenDataset
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents import (
    DatasetDifference,
    Findings,
    MeanDifference,
    MethodPair,
    ReportAttempt,
    ReportDataset,
)
from beatknn.store.tables import Dataset, Submission

# The chosen methods on one dataset: their scores, the test of every pair, and the arrays behind them.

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


# Sentences about a report's findings.

_MOST_NAMED = 12


def listed(items: Iterable[str]) -> str:
    """With semicolons between the items if one of them has a comma."""
    *others, last = items
    if others and any("," in item for item in (*others, last)):
        return f"{'; '.join(others)}; and {last}"
    return f"{', '.join(others)} and {last}" if others else last


def gain_unit_of(datasets: Sequence[ReportDataset]) -> str:
    """The unit of 100 times a mean gain on these datasets."""
    return " or ".join(dict.fromkeys(gain_unit(METRICS[dataset.metric]) for dataset in datasets))


def default_title(found: Findings) -> str:
    methods = listed(found.methods[:-1]) if len(found.methods) <= 3 else f"{len(found.methods) - 1} methods"
    first, *other_metrics = {METRICS[dataset.metric].label for dataset in found.datasets}
    by_metric = "" if other_metrics else f", by {first}"
    return f"{methods} against tuned k-NN on {found.suite or _counted(found.datasets)}{by_metric}"


def methods_paragraph(found: Findings) -> str:
    datasets, n_pairs = found.datasets, len(found.pairs)
    names = f" ({', '.join(dataset.name for dataset in datasets)})" if len(datasets) <= _MOST_NAMED else ""
    sentences = [
        f"We compared {listed(found.methods[:-1])} with tuned k-nearest neighbours (k-NN) on "
        f"{_counted(datasets)}{names}, using beatknn {found.version} under protocol {found.protocol}.",
        f"On each dataset all methods had the same folds: {_tally([dataset.validation for dataset in datasets])}.",
        PROTOCOLS[found.protocol].words,
        f"The score is {_tally([METRICS[dataset.metric].label for dataset in datasets])} over the pooled "
        "predictions for the test rows.",
    ]
    if tests := dict.fromkeys(f"the {dataset.test}" for dataset in datasets if dataset.test):
        sentences.append(f"A difference on one dataset was tested by {' or '.join(tests)}, at the 5% level.")
    correction = f", each with Holm's correction over the {n_pairs} pairs of methods" if n_pairs > 1 else ""
    sentences += [
        "Across datasets we tested the mean gain on these datasets, with a standard error from each dataset's own, "
        f"and the gains on datasets like these by Wilcoxon's signed-rank test{correction}.",
        *found.notes,
    ]
    for column, method in enumerate(found.methods):
        attempts = [row[column] for row in found.attempts]
        if (made := sum(attempt.attempts for attempt in attempts)) > len(attempts):
            sentences.append(
                f"{method} was submitted {made:,} times in all; the latest attempt on each dataset counts."
            )
        if flagged := sum(bool(attempt.flags) for attempt in attempts):
            sentences.append(f"The service flagged {flagged} of the scores of {method} as implausible.")
    if any(attempt.evidence == "scored" for row in found.attempts for attempt in row):
        sentences.append("The service scored the submitted predictions, and did not check how they were made.")
    return " ".join(sentences)


def _counted(datasets: Sequence[ReportDataset]) -> str:
    return "one dataset" if len(datasets) == 1 else f"{len(datasets)} datasets"


def _tally(values: list[str]) -> str:
    """The one value, or each with the number of datasets that have it."""
    counts = Counter(values)
    return values[0] if len(counts) == 1 else listed(f"{value} (on {count})" for value, count in counts.most_common())


# From each dataset's scores to what holds across datasets.


def findings_of(chosen: list[ChosenDataset], scored: list[DatasetScores], tested: Pairs, suite: str | None) -> Findings:
    """Holm's correction is over the pairs `tested`."""
    methods = [attempt.method.name for attempt in chosen[0].attempts]
    tables = numbered([one.dataset.table_key or one.dataset.id for one in chosen])
    both = list(zip(chosen, scored, strict=True))
    # A row a method, and a column a dataset.
    gains = np.array([[one.metric.gain(score, of.scores[-1]) for score in of.scores] for one, of in both]).T
    scales = np.array([gain_scale(one.metric, of.scores[-1]) for one, of in both])
    pairs = _pairs(methods, tested, gains, [of.differences for of in scored], scales, tables)
    mean_ranks = mean_ranks_of(gains.round(GAIN_DECIMALS))
    datasets = [_dataset(one, of, table) for (one, of), table in zip(both, tables.tolist(), strict=True)]
    return Findings(
        version=__version__,
        suite=suite,
        protocol=datasets[0].protocol,
        datasets=datasets,
        methods=methods,
        scores=[of.scores for of in scored],
        attempts=[[_attempt(attempt) for attempt in one.attempts] for one in chosen],
        pairs=pairs,
        mean_ranks=mean_ranks.tolist(),
        groups=_groups(methods, mean_ranks, pairs),
        notes=_notes_on(datasets) + _warnings(chosen),
    )


def _pairs(
    methods: list[str],
    tested: Pairs,
    gains: Floats,
    differences: list[list[DatasetDifference]],
    scales: Floats,
    tables: Ints,
) -> list[MethodPair]:
    first, second = np.array(tested).T
    leads, by_pair = (gains[first] - gains[second]).round(GAIN_DECIMALS), list(zip(*differences, strict=True))
    p_values, balance = signed_rank_test(leads)
    p_holm = holm(p_values)
    verdicts = signed_rank_verdicts(p_holm, balance)
    means = _corrected([_mean(lead, tests, scales, tables) for lead, tests in zip(leads, by_pair, strict=True)])
    return [
        MethodPair(
            a=methods[a],
            b=methods[b],
            wins=int((leads[index] > 0).sum()),
            ties=int((leads[index] == 0).sum()),
            losses=int((leads[index] < 0).sum()),
            p_value=p_values[index],
            p_holm=p_holm[index],
            verdict=verdicts[index],
            on_these_datasets=means[index],
            by_dataset=list(by_pair[index]),
        )
        for index, (a, b) in enumerate(tested)
    ]


def _mean(leads: Floats, tests: tuple[DatasetDifference, ...], scales: Floats, tables: Ints) -> MeanGain | None:
    errors, degrees = np.array([(test.standard_error, test.degrees_of_freedom) for test in tests], np.float64).T
    return mean_gain(leads, errors * scales, degrees, tables) if np.isfinite(errors * scales).all() else None


def _corrected(means: list[MeanGain | None]) -> list[MeanDifference | None]:
    p_holm = holm(np.array([mean.p_value if mean else 1.0 for mean in means])).tolist()
    return [
        None
        if mean is None
        else MeanDifference(
            gain=mean.value,
            interval=mean.interval,
            standard_error=mean.standard_error,
            degrees_of_freedom=mean.degrees_of_freedom,
            p_value=mean.p_value,
            p_holm=corrected,
            verdict=mean.verdict(corrected),
        )
        for mean, corrected in zip(means, p_holm, strict=True)
    ]


def _groups(methods: list[str], mean_ranks: Floats, pairs: list[MethodPair]) -> list[list[str]]:
    best_first = [methods[index] for index in np.argsort(mean_ranks, kind="stable")]
    differing = {frozenset((pair.a, pair.b)) for pair in pairs if pair.p_holm < ALPHA}
    differs = np.array([[frozenset((a, b)) in differing for b in best_first] for a in best_first])
    return [best_first[run] for run in runs_without_a_difference(differs)]


def _dataset(chosen: ChosenDataset, scored: DatasetScores, table: int) -> ReportDataset:
    dataset = chosen.dataset
    return ReportDataset(
        id=dataset.id,
        name=dataset.name,
        sha256=None if chosen.is_sealed else dataset.sha256,
        task=dataset.task,
        rows=dataset.rows,
        n_features=dataset.n_features,
        metric=chosen.metric.name,
        declared_metric=dataset.metric,
        protocol=dataset.protocol,
        folds=dataset.folds,
        repeats=dataset.repeats,
        seed=dataset.seed,
        validation=_validation(dataset),
        test=scored.test,
        table=table,
        sealed=chosen.is_sealed,
        credit=", ".join(filter(None, (dataset.source, dataset.licence))) or None,
    )


def _validation(dataset: Dataset) -> str:
    reading = dataset.reading
    if reading.folding == "time":
        return f"forward chaining over {dataset.folds + 1} blocks of time"
    repeats = f"{dataset.repeats} × " if dataset.repeats > 1 else ""
    design = "train/test split" if dataset.folds == 1 else f"{dataset.folds}-fold cross-validation"
    details = ["given with the data" if reading.folding == "given" else f"seed {dataset.seed}"]
    details += ["groups kept together"] * reading.dependence.grouped + ["sealed test set"] * bool(dataset.seal)
    return ", ".join([repeats + design, *details])


def _attempt(attempt: Submission) -> ReportAttempt:
    return ReportAttempt(
        submission_id=attempt.id,
        evidence=attempt.evidence,
        created_at=attempt.created_at,
        attempts=attempt.attempts,
        parameters=attempt.parameters,
        seed=attempt.seed,
        commit=attempt.commit,
        source=attempt.source,
        flags=attempt.flags,
        warnings=attempt.comparison.warnings if attempt.comparison else [],
    )


def _notes_on(datasets: list[ReportDataset]) -> list[str]:
    notes = []
    if len(datasets) < MIN_DATASETS:
        notes.append("With fewer than six datasets, no test of datasets like these can reach 5%.")
    if len({dataset.table for dataset in datasets}) < len(datasets):
        notes.append(
            "Some of these datasets are copies of one table. The mean gain counts it once, but the mean ranks and "
            "Wilcoxon's test count every copy, and so overstate the evidence."
        )
    if len(metrics := dict.fromkeys(dataset.metric for dataset in datasets)) > 1:
        units = "; ".join(gain_unit(METRICS[name]) for name in metrics)
        notes.append(f"The tests across datasets pool gains of different units: {units}.")
    if any(dataset.metric != dataset.declared_metric for dataset in datasets):
        notes.append(
            f"{METRICS[datasets[0].metric].title} is not the metric that every dataset declared at its upload."
        )
    if any(dataset.sealed for dataset in datasets):
        notes.append("A sealed dataset's figures are its final board's, which tests each method against k-NN alone.")
    return notes


def _warnings(chosen: list[ChosenDataset]) -> list[str]:
    """An attempt's warnings are about its dataset's declared metric, so they do not hold for another."""
    warned = [
        one.dataset.name
        for one in chosen
        if one.metric.name == one.dataset.metric
        and any(attempt.comparison and attempt.comparison.warnings for attempt in one.attempts)
    ]
    return [f"On {listed(warned)}, the service warns that a verdict may mislead."] if warned else []
