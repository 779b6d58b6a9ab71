"""Only the registry knows the metrics by name."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

from beatknn.metrics import METRICS
from beatknn.services.reports import recompute

SOURCE = Path(__file__).parents[2] / "app" / "beatknn"


def names_in(node):
    return {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)} & set(METRICS)


def test_no_code_branches_on_a_metrics_name():
    found = []
    # A report's script stands alone, so it has scorers of its own.
    for path in (path for path in SOURCE.rglob("*.py") if path.name != "recompute.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Compare):
                # A subscript such as summary["accuracy"] reads a figure, and decides nothing by the name.
                sides = [
                    side
                    for side in (node.left, *node.comparators)
                    if isinstance(side, ast.Constant | ast.Tuple | ast.List | ast.Set)
                ]
                branches = any(map(names_in, sides)) and getattr(node.left, "attr", "") != "loss"
            elif isinstance(node, ast.Dict):
                branches = len(set().union(*map(names_in, filter(None, node.keys)))) > 1
            else:
                branches = isinstance(node, ast.MatchValue) and names_in(node)
            if branches:
                found.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert not found, " ".join(found)


def test_no_template_branches_on_a_metrics_name():
    name = f"""["']({"|".join(METRICS)})["']"""
    pattern = re.compile(rf"(==|!=| in) *[(\[]?{name}|{name} *(==|!=|:)")
    assert [path.name for path in SOURCE.rglob("*.html") if pattern.search(path.read_text("utf-8"))] == []


def test_a_reports_script_has_its_own_formulas_and_falls_back_on_the_registry(monkeypatch):
    random = np.random.default_rng(0)
    columns = (*random.integers(3, size=(2, 30)).astype(float), random.dirichlet(np.ones(3), 30), None)
    own = {name: recompute.formula_of(name) for name in recompute.SCORES | recompute.ERRORS}
    monkeypatch.setattr(recompute, "SCORES", {})
    monkeypatch.setattr(recompute, "ERRORS", {})
    for name, (formula, is_error) in own.items():
        taken, taken_is_error = recompute.formula_of(name)
        assert taken(*columns) == pytest.approx(formula(*columns))
        assert is_error == taken_is_error != METRICS[name].higher_is_better
