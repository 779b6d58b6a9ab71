"""One table saved in many ways, and real files as their users have them."""

import csv
import json
from pathlib import Path

import pytest

from tests.ingest.tables import names, plain_rows, read, refusal
from tests.shared_data import SHARED, needs_shared

FORMS = Path(__file__).with_name("forms")
EXPECTED = json.loads((FORMS / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_form(name):
    content, expected = (FORMS / name).read_bytes(), EXPECTED[name]
    if "refused" in expected:
        line = next(at for at, text in enumerate(content.splitlines(), 1) if text.count(b",") != 5)
        assert f"Line {line} has" in refusal(content)
        return
    table = read(content)
    assert plain_rows(table) == expected["rows"]
    header = expected["header"] or [f"column_{at + 1}" for at in range(len(expected["rows"][0]))]
    assert [*names(table), table.target] == header
    assert table.row_ids.tolist() == list(range(len(expected["rows"])))


@needs_shared
def test_real_files():
    folder = SHARED / "inputs" / "real"
    for case in json.loads((folder / "expected.json").read_text()):
        options = {option: str(value) for option, value in case["form"].items()}
        table = read((folder / case["file"]).read_bytes(), **options)
        dropped = [name if isinstance(name, str) else f"column_{name}" for name in case["dropped"]]
        assert (
            table.problem.task,
            table.problem.X.shape,
            table.classes and len(table.classes),
            [column.name for column in table.dropped],
        ) == (case["task"], (case["rows"], case["features"]), case["classes"], dropped), case["file"]


@needs_shared
def test_sample_id_that_repeats_is_left_out():
    table = read((SHARED / "inputs/real/breast-cancer-wisconsin.data").read_bytes())
    assert [(column.name, column.reason) for column in table.dropped] == [("column_1", "identifier")]


@needs_shared
def test_clean_datasets_lose_nothing():
    for sources in (SHARED / "datasets").glob("*/SOURCES.tsv"):
        for case in csv.DictReader(sources.read_text().splitlines(), delimiter="\t"):
            table = read((sources.parent / case["file"]).read_bytes())
            found = {
                "rows": table.problem.n_rows,
                "features": table.problem.n_features,
                "classes": table.problem.n_classes or "regression",
                "target": table.target,
                "text_features": table.problem.nominal.sum(),
                "missing_cells": sum(feature.missing for feature in table.features),
            }
            assert {key: str(value) for key, value in found.items()} == {key: case[key] for key in found}
            assert not table.dropped
