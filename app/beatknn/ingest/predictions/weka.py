"""Rewrites Weka's predictions into the columns that other tools use.

Weka writes a label as `2:oak`, after its position among the classes. The label is in `predicted`, and `prediction` is
that label's probability. With `-distribution`, one unnamed column for each class follows `distribution`.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.cells.numbers import NumberReader
from beatknn.ingest.raw import Cells, RawTable, as_cells, as_text, joined

_NUMBERED_LABEL = re.compile(r"(\d{1,4}):'?(.*?)'?")


def is_from_weka(raw: RawTable) -> bool:
    return {"inst#", "actual", "predicted", "error"} <= set(raw.names or ())


def rewrite(raw: RawTable, classes: tuple[str, ...]) -> None:
    names = raw.names or []
    label_at: dict[int, str] = {}
    for name in ("actual", "predicted"):
        encoded = joined(raw.text(names.index(name))).dictionary_encode()
        labels = encoded.dictionary.to_pylist()
        for code, match in enumerate(map(_NUMBERED_LABEL.fullmatch, labels)):
            if match:
                labels[code] = _in_full(match[2], classes)
                label_at |= {} if match[2] == "?" else {int(match[1]) - 1: labels[code]}
        raw.columns[names.index(name)] = as_cells(labels).take(encoded.indices)
    if "prediction" in names:
        at = names.index("prediction")
        names[at] = "probability of the predicted class"
        if len(classes) == 2:
            names[at], raw.columns[at] = _binary_confidence(raw, raw.text(at), classes)
    if "distribution" in names:
        first = names.index("distribution")
        width = next((count for count, name in enumerate(names[first + 1 :], 1) if name), len(names) - first)
        unseen = [label for label in classes if label not in label_at.values()]
        for position in range(width):
            label = label_at.get(position, unseen[0] if len(unseen) == 1 else f"number {position + 1}")
            names[first + position] = f"prob.{label}"
            raw.columns[first + position] = pc.utf8_ltrim(raw.text(first + position), "*")


def _in_full(label: str, classes: tuple[str, ...]) -> str:
    """Weka's plain text cuts a long label short."""
    longer = [full for full in classes if full.startswith(label)]
    return longer[0] if len(longer) == 1 and len(label) > 5 else label


def _binary_confidence(raw: RawTable, probabilities: Cells, classes: tuple[str, ...]) -> tuple[str, Cells]:
    """With two classes, the probability of the predicted one tells both."""
    values = NumberReader(raw, markers=None).read(probabilities).values
    is_first = look_up(raw.text((raw.names or []).index("predicted")), classes) == 0
    return f"prob.{classes[0]}", as_text(pa.array(np.where(is_first, values, 1 - values)))
