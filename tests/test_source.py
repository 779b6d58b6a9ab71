"""Rules for the source as a whole."""

import ast
import doctest
import importlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {path: path.read_text("utf-8") for top in ("app", "workers") for path in sorted((ROOT / top).rglob("*.py"))}
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__")
    for path, text in SOURCES.items()
    if re.search(r"^ *>>> ", text, re.MULTILINE)
]


def test_no_class_name_means_two_things():
    homes = defaultdict(list)
    for path, text in SOURCES.items():
        for name in re.findall(r"^class (\w+)", text, re.MULTILINE):
            homes[name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def _asks_whether_sealed(node):
    names = {"seal", "sealed", "sealing", "is_sealed", "SealedData", "SealedDataset"}
    match node:
        case ast.Attribute(attr=name) | ast.Name(id=name) if name in names:
            return isinstance(node, ast.Attribute) or name[0].isupper()
        case ast.Subscript(slice=ast.Constant(name)) | ast.Call(ast.Attribute(), [ast.Constant(name), *_]):
            return name in names
    return False


def test_only_the_sealed_feature_asks_whether_a_dataset_is_sealed():
    """All else asks the dataset's kind; see services/datasets/kinds.py."""
    asking = {
        path.relative_to(ROOT).as_posix().removeprefix("app/beatknn/")
        for path, text in SOURCES.items()
        if "seal" in text.lower()
        and not path.stem.startswith("seal")
        and any(map(_asks_whether_sealed, ast.walk(ast.parse(text))))
    }
    choose_the_kind = {"services/datasets/__init__.py", "ingest/datasets/__init__.py"}
    know_the_stored_form = {"services/stored.py", "services/schemas/datasets.py", "services/reports/recompute.py"}
    assert asking == choose_the_kind | know_the_stored_form
    templates = (ROOT / "app/beatknn/web/templates").rglob("*.html")
    assert {path.parent.name for path in templates if re.search(r"dataset\.seal", path.read_text("utf-8"))} == {
        "sealed"
    }


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def test_the_examples_in_the_python_page_run():
    failed, attempted = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False, encoding="utf-8")
    assert attempted and not failed
