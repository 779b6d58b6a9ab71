"""Shared by the ingest tests: a table back as plain values, and short ways to read one."""

import math

import pytest

from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset


def read(content, **options):
    return read_dataset(content.encode() if isinstance(content, str) else content, ReadOptions(**options))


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
