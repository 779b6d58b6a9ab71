"""The target of a sealed test set. Its task and classes are shown to all, so the training rows alone decide them."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.datasets.file import DatasetFile, Notes
from beatknn.ingest.datasets.target import Target, read_target
from beatknn.ingest.raw import Cells
from beatknn.ingest.wording import quoted
from beatknn.problem import Bools, Floats


def read_sealed_target(file: DatasetFile, is_test: Bools) -> tuple[Target, Bools]:
    """The target, and `Table.unlabelled`: every test row is used. Classes that only test rows have come last."""
    at, columns = file.roles.target, list(file.raw.columns)
    cells = file.raw.text(at)
    columns[at] = pc.if_else(is_test, "", cells)
    training = read_target(replace(file, raw=replace(file.raw, columns=columns), notes=Notes()))
    task = "classification" if training.classes else "regression"
    if not file.options.task:
        file.notes.add(f"The task is {task}, judged by the training rows' targets; `task` overrides this.")
    whole = read_target(replace(file, options=replace(file.options, task=task)))

    y, classes = np.full(len(is_test), training.y[0]), None
    if training.classes and whole.classes:
        y[whole.used], classes = _coded_as_in_training(whole, training, cells.filter(whole.used))
    else:
        y[whole.used] = whole.y
        if not np.array_equal(y[training.used], training.y):
            raise InputError(
                f"The target {quoted(file.name(at))} is written in one way in the training rows and in another in the "
                "test rows. Write its numbers alike, or set `decimal`."
            )
    y[training.used] = training.y
    used = training.used | is_test
    return Target(used, y[used], classes, training.unit), (is_test & ~whole.used)[used]


def _coded_as_in_training(whole: Target, training: Target, cells: Cells) -> tuple[Floats, tuple[str, ...]]:
    """The class codes of the rows that `whole` uses, and their labels."""
    assert whole.classes is not None and training.classes is not None
    codes, in_both = whole.y.astype(np.int64), whole.used & training.used
    code_of = np.full(len(whole.classes), -1)
    code_of[codes[in_both[whole.used]]] = training.y[in_both[training.used]]
    unseen = np.flatnonzero(code_of < 0)
    code_of[unseen] = len(training.classes) + np.arange(len(unseen))
    spelled = look_up(cells, training.classes)
    labels = (*training.classes, *(whole.classes[code] for code in unseen))
    return np.where(spelled >= 0, spelled, code_of[codes]).astype(np.float64), labels
