"""Rewrites Weka's CSV of predictions into the columns that other tools use.

Weka writes a label as `2:oak`, after its position among the classes. The label is in `predicted`, and `prediction` is
that label's probability. With `-distribution`, one unnamed column for each class follows `distribution`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beatknn.ingest.cells.labels import look_up
from beatknn.ingest.cells.numbers import NumberReader
from beatknn.ingest.raw import Cells, RawTable, as_text

_NUMBERED_LABEL = r"^(?P<position>\d{1,4}):'?(?P<label>.*?)'?$"


def is_from_weka(raw: RawTable) -> bool:
    return {"actual", "predicted", "error"} <= set(raw.names or ()) and "inst#" in (raw.names or ())


def rewrite(raw: RawTable, classes: tuple[str, ...]) -> None:
    names = raw.names or []
    label_at: dict[int, str] = {}
    for name in ("actual", "predicted"):
        cells = raw.text(names.index(name))
        for found in pc.extract_regex(pc.unique(cells), _NUMBERED_LABEL).drop_null().to_pylist():
            if found["label"] != "?":
                label_at[int(found["position"]) - 1] = found["label"]
        raw.columns[names.index(name)] = pc.replace_substring_regex(cells, _NUMBERED_LABEL, r"\2")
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


def _binary_confidence(raw: RawTable, probabilities: Cells, classes: tuple[str, ...]) -> tuple[str, Cells]:
    """With two classes, the probability of the predicted one tells both."""
    values = NumberReader(raw, markers=None).read(probabilities).values
    is_first = look_up(raw.text((raw.names or []).index("predicted")), classes) == 0
    return f"prob.{classes[0]}", as_text(pa.array(np.where(is_first, values, 1 - values)))
