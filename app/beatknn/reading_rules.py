"""The rules by which both files and DataFrames are read: which spellings are one category, and what the task is."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

import numpy as np

from beatknn.errors import InputError
from beatknn.problem import Floats, Ints, Task

# A leading zero marks a code, and 01 is not 1. In 1,000 the comma may not be a decimal mark.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{0,30}|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,3})?")
# C4.5's files end a row with a full stop, which a comment after a bar may follow.
ROW_ENDING = r"\. ?\|.*$"
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), "false"),
}


def narrow(text: str) -> str:
    """The text with the full-width letters and digits of East Asian keyboards as ordinary ones."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def number_key(label: str) -> str:
    """A key that is equal for 1, 1.0 and +1."""
    if not _NUMBER.fullmatch(label):
        return label
    numerator, denominator = Decimal(label.replace(",", ".")).as_integer_ratio()
    return f"\0{numerator}/{denominator}"


def spacing_key(label: str) -> str:
    """A key that is equal for spellings that differ only in spacing, the letters' width or the writing of a number."""
    return number_key(" ".join(narrow(label).split()))


def loose_key(label: str) -> str:
    """A key that is equal for spellings that differ only in case, spaces or the writing of a number."""
    key = spacing_key(label)
    return key.casefold().replace(" ", "") if re.search(r"[^\W\d]", key) else key


def without_ending(label: str) -> str:
    """The label without C4.5's ending: `>50K.` and `>50K.|12` are `>50K`."""
    return re.sub(rf"{ROW_ENDING}|\.$", "", label).strip() or label


def truth_of(label: str) -> str | None:
    """Gives "true" for `True`, `yes`, `1` and their like, "false" for their opposites, and None for any other label."""
    return _TRUTHS.get(label.strip().casefold())


def find_levels(texts: Sequence[str], levels: Sequence[str], *further_keys: Callable[[str], str]) -> Ints:
    """Each text's position in `levels`, or -1. Another spelling counts if it fits one level only."""
    found = np.full(len(texts), -1)
    keys: tuple[Callable[[str], str], ...] = (
        str,
        spacing_key,
        lambda label: spacing_key(without_ending(label)),
        lambda label: loose_key(without_ending(label)),
        *further_keys,
    )
    for key in keys:
        unknown = np.flatnonzero(found < 0)
        if not len(unknown):
            break
        code_of: dict[str, int] = {}
        for code, level in enumerate(map(key, levels)):
            code_of[level] = -1 if level in code_of else code
        found[unknown] = [code_of.get(key(texts[at]), -1) for at in unknown.tolist()]
    return found


def code_new_values(texts: Sequence[str], name: str, levels: Sequence[str], markers: Collection[str]) -> Ints:
    """The codes of a nominal feature's values in rows to predict.

    A code is a position in `levels`. The next code means missing, and the one after it a value that training lacked.
    """
    # Spreadsheets and pandas drop a code's leading zeros, and each tool has its own spelling of true and false.
    keys = [lambda label: number_key(re.sub(r"^0+(?=[0-9])", "", label))]
    if all(map(truth_of, levels)):
        keys.append(lambda label: truth_of(label) or label)
    codes, known = find_levels(texts, levels, *keys), set(levels)
    missing = np.array([text in markers and text not in known for text in texts], bool)
    unseen = (codes < 0) & ~missing
    none_fits = unseen.any() and (unseen | missing).all()
    were_words = len(levels) > 0 and not any(re.search("[0-9]", level) for level in levels)
    if none_fits and were_words and all(_NUMBER.fullmatch(texts[at]) for at in np.flatnonzero(unseen).tolist()):
        raise InputError(
            f"Column '{name}' has numbers, such as '{texts[unseen.argmax()]}', where the training rows had words, "
            f"such as '{levels[0][:40]}'. Spell its values as they were in training."
        )
    return np.where(missing, len(levels), np.where(unseen, len(levels) + 1, codes))


# Whether a target that is written in numbers holds classes or a quantity, when the user has not said.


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
