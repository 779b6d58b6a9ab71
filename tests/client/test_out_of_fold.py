"""What `Client.evaluate` does with an estimator, on files that are written here as the service writes them."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from beatknn.client.out_of_fold import DatasetRows, digest_of, provenance_of, with_seed

ROWS = np.arange(200)
RARE = ROWS % 10 == 0
X = np.random.default_rng(0).normal(RARE * 1.0)


def predicted(estimator, metric="accuracy", **columns):
    feature = {"name": "x", "kind": "numeric", "missing": 1}
    dataset = {"features": [feature], "classes": ["no", "yes"], "folding": "stratified", "metric": metric}
    data = pd.DataFrame({"row_id": ROWS, "x": X, "y": np.where(RARE, "yes", "no")})
    folds = pd.DataFrame({"row_id": ROWS, "repeat": 0, "fold": ROWS // 100})
    groups = pd.DataFrame({"row_id": ROWS, **columns})
    rows = DatasetRows.read(dataset, *(frame.to_csv(index=False).encode() for frame in (data, folds, groups)))
    content, seconds = rows.predict_out_of_fold(estimator, encode=True)
    assert seconds["fit_seconds"] > 0 < seconds["predict_seconds"]
    return pd.read_csv(io.BytesIO(content))


class WantsGroups(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, groups=None):
        self.heard_ = f"{len(groups)} from {groups[0]}"
        return self

    def predict(self, X):
        return [self.heard_] * len(X)


@pytest.mark.parametrize("estimator", [WantsGroups(), make_pipeline(StandardScaler(), WantsGroups())])
def test_an_estimator_that_takes_groups_gets_those_of_its_training_rows(estimator):
    assert list(predicted(estimator, group=ROWS // 4)["prediction"]) == ["100 from 25"] * 100 + ["100 from 0"] * 100


class WantsTimes(WantsGroups):
    def fit(self, X, y, times=None):
        return super().fit(X, y, times)


def test_an_estimator_that_takes_times_gets_them():
    assert set(predicted(WantsTimes(), time=ROWS // 2)["prediction"]) == {"100 from 50", "100 from 0"}


def test_a_search_by_groups_gets_them_and_other_estimators_do_not():
    search = GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=GroupKFold(2))
    for estimator in search, LogisticRegression():
        assert list(predicted(estimator, group=ROWS // 4)) == [
            *("row_id", "repeat", "fold", "prediction", "confidence.yes", "confidence.no")
        ]


def test_a_rival_weighs_rare_classes_as_knn_does_but_never_twice():
    for estimator, metric, threshold in (
        (LogisticRegression(), "accuracy", 0.5),
        (LogisticRegression(), "balanced_accuracy", 0.1),
        (LogisticRegression(class_weight="balanced"), "balanced_accuracy", 0.5),
    ):
        found = predicted(estimator, metric)
        assert list(found["prediction"] == "yes") == list(found["confidence.yes"] > threshold)


def test_a_seed_reaches_every_part_and_leaves_the_digest_alone():
    from catboost import CatBoostClassifier

    bagged = BaggingClassifier(DecisionTreeClassifier())
    seeded = with_seed(bagged, 7)
    assert (seeded.random_state, seeded.estimator.random_state, bagged.random_state) == (7, 7, None)
    assert provenance_of(with_seed(CatBoostClassifier(), 7))["seed"] == 7
    assert digest_of(seeded) == digest_of(bagged) != digest_of(BaggingClassifier(DecisionTreeClassifier(max_depth=2)))
