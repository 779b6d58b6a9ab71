"""Shared by the ingest tests: a table back as plain values, and short ways to read one."""

import math
from pathlib import Path

import pytest

from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset
from tests.ingest.writers import delimited

N = 40
SIZES = [round(1.5 + row * 37 % 41 / 8, 3) for row in range(N)]
CLASSES = ["yes", "no"] * (N // 2)


def table_with(target=CLASSES, delimiter=",", **columns):
    columns = {**columns, "size": SIZES, "outcome": target}
    return delimited(list(columns), list(zip(*columns.values(), strict=True)), delimiter)


def cycled(*values):
    return [values[row // 2 % len(values)] for row in range(N)]


def awkward(name):
    """One of the small invented files that are each awkward in one way."""
    return (Path(__file__).with_name("awkward") / name).read_bytes()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def read(content, test_file=None, splits=None, **options):
    return read_dataset(
        as_bytes(content), ReadOptions(**options), test_file=as_bytes(test_file), splits=as_bytes(splits)
    )


def refusal(content, **options):
    with pytest.raises(InputError) as caught:
        read(content, **options)
    return str(caught.value)


def names(table):
    return [feature.name for feature in table.features]


def notes(table):
    return " ".join(table.notes)


def plain_rows(table):
    """Numbers, texts and None, the target last."""

    def cell(feature, value):
        if feature.kind == "nominal":
            return (*feature.levels, None)[int(value)]
        return None if math.isnan(value) else value

    return [
        [*map(cell, table.features, row), table.classes[int(y)] if table.classes else y]
        for row, y in zip(table.problem.X.tolist(), table.problem.y.tolist(), strict=True)
    ]


def column(table, name):
    return [row[names(table).index(name)] for row in plain_rows(table)]
