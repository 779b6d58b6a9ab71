"""The peers of the strength benchmark: default CatBoost, and two plain k-NNs."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from beatknn.problem import Predictions

MOST_CATEGORICAL_COLUMNS = 30
"""With more, CatBoost gets one-hot codes: its combinations of columns would take many times as long."""


def out_of_fold(model, X, problem, folds):
    values, confidences = np.empty(problem.n_rows), np.zeros((problem.n_rows, problem.n_classes))
    for split in folds.splits():
        train, test = folds.train_mask(*split), folds.test_mask(*split)
        fitted = model().fit(X[train], (problem.labels if problem.n_classes else problem.y)[train])
        values[test] = fitted.predict(X[test]).ravel()
        if problem.n_classes:
            confidences[np.ix_(test, fitted.classes_)] = fitted.predict_proba(X[test])
    return Predictions(values[None], confidences[None] if problem.n_classes else None)


def catboost(problem, folds):
    from catboost import CatBoostClassifier, CatBoostRegressor

    nominal = np.flatnonzero(problem.nominal).tolist()
    options = {"cat_features": nominal, "thread_count": 1, "verbose": False, "allow_writing_files": False}
    if len(nominal) > MOST_CATEGORICAL_COLUMNS:
        options["one_hot_max_size"] = 255
    kind = CatBoostClassifier if problem.n_classes else CatBoostRegressor
    frame = pd.DataFrame(problem.X).astype(dict.fromkeys(nominal, int))
    return out_of_fold(lambda: kind(**options), frame, problem, folds)


def five_nearest(problem, folds):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    prepare = ColumnTransformer([("numbers", numbers, ~problem.nominal), ("levels", levels, problem.nominal)])
    return out_of_fold(lambda: make_pipeline(prepare, KNeighborsClassifier(5)), problem.X, problem, folds)


def tuned_cosine(problem, folds):
    """On unit-length rows, Euclidean distance orders the neighbours as cosine does."""
    unit = problem.X / np.linalg.norm(problem.X, axis=1, keepdims=True)
    ks = {"n_neighbors": [1, 3, 5, 10, 20, 30, 50, 100]}
    return out_of_fold(lambda: GridSearchCV(KNeighborsClassifier(), ks, cv=5), unit, problem, folds)
