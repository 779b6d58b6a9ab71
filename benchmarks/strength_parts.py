"""What each part of the learned k-NN gains: its predictions with that part left out."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.learned.training import learn, recipes_for
from beatknn.problem import Predictions

# These need a new fit. Each changes every member's recipe.
CHANGES = {
    "No learned curves, feature weights or map": lambda r: r._replace(start=r.start._replace(freedom=1e-4)),
    "No adjustment of the labels": lambda r: r._replace(adjusted=False),
    "No linear map": lambda r: r._replace(start=r.start._replace(mapped=False)),
}


def predictions_without_each_part(problem, folds, metric):
    """By name: the out-of-fold predictions, and the processor seconds of the fits, if it needed its own."""
    shape = (1, problem.n_rows)
    found = defaultdict(lambda: Predictions(np.zeros(shape), np.zeros((*shape, problem.n_classes))))
    seconds = defaultdict(float)
    for split in folds.splits():
        train, test = problem.take(folds.train_mask(*split)), folds.test_mask(*split)
        for name, predict, spent in _variants(train, metric):
            found[name].values[0, test], confidences = predict(problem.X[test])[:2]
            seconds[name] += spent
            if problem.n_classes:
                found[name].confidences[0, test] = confidences
    return {
        name: (each if problem.n_classes else Predictions(each.values), seconds[name]) for name, each in found.items()
    }


def _variants(train, metric):
    whole, seconds = _timed_fit(train, metric, lambda recipe: recipe)
    yield "Everything", LearnedKNN(whole, train).predict, seconds
    yield "The additive model alone", LearnedKNN(whole, train).predict_additive, np.nan
    subsets = {f"Member {number} alone": [each] for number, each in enumerate(whole.members, 1)}
    for name, members in (subsets | {"Equal shares": whole.members}).items():
        learned = replace(whole, members=members, member_shares=np.full(len(members), 1 / len(members)))
        yield name, LearnedKNN(learned, train).predict, np.nan
    for name, change in CHANGES.items():
        learned, seconds = _timed_fit(train, metric, change)
        yield name, LearnedKNN(learned, train).predict, seconds


def _timed_fit(train, metric, change):
    start = time.process_time()
    learned = learn(train, metric, 0, recipes=lambda *shape: [change(each) for each in recipes_for(*shape)])
    return learned, time.process_time() - start
