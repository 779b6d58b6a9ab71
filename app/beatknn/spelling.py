"""When two spellings are one category. Files and DataFrames are both read by these rules."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

import numpy as np

from beatknn.errors import InputError
from beatknn.problem import Ints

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
