"""Every method's latest result on a choice of datasets, as arrays. Two queries read them, however many they are."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Row, Select, select
from sqlalchemy.orm import Session

from beatknn.compare.ranks import GAIN_DECIMALS
from beatknn.problem import Floats, Ints
from beatknn.services.leaderboards.leaderboards import DatasetChoice
from beatknn.services.statements import built_once
from beatknn.store.tables import Dataset, Run, Submission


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
