"""`beatknn complexity` and `beatknn generate`."""

import csv
import json

import pytest
from click.testing import CliRunner

from beatknn.cli import main
from beatknn.complexity import flatten, generate, measure


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(run("generate", "overlap", 6, "--rows-per-class", 60, "--seed", 2).stdout)
    return path


def test_the_command_gives_what_python_gives(file):
    result = run("complexity", file, "--json", "--k", 3, "--scaling", "minmax", "--plain", "--seed", 1)
    problem = generate("overlap", 6, seed=2, rows_per_class=60)
    expected = measure(problem.X, problem.y, k=3, scaling="minmax", squared=False, seed=1).summary
    printed = json.loads(result.stdout)
    assert flatten(printed) == flatten(expected)
    assert "k-NN" in printed["explanation"][0]


def test_text_marks_what_is_sampled_and_what_does_not_apply(file):
    assert "[1] Estimated from 100 of the 120 rows" in run("complexity", file, "--sample", 100).stdout
    regression = run("complexity", file, "--target", "x1")
    assert "Target: 'x1' (regression)" in regression.stderr
    assert "[1] It compares classes" in regression.stdout


def test_the_hardness_table_keeps_row_ids_and_labels_stay_text(tmp_path):
    rows = [f"{x + 0.5},{'=low()' if x < 30 and x != 7 else 'high'}" for x in range(60)]
    (tmp_path / "in.csv").write_text("\n".join(["x,class", "1.25,?", *rows]))
    assert run("complexity", tmp_path / "in.csv", "--rows", tmp_path / "out.csv").exit_code == 0
    table = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(table) == 60
    first = [table[0][name] for name in ("row_id", "target", "neighbours_suggest", "likely_mislabelled")]
    assert first == ["8", "high", "'=low()", "true"]


def test_a_refusal_names_its_cause_and_keeps_the_file(file):
    content = file.read_bytes()
    for option, value, cause in [
        ("--rows", file, "overwritten"),
        ("--k", 0, "1 to 100"),
        ("--target", "z", "z"),
    ]:
        result = run("complexity", file, option, value)
        assert (result.exit_code, result.stdout) == (2, "")
        assert cause in result.stderr
    assert file.read_bytes() == content


def test_generate_writes_every_level_of_a_family(tmp_path):
    assert run("generate", "density", "--out", tmp_path / "new", "--rows-per-class", 5).exit_code == 0
    assert {path.stem for path in (tmp_path / "new").iterdir()} == {f"density-{s}" for s in (1.5, 2, 3, 4, 6, 10)}
    assert "Give a LEVEL" in run("generate", "density").stderr
    assert "overlap, dimension" in run("generate", "spiral", 1).stderr
