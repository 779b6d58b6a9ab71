from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from beatknn.compare.learning_curve import SHARES, PartialFits, learning_curve, part_of
from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.staged import run_here
from tests.knn.problems import smooth
from tests.sealed_sets import send_sealed
from tests.site import blobs_csv, ok, refused


def test_parts_are_nested_and_keep_classes_groups_and_the_latest_rows():
    plain = replace(smooth(160), y=(np.arange(160) < 16) * 1.0, n_classes=2)
    grouped, series = replace(plain, groups=np.arange(160) // 2), replace(plain, times=np.arange(160))
    for problem in (plain, grouped, series):
        parts = [set(part_of(problem, share, 0).tolist()) for share in (*SHARES, 1)]
        assert [len(part) for part in parts] == pytest.approx([20, 40, 80, 160], abs=4)
        assert all(smaller < larger for smaller, larger in pairwise(parts))
    assert plain.y[part_of(plain, 1 / 4, 0)].sum() == 4
    assert set(np.bincount(grouped.groups[part_of(grouped, 1 / 4, 0)])) == {0, 2}
    assert part_of(series, 1 / 8, 0).min() == 140


def test_large_groups_do_not_overfill_a_part():
    problem = replace(smooth(1800), groups=np.arange(400).repeat([1, 8] * 200))
    assert len(part_of(problem, 1 / 2, 0)) == pytest.approx(900, rel=0.12)


@pytest.mark.parametrize("protocol", [PROTOCOLS[1], NEWEST], ids=["grid", "learned"])
def test_no_test_label_reaches_a_fit(protocol):
    problem = smooth(60)
    folds = protocol.make_folds(problem, folds=2)[0]
    tested = folds.test_mask(0, 0)
    flipped = replace(problem, y=np.where(tested, problem.y[::-1], problem.y))
    fits = [run_here(PartialFits(protocol, one, folds, metric="brier"), 1) for one in (problem, flipped)]
    for ours, theirs in zip(*fits, strict=True):
        np.testing.assert_array_equal(
            ours.predictions.confidences[0, tested], theirs.predictions.confidences[0, tested]
        )


def test_the_sentence_says_whether_more_rows_would_help():
    problem = replace(smooth(300), n_classes=0)
    problem = replace(problem, y=np.sin(2 * problem.X[:, 0] / problem.X[:, 0].std()))
    folds = NEWEST.make_folds(problem, folds=2)[0]
    few, many = run_here(PartialFits(NEWEST, problem, folds, metric="mae", shares=(1 / 16, 1.0)), 1)
    assert "would probably help:" in learning_curve(problem, folds, [few, many], "mae", test=NEWEST.test).summary
    level = [many._replace(rows=75), many]
    assert "help little" in learning_curve(problem, folds, level, "mae", test=NEWEST.test).summary
    assert "too few rows" in learning_curve(problem, folds, [many, many], "mae", test=NEWEST.test).summary


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=list(map(str, PROTOCOLS)))
def test_a_fit_on_all_of_each_training_fold_is_the_baselines(protocol):
    problem = smooth(60)
    folds = protocol.make_folds(problem, folds=2)[0]
    (whole,) = run_here(PartialFits(protocol, problem, folds, metric="accuracy", shares=(1.0,)), 1)
    baseline = run_here(protocol.cross_validate(problem, folds, metric="accuracy"), 1)
    np.testing.assert_array_equal(whole.predictions.values, baseline.predictions.values)


def test_a_sealed_datasets_curve_is_of_its_training_rows(make_site):
    site = make_site(learning_curve_seconds=60)
    dataset = ok(send_sealed(site.api))
    site.work()
    last = ok(site.api.page(dataset["links"]["learning_curve"]))["points"][-1]
    assert last["score"] == ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["result"]["score"]


def test_it_follows_the_baseline_and_ends_at_its_score(make_site):
    site = make_site(learning_curve_seconds=60)
    dataset = site.api.upload(blobs_csv(96), folds=2)
    assert "no learning curve yet" in refused(site.api.page(dataset["links"]["learning_curve"]), 409)
    site.work()
    curve = ok(site.api.page(dataset["links"]["learning_curve"]))
    run = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))
    assert [(point["share"], point["rows"]) for point in curve["points"]] == [
        (0.125, 6),
        (0.25, 12),
        (0.5, 24),
        (1, 48),
    ]
    assert curve["points"][-1]["score"] == run["result"]["score"]
    assert curve["summary"] in site.api.page(dataset["links"]["page"]).text
    assert ok(site.api.post(f"datasets/{dataset['id']}/learning-curve")) == curve
