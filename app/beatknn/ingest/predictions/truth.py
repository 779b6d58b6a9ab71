"""Checks the true values that a prediction file carries. This is the only step that looks at the dataset's targets."""

import numpy as np
import pyarrow.compute as pc

from beatknn.errors import InputError
from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.predictions.columns import TRUTH_NAMES, PredictionColumns
from beatknn.ingest.raw import as_mask
from beatknn.ingest.wording import quoted
from beatknn.problem import Bools, Floats
from beatknn.table import Table

# These may as well be a copy of the predictions, or something else, so a mismatch is only a warning.
_LIKELY_NAMES = ("true", "true_label", "observed", "label", "target", "class", "y", "y_test")


def check_truth(file: PredictionColumns, table: Table, truth: Floats, predicted: Floats) -> None:
    """Refuses or warns if the file's true values are not `truth`, which is the dataset's target for each line."""
    certain = file.find(*TRUTH_NAMES)
    at = certain if certain is not None else file.find(table.target, *_LIKELY_NAMES)
    if at is None:
        return
    name, cells = quoted(file.names[at]), file.raw.text(at)
    stated = ~as_mask(pc.is_in(cells, file.reader.markers))
    if table.classes is None:
        values = file.numbers(at, table.target_unit)
    else:
        codes = look_up(cells, table.classes)
        values = np.where(codes < 0, np.nan, codes)
    if not stated.any() or (file.is_named(at, "correct") and _says_whether_right(file, at, truth == predicted)):
        return
    if np.isnan(values[stated]).mean() > 0.5:
        file.notes.append(f"{name} does not hold the dataset's target values, so the rows were not checked by it.")
        return
    margin = 0.0 if table.classes else _rounding(values, truth)
    wrong = stated & (np.abs(values - truth) > margin)
    if not wrong.any():
        return

    def example(line: int) -> str:
        own = table.classes[int(truth[line])] if table.classes else f"{truth[line]:.6g}"
        return f"{file.shown(at)(line)} for {quoted(own)}"

    if (np.abs(predicted - truth) <= margin).all():
        cause = "The predictions do equal the dataset's targets, so the two columns seem to be swapped."
    else:
        cause = "So its rows are not numbered as the dataset's are: row_id counts the rows of the uploaded file from 0."
    message = (
        f"The file's true values, in {name}, differ from the dataset's in {int(wrong.sum()):,} of {len(wrong):,} rows: "
        f"{file.examples(wrong, example)}. {cause}"
    )
    if certain is not None:
        raise InputError(message)
    file.warnings.append(message)


def _says_whether_right(file: PredictionColumns, at: int, right: Bools) -> bool:
    """OpenML's `correct` is the true value, but people also use the name for a yes or no."""
    answers = look_up(file.raw.text(at), ("0", "1", "false", "true", "no", "yes"))
    return bool(((answers >= 0) & (answers % 2 == right)).all())


def _rounding(values: Floats, truth: Floats) -> Floats:
    """How far a true value may be off, for having been printed with few digits."""
    given = values[np.isfinite(values)]
    decimals = next((digits for digits in range(7) if np.allclose(given.round(digits), given, 1e-12, 0)), 7)
    return np.asarray(min(0.51 * 10.0**-decimals, 0.2 * float(truth.std())) + 1e-4 * np.abs(truth))
