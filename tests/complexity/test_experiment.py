"""The generators, and the trends that Sánchez et al. report."""

from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from beatknn.complexity import catalogue, experiment, generate
from beatknn.complexity.experiment import FAMILIES, as_csv
from beatknn.errors import InputError
from beatknn.ingest import read_dataset
from beatknn.reproduce import sanchez
from beatknn.reproduce.sanchez import REAL_SETS, ranks
from tests.shared_data import SHARED, needs_shared


def series(curve, field):
    return np.array([getattr(outcome, field) for outcome in curve.values()])


def rises(curve, *fields):
    return all(np.all(np.diff(series(curve, field)) > 0) for field in fields)


def falls(curve, *fields):
    return all(np.all(np.diff(series(curve, field)) < 0) for field in fields)


@pytest.mark.parametrize(
    ("family", "level", "shape", "means", "deviations"),
    [
        ("overlap", 10, (4000, 2), [[45, 50], [55, 50]], [[6**0.5, 6]] * 2),
        ("dimension", 3, (5000, 3), [[0] * 3] * 2, [[1] * 3, [2] * 3]),
        ("density", 4, (5000, 2), [[0, 0]] * 2, [[1, 1], [4, 4]]),
    ],
)
def test_a_database_has_the_papers_distribution(family, level, shape, means, deviations):
    problem = generate(family, level)
    classes = np.array([problem.X[problem.y == label] for label in (0, 1)])
    assert problem.X.shape == shape
    np.testing.assert_allclose(classes.mean(axis=1), means, atol=0.4)
    np.testing.assert_allclose(classes.std(axis=1), deviations, rtol=0.06)


def test_the_seed_decides_and_the_file_reads_back():
    problem = generate("density", 2, seed=3, rows_per_class=50)
    assert as_csv(problem) == as_csv(generate("density", 2.0, seed=3, rows_per_class=50))
    assert as_csv(problem) != as_csv(generate("density", 2, seed=4, rows_per_class=50))
    table = read_dataset(as_csv(problem))
    np.testing.assert_array_equal(table.problem.X, problem.X)
    assert table.classes == ("1", "2")


def test_the_catalogue_has_all_55():
    entries = [(suite, name) for suite, name, _ in catalogue()]
    assert list(Counter(suite for suite, _ in entries).values()) == [11, 19, 19, 6]
    assert len({name for _, name in entries}) == 55


@pytest.mark.parametrize(("family", "level"), [("spiral", 1), ("dimension", 2.5), ("overlap", -1), ("density", np.nan)])
def test_an_impossible_database_is_refused(family, level):
    with pytest.raises(InputError, match=r"Choose one of|must be"):
        generate(family, level)


def test_less_overlap_raises_f1_and_accuracy_and_lowers_f2_n2_and_d3():
    curve = experiment.curve("overlap", (0, 4, 8, 14), trials=2)
    assert rises(curve, "F1", "D2", "nn", "best")
    assert falls(curve, "F2", "N2", "D3_1", "D3_2")
    assert curve[0].nn == pytest.approx(50, abs=3)
    assert pytest.approx(curve[4].D3_2, rel=0.1) == curve[4].D3_1


def test_dimensions_first_help_then_starve_the_outer_class():
    curve = experiment.curve("dimension", (2, 5, 9, 14, 20), trials=2)
    assert series(curve, "F1").max() < 0.002
    assert falls(curve, "F2")
    assert rises(curve, "N2", "D2", "nn_1")
    assert max(curve, key=lambda level: curve[level].nn) == 9
    assert curve[9].nn == pytest.approx(81, abs=2)
    assert curve[20].nn_2 == pytest.approx(34, abs=4)
    assert curve[9].D3_1 < 0.1 * curve[2].D3_1
    assert curve[5].D3_2 < curve[9].D3_2 < curve[14].D3_2 < curve[20].D3_2

    small = experiment.curve("dimension-small", (9, 14, 20), trials=2)
    assert all(small[level].nn < curve[level].nn and small[level].D3_star > curve[level].D3_star for level in small)


def test_a_sparser_outer_class_is_easier():
    curve = experiment.curve("density", (1.5, 3, 10), trials=2)
    assert series(curve, "F1").max() < 0.002
    assert rises(curve, "nn", "best", "D2")
    assert falls(curve, "F2", "N2", "D3_1", "D3_2")
    assert all(series(curve, "D3_2") > series(curve, "D3_1"))
    assert all(series(curve, "best_1") > series(curve, "nn_1"))
    assert (curve[1.5].nn, curve[10].nn) == pytest.approx((56, 96), abs=2)


@needs_shared
def test_the_real_sets_rank_as_in_table_2_and_come_near_table_1():
    readings = sanchez.readings({name: sanchez.load(SHARED / "datasets", each) for name, each in REAL_SETS.items()})
    published = {"Cancer": [1, 1, 2, 2, 1], "German": [3, 3, 3, 3, 3], "Phoneme": [2, 2, 1, 1, 2]}
    assert all(ranks(outcomes) == published for outcomes in readings.values())
    for name, ours in readings["70/30"].items():
        paper = readings["paper"][name]
        assert pytest.approx((paper.F1, paper.N2), abs=0.03) == (ours.F1, ours.N2)
        assert (ours.D3_star, ours.nn, ours.best) == pytest.approx((paper.D3_star, paper.nn, paper.best), abs=2)
        assert pytest.approx((paper.D3_1, paper.D3_2), rel=0.12, abs=3) == (ours.D3_1, ours.D3_2)


@pytest.fixture
def small_study(monkeypatch):
    for name, family in FAMILIES.items():
        ends = (family.levels[0], family.levels[-1])
        monkeypatch.setitem(FAMILIES, name, replace(family, levels=ends, rows_per_class=50))


def test_reproduce_draws_six_figures_without_the_real_sets(small_study, tmp_path):
    said = []
    sanchez.reproduce(None, tmp_path / "out", said.append, trials=1)
    for number in range(1, 7):
        assert ElementTree.parse(tmp_path / f"out/sanchez-fig{number}.svg").getroot().tag.endswith("svg")
    assert len((tmp_path / "out/sanchez-curves.csv").read_text().splitlines()) == 1 + 4 * 2
    assert "wbc_683.csv" in said[-2]


@needs_shared
def test_reproduce_prints_the_tables_beside_the_papers(small_study, tmp_path, monkeypatch):
    monkeypatch.setattr(sanchez, "figures", lambda curves: [])
    said = []
    sanchez.reproduce(SHARED / "datasets/papers", tmp_path, said.append, trials=1)
    tables = (tmp_path / "sanchez-tables.md").read_text(encoding="utf-8")
    assert tables in said
    assert "96.10 (95.49) (97.22)" in tables
    assert tables.count("| Phoneme ") == 6


def test_a_wrong_folder_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match=r"has no wbc_683\.csv"):
        sanchez.reproduce(tmp_path, tmp_path / "out")
    (tmp_path / "wbc_683.csv").write_bytes(as_csv(generate("overlap", 2, rows_per_class=10)))
    with pytest.raises(InputError, match="not the paper's data"):
        sanchez.reproduce(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
