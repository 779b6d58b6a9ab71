"""What each part of the learned k-NN gains: the first fold's predictions with that part left out."""

import time
from dataclasses import replace

import numpy as np

from beatknn.knn.learned.fitting import learn
from beatknn.knn.learned.members.recipes import recipes_for
from beatknn.knn.learned.model import LearnedKNN
from beatknn.metrics import TestRows

# These need a new fit. Each changes every member's recipe.
CHANGES = {
    "No learned curves, feature weights or map": lambda r: r._replace(start=r.start._replace(freedom=1e-4)),
    "No adjustment of the labels": lambda r: r._replace(adjusted=False),
    "No linear map": lambda r: r._replace(start=r.start._replace(mapped=False)),
}


def errors_without_each_part(problem, folds, metric):
    """By name: the error on the first fold, and the processor seconds of the fit, if it needed its own."""
    train, test = problem.take(folds.train_mask(0, 0)), problem.take(folds.test_mask(0, 0))

    def error(values, confidences, *_):
        return metric.error(metric.score(TestRows(test.y, values, confidences)))

    def fitted(change):
        start = time.process_time()
        learned = learn(train, metric, 0, recipes=lambda *shape: [change(each) for each in recipes_for(*shape)])
        return learned, (error(*LearnedKNN(learned, train).predict(test.X)), time.process_time() - start)

    whole, figures = fitted(lambda recipe: recipe)
    found = {"Everything": figures} | {name: fitted(change)[1] for name, change in CHANGES.items()}
    found["The additive model alone"] = error(*LearnedKNN(whole, train).predict_additive(test.X)), np.nan
    variants = {f"Only the {each.weighting} vote": [each] for each in whole.members}
    for name, members in (variants | {"Equal shares for the votes": whole.members}).items():
        learned = replace(whole, members=members, member_shares=np.full(len(members), 1 / len(members)))
        found[name] = error(*LearnedKNN(learned, train).predict(test.X)), np.nan
    return found
