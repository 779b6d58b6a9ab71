"""Explanations as one DataFrame, for the estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from beatknn.knn.learned.explanation import Explanation
from beatknn.problem import Ints


def explanation_frame(explanations: Sequence[Explanation], outputs: Ints, classes: NDArray[Any] | None) -> pd.DataFrame:
    """One line a term. `outputs` is, for each row, the class whose probability is explained; 0 in regression."""
    lines: list[tuple[Any, ...]] = []
    for row, (each, output) in enumerate(zip(explanations, outputs, strict=True)):
        labels = each.labels if classes is None else classes[each.labels.astype(np.int64)]
        columns = (each.neighbours, each.distances, each.weights, labels, each.adjustments[:, output])
        lines += [(row, "neighbour", *cells) for cells in zip(*columns, each.contributions[:, output], strict=True)]
        lines.append((row, "prior", None, None, each.prior_weight, None, None, each.prior_weight * each.prior[output]))
        if classes is not None or each.calibration[output]:
            lines.append((row, "calibration", None, None, None, None, None, each.calibration[output]))
    types = {"row": int, "term": str, "neighbour": "Int64", "distance": float, "weight": float}
    types |= {"label": float if classes is None else object, "adjustment": float, "contribution": float}
    return pd.DataFrame(lines, columns=list(types), dtype=object).astype(types)
