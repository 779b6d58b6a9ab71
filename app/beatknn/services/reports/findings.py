"""From each dataset's scores to what holds across datasets."""

import numpy as np

from beatknn import __version__
from beatknn.compare.across import MeanGain, gain_scale, gain_unit, mean_gain
from beatknn.compare.ranks import GAIN_DECIMALS, MIN_DATASETS, mean_ranks_of, runs_without_a_difference
from beatknn.compare.significance import ALPHA
from beatknn.compare.wilcoxon import holm, signed_rank_test, signed_rank_verdicts
from beatknn.metrics import METRICS
from beatknn.problem import Floats, Ints
from beatknn.services.leaderboards.results import numbered
from beatknn.services.reports.choosing import ChosenDataset
from beatknn.services.reports.scoring import DatasetScores, Pairs
from beatknn.services.reports.wording import listed
from beatknn.store.documents.reports import (
    DatasetDifference,
    Findings,
    MeanDifference,
    MethodPair,
    ReportAttempt,
    ReportDataset,
)
from beatknn.store.tables import Dataset, Submission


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
    details += ["groups kept together"] * reading.grouped + ["sealed test set"] * bool(dataset.seal)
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
