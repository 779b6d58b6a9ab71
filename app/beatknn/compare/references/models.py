"""One function a reference method: fit on the training design, and answer for the test design.

scikit-learn is imported on use, since the web process needs only the catalogue.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from beatknn.compare.references.design import Design
from beatknn.compare.references.quiet import FILTERS_IN_USE
from beatknn.metrics import Metric
from beatknn.problem import Floats

CALIBRATION_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """What a method is given. It answers with class probabilities (rows, classes) or values (rows,)."""

    train: Design
    y: Floats
    """Class codes from 0 with none absent, or the standardised target."""
    test: Design
    metric: Metric
    seed: int

    @property
    def classifies(self) -> bool:
        return self.metric.task == "classification"


def _answer(fit: Fit, classifier: Any, regressor: Any, **options: Any) -> Floats:
    model = (classifier if fit.classifies else regressor)(**options).fit(fit.train.matrix(), fit.y)
    predict = getattr(model, "predict_proba", model.predict)
    return np.asarray(predict(fit.test.matrix()), dtype=np.float64)


def constant(fit: Fit) -> Floats:
    if fit.classifies:
        return np.tile(np.bincount(fit.y.astype(np.int64)) / len(fit.y), (len(fit.test), 1))
    return np.full(len(fit.test), np.median(fit.y) if fit.metric.loss == "absolute" else np.mean(fit.y))


def nearest_neighbour(fit: Fit) -> Floats:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(fit.train.matrix())
    return np.asarray(fit.y[search.kneighbors(fit.test.matrix(), return_distance=False)[:, 0]])


def naive_bayes(fit: Fit) -> Floats:
    from sklearn.naive_bayes import CategoricalNB, GaussianNB

    log_prior = np.log(constant(fit))
    joint = log_prior.copy()
    for model, train, test in (
        (GaussianNB(), fit.train.numeric, fit.test.numeric),
        (CategoricalNB(min_categories=fit.train.levels), fit.train.codes, fit.test.codes),
    ):
        if train.shape[1]:
            joint += model.fit(train, fit.y).predict_joint_log_proba(test) - log_prior
    return np.asarray(softmax(joint, axis=1))


def lda(fit: Fit) -> Floats:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    matrix, first_of_class = fit.train.matrix(), np.unique(fit.y, return_index=True)[1]
    if np.array_equal(matrix, matrix[first_of_class[fit.y.astype(np.int64)]]):
        # No spread within any class leaves no covariance: the nearest class mean is the limit.
        return np.eye(len(first_of_class))[nearest_neighbour(fit).astype(np.int64)]
    return _answer(fit, LinearDiscriminantAnalysis, None)


def decision_tree(fit: Fit, leaf: int) -> Floats:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return _answer(fit, DecisionTreeClassifier, DecisionTreeRegressor, min_samples_leaf=leaf, random_state=fit.seed)


def svm(fit: Fit, C: float, gamma: float) -> Floats:
    """`gamma` multiplies scikit-learn's "scale" width."""
    from sklearn.svm import SVC, SVR

    options: dict[str, Any] = {"C": C, "gamma": gamma / (fit.train.width * fit.train.matrix().var())}
    if fit.metric.needs_confidences:
        return _answer(fit, _calibrated, None, estimator=SVC(**options), y=fit.y)
    if balance := fit.metric.class_balance:
        sizes = np.bincount(fit.y.astype(np.int64))
        options["class_weight"] = dict(enumerate((len(fit.y) / (len(sizes) * sizes)) ** balance))
    return _answer(fit, SVC, SVR, **options)


def _calibrated(estimator: Any, y: Floats) -> Any:
    """Platt's scaling, which gives an SVM probabilities. A class of one row cannot be held out for it."""
    from sklearn.calibration import CalibratedClassifierCV

    smallest, every_row = int(np.bincount(y.astype(np.int64)).min()), np.arange(len(y))
    if smallest < 2:
        return CalibratedClassifierCV(estimator, cv=[(every_row, every_row)], ensemble=True)
    return CalibratedClassifierCV(estimator, cv=min(smallest, CALIBRATION_FOLDS), ensemble=False)


def mlp(fit: Fit) -> Floats:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    return _answer(fit, MLPClassifier, MLPRegressor, random_state=fit.seed)


def random_forest(fit: Fit) -> Floats:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    with FILTERS_IN_USE:
        return _answer(fit, RandomForestClassifier, RandomForestRegressor, random_state=fit.seed)


def gradient_boosting(fit: Fit) -> Floats:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Early stopping would split groups, and fails on a class of one row.
    classes = HistGradientBoostingClassifier, HistGradientBoostingRegressor
    with FILTERS_IN_USE:
        return _answer(fit, *classes, early_stopping=False, random_state=fit.seed)


def linear_model(fit: Fit, penalty: float) -> Floats:
    from sklearn.linear_model import LogisticRegression, Ridge

    options = {"C": 1 / penalty, "max_iter": 300} if fit.classifies else {"alpha": penalty}
    return _answer(fit, LogisticRegression, Ridge, **options)
