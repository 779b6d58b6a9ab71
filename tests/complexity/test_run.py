"""What holds for the whole result: its shape, its repeatability, and odd data."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from beatknn.complexity import MEASURES, Options, explain, hardness_table, warm_up
from beatknn.complexity.explanation import describe
from beatknn.errors import InputError
from beatknn.staged import no_tick, run_here
from tests.complexity.cases import blobs, measured, messy, problem_of, work_on

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def nulls(value, path=""):
    if isinstance(value, dict):
        return {name for key, each in value.items() for name in nulls(each, f"{path}.{key}" if path else key)}
    return {path} if value is None else set()


def assert_same_rows(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


BASE = blobs(60)
ODD = {
    "two rows": problem_of([0, 1], [0, 1]),
    "every class alone": problem_of([0, 1, 5], [0, 1, 2]),
    "a one-row class": problem_of(BASE.X, [3, *BASE.y[1:]]),
    "a class with no rows": problem_of(BASE.X, BASE.y * 2),
    "all constant": problem_of(np.ones((30, 3)), np.arange(30) % 2),
    "two constants": problem_of(np.full((30, 2), 1e18), np.arange(30) % 2),
    "all missing": problem_of(np.column_stack([BASE.X, np.full(60, np.nan)]), BASE.y),
    "classes that are points": problem_of(np.repeat([0.1, 0.7], 15), np.repeat([0, 1], 15)),
    "twins of two classes": problem_of(np.repeat(np.arange(15), 2), np.arange(30) % 2),
    "all nominal": problem_of(np.abs(BASE.X).round(), BASE.y, nominal=range(4)),
    "an identifier": problem_of(np.column_stack([np.arange(60), BASE.X]), BASE.y, nominal=[0]),
    "huge": problem_of(BASE.X * 1e250, BASE.y),
    "tiny": problem_of(BASE.X * 1e-250, BASE.y),
    "huge beside tiny": problem_of(BASE.X * [1e200, 1, 1e-200, 1], BASE.y),
    "wide": blobs(12, 300),
    "messy": messy(),
    "regression": problem_of(BASE.X, BASE.X[:, 0], regression=True),
    "a huge target": problem_of(BASE.X, BASE.X[:, 0] * 1e200, regression=True),
    "a constant target": problem_of(BASE.X, np.ones(60), regression=True),
}


@pytest.mark.parametrize("name", ODD)
def test_every_figure_is_in_range_or_null_with_a_reason(name):
    problem = ODD[name]
    result = measured(problem)
    summary = json.loads(json.dumps(result.summary, allow_nan=False))
    assert summary == result.summary
    assert nulls(summary) == summary["reasons"].keys()
    for measure in MEASURES.values():
        value = summary[measure.family][measure.key]
        if value is not None and not measure.by_class:
            assert 0 <= value <= {"0 to 1": 1, "0 to 100": 100}.get(measure.range, np.inf), measure.name
    assert all(values.dtype != object for values in result.rows.values())
    assert all(np.isfinite(values).all() for key, values in result.rows.items() if key.startswith("map_"))
    assert sorted(hardness_table(result.rows, problem)["row_id"]) == list(range(problem.n_rows))
    assert describe(summary)[0] == explain(summary)[0]


def test_the_two_families_have_their_keys():
    summary = measured(BASE).summary
    keys = "F1 F1v F2 F3 F4 L1 L2 L3 N1 N2 N3 N4 T1 LSC Density ClsCoef Hubs T2 T3 T4 C1 C2"
    assert " ".join(summary["lorena2019"]) == keys
    assert summary["reasons"].keys() == {"r_squared"}
    assert summary["sampled"] == {}


def test_regression_has_the_measures_that_need_no_classes():
    summary = measured(ODD["regression"]).summary
    defined = {m.key for m in MEASURES.values() if summary[m.family][m.key] is not None}
    assert defined == {"D2", "T2", "T3", "T4"}
    assert summary["sanchez2007"]["D2"] == pytest.approx(measured(BASE).summary["sanchez2007"]["D2"])


@pytest.mark.parametrize("sample", [10_000, 100])
def test_row_order_and_class_names_change_nothing(sample):
    problem = messy(300)
    shuffle = np.random.default_rng(1).permutation(300)
    shuffled = problem.take(shuffle)
    recoded = replace(shuffled, y=(shuffled.y + 1) % 3)
    first = measured(problem, ("a", "b", "c"), sample=sample)
    second = measured(recoded, ("c", "a", "b"), sample=sample)
    assert first.summary == second.summary
    assert explain(first.summary) == explain(second.summary)
    np.testing.assert_array_equal(first.rows["map_xy"], second.rows["map_xy"])


def test_rows_come_back_in_the_problems_order():
    shuffle = np.random.default_rng(1).permutation(60)
    first, second = measured(BASE).rows, measured(BASE.take(shuffle)).rows
    for name in ("kind", "hardness", "hardness_rank", "n2", "log10_d2", "suggested"):
        np.testing.assert_array_equal(first[name][shuffle], second[name])
    np.testing.assert_array_equal(first["map_rows"], shuffle[second["map_rows"]])
    np.testing.assert_array_equal(first["map_target"], BASE.y[first["map_rows"]])


@pytest.mark.parametrize("problem", [messy(200), blobs(200, 20, apart=2), ODD["regression"]])
def test_shard_size_threads_and_workers_change_nothing(problem, monkeypatch):
    whole = measured(problem)
    monkeypatch.setattr("beatknn.complexity.run._MOST_SHARD_ROWS", 17)
    assert len(work_on(problem).stages[0]) > 5
    threaded = run_here(work_on(problem), threads=3)
    # A worker makes its own object for each shard.
    apart = work_on(problem).finish(lambda stage, i: work_on(problem).run_shard(stage, i, None, no_tick))
    for result in (threaded, apart):
        assert result.summary == whole.summary
        assert_same_rows(result.rows, whole.rows)


def test_every_shard_can_be_stopped_through_its_tick():
    def stop(share):
        if share > 0:
            raise InterruptedError

    work = work_on(BASE)
    for index in range(len(work.stages[0])):
        with pytest.raises(InterruptedError):
            work.run_shard(0, index, None, stop)


def test_an_offset_or_a_constant_column_moves_no_measure_of_separation():
    base = problem_of(BASE.X.round(2) * 100, BASE.y)
    moved = problem_of(np.column_stack([base.X + 1.7e9, np.full(60, 3.0)]), base.y)
    ours, theirs = measured(base).summary, measured(moved).summary
    assert ours["sanchez2007"].pop("D3") == theirs["sanchez2007"].pop("D3")
    assert ours["sanchez2007"] == pytest.approx(theirs["sanchez2007"], rel=1e-6)
    for key in ours["lorena2019"].keys() - {"T2", "T4"}:
        assert ours["lorena2019"][key] == pytest.approx(theirs["lorena2019"][key], abs=1e-6), key


def test_a_sample_of_rows_is_declared_and_keeps_a_rare_class():
    problem = blobs(1000, classes=2)
    problem = problem_of(problem.X, [2, 2, *problem.y[2:]])
    summary = measured(problem, sample=300, seed=4).summary
    assert summary["sampled"].keys() == {m.name for m in MEASURES.values() if m.source == "geometry"}
    assert summary["sampled"]["lorena2019.N3"] == {
        "rows": 302,
        "of": 1000,
        "seed": 4,
        "text": "Estimated from 302 of the 1,000 rows, drawn with seed 4.",
    }
    assert summary["lorena2019"]["Density"] == pytest.approx(
        measured(problem).summary["lorena2019"]["Density"], abs=0.015
    )


def test_a_sample_of_class_pairs_is_declared(monkeypatch):
    problem = blobs(200, classes=10)
    exact = measured(problem).summary["lorena2019"]["F3"]
    monkeypatch.setattr("beatknn.complexity.data._MOST_PAIRS", 30)
    summary = measured(problem).summary
    assert "30 of the 45 pairs of classes" in summary["sampled"]["lorena2019.F3"]["text"]
    assert summary["lorena2019"]["F3"] == pytest.approx(exact, abs=0.08)


def test_notes_say_what_was_adjusted():
    assert measured(ODD["every class alone"]).summary["notes"][0].startswith("k is 2, not 5")
    assert "“rare”" in measured(ODD["a one-row class"], ("a", "b", "c", "rare")).summary["notes"][0]
    assert "60 missing numbers" in measured(ODD["all missing"]).summary["notes"][0]
    assert "31 commonest values of “f0”" in measured(ODD["an identifier"]).summary["notes"][-1]


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 2.5}, {"k": 101}, {"scaling": "log"}, {"sample": 10**6}])
def test_an_impossible_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Options(**options)


def test_one_class_is_refused():
    with pytest.raises(InputError, match="two classes"):
        work_on(problem_of([1, 2, 3], [1, 1, 1]))


def test_warm_up_leaves_nothing_to_compile():
    from beatknn.complexity import lorena_neighbourhood

    warm_up()
    measured(messy())
    compiled = (
        lorena_neighbourhood.fill_keys,
        lorena_neighbourhood.grow_spanning_tree,
        lorena_neighbourhood.count_closed_pairs,
        lorena_neighbourhood.add_neighbour_sums,
    )
    assert [len(kernel.signatures) for kernel in compiled] == [1] * 4


def test_importing_the_package_loads_no_web_database_or_chart_code():
    heavy = {"fastapi", "sqlalchemy", "celery", "pydantic", "matplotlib", "pandas"}
    code = "import sys, beatknn.complexity; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not heavy & set(loaded.split())
