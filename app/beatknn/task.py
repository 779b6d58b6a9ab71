"""Whether a target that is written in numbers holds classes or a quantity, when the user has not said."""

import numpy as np

from beatknn.problem import Floats, Ints, Task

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
    if len(values) > (10 if named_class else 5) and _thins_out(counts, from_zero=values[0] == 0 and not named_class):
        return "regression", f"{why}, which grow rare towards the largest, as counts and amounts do"
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    # Weka calls any target `class`, so the name counts only where the numbers could be codes.
    dense = values[-1] - values[0] < 2 * len(values) and (values[0] in (0, 1) or (counts == 1).sum() < 3)
    # Dozens of neighbouring numbers that start elsewhere, with uneven rows, are ages or years rather than codes.
    is_range = len(values) > _FEW_CLASSES and values[0] not in (0, 1) and values[-1] - values[0] < 2 * len(values)
    named_class &= not is_range or counts.min() >= 0.5 * counts.mean()
    if (named_class and (dense or np.median(counts) >= 4)) or (consecutive and len(values) <= 5):
        like_classes = counts.mean() >= 1.5
    elif len(values) <= _FEW_CLASSES:
        like_classes = counts.mean() >= 4
    else:
        # Many classes are numbered without gaps and about equally large.
        like_classes = consecutive and counts.min() >= max(5, 0.7 * counts.mean())
    return "classification" if like_classes and len(values) <= MAX_CLASSES else "regression", why


def _thins_out(counts: Ints, *, from_zero: bool) -> bool:
    """Whether the values' rows rise to one peak and fall off into a thin tail. Class codes have no such order."""
    # Codes may be numbered from the largest class to the smallest, but hardly from the middle outwards.
    is_hill = len(counts) > 8 and counts[0] < 0.6 * counts.max()
    if counts[-1] > max(3, from_zero * 0.025 * counts.sum(), is_hill * 0.2 * counts.max()):
        return False
    if from_zero and np.median(counts[len(counts) // 2 :]) <= min(2, counts[0] / 10):
        return True
    # Zero often has a peak of its own. The other values are pooled, to even out chance.
    parts = np.array_split(counts[int(from_zero) :], min(len(counts) - 1, 8))
    rows = np.array([part.mean() for part in parts]) * len(parts[-1])
    peak = int(rows.argmax())
    sides = [(side, np.minimum.accumulate(side)) for side in (rows[peak:], rows[peak::-1])]
    has_one_peak = all((side <= lowest + 4 * np.sqrt(lowest + 1)).all() for side, lowest in sides)
    low_end, high_end = (part.mean() / counts.mean() for part in (parts[0], parts[-1]))
    return has_one_peak and bool(high_end <= 0.55 or low_end + high_end <= 1.2)
