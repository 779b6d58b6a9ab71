"""How often each protocol's test calls equal learners different, and how often it finds a true difference.

    python -m benchmarks.verdict [--seed 1] [--only "300 rows"] [--cells] [--keep FOLDER]

A cell is one design, learner and metric; verdict_trials.py has the designs. Every pair of a trial's equal versions is
tested, so a rate's standard error is taken over trials. Power is compared in the cells where protocol 1's is from 30%
to 60%. The allowances of protocol 2's test were chosen on seed 0.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations, product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from beatknn.compare.paired import can_test
from beatknn.compare.significance import ALPHA, TESTS, pool
from beatknn.errors import UndefinedMetricError
from beatknn.metrics import metrics_for
from beatknn.staged import available_cores
from benchmarks.common import parser_for, row, table
from benchmarks.verdict_learners import LEARNERS
from benchmarks.verdict_trials import ADDED_VARIANCES, DESIGNS, EQUAL_VERSIONS, trials

EQUAL = range(EQUAL_VERSIONS)
PAIRS = [list(combinations(EQUAL, 2))] + [
    [(version, EQUAL_VERSIONS + worse) for version in EQUAL] for worse in range(len(ADDED_VARIANCES))
]
"""Of versions: the equal ones, then those with each worse one."""
MOST_FALSE_POSITIVES = 0.06


def _rejects(test, ours, theirs):
    found = test.estimate(ours.minus(theirs))
    return can_test(found) and found.p_value() < ALPHA


def rejections(folder, seed, kept, design):
    """The metrics' names, and the share of pairs called different by trial, learner, metric, test and kind."""
    shares = []
    for problem, folds, predictions in trials(folder, design, seed, kept):
        metrics, tests = metrics_for(problem.task), [test(problem, folds) for test in TESTS.values()]
        found = np.full((len(LEARNERS), len(metrics), len(tests), len(PAIRS)), np.nan)
        for (learner, versions), (place, metric) in product(enumerate(predictions), enumerate(metrics)):
            try:
                scores = [pool(problem, folds, version, metric) for version in versions]
            except UndefinedMetricError:
                continue
            found[learner, place] = [
                [np.mean([_rejects(test, scores[a], scores[b]) for a, b in pairs]) for pairs in PAIRS] for test in tests
            ]
        shares.append(found)
    return [metric.name for metric in metrics], np.array(shares)


def summary(shares):
    """A design's line of the table."""
    rates, errors = np.nanmean(shares, axis=0), np.nanstd(shares, axis=0, ddof=1) / len(shares) ** 0.5
    old, new = rates[:, :, 0], rates[:, :, 1]
    worst = np.unravel_index(new[..., 0].argmax(), new.shape[:2])
    telling = (old[..., 1:] >= 0.3) & (old[..., 1:] <= 0.6)
    ratios = new[..., 1:][telling] / old[..., 1:][telling]
    return (
        f"{old[..., 0].max():.1%}",
        f"{new[..., 0].mean():.1%}",
        f"{100 * new[worst][0]:.1f} ± {errors[worst][1, 0]:.1%}",
        f"{np.count_nonzero(new[..., 0] > MOST_FALSE_POSITIVES)} of {new[..., 0].size}",
        f"{np.median(ratios):.2f} ({ratios.min():.2f})" if len(ratios) else "",
        f"{np.count_nonzero(ratios >= 1.35)} of {len(ratios)}" if len(ratios) else "",
    )


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=[""], help="Designs with one of these in their name.")
    parser.add_argument("--cells", action="store_true", help="Also print every cell.")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the predictions for the next run.")
    asked = parser.parse_args()
    designs = [design for design in DESIGNS if any(part in str(design) for part in asked.only)]
    table(
        "Design",
        "Protocol 1: false positives, worst cell",
        "Protocol 2: mean",
        "worst cell",
        "cells above 6%",
        "Power over protocol 1's: median (least)",
        "cells at 1.35 or more",
    )
    results = {}
    with ProcessPoolExecutor(available_cores(), mp_context=get_context("spawn")) as workers:
        work = workers.map(partial(rejections, asked.data, asked.seed, asked.keep), designs)
        for design, (names, shares) in zip(designs, work, strict=True):
            results[design] = names, np.nanmean(shares, axis=0)
            row(design, *summary(shares))
    if asked.cells:
        table("Design", "Learner", "Metric", *(f"{test}: false positives / power / power" for test in TESTS))
        for design, (names, rates) in results.items():
            for (learner, learner_name), (place, name) in product(enumerate(LEARNERS), enumerate(names)):
                row(design, learner_name, name, *(" / ".join(f"{r:.1%}" for r in one) for one in rates[learner, place]))


if __name__ == "__main__":
    main()
