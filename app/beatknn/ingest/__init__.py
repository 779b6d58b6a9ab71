"""Reads users' files: datasets, rows to predict and prediction files.

1. `formats` turns the bytes of any format into a `RawTable`, which is columns of text. For delimited text and
   workbooks, `layout` finds the table among titles, headers and footers.
2. `datasets`, `rows` and `predictions` give those columns a meaning, with the help of `cells`.

For a bad file, every function here raises `InputError` or `TooLargeError`, and nothing else.
"""

from beatknn.ingest.datasets import FirstRows, preview, read_dataset, warm_up
from beatknn.ingest.datasets.file import named_columns
from beatknn.ingest.predictions import (
    PredictionFile,
    check_predictions_will_fit,
    read_prediction_file,
    read_predictions,
)
from beatknn.ingest.predictions.tools import TOOLS, lines_for
from beatknn.ingest.raw import Limits, ReadOptions
from beatknn.ingest.rows import read_rows

__all__ = [
    "TOOLS",
    "FirstRows",
    "Limits",
    "PredictionFile",
    "ReadOptions",
    "check_predictions_will_fit",
    "lines_for",
    "named_columns",
    "preview",
    "read_dataset",
    "read_prediction_file",
    "read_predictions",
    "read_rows",
    "warm_up",
]
