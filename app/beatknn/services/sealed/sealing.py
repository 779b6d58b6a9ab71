"""What an upload with `sealed=true` stores in place of the whole table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from beatknn.compare.cautions import imbalance_note
from beatknn.errors import InputError
from beatknn.knn.protocols import protocol_numbered
from beatknn.metrics import METRICS
from beatknn.services import stored
from beatknn.services.schemas.datasets import UploadOptions
from beatknn.services.sealed import seals
from beatknn.services.sealed.splitting import split_off_targets
from beatknn.services.sealed.targets import SealedTargets
from beatknn.services.stored import LoadedDataset
from beatknn.store.documents.datasets import StoredReading, StoredSealing

_RULES = {"closes_at", "attempts_per_day", "public_share"}
_FEWEST_TRAINING_UNITS = 4


@dataclass(frozen=True)
class SealedUpload:
    data: LoadedDataset
    targets: SealedTargets
    columns: dict[str, Any]
    """These replace the dataset's columns that would tell of the test targets."""


def seal(whole: LoadedDataset, reading: StoredReading, sha256: str, options: UploadOptions) -> SealedUpload | None:
    """None unless the options ask for it."""
    if not options.sealed:
        if rules := options.model_dump(include=_RULES, exclude_defaults=True):
            raise InputError(f"`{next(iter(rules))}` is for a sealed test set. Set `sealed=true`, or leave it out.")
        return None
    seals.check_closing_time(options.closes_at)
    split = split_off_targets(whole, options.public_share)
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
    imbalance = imbalance_note(problem, METRICS[whole.metric], split.training.classes or ())
    shown = stored.table_reading(replace(split.training, notes=()), [imbalance, note] if imbalance else [note])
    sealing = StoredSealing(
        public_rows=int(split.targets.public.sum()),
        private_rows=int((~split.targets.public).sum()),
        training_folds=folds.n_folds,
        sha256=sha256,
        notes=(*reading.notes, *split.notes),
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
    return SealedUpload(
        replace(whole, table=split.training, folds=folds, sealed=split.test_rows), split.targets, columns
    )
