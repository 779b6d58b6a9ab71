"""Limits count after unpacking and densifying, and refuse before the memory is spent."""

import gzip
import io
import tracemalloc

import openpyxl
import pytest

from beatknn.errors import TooLargeError
from beatknn.ingest import Limits, read_dataset
from tests.ingest.writers import FORMS, zipped

NAMES = ["a", "b", "c", "y"]
ROWS = [[row + 0.5, row % 7 + 0.5, row % 3 + 0.5, row % 5 + 0.5] for row in range(30)]


@pytest.mark.parametrize("form", FORMS)
def test_each_limit_holds_to_the_row_and_the_column(form):
    content, exact = FORMS[form](NAMES, ROWS), {"max_rows": 30, "max_columns": 4, "max_cells": 120}
    assert read_dataset(content, limits=Limits(**exact)).problem.n_rows == 30
    for limit, size in exact.items():
        with pytest.raises(TooLargeError, match=f"{size - 1} {limit.removeprefix('max_')}"):
            read_dataset(content, limits=Limits(**{limit: size - 1}))


def far_apart_cells():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file)
    return file.getvalue()


SPARSE_HEADER = b"@relation r\n" + b"".join(b"@attribute a%d numeric\n" % at for at in range(5000))


@pytest.mark.parametrize(
    "make",
    [
        lambda: gzip.compress(b"1,2\n" * 10**7, 1),
        lambda: zipped(b"1,2\n" * 10**7),
        lambda: b"1 1:1 999999999:1\n" * 10,
        lambda: b"1 9000:1\n" * 10_000,
        lambda: SPARSE_HEADER + b"@data\n" + b"{0 1}\n" * 20_000,
        far_apart_cells,
    ],
    ids=["gzip", "zip", "LIBSVM wide", "LIBSVM dense", "sparse ARFF", "xlsx"],
)
def test_a_small_file_that_would_be_huge_is_refused_in_little_memory(make):
    content = make()
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError):
            read_dataset(content, limits=Limits(max_bytes=30 * 2**20))
        assert tracemalloc.get_traced_memory()[1] < 15 * 2**20
    finally:
        tracemalloc.stop()
