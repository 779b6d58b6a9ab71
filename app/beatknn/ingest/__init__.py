"""Bytes in, table out: one reader a format, then one typing step for all.

`formats` turns a file into columns of text. `dataset`, `rows` and `predictions` give them meaning.
Every function here raises `InputError` or `TooLargeError` for a bad file, and nothing else.
"""

from beatknn.ingest.dataset import Preview, preview, read_dataset, warm_up
from beatknn.ingest.options import Limits, ReadOptions
from beatknn.ingest.predictions import read_predictions
from beatknn.ingest.rows import read_rows

__all__ = [
    "Limits",
    "Preview",
    "ReadOptions",
    "preview",
    "read_dataset",
    "read_predictions",
    "read_rows",
    "warm_up",
]
