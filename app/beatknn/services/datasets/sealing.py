"""Parts an upload with `sealed=true` into what entrants get and the test targets, which only its owner may see.

The test targets go into a blob of their own. What `stored.load_data` gives is the training rows alone, with folds for
cross-validation, so runs, complexity, reduced sets and `predict` cannot tell of a test target. So that nothing scores
an entry by accident, `stored.load_predictions` refuses a sealed dataset. Only `SealedDataset` loads the targets.

What entrants get depends on no private target: not the classes, the rows' ids or order, or which rows are public.
"""

import base64
import hashlib
import secrets
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from beatknn.compare.fairness import imbalance_note
from beatknn.errors import InputError
from beatknn.ingest.raw import quoted
from beatknn.knn.order import first_seen
from beatknn.knn.protocols import protocol_numbered
from beatknn.metrics import METRICS, Metric, TestRows
from beatknn.options import UploadOptions
from beatknn.problem import Bools, Floats, Folds, Ints, Predictions, Problem
from beatknn.services import stored
from beatknn.services.context import Service
from beatknn.services.datasets.kinds import StoredUpload
from beatknn.services.stored import LoadedDataset, SealedData, UnlabelledRows
from beatknn.store import blobs
from beatknn.store.documents import StoredReading, StoredSealing
from beatknn.store.tables import TestPart, utc_now
from beatknn.table import Table
from beatknn.words import counted, listed

TARGETS_BLOB = "sealed/targets"
FEWEST_ROWS_A_PART = 2
_FEWEST_TRAINING_UNITS = 4
_PARTS: tuple[TestPart, ...] = ("public", "private")


@dataclass(frozen=True, eq=False)
class SealedTargets:
    """Each array has one value a test row, in the order of their ids."""

    y: Floats
    """NaN where the file had no target: such a row is predicted like any other, and never scored."""
    public: Bools
    file_rows: Ints
    """Each row's position among the uploaded data rows."""
    unseen_classes: tuple[str, ...]
    """Classes that no training row has. Their codes follow the training rows' classes."""

    def pack(self) -> blobs.Packed:
        unseen = np.array(self.unseen_classes, dtype=np.str_)
        return blobs.pack({"y": self.y, "public": self.public, "file_rows": self.file_rows, "unseen_classes": unseen})

    def unsealed(self, split: LoadedDataset) -> LoadedDataset:
        """`split`, which is `LoadedDataset.for_entries()`, with the true targets in its test rows."""
        y = split.problem.y.copy()
        y[split.folds.tested[0]] = self.y
        classes = split.table.classes and (*split.table.classes, *self.unseen_classes)
        problem = replace(split.problem, y=y, n_classes=len(classes or ()))
        return replace(split, table=replace(split.table, problem=problem, classes=classes))

    def dataset_of(self, part: TestPart, split: LoadedDataset) -> LoadedDataset:
        """An ordinary dataset with one split, whose test rows are the public or the private ones."""
        whole, rows = self.unsealed(split), self._rows_of(part, len(split.problem.y))
        table = replace(whole.table, problem=whole.problem.take(rows), row_ids=whole.table.row_ids[rows])
        return replace(whole, table=table, folds=Folds(whole.folds.fold_of[:, rows]))

    def predictions_of(self, part: TestPart, predictions: Predictions) -> Predictions:
        """An entry's predictions for the rows of `dataset_of(part)`. An unseen class gets no confidence."""
        rows, confidences = self._rows_of(part, predictions.values.shape[1]), predictions.confidences
        if confidences is not None:
            confidences = np.pad(confidences[:, rows], ((0, 0), (0, 0), (0, len(self.unseen_classes))))
        return Predictions(predictions.values[:, rows], confidences)

    def scored(self, part: TestPart) -> Bools:
        return np.asarray((self.public == (part == "public")) & ~np.isnan(self.y))

    def _rows_of(self, part: TestPart, n_rows: int) -> Bools:
        return np.concatenate([np.ones(n_rows - len(self.y), bool), self.scored(part)])


def load_targets(service: Service, dataset_id: str) -> SealedTargets:
    """Checks no access. They are never cached with the dataset."""
    arrays = blobs.load(service.db, dataset_id, TARGETS_BLOB)
    return SealedTargets(arrays["y"], arrays["public"], arrays["file_rows"], tuple(arrays["unseen_classes"].tolist()))


def seal(whole: LoadedDataset, reading: StoredReading, sha256: str, options: UploadOptions) -> StoredUpload:
    """Takes the test targets out of the data, and out of each column of the dataset's row that would tell of them."""
    check_closing_time(options.closes_at)
    split = _split_off_targets(whole, options.public_share)
    problem = split.training.problem
    units = problem.n_rows if problem.groups is None else len(np.unique(problem.groups))
    if units < _FEWEST_TRAINING_UNITS:
        unit = "rows" if problem.groups is None else "groups"
        raise InputError(
            f"Too few training {unit} to seal: there are {units}, and {_FEWEST_TRAINING_UNITS} are needed."
        )
    folds, _ = protocol_numbered(options.protocol).make_folds(
        problem, folds=min(options.folds, units), seed=options.seed
    )
    note = (
        f"The test rows are sealed. They follow the training rows, from row_id {problem.n_rows}, in another order than "
        "the file's. The classes' sizes, the runs and the complexity are those of the training rows."
    )
    imbalance = imbalance_note(
        problem, METRICS[whole.metric], split.training.classes or (), is_default=not options.metric
    )
    shown = stored.table_reading(replace(split.training, notes=()), [imbalance, note] if imbalance else [note])
    sealing = StoredSealing(
        public_rows=int(split.targets.public.sum()),
        private_rows=int((~split.targets.public).sum()),
        training_folds=folds.n_folds,
        sha256=sha256,
        notes=(*reading.notes, *split.notes),
        entrants=options.entrants,
        join_code=new_join_code(),
    )
    columns = {
        "n_classes": problem.n_classes or None,
        "reading": shown.model_copy(update={"folding": "given"}),
        "sha256": None,
        "seal": "open",
        "sealing": sealing,
        "closes_at": options.closes_at,
        "attempts_per_day": options.attempts_per_day,
    }
    data = SealedData(split.training, folds, whole.metric, whole.seed, whole.folds_by_rows, test_rows=split.test_rows)
    return StoredUpload(data, columns, {TARGETS_BLOB: split.targets.pack()})


def new_join_code() -> str:
    return base64.b32encode(secrets.token_bytes(15)).decode().lower()


def check_closing_time(closes_at: datetime | None) -> None:
    if closes_at is not None and closes_at <= utc_now():
        raise InputError(
            f"`closes_at` is in the past: it is now {utc_now():%Y-%m-%d %H:%M} UTC. Give a later time.",
            field="closes_at",
        )


@dataclass(frozen=True)
class _Split:
    training: Table
    test_rows: UnlabelledRows
    targets: SealedTargets
    notes: list[str]
    """For the owner alone."""


def _split_off_targets(data: LoadedDataset, public_share: float) -> _Split:
    """Rows are numbered anew, training rows first: in a file sorted by class, a row's position tells its target."""
    table, tested = data.table, data.folds.tested[0]
    problem, classes, unseen = table.problem, table.classes, tuple[str, ...]()
    if classes:
        # The reader has put the training rows' classes first.
        n_seen = int(problem.y[~tested].max()) + 1
        if problem.positive is not None and problem.positive >= n_seen:
            raise InputError(f"No training row has the `positive` class, {quoted(classes[problem.positive])}.")
        classes, unseen = classes[:n_seen], classes[n_seen:]
    assert table.unlabelled is not None
    in_file_order = replace(problem.take(tested), y=np.where(table.unlabelled, np.nan, problem.y)[tested])
    public = _public_rows(in_file_order, public_share, data.seed)
    order = _order_by_features(in_file_order, public)
    test, n_training = in_file_order.take(order), int((~tested).sum())
    targets = SealedTargets(test.y, public[order], table.row_ids[tested][order], unseen)

    # `take` would settle the positive class by the class sizes of all rows.
    trained = replace(problem.take(~tested), n_classes=len(classes or ()), positive=problem.positive)
    _check_parts(targets, METRICS[data.metric], trained.positive_class)
    training = replace(
        table, problem=trained, row_ids=np.arange(n_training), classes=classes, given_folds=None, unlabelled=None
    )
    return _Split(training, UnlabelledRows(test.X, test.groups), targets, _notes(targets))


def _public_rows(test: Problem, share: float, seed: int) -> Bools:
    """A random share of the rows or, if there are groups, of the groups. It is not stratified: that would tell."""
    units = np.arange(test.n_rows) if test.groups is None else first_seen(test.groups)
    n_units = int(units.max()) + 1
    return np.asarray(np.random.default_rng(seed).permutation(n_units)[units] < round(share * n_units))


def _order_by_features(test: Problem, public: Bools) -> Ints:
    """An order that says nothing of the file's. A shuffle by `seed` would, as anyone could undo it."""
    keys = np.array([hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in test.X + 0.0])
    # Equal rows are shuffled, seeded with what only the owner knows.
    secret = hashlib.sha256(keys.tobytes() + test.y[public].tobytes()).digest()
    shuffled = np.random.default_rng(int.from_bytes(secret)).permutation(test.n_rows)
    return np.asarray(shuffled[np.argsort(keys[shuffled], kind="stable")])


def _check_parts(targets: SealedTargets, metric: Metric, positive: int | None) -> None:
    """Scoring an entry must never fail for a reason that lies in the targets, since its message would tell."""
    cure = "Send more test rows with targets, or change `public_share` or `seed`."
    for part in _PARTS:
        y = targets.y[targets.scored(part)]
        if len(y) < FEWEST_ROWS_A_PART:
            raise InputError(
                f"Too few test rows to seal: the {part} part would have {counted(len(y), 'row')} with a target, "
                f"and needs at least {FEWEST_ROWS_A_PART}. {cure}"
            )
        if metric.needs_confidences and not metric.effective_rows(TestRows(y, y, positive=positive)):
            raise InputError(f"The {part} test rows lack a class that {metric.label} needs. {cure}")


def _notes(targets: SealedTargets) -> list[str]:
    notes = []
    if targets.unseen_classes:
        notes.append(
            "Only test rows have these classes, so entrants are not told of them and cannot get those rows right: "
            f"{listed(map(quoted, targets.unseen_classes))}."
        )
    if missing := int(np.isnan(targets.y).sum()):
        notes.append(f"{counted(missing, 'test row')} without a target: predicted like the others, and never scored.")
    return notes
