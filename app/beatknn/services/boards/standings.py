"""Methods across datasets: their ratings, mean ranks, and verdicts against k-NN."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Row, Select, bindparam, select
from sqlalchemy.orm import Session

from beatknn.compare.ratings import BASELINE_RATING, rate
from beatknn.compare.results import (
    GAIN_DECIMALS,
    NORMAL_HALF_WIDTH,
    RankedMethod,
    UnrankedMethod,
    gain_scale,
    mean_gain,
    rank_methods,
    signed_rank_test,
    signed_rank_verdicts,
)
from beatknn.metrics import METRICS
from beatknn.problem import Bools, Floats, Ints, Verdict
from beatknn.services.access import Viewer, built_once
from beatknn.services.boards.leaderboards import DatasetChoice
from beatknn.services.boards.methods import BASELINE
from beatknn.services.context import Service
from beatknn.services.schemas.leaderboards import Standing, Standings, StandingsQuery
from beatknn.store.tables import Dataset, Method, Run, Submission

# Every method's latest result on a choice of datasets, as arrays. Two queries read them, however many they are.


def numbered(keys: Sequence[object]) -> Ints:
    """Equal keys get equal numbers, from 0 in the order of their first appearance."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


@dataclass(frozen=True, eq=False)
class BoardDatasets:
    """The chosen datasets of one protocol that have their baseline."""

    rows: Sequence[Row[*tuple[Any, ...]]]
    protocol: int | None
    by_protocol: dict[int, int]

    @cached_property
    def ids(self) -> list[str]:
        return [row.id for row in self.rows]

    @cached_property
    def tables(self) -> Ints:
        """Copies of a table have the same number."""
        return numbered([row.table_key or row.id for row in self.rows])

    @property
    def n_tables(self) -> int:
        return int(self.tables.max(initial=-1)) + 1

    def by_table(self, values: Floats) -> Floats:
        """From a column a dataset to a column a table: the mean over its copies, NaN left out."""
        if self.n_tables == len(self.rows):
            return values.round(GAIN_DECIMALS)
        order = np.argsort(self.tables, kind="stable")
        starts, values = np.searchsorted(self.tables[order], np.arange(self.n_tables)), values[:, order]
        sums, counts = (np.add.reduceat(part, starts, axis=1) for part in (np.nan_to_num(values), ~np.isnan(values)))
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan).round(GAIN_DECIMALS)


@built_once
def _tuned(choice: DatasetChoice) -> Select[*tuple[Any, ...]]:
    columns = Dataset.id, Dataset.name, Dataset.owner_id, Dataset.metric, Dataset.table_key, Dataset.seal
    tuned = select(*columns, Run.protocol, Run.score).join(Run, Run.id == Dataset.baseline_id)
    # A sealed dataset has no verdicts until it closes.
    tuned = tuned.where(choice.condition, Run.score.is_not(None), Dataset.seal.is_distinct_from("open"))
    return tuned.order_by(Dataset.created_at, Dataset.id)


def board_datasets(session: Session, choice: DatasetChoice, among: Collection[str] | None = None) -> BoardDatasets:
    """With no protocol chosen, the one that most datasets have: a single new upload must not replace the board.

    With `among`, only the datasets with those ids count.
    """
    tuned = session.connection().execute(_tuned(replace(choice, protocol=None))).all()
    rows = [row for row in tuned if among is None or row.id in among]
    counts = Counter(row.protocol for row in rows)
    protocol = choice.protocol or max(counts, key=lambda number: (counts[number], number), default=None)
    return BoardDatasets([row for row in rows if row.protocol == protocol], protocol, dict(sorted(counts.items())))


@built_once
def _judged(choice: DatasetChoice, protocol: int | None) -> Select[*tuple[Any, ...]]:
    figures = Submission.gain, Submission.half_width, Submission.flagged, Submission.verdict
    return select(Submission.method_id, Submission.dataset_id, *figures).where(
        Submission.standing,
        Submission.dataset_id.in_(select(Dataset.id).where(choice.condition)),
        Submission.verdict.is_not(None),
        Submission.protocol == protocol,
    )


@dataclass(frozen=True, eq=False)
class JudgedResults:
    """Each array has a value for each result that has a verdict."""

    method_ids: list[str]
    """Sorted, which settles ties the same way on every database."""
    method: Ints
    dataset: Ints
    gain: Floats
    half_width: Floats
    """Of the difference's interval, in the metric's units. NaN if there was no test."""
    flagged: Floats
    better: Floats
    worse: Floats

    def gains_by_method(self) -> list[dict[int, float]]:
        gains: list[dict[int, float]] = [{} for _ in self.method_ids]
        for method, dataset, gain in zip(self.method.tolist(), self.dataset.tolist(), self.gain.tolist(), strict=True):
            gains[method][dataset] = gain
        return gains

    def matrix(self, values: Floats, methods: Sequence[int], n_datasets: int) -> Floats:
        """A row for each of `methods` and a column a dataset, with NaN where there is no result."""
        row_of = np.full(len(self.method_ids), len(methods))
        row_of[list(methods)] = np.arange(len(methods))
        matrix = np.full((len(methods) + 1, n_datasets), np.nan)
        matrix[row_of[self.method], self.dataset] = values
        return matrix[:-1]


def judged_results(session: Session, choice: DatasetChoice, datasets: BoardDatasets) -> JudgedResults:
    column_of = {dataset_id: column for column, dataset_id in enumerate(datasets.ids)}
    # Plain tuples are much quicker to take apart than rows. A dataset may have been tuned since `datasets` was read.
    found = map(tuple, session.connection().execute(_judged(choice, datasets.protocol)).all())
    rows = [row for row in found if row[1] in column_of]
    method_ids, dataset_ids, gains, half_widths, flagged, verdicts = zip(*rows, strict=True) if rows else [()] * 6
    index_of = {method_id: index for index, method_id in enumerate(sorted(set(method_ids)))}
    return JudgedResults(
        method_ids=list(index_of),
        method=np.array([index_of[method_id] for method_id in method_ids], np.int64),
        dataset=np.array([column_of[dataset_id] for dataset_id in dataset_ids], np.int64),
        gain=np.array(gains, np.float64),
        half_width=np.array(half_widths, np.float64),
        flagged=np.array(flagged, np.float64),
        better=np.array([verdict == "better" for verdict in verdicts], np.float64),
        worse=np.array([verdict == "worse" for verdict in verdicts], np.float64),
    )


# Methods across datasets: their ratings, mean ranks, and verdicts against k-NN.

_MOST_UNRANKED = 200
_LEAST_COVERAGE_FOR_A_PLACE = 0.5 - 1e-9
_BASELINE_INDEX = -1
_METHODS = select(Method.id, Method.name, Method.owner_id).where(Method.id.in_(bindparam("ids")))

Fields = dict[str, Any]


def standings(service: Service, viewer: Viewer, query: StandingsQuery, *, with_groups: bool = True) -> Standings:
    """A caller that draws no diagram saves time by leaving out its groups."""
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        datasets = board_datasets(session, choice)
        results = judged_results(session, choice, datasets)
    gains = dict(enumerate(results.gains_by_method()))
    ranking = rank_methods(gains, range(len(datasets.ids)), _BASELINE_INDEX, with_groups=with_groups)
    listed: list[RankedMethod[int] | UnrankedMethod[int]] = [*ranking.ranked, *ranking.unranked[:_MOST_UNRANKED]]
    shown = sorted(entry.method for entry in listed if entry.method != _BASELINE_INDEX)
    with service.db.read() as session:
        found = {row.id: row for row in session.execute(_METHODS, {"ids": [results.method_ids[m] for m in shown]})}
    methods = [found[results.method_ids[index]] for index in shown]

    fields = {_BASELINE_INDEX: _baseline_fields(datasets)}
    figures = _figures(datasets, results, shown, [method.owner_id for method in methods]) if shown else []
    for index, method, own in zip(shown, methods, figures, strict=True):
        evidence = "scored" if method.owner_id else "server"
        fields[index] = {
            "method": method.name,
            "method_id": method.id,
            "evidence": evidence,
            "is_baseline": False,
        } | own
    _give_places(list(fields.values()))
    lines = [Standing(**{"datasets": ranking.datasets} | vars(entry) | fields[entry.method]) for entry in listed]
    return Standings(
        suite=query.suite,
        datasets=ranking.datasets,
        tables=datasets.n_tables,
        protocol=datasets.protocol,
        datasets_by_protocol=datasets.by_protocol,
        entries=lines[: len(ranking.ranked)],
        unranked=lines[len(ranking.ranked) :],
        unranked_total=len(ranking.unranked),
        diagram=[fields[index]["method"] for index in ranking.diagram],
        groups=[[fields[index]["method"] for index in group] for group in ranking.groups],
        notes=ranking.notes + _notes(datasets),
    )


def _baseline_fields(datasets: BoardDatasets) -> Fields:
    return {
        "method": BASELINE,
        "method_id": None,
        "evidence": "server",
        "is_baseline": True,
        "rating": BASELINE_RATING,
        "rating_interval": (BASELINE_RATING, BASELINE_RATING),
        "has_place": True,
        "tables": datasets.n_tables,
        "mean_gains": {},
        **dict.fromkeys(("better", "worse", "flagged", "sealed"), 0),
        **dict.fromkeys(("on_these_datasets", "on_datasets_like_these")),
    }


def _figures(
    datasets: BoardDatasets, results: JudgedResults, shown: list[int], owners: list[str | None]
) -> list[Fields]:
    """The fields of `Standing` that the mean ranks do not give, for each of the methods `shown`."""
    gains, half_widths, flagged, better, worse = (
        results.matrix(values, shown, len(datasets.ids))
        for values in (results.gain, results.half_width, results.flagged, results.better, results.worse)
    )
    scales = np.array([gain_scale(METRICS[row.metric], row.score) for row in datasets.rows])
    table_gains, table_errors = datasets.by_table(gains), datasets.by_table(half_widths * scales / NORMAL_HALF_WIDTH)
    weights = _table_weights(datasets, gains, owners)
    ratings = rate(table_gains, weights)
    columns: Fields = {
        "rating": ratings.rating,
        "rating_interval": zip(ratings.low, ratings.high, strict=True),
        "has_place": (datasets.by_table(flagged) == 0) @ weights / weights.sum() >= _LEAST_COVERAGE_FOR_A_PLACE,
        "tables": np.count_nonzero(~np.isnan(table_gains), axis=1).tolist(),
        "better": np.nansum(better, axis=1).tolist(),
        "worse": np.nansum(worse, axis=1).tolist(),
        "flagged": np.nansum(flagged, axis=1).tolist(),
        "sealed": np.count_nonzero(~np.isnan(gains) & _sealed_from(datasets, owners), axis=1).tolist(),
        "mean_gains": _mean_gains(datasets, gains),
        "on_these_datasets": map(_verdict_of_the_mean, table_gains, table_errors),
        # The test leaves zeros out, and so the missing tables too.
        "on_datasets_like_these": signed_rank_verdicts(*signed_rank_test(np.nan_to_num(table_gains))),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _table_weights(datasets: BoardDatasets, gains: Floats, owners: list[str | None]) -> Floats:
    """A table weighs 1. But if nobody else has entered any of an account's n tables, they weigh √n in all, so that
    filling the site with tables that suit one's own method is of little use. A table is its first uploader's."""
    first_copies = np.unique(datasets.tables, return_index=True)[1]
    uploaders = np.array([row.owner_id for row in datasets.rows])[first_copies]
    entrants = np.array([owner or "" for owner in owners])[:, None]
    by_another = ~np.isnan(datasets.by_table(gains)) & (entrants != "") & (entrants != uploaders)
    trusted, counts = set(uploaders[by_another.any(axis=0)]), Counter(uploaders)
    return np.array([1.0 if uploader in trusted else counts[uploader] ** -0.5 for uploader in uploaders])


def _sealed_from(datasets: BoardDatasets, owners: list[str | None]) -> Bools:
    """For each method and dataset, whether the test targets were hidden from the method's owner."""
    keepers = np.array([row.owner_id if row.seal else "" for row in datasets.rows])
    entrants = np.array([owner or "" for owner in owners])[:, None]
    return np.asarray((keepers != "") & (entrants != "") & (entrants != keepers))


def _mean_gains(datasets: BoardDatasets, gains: Floats) -> list[dict[str, float]]:
    metrics = np.array([row.metric for row in datasets.rows])
    means: list[dict[str, float]] = [{} for _ in gains]
    for name in METRICS:
        of_metric = gains[:, metrics == name]
        counts = np.count_nonzero(~np.isnan(of_metric), axis=1)
        for method in np.flatnonzero(counts):
            means[method][name] = float(np.nansum(of_metric[method]) / counts[method])
    return means


def _verdict_of_the_mean(gains: Floats, errors: Floats) -> Verdict:
    tested = ~np.isnan(errors)
    return mean_gain(gains[tested], errors[tested]).verdict() if tested.any() else "inconclusive"


def _give_places(methods: list[Fields]) -> None:
    """Equal ratings share a place."""
    ascending = np.sort([-method["rating"] for method in methods if method["has_place"]])
    for method in methods:
        method["place"] = int(ascending.searchsorted(-method["rating"])) + 1 if method.pop("has_place") else None


def _notes(datasets: BoardDatasets) -> list[str]:
    notes = []
    if copies := len(datasets.ids) - datasets.n_tables:
        notes.append(
            f"Copies of another dataset's table: {copies:,}. Ratings count a table once; mean ranks count every copy."
        )
    if others := sum(datasets.by_protocol.values()) - len(datasets.ids):
        notes.append(
            f"This board is protocol {datasets.protocol}'s. Datasets of another protocol, here {others:,}, have "
            "another baseline, and a board of their own."
        )
    return notes
