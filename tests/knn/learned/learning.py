"""Short ways to run the learned k-NN."""

from beatknn.knn.folds import make_folds
from beatknn.knn.learned.cross_validation import Learning
from beatknn.knn.learned.encoding import Coding, Sample
from beatknn.knn.learned.model import LearnedKNN
from beatknn.knn.learned.training import learn
from beatknn.metrics import default_metric, get_metric
from beatknn.staged import run_here


def cross_validate(problem, folds=None, metric=None, threads=1, **options):
    folds = folds or make_folds(problem, folds=3)[0]
    metric = metric or default_metric(problem.task).name
    return run_here(Learning(problem, folds, metric=metric, **options), threads)


def fit(problem, metric=None):
    return LearnedKNN(learn(problem, get_metric(metric) if metric else default_metric(problem.task), 0), problem)


def sample_of(problem):
    coding = Coding.fit(problem.X, problem.nominal)
    return Sample(coding, coding.locate(problem.X), problem.y, problem.n_classes, problem.groups, problem.times)
