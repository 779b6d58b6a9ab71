"""Short ways to run the learned k-NN."""

import io

import numpy as np

from beatknn.knn.folds import make_folds
from beatknn.knn.learned.cross_validation import Learning
from beatknn.knn.learned.encoding import Coding, Sample
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.learned.recipes import PROTOCOL_3
from beatknn.knn.learned.training import learn
from beatknn.metrics import default_metric, get_metric
from beatknn.staged import run_here


def cross_validate(problem, folds=None, metric=None, threads=1, recipe=PROTOCOL_3, **options):
    folds = folds or make_folds(problem, folds=3)[0]
    metric = metric or default_metric(problem.task).name
    return run_here(Learning(problem, folds, recipe=recipe, metric=metric, **options), threads)


def fit(problem, metric=None, recipe=PROTOCOL_3):
    metric = get_metric(metric) if metric else default_metric(problem.task)
    return LearnedKNN(learn(problem, metric, recipe, 0), problem)


def sample_of(problem):
    coding = Coding.fit(problem.X, problem.nominal)
    return Sample(coding, coding.locate(problem.X), problem.y, problem.n_classes, problem.groups, problem.times)


def stored_and_loaded(model):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **model.to_arrays())
    file.seek(0)
    return LearnedKNN.from_arrays(dict(np.load(file)), model.problem)


def adds_up(model, X):
    """Each explanation gives the prediction."""
    answer, learned = model.predict(X), model.learned
    for row, each in enumerate(model.explain(X)):
        vote = each.contributions.sum(axis=0) + each.prior_weight * each.prior
        prediction = answer.confidences[row] if each.has_classes else answer.values[row]
        np.testing.assert_allclose(vote + each.calibration, prediction, atol=1e-9 * np.abs(model.problem.y).max())
        np.testing.assert_allclose(each.weights.sum() + each.prior_weight, 1, atol=1e-6)
        assert not each.has_classes or np.abs(each.calibration).max() < 0.25
        assert each.has_classes or learned.target.lowest <= prediction <= learned.target.highest
    return True
