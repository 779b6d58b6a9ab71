"""Rules for the source as a whole."""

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


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def test_the_examples_in_the_python_page_run():
    failed, attempted = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False, encoding="utf-8")
    assert attempted and not failed
