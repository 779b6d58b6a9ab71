"""Recognises a table that was uploaded before, so that it counts once across datasets."""

import hashlib

import numpy as np

from beatknn.problem import Bools, Floats


def table_key(X: Floats, nominal: Bools) -> str:
    """A digest of the features that ignores names, the order of rows and of columns, and the file's format.

    The target is left out, so the key tells nothing of a sealed one. Keys are stored: a change here needs a migration.
    """
    columns = sorted(_column_digest(X[:, index], is_nominal) for index, is_nominal in enumerate(nominal))
    return hashlib.sha256(b"".join(columns)).hexdigest()[:32]


def _column_digest(values: Floats, is_nominal: bool) -> bytes:
    if is_nominal:
        # A category's code follows its name, so only the counts are compared.
        content = np.sort(np.unique(values, return_counts=True)[1]).astype("<i8")
        return hashlib.sha256(b"nominal" + content.tobytes()).digest()
    # Single precision, since formats differ in how many digits they keep. Adding 0 makes -0 and 0 the same bytes.
    with np.errstate(over="ignore"):
        return hashlib.sha256(np.sort(values[~np.isnan(values)].astype("<f4") + 0).tobytes()).digest()
