"""Signs that a dataset, though read as it is written, will give a misleading score. Each becomes a note."""

import re

import numpy as np

from beatknn.ingest.datasets.file import DatasetFile
from beatknn.ingest.wording import counted
from beatknn.problem import Floats

_BLOCK_CELLS = 2**18
_NINES = re.compile(r"-?9+(\.9+)?|-?9+[78]")


def note_gap_codes(file: DatasetFile, at: int, values: Floats) -> None:
    """Notes a repeated value such as -200 or 9999 that lies far from all the others."""
    for code in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
        text = f"{code:.15g}"
        nines = _NINES.fullmatch(text) is not None and abs(code) >= 9
        # Other codes are negative, round, or one digit repeated.
        plausible = nines or re.fullmatch(r"-.*|0|\d+00|(\d)\1+|.*e\+\d+", text)
        if not plausible or (count := int((values == code).sum())) < 2:
            continue
        others = values[(values != code) & ~np.isnan(values)]
        # Two codes, such as -99 and -98 or -9999 and 9999, must not hide each other.
        if nines and abs(code) > 90:
            others = others[np.abs(np.abs(others) - abs(code)) > 2]
        if len(others) < 5:
            continue
        low, high = others.min(), others.max()
        far = max(low - code, code - high) > high - low
        only_negative = low >= 0 > code and (nines or code % 100 == 0)
        if (far or only_negative) and len(np.unique(others[:10_000])) >= 5:
            remark = f"{text} is repeated and far from all other values. If it marks a gap, list it in `missing`"
            file.notes.about(file.name(at), remark, counted(count, "row"))


def note_duplicates(file: DatasetFile, X: Floats, y: Floats) -> None:
    if duplicates := _count_duplicates(X, y):
        file.notes.add(
            f"{counted(duplicates, 'row')} {'is a duplicate' if duplicates == 1 else 'are duplicates'}: "
            "copies in different folds make any method look better."
        )


def note_samples_as_columns(file: DatasetFile, n_features: int) -> None:
    """Notes a table whose rows have names and whose columns, the target too, are numbered alike: S1, S2, …"""
    raw, guessed_target = file.raw, file.roles.note is not None and not file.raw.targets
    if not guessed_target or raw.names is None or file.options.transpose is not None or n_features < 3:
        return
    first = raw.text(0)
    numbered = all(re.search(r"[^\W\d].*\d|\d.*[^\W\d]", name) for name in raw.names[1:])
    if numbered and file.reader.read(first[:100]).words.all() and len(first.unique()) > 0.9 * len(first):
        file.notes.add(
            "The rows have names and the columns are numbered, as in a table of genes by samples. "
            "If each column is a sample, set `transpose=true`."
        )


def gives_away(values: Floats, y: Floats, classification: bool) -> bool:
    """Whether each value belongs to one class only, or the column is the target rescaled."""
    if len(y) < 12:
        return False
    # A sample settles it for almost every column.
    for step in (max(1, len(y) // 200), 1):
        x, target = values[::step], y[::step]
        if classification:
            order = np.argsort(x)
            same = x[order][1:] == x[order][:-1]
            if (same & (np.diff(target[order]) != 0)).any() or same.mean() < 0.75:
                return False
        else:
            with np.errstate(all="ignore"):
                if not abs(np.corrcoef(x, target)[0, 1]) > 0.99999:
                    return False
    return not np.isnan(values).any()


def _count_duplicates(X: Floats, y: Floats) -> int:
    """Rows equal to an earlier one, by a 64-bit hash: sorting whole rows would take a copy of the table."""
    multipliers = np.random.default_rng(0).integers(2**63, size=X.shape[1] + 1, dtype=np.uint64) * 2 + 1
    step = max(1, _BLOCK_CELLS // X.shape[1])
    hashes = []
    for start in range(0, len(X), step):
        # Adding 0 turns -0 into 0.
        bits = (np.column_stack([X[start : start + step], y[start : start + step]]) + 0.0).view(np.uint64)
        for _ in range(2):
            bits ^= bits >> np.uint64(32)
            bits *= multipliers
        hashes.append(bits.sum(axis=1))
    return int((np.diff(np.sort(np.concatenate(hashes))) == 0).sum())
