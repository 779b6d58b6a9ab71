"""Whether a target that is written in numbers holds classes or a quantity, when the user has not said."""

import numpy as np

from beatknn.problem import Floats, Task

MAX_CLASSES = 1000
_FEW_CLASSES = 20


def numeric_task(targets: Floats, *, named_class: bool = False) -> tuple[Task, str]:
    """The task, and the reason in words that follow "The target". `named_class`: its name is `class` or the like."""
    values, counts = np.unique(targets[np.isfinite(targets)], return_counts=True)
    if len(values) <= 2:
        return "classification", f"has {len(values)} different number{'' if len(values) == 1 else 's'}"
    if not np.array_equal(values, np.rint(values)):
        return "regression", "has fractions"
    why = f"has {len(values):,} different whole numbers in {counts.sum():,} rows"
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    # Weka calls any target `class`, so the name counts only where the numbers could be codes.
    dense = values[-1] - values[0] < 2 * len(values)
    if (named_class and (dense or np.median(counts) >= 4)) or (consecutive and len(values) <= 5):
        like_classes = counts.mean() >= 1.5
    elif len(values) <= _FEW_CLASSES:
        like_classes = counts.mean() >= 4
    else:
        # Many classes are numbered without gaps and about equally large; a quantity thins out at its ends.
        like_classes = consecutive and counts.min() >= max(5, 0.7 * counts.mean())
    return "classification" if like_classes and len(values) <= MAX_CLASSES else "regression", why
