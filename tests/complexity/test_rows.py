"""Row hardness, findings, the map, gains, placements and sentences."""

import numpy as np
import pytest

from beatknn.complexity import (
    KINDS,
    explain,
    flatten,
    gain_by_kind,
    generate,
    hardness_table,
    place,
    rank_datasets,
)
from beatknn.complexity.findings import quoted_names
from beatknn.errors import InputError
from beatknn.problem import Predictions
from beatknn.words import percent
from tests.complexity.cases import blobs, measured, problem_of


def overlap(distance):
    return generate("overlap", distance, rows_per_class=400)


def test_flipped_labels_head_the_table():
    clean, flipped = overlap(14), [3, 77, 500, 790]
    y = clean.y.copy()
    y[flipped] = 1 - y[flipped]
    problem = problem_of(clean.X, y)
    result = measured(problem)
    table = hardness_table(result.rows, problem, ("no", "yes"), row_ids=np.arange(800) + 1000)
    assert sorted(table["row_id"][:4] - 1000) == flipped
    assert table["likely_mislabelled"].tolist() == [True] * 4 + [False] * 796
    assert all(table["target"][:4] != table["neighbours_suggest"][:4])
    assert all(np.diff(table["hardness"]) <= 0)
    assert result.summary["findings"]["mislabelled"]["count"] == 4


def test_kinds_follow_the_neighbours_and_add_up_to_d3():
    result = measured(overlap(4))
    enemies = np.rint(result.rows["hardness"] * 5)
    kinds = np.array(KINDS)[result.rows["kind"]]
    assert [set(enemies[kinds == kind]) for kind in KINDS] == [{0, 1}, {2}, {3, 4, 5}]
    assert result.summary["kinds"]["overlapping"] == sum(result.summary["sanchez2007"]["D3"].values())


def drowned(y, regression=False):
    """The first feature decides the target, and the second is noise in far larger units."""
    noise = np.random.default_rng(0).normal(size=(len(y), 2))
    return problem_of(noise * [0.05, 1e4] + np.outer(y, [1, 0]), y, regression=regression)


def test_rows_are_judged_on_standardised_features_where_units_drown_the_signal():
    clean, flipped = drowned(np.arange(400) % 2), [5, 60, 301]
    problem = problem_of(clean.X, np.where(np.isin(np.arange(400), flipped), 1 - clean.y, clean.y))
    result, scaled = measured(problem), measured(problem, scaling="zscore")
    summary = result.summary
    assert np.flatnonzero(result.rows["mislabelled"]).tolist() == flipped
    np.testing.assert_array_equal(result.rows["kind"], scaled.rows["kind"])
    assert (summary["row_scaling"], summary["standardised"]) == ("zscore", scaled.summary["accuracy"])
    assert summary["sanchez2007"]["D3_star"] > 40
    assert "standardised features" in summary["notes"][0]
    assert "is hard for k-NN" in explain(summary)[0]
    assert "once they are standardised it is easy" in " ".join(explain(summary))
    assert scaled.summary["standardised"] is None
    assert "standardised" not in " ".join(explain(scaled.summary))


def test_a_regression_is_explained_in_both_spaces():
    sentences = explain(measured(drowned(np.linspace(0, 1, 300), regression=True)).summary)
    assert "is hard for k-NN" in sentences[0]
    assert "it is easy" in sentences[1]
    assert "of the target's variance" in sentences[1]


def test_regression_rows_are_judged_by_their_neighbours_mean():
    x = np.arange(100.0)
    y = np.where(x == 40, 500, x)
    problem = problem_of(x, y, regression=True)
    result = measured(problem, k=2)
    table = hardness_table(result.rows, problem)
    assert (table["row_id"][0], table["kind"][0], table["likely_mislabelled"][0]) == (40, "overlapping", True)
    assert table["neighbours_suggest"][0] == pytest.approx(40)
    assert table["hardness"][0] == pytest.approx(460 / y.std())


def test_r_squared_of_the_nearest_neighbour():
    y = np.array([1.0, 2, 4, 8])
    summary = measured(problem_of([0, 1, 3, 7], y, regression=True)).summary
    assert summary["r_squared"]["nn"]["overall"] == pytest.approx(1 - (1 + 1 + 4 + 16) / 4 / y.var())


def test_the_distributions_are_of_the_rows_values():
    result = measured(overlap(4))
    distributions, volumes = result.summary["distributions"], result.rows["log10_d2"]
    assert np.mean(10**volumes) == pytest.approx(result.summary["sanchez2007"]["D2"])
    assert distributions["D2"]["quantiles"]["median"] == np.median(volumes)
    assert sum(distributions["D2"]["counts"]) == 800
    # A row's N2 is above 1 exactly when 1-NN gets it wrong.
    assert sum(distributions["N2"]["counts"][:10]) / 800 == result.summary["accuracy"]["nn"]["overall"]


def test_findings_name_what_was_planted():
    random = np.random.default_rng(0)
    y = (np.arange(1000) < 100) * 1.0
    shifted, wider, noise = random.normal(size=(3, 1000))
    X = np.column_stack([shifted + 2 * y, wider * (1 + 3 * y), noise * 100, np.ones(1000), random.integers(0, 4, 1000)])
    X[7, 2] = 5000
    result = measured(problem_of(X, y, nominal=[4]), ("many", "few"))
    findings = result.summary["findings"]
    assert (findings["imbalance"]["ratio"], findings["imbalance"]["smallest"]) == (9, "few")
    assert findings["irrelevant_features"]["features"] == ["f2", "f4"]
    assert findings["irrelevant_features"]["constant"] == ["f3"]
    assert findings["scale"]["features"] == ["f2"]
    assert result.rows["outlier"][7]
    sentences = explain(result.summary)
    assert all(findings[name]["text"] in sentences for name in ("imbalance", "irrelevant_features", "scale"))


def test_clean_data_raises_no_flag():
    findings = measured(blobs(600, classes=3, apart=3)).summary["findings"]
    assert [name for name, finding in findings.items() if finding["flag"]] == []


def test_the_maps_region_lies_between_the_classes():
    result = measured(generate("overlap", 8), lorena=False)
    rows = result.rows
    assert rows["map_xy"].shape == (2000, 2)
    assert result.summary["map"]["axes"] == ["f0", "f1"]
    inside = rows["map_grid_x"][(rows["map_overlap"] >= result.summary["map"]["overlap_level"]).any(axis=0)]
    assert 46 < inside.min() < 50 < inside.max() < 54


@pytest.mark.parametrize("features", [6, 300])
def test_the_map_keeps_separate_classes_apart(features):
    rows = measured(blobs(100, features, classes=2, apart=5), lorena=False).rows
    first, second = (rows["map_xy"][rows["map_target"] == label, 0] for label in (0, 1))
    assert first.max() < second.min() or second.max() < first.min()
    assert not rows["map_overlap"].any()


def test_gain_by_kind_and_class():
    problem, rows = problem_of([0, 1, 2, 3, 4], [0, 0, 1, 1, 1]), {"kind": np.array([0, 0, 0, 2, 1])}
    method = Predictions(np.array([[0, 0, 1, 1, np.nan], [0, 1, 1, 1, np.nan]]))
    baseline = Predictions(np.array([[0, 0, 1, 0, np.nan], [0, 0, 1, 1, np.nan]]))
    gains = gain_by_kind(rows, problem, method, baseline, ("a", "b"))
    assert [(line["name"], line["rows"], line["gain"]) for line in gains["by_kind"]] == [
        ("safe", 3, pytest.approx(-1 / 6)),
        ("borderline", 0, None),
        ("overlapping", 1, 0.5),
    ]
    assert [(line["name"], line["gain"]) for line in gains["by_class"]] == [("a", -0.25), ("b", 0.25)]
    assert gains["note"].startswith("Descriptive")


@pytest.mark.parametrize(("metric", "gain"), [(None, 12.5**0.5 - 1), ("mae", 3.5 - 1)])
def test_a_smaller_error_is_a_gain(metric, gain):
    problem, rows = problem_of([0, 1], [10, 20], regression=True), {"kind": np.zeros(2, np.int8)}
    method, baseline = Predictions(np.array([[9.0, 21]])), Predictions(np.array([[13.0, 16]]))
    gains = gain_by_kind(rows, problem, method, baseline, metric=metric)
    assert gains["by_kind"][0]["gain"] == pytest.approx(gain)
    assert gains["by_class"] is None


def flat(features, **measures):
    return {"data.features": features} | {f"sanchez2007.{key}": value for key, value in measures.items()}


def test_volumes_are_placed_only_within_their_dimension():
    others = [flat(2, F1=3, F2=0.1), flat(2, F1=2, F2=0), flat(9, F1=0.1, F2=0.9), flat(2)]
    placed = place(flat(2, F1=1, F2=0.5, D2=4), others)
    assert placed["sanchez2007.F1"].text == "harder than 2 of the 3 other datasets"
    assert placed["sanchez2007.F2"].text == "harder than the 2 other datasets of the same dimension"
    assert placed["sanchez2007.D2"].among == 0
    assert "sanchez2007.N2" not in placed


def test_ranking_shares_ranks_and_warns_across_dimensions():
    datasets = {"a": flat(2, F1=1, D2=5), "b": flat(2, F1=9, D2=0), "c": flat(9, F1=1) | {"log10.D2": 900}}
    by_fisher, by_volume = (rank_datasets(f"sanchez2007.{key}", datasets) for key in ("F1", "D2"))
    assert [(entry.rank, entry.dataset) for entry in by_fisher.entries] == [(1, "b"), (2, "a"), (2, "c")]
    assert by_fisher.warning is None
    assert [entry.dataset for entry in by_volume.entries] == ["b", "a", "c"]
    assert "dimension" in by_volume.warning
    with pytest.raises(InputError, match=r"sanchez2007\.D3_star"):
        rank_datasets("sanchez2007.D3", datasets)


def test_the_explanation_tells_easy_from_hard_and_places_them():
    easy, hard = measured(overlap(18)).summary, measured(overlap(0)).summary
    wider = measured(blobs(features=5)).summary
    assert explain(easy, [hard, wider]) == explain(easy, [flatten(hard), flatten(wider)])
    on_easy, on_hard = " ".join(explain(easy, [hard])), " ".join(explain(hard, [easy, wider]))
    assert "is easy for k-NN" in on_easy
    assert "much nearer" in on_easy
    assert "easier than the other dataset)" in on_easy
    assert "is hard for k-NN" in on_hard
    assert "means are close together" in on_hard
    assert "F2: harder than the other dataset of the same dimension" in on_hard
    assert "F2" not in " ".join(explain(wider, [easy, hard]))


def test_imbalance_does_not_pass_for_ease():
    problem = problem_of(blobs(500, apart=0).X, np.arange(500) < 15)
    assert "is hard for k-NN" in explain(measured(problem).summary)[0]


def test_wording():
    assert [percent(share) for share in (0, 1e-5, 0.25, 0.9999, 1)] == [
        "0%",
        "under 0.1%",
        "25%",
        "over 99.9%",
        "100%",
    ]
    assert quoted_names(list("abcde")) == "“a”, “b”, “c” and 2 more"


def test_a_linear_svm_that_only_names_the_largest_class_is_not_praised():
    random = np.random.default_rng(0)
    noise = problem_of(random.normal(size=(300, 2)), (np.arange(300) % 7 == 0).astype(int))
    sentences = " ".join(explain(measured(noise).summary))
    assert "Neither a straight boundary nor 1-NN" in sentences
    assert "does better" not in sentences
