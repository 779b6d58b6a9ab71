"""A report's figures: each dataset is scored from the stored predictions, and then the table of results is tested."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import numpy as np

from beatknn import __version__
from beatknn.compare.fairness import uses_confidences
from beatknn.compare.paired import compare
from beatknn.compare.results import (
    MANY_DEGREES,
    Difference,
    Pair,
    Results,
    datasets_needed,
    deviation,
    gain_scale,
    holm,
    numbered,
    over_seeds,
    verdict_over_seeds,
)
from beatknn.compare.scores import pooled_score
from beatknn.errors import InputError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS, Metric, MetricName
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.boards.leaderboards import mean_time
from beatknn.services.context import Service
from beatknn.services.datasets import reading_of
from beatknn.services.reports import paragraph
from beatknn.services.reports.choosing import Choice, ChosenDataset, is_skipped
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents import (
    DatasetDifference,
    Findings,
    MeanDifference,
    MethodPair,
    ProperScores,
    ReportAttempt,
    ReportDataset,
)
from beatknn.store.tables import Submission

PROPER_SCORE = METRICS["brier"]
"""Not log loss, which a single confidence of 0 can dominate."""

Seeds = list[Predictions]

# One dataset.


@dataclass(frozen=True)
class _Tests:
    pairs: list[Pair]
    name: str
    """Of the dataset's protocol's test."""
    one_method: bool
    """Whether a comparison's two sides are commits of one method."""


@dataclass(frozen=True)
class Scores:
    """The chosen methods on one dataset, by one metric."""

    by_seed: list[list[float]]
    """For each method. Empty if it was skipped, or lacks the confidences that the metric needs."""
    differences: list[DatasetDifference | None]
    """For each pair. None if one of the two has no score."""
    test: str | None = None

    @property
    def means(self) -> list[float | None]:
        return [fmean(scores) if scores else None for scores in self.by_seed]


@dataclass(frozen=True)
class ScoredDataset:
    main: Scores
    proper: Scores | None = None
    arrays: bytes | None = None
    """An .npz file of the targets, the folds and the predictions."""


def score_dataset(
    service: Service, chosen: ChosenDataset, pairs: list[Pair], *, with_proper: bool = False, with_arrays: bool = False
) -> ScoredDataset:
    if not chosen.kind.shares_rows:
        return ScoredDataset(_from_the_final_board(chosen, pairs))
    dataset, metric = chosen.dataset, chosen.metric
    data = stored.load_data(service, dataset.id).without_features()
    is_proper = metric.needs_confidences and metric.relative
    with_proper = with_proper and metric.task == PROPER_SCORE.task and not is_proper
    confidences = with_proper or uses_confidences(data.problem, data.folds, metric)

    def load(attempt: Submission) -> Predictions:
        loaded = stored.load_predictions(service, dataset.id, attempt.id, confidences=confidences)
        if metric.needs_confidences and loaded.confidences is None:
            raise InputError(
                f"`metric`: {metric.label} needs confidences, and {attempt.method.name} gave none on {dataset.name}."
            )
        return loaded

    entries = [[load(attempt) for attempt in entry if not is_skipped(attempt)] for entry in chosen.entries]
    size, test = 2 * len(pairs) * max(map(len, entries)) * data.folds.fold_of.nbytes, PROTOCOLS[dataset.protocol].test
    tests = _Tests(pairs, test, one_method=chosen.entries[0][0].method_id == chosen.entries[1][0].method_id)
    return service.offloader.run(size, _score, data, entries, tests, metric.name, with_proper, with_arrays)


def _score(
    data: LoadedDataset, entries: list[Seeds], tests: _Tests, metric: MetricName, with_proper: bool, with_arrays: bool
) -> ScoredDataset:
    confident = [seeds if all(one.confidences is not None for one in seeds) else [] for seeds in entries]
    with_proper = with_proper and any(confident[:-1]) and bool(confident[-1])
    return ScoredDataset(
        _from_predictions(data, entries, tests, METRICS[metric]),
        _from_predictions(data, confident, tests, PROPER_SCORE) if with_proper else None,
        _npz(data, entries, with_proper or METRICS[metric].needs_confidences) if with_arrays else None,
    )


def _from_predictions(data: LoadedDataset, entries: list[Seeds], asked: _Tests, metric: Metric) -> Scores:
    by_seed = [[pooled_score(data.problem, data.folds, one, metric.name) for one in seeds] for seeds in entries]
    names_of_the_test = []

    def difference(a: int, b: int) -> DatasetDifference:
        """Each seed of the method with more is tested against a seed of the other."""
        if a > b:  # tuned k-NN is always tested as the second, as it is on the board
            return difference(b, a).reversed()
        matched = islice(zip(cycle(entries[a]), cycle(entries[b])), max(len(entries[a]), len(entries[b])))
        against_knn = b == len(entries) - 1
        tests = [
            compare(data.problem, data.folds, *two, metric.name, test=asked.name, against_knn=against_knn)
            for two in matched
        ]
        names_of_the_test.append(tests[0].test)
        if len(tests) == 1:
            return DatasetDifference.model_validate(tests[0])
        mean = metric.difference(fmean(by_seed[a]), fmean(by_seed[b]))
        errors, degrees = np.array(
            [(one.standard_error, one.degrees_of_freedom or MANY_DEGREES) for one in tests], float
        ).T
        found = over_seeds(mean, errors, degrees, by_seed[a], by_seed[b], one_method=asked.one_method)
        figures = ("interval", "standard_error", "degrees_of_freedom", "p_value")
        return DatasetDifference(
            difference=mean,
            verdict=verdict_over_seeds(found, tests[0].margin, [one.verdict for one in tests]),
            **{name: getattr(found, name, None) for name in figures},
        )

    differences = [difference(a, b) if entries[a] and entries[b] else None for a, b in asked.pairs]
    return Scores(by_seed, differences, names_of_the_test[-1] if names_of_the_test else None)


def _from_the_final_board(chosen: ChosenDataset, pairs: list[Pair]) -> Scores:
    """Without a dataset's rows, a report knows only what its board shows. So only pairs with tuned k-NN have a test."""
    attempts = [entry[0] for entry in chosen.entries]
    by_seed = [[] if attempt.score is None else [attempt.score] for attempt in attempts]

    def difference(a: int, b: int) -> DatasetDifference:
        if a > b:
            return difference(b, a).reversed()
        untested, attempt = (
            DatasetDifference(difference=chosen.metric.difference(*by_seed[a], *by_seed[b])),
            attempts[a],
        )
        if b < len(attempts) - 1 or attempt.comparison is None:
            return untested
        return DatasetDifference(
            difference=untested.difference,
            interval=attempt.comparison.interval,
            standard_error=attempt.standard_error,
            degrees_of_freedom=attempt.degrees_of_freedom,
            p_value=attempt.comparison.p_value,
            verdict=attempt.verdict or "inconclusive",
        )

    return Scores(by_seed, [difference(a, b) if by_seed[a] and by_seed[b] else None for a, b in pairs])


def estimate_of(test: DatasetDifference | None) -> Difference | None:
    """None if the dataset has no test of the pair."""
    if test is None or test.standard_error is None:
        return None
    return Difference(test.difference, test.standard_error, test.degrees_of_freedom or MANY_DEGREES)


def _npz(data: LoadedDataset, entries: list[Seeds], with_confidences: bool) -> bytes:
    """recompute.py describes the keys."""
    arrays: dict[str, Any] = {
        "row_id": data.table.row_ids,
        "target": data.problem.y,
        "fold": data.folds.fold_of,
        "group": data.problem.groups,
        "classes": data.table.classes,
        "positive": data.problem.positive_class,
    }
    for column, seeds in enumerate(entries):
        for number, one in enumerate(seeds):
            name = f"{column}_{number}" if number else str(column)
            arrays |= {
                f"prediction_{name}": one.values,
                f"confidence_{name}": one.confidences if with_confidences else None,
            }
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **{key: value for key, value in arrays.items() if value is not None})
    return file.getvalue()


# Across datasets.


def findings_of(service: Service, choice: Choice, scored: list[ScoredDataset]) -> Findings:
    chosen, methods, main = choice.datasets, choice.methods, [one.main for one in scored]
    tables = numbered([one.dataset.table_key or one.dataset.id for one in chosen]).tolist()
    results, pairs = _test(choice, [one.metric for one in chosen], main)
    ranks = results.mean_ranks
    p_values = {(methods.index(pair.a), methods.index(pair.b)): pair.p_holm for pair in pairs}
    groups = results.groups(sorted(ranks, key=ranks.__getitem__), p_values)
    entries = [one.entries for one in chosen]
    found = Findings(
        version=__version__,
        suite=choice.suite,
        protocol=chosen[0].dataset.protocol,
        datasets=list(map(partial(_dataset, service), chosen, main, tables)),
        methods=methods,
        control=choice.control,
        tuning=[paragraph.tuning_of(column) for column in zip(*entries, strict=True)],
        scores=[one.means for one in main],
        seeds=[[len(scores) or None for scores in one.by_seed] for one in main],
        deviations=[list(map(deviation, one.by_seed)) for one in main],
        fit_seconds=[[mean_time([one.fit_seconds for one in entry]) for entry in row] for row in entries],
        predict_seconds=[[mean_time([one.predict_seconds for one in entry]) for entry in row] for row in entries],
        attempts=[list(map(_attempt, row)) for row in entries],
        pairs=pairs,
        datasets_needed=datasets_needed(max(len(pairs), 1)),
        mean_ranks=[ranks.get(column) for column in range(len(methods))],
        groups=[[methods[column] for column in group] for group in groups],
        copies_count_once=True,
        proper=_proper_scores(choice, [one.proper for one in scored]),
        notes=[],
    )
    return found.model_copy(update={"notes": paragraph.notes_on(found, chosen)})


def _test(choice: Choice, metrics: Sequence[Metric], scored: Sequence[Scores]) -> tuple[Results, list[MethodPair]]:
    """The table of results, and the pairs that share a dataset. Holm's correction is over those pairs."""
    gains, scales = np.full((len(scored), len(choice.methods)), np.nan), []
    for of_dataset, metric, scores in zip(gains, metrics, (one.means for one in scored), strict=True):
        baseline = scores[-1] or 0.0
        of_dataset[:] = [np.nan if score is None else metric.gain(score, baseline) for score in scores]
        scales.append(gain_scale(metric, baseline))
    results = Results(gains, numbered([one.dataset.table_key or one.dataset.id for one in choice.datasets]))
    by_pair = zip(choice.pairs, zip(*(one.differences for one in scored), strict=True), strict=True)
    by_dataset = {pair: tests for pair, tests in by_pair if any(tests)}

    errors, degrees = np.full((2, len(scored), len(by_dataset)), np.nan)
    for column, tests in enumerate(by_dataset.values()):
        for row, estimate in enumerate(map(estimate_of, tests)):
            if estimate:
                errors[row, column] = estimate.standard_error * scales[row]
                degrees[row, column] = estimate.degrees_of_freedom
    found = results.test(list(by_dataset), errors, degrees)
    # A mean that left out a dataset with no test would not be the mean "on these datasets".
    means = [
        result.on_these_datasets if np.isfinite(of_pair).sum() == sum(map(bool, tests)) else None
        for result, of_pair, tests in zip(found, errors.T, by_dataset.values(), strict=True)
    ]
    of_ranks = holm(np.array([result.p_value for result in found])).tolist()
    of_means = holm(np.array([mean.p_value if mean else 1.0 for mean in means])).tolist()
    return results, [
        MethodPair(
            a=choice.methods[a],
            b=choice.methods[b],
            **{name: getattr(found[at], name) for name in ("wins", "ties", "losses", "p_value")},
            p_holm=of_ranks[at],
            verdict=found[at].on_datasets_like_these(of_ranks[at]),
            on_these_datasets=_corrected(means[at], of_means[at]),
            by_dataset=list(tests),
        )
        for at, ((a, b), tests) in enumerate(by_dataset.items())
    ]


def _corrected(mean: Difference | None, p_holm: float) -> MeanDifference | None:
    if mean is None:
        return None
    figures = {name: getattr(mean, name) for name in ("interval", "standard_error", "degrees_of_freedom", "p_value")}
    return MeanDifference(gain=mean.value, p_holm=p_holm, verdict=mean.verdict(p_holm), **figures)


def _proper_scores(choice: Choice, scored: list[Scores | None]) -> ProperScores | None:
    if not any(scored):
        return None
    rows = [one or Scores([[] for _ in choice.methods], [None] * len(choice.pairs)) for one in scored]
    return ProperScores(
        metric=PROPER_SCORE.name,
        scores=[one.means for one in rows],
        deviations=[list(map(deviation, one.by_seed)) for one in rows],
        pairs=_test(choice, [PROPER_SCORE] * len(rows), rows)[1],
    )


def _dataset(service: Service, chosen: ChosenDataset, scores: Scores, table: int) -> ReportDataset:
    dataset, dependence = chosen.dataset, reading_of(service, chosen.dataset).dependence
    copied = ("id", "name", "task", "rows", "n_features", "protocol", "folds", "repeats", "seed")
    return ReportDataset(
        **{name: getattr(dataset, name) for name in copied},
        sha256=dataset.sha256 if chosen.kind.shares_rows else None,
        metric=chosen.metric.name,
        declared_metric=dataset.metric,
        validation=paragraph.validation_of(chosen),
        test=scores.test,
        table=table,
        sealed=not chosen.kind.shares_rows,
        credit=", ".join(filter(None, (dataset.source, dataset.licence))) or None,
        scope=dependence.scope,
        scope_warning=dependence.warning,
    )


def _attempt(entry: list[Submission]) -> ReportAttempt:
    latest, copied = entry[0], ("evidence", "created_at", "attempts", "parameters", "seed", "commit", "source")
    return ReportAttempt(
        **{name: getattr(latest, name) for name in copied},
        submission_id=latest.id,
        other_seeds=[attempt.seed for attempt in entry[1:]],
        skipped=latest.job.error if latest.job and is_skipped(latest) else None,
        flags=list(dict.fromkeys(flag for attempt in entry for flag in attempt.flags)),
        warnings=list(dict.fromkeys(text for one in entry if one.comparison for text in one.comparison.warnings)),
    )
