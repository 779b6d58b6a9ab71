from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from beatknn.compare.learning_curve import SHARES, PartialFits, learning_curve, part_of
from beatknn.knn.protocols import NEWEST, PROTOCOLS
from beatknn.staged import run_here
from tests.knn.problems import smooth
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
