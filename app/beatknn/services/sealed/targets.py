"""The sealed targets: the only module that reads or writes them."""

from dataclasses import dataclass, replace

import numpy as np

from beatknn.problem import Bools, Floats, Folds, Ints, Predictions
from beatknn.services.context import Service
from beatknn.services.stored import LoadedDataset
from beatknn.store import blobs
from beatknn.store.tables import TestPart

TARGETS_BLOB = "sealed/targets"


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
