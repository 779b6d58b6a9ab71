"""The leaderboard across datasets: each method's rating, mean rank and verdicts, and where it beats tuned k-NN.

Its table of results is filled from the stored verdicts, by a few queries however many there are. A report fills the
same table from the predictions; see `compare.results`.
"""

import hashlib
import pickle
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from sqlalchemy import ColumnElement, Integer, Row, Select, bindparam, func, select, tuple_
from sqlalchemy.orm import Session

from beatknn.compare.ratings import BASELINE_RATING, in_order_of, rate
from beatknn.compare.results import (
    GAIN_DECIMALS,
    PairResult,
    Results,
    by_table,
    datasets_needed,
    gain_scale,
    holm,
    numbered,
    over_seeds,
    verdict_over_seeds,
)
from beatknn.complexity import MEASURES, rank_datasets
from beatknn.metrics import METRICS
from beatknn.problem import Bools, Floats, Ints, Task
from beatknn.services.access import Viewer, built_once, page_of, visible
from beatknn.services.boards.leaderboards import entry_of, latest_attempts, with_all_seeds
from beatknn.services.boards.methods import BASELINE, find_method, get_method, says_skipped, told_apart
from beatknn.services.context import Service
from beatknn.services.datasets import HAS_VERDICTS
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.runs import complexity
from beatknn.services.schemas import Page, Paging
from beatknn.services.schemas.boards import (
    ComplexityBand,
    Entry,
    LackedDataset,
    MeasureQuery,
    MeasureRanking,
    MethodResults,
    RankedDataset,
    Standing,
    Standings,
    StandingsQuery,
)
from beatknn.store.tables import Account, Complexity, Dataset, Job, Method, Run, Submission

MOST_IN_THE_DIAGRAM = 25
_MOST_UNRANKED = 200
_LEAST_COVERAGE_FOR_A_PLACE = 0.5 - 1e-9

Rows = Sequence[Row[*tuple[Any, ...]]]
Fields = dict[str, Any]

# Which datasets count.


@dataclass(frozen=True)
class DatasetChoice:
    viewer: Viewer
    suite_id: str | None = None
    task: Task | None = None
    protocol: int | None = None

    @classmethod
    def of(cls, session: Session, viewer: Viewer, query: StandingsQuery) -> "DatasetChoice":
        suite_id = id_of_suite(session, viewer, query.suite) if query.suite else None
        return cls(viewer, suite_id, query.task, query.protocol)

    @property
    def condition(self) -> ColumnElement[bool]:
        chosen = visible(self.viewer)
        if self.suite_id:
            chosen &= in_suite(self.suite_id)
        if self.protocol:
            chosen &= Dataset.protocol == self.protocol
        return chosen & (Dataset.task == self.task) if self.task else chosen


@dataclass(frozen=True, eq=False)
class BoardDatasets:
    """The chosen datasets of one protocol that have their baseline."""

    rows: Rows
    protocol: int | None
    by_protocol: dict[int, int]

    @cached_property
    def ids(self) -> list[str]:
        return [row.id for row in self.rows]

    @cached_property
    def tables(self) -> Ints:
        return numbered([row.table_key or row.id for row in self.rows])


@built_once
def _tuned(choice: DatasetChoice) -> Select[*tuple[Any, ...]]:
    columns = Dataset.id, Dataset.name, Dataset.owner_id, Dataset.metric, Dataset.table_key
    tuned = select(*columns, Run.protocol, Run.score).join(Run, Run.id == Dataset.baseline_id)
    return tuned.where(choice.condition, Run.score.is_not(None), HAS_VERDICTS).order_by(Dataset.created_at, Dataset.id)


def board_datasets(session: Session, choice: DatasetChoice, among: Collection[str] | None = None) -> BoardDatasets:
    """With no protocol chosen, the one that most datasets have: a single new upload must not replace the board.

    With `among`, only the datasets with those ids count.
    """
    tuned = session.connection().execute(_tuned(replace(choice, protocol=None))).all()
    rows = [row for row in tuned if among is None or row.id in among]
    counts = Counter(row.protocol for row in rows)
    protocol = choice.protocol or max(counts, key=lambda number: (counts[number], number), default=None)
    return BoardDatasets([row for row in rows if row.protocol == protocol], protocol, dict(sorted(counts.items())))


# The entries on those datasets.


@dataclass(frozen=True, eq=False)
class _Entries:
    """Each array has a value for each entry that has a verdict."""

    datasets: BoardDatasets
    method_ids: list[str]
    """Sorted, which settles ties the same way on every database."""
    method: Ints
    dataset: Ints
    gain: Floats
    error: Floats
    """The gain's standard error. NaN if there was no test."""
    degrees: Floats
    verdict: np.ndarray[Any, Any]
    flagged: Bools
    evidence: np.ndarray[Any, Any]

    def matrix(self, values: Floats | Bools, methods: Sequence[int]) -> Floats:
        """A row a dataset and a column for each of `methods`, with NaN where there is no entry."""
        column_of = np.full(len(self.method_ids), len(methods))
        column_of[list(methods)] = np.arange(len(methods))
        matrix = np.full((len(self.datasets.rows), len(methods) + 1), np.nan)
        matrix[self.dataset, column_of[self.method]] = values
        return matrix[:, :-1]


@built_once
def _judged(choice: DatasetChoice, protocol: int | None) -> Select[*tuple[Any, ...]]:
    test = Submission.gain, Submission.standard_error, Submission.degrees_of_freedom, Submission.verdict
    return select(Submission.method_id, Submission.dataset_id, *test, Submission.flagged, Submission.evidence).where(
        Submission.on_board,
        Submission.dataset_id.in_(select(Dataset.id).where(choice.condition)),
        Submission.verdict.is_not(None),
        Submission.protocol == protocol,
    )


def _read_entries(session: Session, viewer: Viewer, query: StandingsQuery) -> _Entries:
    choice = DatasetChoice.of(session, viewer, query)
    datasets = board_datasets(session, choice)
    row_of = {dataset_id: row for row, dataset_id in enumerate(datasets.ids)}
    # Plain tuples are much quicker to take apart than rows. A dataset may have been tuned since `datasets` was read.
    found = map(tuple, session.connection().execute(_judged(choice, datasets.protocol)).all())
    attempts = [attempt for attempt in found if attempt[1] in row_of]
    of_method, of_dataset, *figures, verdicts, flags, evidence = zip(*attempts, strict=True) if attempts else [()] * 8
    index_of = {method_id: index for index, method_id in enumerate(sorted(set(of_method)))}
    method = np.array([index_of[method_id] for method_id in of_method], np.int64)
    dataset = np.array([row_of[dataset_id] for dataset_id in of_dataset], np.int64)
    gain, error, degrees = np.array(figures, np.float64)
    error *= np.array([gain_scale(METRICS[row.metric], row.score) for row in datasets.rows])[dataset]
    verdict, flagged = np.array(verdicts, object), np.array(flags, bool)

    # The first attempt of an entry with several seeds takes the figures of them all.
    cell = method * len(row_of) + dataset
    order = np.argsort(cell, kind="stable")
    _, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True):
        seeds, first = order[start : start + count], order[start]
        mean = float(gain[seeds].mean())
        test = over_seeds(mean, error[seeds], degrees[seeds], gain[seeds].tolist())
        gain[first], flagged[first] = mean, flagged[seeds].any()
        error[first], degrees[first] = (test.standard_error, test.degrees_of_freedom) if test else (np.nan, np.nan)
        verdict[first] = verdict_over_seeds(test, 0.0, verdict[seeds].tolist())
    columns: list[Any] = [method, dataset, gain, error, degrees, verdict, flagged, np.array(evidence, object)]
    return _Entries(datasets, list(index_of), *(column[order[starts]] for column in columns))


# The leaderboard.

_METHODS = (
    select(Method.id, Method.name, Method.owner_id, Account.name.label("owner"))
    .outerjoin(Account, Account.id == Method.owner_id)
    .where(Method.id.in_(bindparam("ids")))
)


def standings(service: Service, viewer: Viewer, query: StandingsQuery, *, with_groups: bool = True) -> Standings:
    """A caller that draws no diagram saves time by leaving out its groups."""
    with service.db.read() as session:
        entries = _read_entries(session, viewer, query)
    return _standings(service, query, entries, with_groups)


def front_page(
    service: Service, viewer: Viewer, query: StandingsQuery, paging: Paging
) -> tuple[Standings, Page[Entry]]:
    """The standings, and a page of the entries whose verdict is better: the largest gain first, flagged ones last."""
    with service.db.read() as session:
        entries = _read_entries(session, viewer, query)
        order = np.lexsort((-entries.gain, entries.flagged))
        better = order[entries.verdict[order] == "better"]
        keys = [
            (entries.datasets.ids[entries.dataset[at]], entries.method_ids[entries.method[at]])
            for at in better[paging.offset : paging.offset + paging.limit]
        ]
        listed = tuple_(Submission.dataset_id, Submission.method_id).in_(keys) & Submission.verdict.is_not(None)
        wins = [entry_of(*row) for row in session.execute(latest_attempts(viewer).where(listed))]
        wins = sorted(with_all_seeds(session, wins), key=lambda win: keys.index((str(win.dataset_id), win.method_id)))
    return _standings(service, query, entries, with_groups=False), Page(items=wins, total=len(better))


def service_methods(service: Service, viewer: Viewer, query: StandingsQuery) -> tuple[dict[str, str], Counter[str]]:
    """By the name of each method that the service runs: what was tuned, and on how many tables it was skipped."""
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        datasets = board_datasets(session, choice)
        rows = session.execute(
            select(Method.name, Submission.dataset_id, Submission.source, Submission.score, Job.error)
            .join(Submission, Submission.method_id == Method.id)
            .outerjoin(Job, Job.id == Submission.id)
            .where(Submission.on_board, Submission.evidence == "server")
            .where(Submission.dataset_id.in_(select(Dataset.id).where(choice.condition)))
            .order_by(Method.name, Submission.created_at)
        ).all()
    table_of = dict(zip(datasets.ids, datasets.tables.tolist(), strict=True))
    rows = [row for row in rows if row.dataset_id in table_of]
    skipped = dict.fromkeys((row.name, table_of[row.dataset_id]) for row in rows if says_skipped(row.error))
    tuning = {row.name: row.source for row in rows if row.source and row.score is not None}
    return tuning, Counter(name for name, _ in skipped)


def _standings(service: Service, query: StandingsQuery, entries: _Entries, with_groups: bool) -> Standings:
    shown = _shown_methods(entries)
    with service.db.read() as session:
        found = {row.id: row for row in session.execute(_METHODS, {"ids": [entries.method_ids[m] for m in shown]})}
    shown = [index for index in shown if entries.method_ids[index] in found]  # one may have been deleted meanwhile
    return _ranked(query.suite, entries, shown, [found[entries.method_ids[index]] for index in shown], with_groups)


def _digest(suite: str | None, entries: _Entries, shown: list[int], methods: Rows, with_groups: bool) -> bytes:
    datasets = entries.datasets
    columns = [getattr(entries, field.name) for field in fields(entries) if field.name not in ("datasets", "verdict")]
    rows = [*map(tuple, datasets.rows)], [*map(tuple, methods)], " ".join(entries.verdict)
    everything = suite, datasets.protocol, datasets.by_protocol, rows, columns, shown, with_groups
    return hashlib.sha256(pickle.dumps(everything)).digest()


@cached(LRUCache(16), key=_digest, lock=Lock())
def _ranked(suite: str | None, entries: _Entries, shown: list[int], methods: Rows, with_groups: bool) -> Standings:
    """It is kept under a digest of all that was read for this viewer, so it is never stale, nor another's."""
    datasets, baseline = entries.datasets, len(shown)
    results = Results(
        np.column_stack([entries.matrix(entries.gain, shown), np.zeros(len(datasets.ids))]), datasets.tables
    )
    weights = _table_weights(datasets, results, methods)
    lines = _lines(entries, shown, methods, results, weights) if datasets.rows else []

    ranked = [column for column, line in enumerate(lines) if line.mean_rank is not None]
    ranked.sort(key=lambda at: (lines[at].mean_rank, -lines[at].rating, -lines[at].mean_gain, at != baseline))
    unranked = [line for line in lines if line.mean_rank is None]
    diagram = ranked[:MOST_IN_THE_DIAGRAM]
    if diagram and baseline not in diagram:
        diagram[-1] = baseline
    against_knn = {(column, baseline): p_value for column in diagram if (p_value := lines[column].p_value) is not None}
    groups = results.groups(diagram, against_knn) if with_groups else []
    return Standings(
        suite=suite,
        datasets=len(datasets.ids),
        tables=results.n_tables,
        protocol=datasets.protocol,
        datasets_by_protocol=datasets.by_protocol,
        entries=[lines[column] for column in ranked],
        unranked=sorted(unranked, key=lambda line: (-line.tables, -line.mean_gain)),
        unranked_total=len(entries.method_ids) - len(ranked[1:]),
        diagram=[lines[column].label for column in diagram],
        groups=[[lines[column].label for column in group] for group in groups],
        notes=_notes(datasets, results.n_tables, len(ranked), weights),
    )


def _shown_methods(entries: _Entries) -> list[int]:
    """All that have every table, and of the others those with the most."""
    tables = entries.datasets.tables
    n_tables = int(tables.max(initial=0)) + 1
    had = np.bincount(np.unique(entries.method * n_tables + tables[entries.dataset]) // n_tables)
    widest_first = np.lexsort((-np.bincount(entries.method, entries.gain), -had))
    return sorted(widest_first[: np.count_nonzero(had == n_tables) + _MOST_UNRANKED].tolist())


def _table_weights(datasets: BoardDatasets, results: Results, methods: Rows) -> Floats:
    """A table weighs 1. But if nobody else has entered any of an account's n tables, they weigh √n in all, so that
    filling the site with tables that suit one's own method is of little use. A table is its first uploader's."""
    first_copies = np.unique(datasets.tables, return_index=True)[1]
    uploaders = np.array([row.owner_id for row in datasets.rows], str)[first_copies]
    entrants = np.array([method.owner_id or "" for method in methods], str)
    by_another = ~np.isnan(results.table_gains[:, :-1]) & (entrants != "") & (entrants != uploaders[:, None])
    trusted, counts = set(uploaders[by_another.any(axis=1)]), Counter(uploaders)
    return np.array([1.0 if uploader in trusted else counts[uploader] ** -0.5 for uploader in uploaders])


def _lines(entries: _Entries, shown: list[int], methods: Rows, results: Results, weights: Floats) -> list[Standing]:
    """A line for each column of `results`, so tuned k-NN's is last."""

    def share(values: Bools) -> Floats:
        """The share of each table's copies for which it holds."""
        return by_table(entries.matrix(values, shown), results.tables)

    baseline, gains, flagged = len(shown), results.table_gains[:, :-1], share(entries.flagged)
    errors, degrees = (entries.matrix(values, shown) for values in (entries.error, entries.degrees))
    tests = results.test([(column, baseline) for column in range(baseline)], errors, degrees)
    ratings = rate(gains.T.round(GAIN_DECIMALS), weights)
    if np.ptp(weights) == 0:
        ratings = in_order_of(ratings, results.mean_ranks)
    has_place = weights @ (flagged == 0) / weights.sum() >= _LEAST_COVERAGE_FOR_A_PLACE
    counts = {
        "datasets": ~np.isnan(results.gains[:, :-1]),
        "tables": ~np.isnan(gains),
        "better": share(entries.verdict == "better") == 1,
        "worse": share(entries.verdict == "worse") == 1,
        "flagged": flagged > 0,
        "sealed": share(entries.evidence == "sealed") > 0,
    }
    sums, mean_gains = (
        {name: holds.sum(axis=0).tolist() for name, holds in counts.items()},
        _mean_gains(entries, results),
    )
    lines: list[Fields] = [
        {
            "method": method.name,
            "method_id": method.id,
            "owner": method.owner,
            "evidence": "scored" if method.owner_id else "server",
            "is_baseline": False,
            **{name: values[column] for name, values in sums.items()},
            **{name: getattr(test, name) for name in ("mean_gain", "wins", "ties", "losses")},
            "mean_gains": mean_gains[column],
            "rating": ratings.rating[column],
            "rating_interval": (ratings.low[column], ratings.high[column]),
            "on_these_datasets": test.on_these_datasets.verdict() if test.on_these_datasets else "inconclusive",
            "on_datasets_like_these": test.on_datasets_like_these(),
        }
        for column, (method, test) in enumerate(zip(methods, tests, strict=True))
    ]
    lines.append(_baseline_line(results))
    labels = told_apart([(line["method"], line["owner"]) for line in lines])
    ranks = _ranks(results, tests)
    places = _places({column: -lines[column]["rating"] for column in [*np.flatnonzero(has_place).tolist(), baseline]})
    return [
        Standing(**line, **ranks.get(column, {}), label=labels[column], place=places.get(column))
        for column, line in enumerate(lines)
    ]


def _baseline_line(results: Results) -> Fields:
    return {
        "method": BASELINE,
        "evidence": "server",
        "is_baseline": True,
        "datasets": len(results.tables),
        "mean_gains": {},
        "rating": BASELINE_RATING,
        "rating_interval": (BASELINE_RATING, BASELINE_RATING),
        **dict.fromkeys(("tables", "ties"), results.n_tables),
        **dict.fromkeys(("mean_gain", "wins", "losses", "better", "worse", "flagged", "sealed"), 0),
        **dict.fromkeys(("method_id", "owner", "on_these_datasets", "on_datasets_like_these")),
    }


def _ranks(results: Results, tests: list[PairResult]) -> dict[int, Fields]:
    """The fields that only the methods with every table have, by column."""
    mean_ranks = results.mean_ranks
    ranks: dict[int, Fields] = {
        at: {"rank": rank, "mean_rank": mean_ranks[at]} for at, rank in _places(mean_ranks).items()
    }
    tested = [column for column in mean_ranks if column < len(tests)]
    for at, p_holm in zip(tested, holm(np.array([tests[at].p_value for at in tested])).tolist(), strict=True):
        ranks[at] |= {"p_value": tests[at].p_value, "p_holm": p_holm, "verdict": tests[at].on_datasets_like_these()}
    return ranks


def _places(values: dict[int, float]) -> dict[int, int]:
    """From 1 for the smallest value. Equal values share a place."""
    listed = list(values.values())
    return dict(zip(values, (np.sort(listed).searchsorted(listed) + 1).tolist(), strict=True))


def _mean_gains(entries: _Entries, results: Results) -> list[dict[str, float]]:
    """Each method's mean gain under each metric."""
    metrics = np.array([row.metric for row in entries.datasets.rows])
    means: list[dict[str, float]] = [{} for _ in results.gains.T]
    for name in filter(set(metrics).__contains__, METRICS):
        gains = by_table(np.where((metrics == name)[:, None], results.gains, np.nan), results.tables)
        sums, counts = np.nansum(gains, axis=0), np.count_nonzero(~np.isnan(gains), axis=0)
        for column in np.flatnonzero(counts):
            means[column][name] = float(sums[column] / counts[column])
    return means


def _notes(datasets: BoardDatasets, n_tables: int, n_ranked: int, weights: Floats) -> list[str]:
    notes = []
    if 0 < n_tables < datasets_needed():
        notes.append(
            f"With fewer than six datasets (here {n_tables}) no signed-rank test can reach 5%: "
            "the ranks describe these datasets and show nothing beyond them."
        )
    if n_ranked > MOST_IN_THE_DIAGRAM:
        notes.append(f"The diagram shows {MOST_IN_THE_DIAGRAM} of the {n_ranked} ranked methods.")
    if copies := len(datasets.ids) - n_tables:
        notes.append(
            f"Copies of another dataset's table: {copies:,}. A table counts once, with the mean of its copies."
        )
    if len(set(weights)) > 1:
        notes.append(
            "Tables that only their uploader has entered weigh less in the ratings, and not in the mean ranks. So the "
            "two orders may differ."
        )
    if others := sum(datasets.by_protocol.values()) - len(datasets.ids):
        notes.append(
            f"This board is protocol {datasets.protocol}'s. Datasets of another protocol, here {others:,}, have "
            "another baseline, and a board of their own."
        )
    return notes


# One method across datasets: its result on each, and its gain by their complexity.


_MOST_LACKED = 100
_BANDS = ("The easier third", "The middle third", "The harder third")


def rank_by_measure(service: Service, viewer: Viewer, query: MeasureQuery) -> MeasureRanking:
    """Datasets from easiest to hardest by one measure, with a method's gain on each."""
    with service.db.read() as session:
        method = find_method(session, viewer, query.method) if query.method else None
        of_method = (Submission.dataset_id == Dataset.id) & (Submission.method == method) & Submission.on_board
        gain, flagged = (
            select(over_seeds).where(of_method, Submission.gain.is_not(None)).scalar_subquery()
            for over_seeds in (func.avg(Submission.gain), func.max(Submission.flagged.cast(Integer)))
        )
        measured = (
            select(Dataset.id, Dataset.name, Dataset.metric, Dataset.protocol, Complexity.measures, Run.score)
            .add_columns(gain.label("gain"), flagged.label("flagged"))
            .select_from(Dataset)
            .join(Complexity, Complexity.dataset_id == Dataset.id)
            .outerjoin(Run, Run.id == Dataset.baseline_id)
            .where(Complexity.options_key == complexity.options_key(complexity.DEFAULTS))
            .where(DatasetChoice.of(session, viewer, query).condition)
            .order_by(Dataset.created_at, Dataset.id)
        )
        rows = {row.id: row for row in session.execute(measured)}
    ranking = rank_datasets(query.measure, {row.id: row.measures for row in rows.values() if row.measures})
    measure = MEASURES[query.measure]
    return MeasureRanking(
        measure=query.measure,
        title=measure.title,
        harder=measure.harder,
        method=method.name if method and query.method == method.id else query.method,
        warning=ranking.warning,
        entries=[
            RankedDataset(
                rank=entry.rank,
                dataset_id=entry.dataset,
                name=rows[entry.dataset].name,
                value=entry.value,
                metric=rows[entry.dataset].metric,
                baseline_score=rows[entry.dataset].score,
                gain=rows[entry.dataset].gain,
                protocol=rows[entry.dataset].protocol,
                flagged=bool(rows[entry.dataset].flagged),
            )
            for entry in ranking.entries
        ],
    )


def method_results(
    service: Service, viewer: Viewer, method_id: str, query: MeasureQuery, paging: Paging
) -> MethodResults:
    """Its line of the leaderboard, its entries, the datasets that it lacks, and its wins by complexity."""
    method, board = get_method(service, viewer, method_id), standings(service, viewer, query, with_groups=False)
    own = Submission.method_id == method_id
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        latest = latest_attempts(viewer).where(own, choice.condition).order_by(Dataset.search_name, Submission.id)
        results = page_of(session, latest, paging, entry_of)
        results.items = with_all_seeds(session, results.items)
        scored = select(Submission.dataset_id).where(own, Submission.on_board, Submission.gain.is_not(None))
        entered = set(session.scalars(scored.where(Submission.protocol == board.protocol)))
        datasets = board_datasets(session, choice)
    lacked = [row for row in datasets.rows if row.id not in entered]
    ranking = rank_by_measure(
        service, viewer, query.model_copy(update={"method": method_id, "protocol": board.protocol})
    )
    is_baseline = method.owner is None and method.name == BASELINE
    return MethodResults(
        method=method,
        standing=next((one for one in board.by_rating if one.method_id == (None if is_baseline else method_id)), None),
        protocol=board.protocol,
        datasets=board.datasets,
        results=results,
        lacks=[LackedDataset(id=row.id, name=row.name) for row in lacked[:_MOST_LACKED]],
        by_complexity=_bands(ranking, dict(zip(datasets.ids, datasets.tables.tolist(), strict=True))),
    )


def _bands(ranking: MeasureRanking, table_of: dict[str, int]) -> list[ComplexityBand]:
    measured = [one for one in ranking.entries if one.dataset_id in table_of and None not in (one.value, one.gain)]
    tables = numbered([table_of[one.dataset_id] for one in measured])
    figures = by_table(np.array([(one.value, one.gain) for one in measured]), tables)
    if len(figures) < len(_BANDS):
        return []
    bands = []
    for name, part in zip(_BANDS, np.array_split(figures, len(_BANDS)), strict=True):
        values, signs = part[:, 0], np.sign(part[:, 1].round(GAIN_DECIMALS)).tolist()
        outcomes = {"wins": signs.count(1), "ties": signs.count(0), "losses": signs.count(-1)}
        bands.append(ComplexityBand(name=name, values=(values[0], values[-1]), **outcomes))
    return bands
