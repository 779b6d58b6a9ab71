import pickle
import pickletools
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import beatknn
from beatknn import TunedKNNClassifier, TunedKNNRegressor
from beatknn.errors import InputError
from beatknn.knn.frames import FrameCoding
from beatknn.knn.protocols import NEWEST
from beatknn.problem import Problem
from beatknn.staged import run_here

SMALL = {"k": [1, 3, 6], "scaling": ["zscore"]}


@pytest.mark.parametrize("kind", [TunedKNNClassifier, TunedKNNRegressor])
def test_passes_scikit_learn_s_checks(kind):
    results = check_estimator(kind(folds=2), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
    check_dataframe_column_names_consistency(kind.__name__, kind(SMALL))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(TunedKNNClassifier, KNeighborsClassifier), (TunedKNNRegressor, KNeighborsRegressor)]
)
def test_a_grid_of_one_setting_is_scikit_learn_s_k_nn(ours, theirs):
    X, y = make_classification(150, 5, random_state=0)
    model = ours({"k": [7], "p": [1], "vote": ["inverse"]}).fit(X[:100], y[:100])
    peer = theirs(7, p=1, weights="distance").fit(X[:100], y[:100])
    assert model.predict(X[100:]) == pytest.approx(peer.predict(X[100:]), abs=1e-6)
    np.testing.assert_array_equal(model.kneighbors(X[100:])[1], peer.kneighbors(X[100:])[1])
    assert (model.settings_["k"], model.description_[:4]) == (7, "7-NN")


def mixed_frame(n=120):
    rng = np.random.default_rng(0)
    colour = rng.choice(np.array(["red", "green", "blue", None]), n)
    frame = pd.DataFrame(
        {
            "colour": colour,
            "size": pd.Categorical(rng.choice([10, 20], n)),
            "count": pd.array(np.where(rng.random(n) < 0.1, None, rng.integers(0, 9, n)), dtype="Int64"),
            "flag": rng.random(n) < 0.5,
            "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
            "empty": None,
        }
    )
    return frame, np.where((colour == "red") | pd.isna(colour), "yes", "no")


def test_learns_from_text_categories_and_gaps_and_survives_pickling():
    frame, y = mixed_frame()
    model = pickle.loads(pickle.dumps(TunedKNNClassifier(folds=3).fit(frame[:90], y[:90])))
    assert model.nested_score_ > 0.95
    assert model.score(frame[90:], y[90:]) > 0.95
    assert list(model.feature_names_in_) == list(frame.columns)
    singly = [model.predict(frame.iloc[[row]])[0] for row in range(90, 100)]
    assert singly == model.predict(frame[90:100]).tolist()
    with pytest.warns(UserWarning, match="colour"):
        assert model.predict_proba(frame[:2].assign(colour="mauve")).sum(axis=1) == pytest.approx(1)
    assert cross_val_score(TunedKNNRegressor(SMALL), frame, (y == "yes") * 1.0, cv=2).min() > 0


def test_columns_are_coded_by_value_whatever_their_dtype_is_later():
    coding = FrameCoding.of(pd.DataFrame({"a": pd.Categorical([2, 1]), "b": ["y", "x"], "c": [1, 2]}))
    later = pd.DataFrame({"a": [2.0, np.nan, 7], "b": pd.Categorical(["y", "z", None]), "c": [None, 4, pd.NA]})
    assert coding.nominal.tolist() == [True, True, False]
    np.testing.assert_array_equal(coding.encode(later), [[1, 1, np.nan], [2, 3, 4], [3, 2, np.nan]])
    with pytest.raises(InputError, match="'c' was numeric"):
        coding.encode(later.assign(c="many"))
    with pytest.raises(InputError, match="'b' has numbers"):
        coding.encode(later.assign(b=1))


def test_groups_keep_copies_of_a_row_from_flattering_the_score():
    rng = np.random.default_rng(1)
    groups = np.arange(200) % 50
    X, y = rng.normal(size=(50, 3))[groups], rng.integers(0, 2, 50)[groups]
    assert TunedKNNClassifier(SMALL, split="rows").fit(X, y).nested_score_ > 0.95
    assert TunedKNNClassifier(SMALL).fit(X, y, groups=groups.astype(str)).nested_score_ < 0.7


def test_a_tied_vote_goes_to_the_nearest_in_predict_and_in_predict_proba():
    model = TunedKNNClassifier({"k": [2]}).fit(np.arange(8.0)[:, None], list("abababab"))
    assert model.predict([[0.9], [0.1]]).tolist() == ["b", "a"]
    assert model.predict_proba([[0.9], [0.1]]).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(("options", "words"), [({"metric": "rmse"}, "metric"), ({"grid": {"q": [1]}}, "no key")])
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        TunedKNNClassifier(**options).fit(np.eye(6), [0, 1] * 3)


def test_imports_are_lazy_and_hold_no_web_or_database_code():
    script = """
import sys, beatknn
assert not {"numpy", "sklearn", "numba"} & set(sys.modules)
from beatknn import TunedKNNClassifier
TunedKNNClassifier({"k": [1]}).fit([[0], [1], [5], [6]], [0, 0, 1, 1]).predict([[2]])
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    banned = {
        "fastapi",
        "starlette",
        "httpx",
        "sqlalchemy",
        "alembic",
        "celery",
        "redis",
        "pydantic",
        "psycopg",
    }
    assert "beatknn.knn.grid.tuning" in loaded
    assert not (banned | {"beatknn.web", "beatknn.store", "beatknn.services"}) & set(loaded.split())


def test_version_and_unknown_names():
    assert beatknn.__version__[0].isdigit()
    assert not hasattr(beatknn, "TunedSVM")


def test_an_explanation_adds_up_and_names_the_training_rows():
    frame, y = mixed_frame()
    model = TunedKNNClassifier(folds=2, metric="auc").fit(frame[:90], y[:90])
    terms = model.explain(frame[90:95])
    np.testing.assert_allclose(terms.groupby("row").contribution.sum(), model.predict_proba(frame[90:95]).max(axis=1))
    neighbours = terms[terms.term == "neighbour"]
    assert neighbours.label.tolist() == y[neighbours.neighbour.to_numpy(int)].tolist()
    assert frame.columns[model.feature_importances_.argmax()] == "colour"

    X, numbers = make_classification(60, 5, random_state=0)[0], np.arange(60.0)
    regressor = TunedKNNRegressor(folds=2).fit(X, numbers)
    np.testing.assert_allclose(regressor.explain(X[:3]).groupby("row").contribution.sum(), regressor.predict(X[:3]))


def test_protocol_1_picks_one_setting():
    X, y = make_classification(60, 5, random_state=0)
    model = TunedKNNClassifier(folds=2, protocol=1).fit(X, y)
    assert model.description_.startswith(f"{model.settings_['k']}-NN")
    assert not hasattr(model, "feature_importances_")
    totals = model.explain(X[:4]).groupby("row").contribution.sum()
    np.testing.assert_allclose(totals, model.predict_proba(X[:4]).max(axis=1))
    with pytest.raises(InputError, match="`protocol` cannot be 9"):
        TunedKNNClassifier(protocol=9).fit(X, y)


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        ([True, False], [1, 0]),
        ([True, False], ["TRUE", "false"]),
        (["yes", "no"], [True, False]),
        ([1, "4+"], ["1", "4+"]),
        (pd.Categorical([10, 20]), ["10.0", "20"]),
        (["01", "02"], [1, 2]),
        (["New York", "Rome"], ["new york ", "ROME"]),
        (["a", None], ["a", "nan"]),
        ([1, 0], ["True", "False"]),
        ([1.5, None], pd.Categorical(["1.5", "?"])),
        (pd.to_datetime(["2024-01-31", "2023-05-01"]), ["2024-01-31", "2023-05-01T00:00"]),
    ],
)
def test_new_rows_are_read_by_the_training_columns_rules(trained, later):
    training = pd.DataFrame({"a": trained})
    coding = FrameCoding.of(training)
    np.testing.assert_array_equal(coding.encode(pd.DataFrame({"a": later})), coding.encode(training))


@pytest.mark.parametrize(
    ("trained", "later"),
    [(["F", "M"], [0, 1]), (pd.to_datetime(["2024-01-31"]), [20240131]), ([3.0], pd.to_datetime(["2024-01-31"]))],
)
def test_a_column_of_another_kind_is_refused_by_name(trained, later):
    with pytest.raises(InputError, match="Column 'a'"):
        FrameCoding.of(pd.DataFrame({"a": trained})).encode(pd.DataFrame({"a": later}))


def test_unfamiliar_values_are_marked_and_a_new_category_warns():
    frame, y = mixed_frame()
    model = TunedKNNClassifier(SMALL, folds=2).fit(frame, y)
    new = frame[:3].assign(colour=["red", "rde", None], count=[9, 3, 40])
    assert [list(row.index[row]) for _, row in model.outside(new).iterrows()] == [[], ["colour"], ["count"]]
    with pytest.warns(UserWarning, match="'colour' has categories that training lacked, in 1 of 3"):
        model.predict(new)


def test_columns_that_are_named_by_numbers_are_found_by_name():
    X, y = make_classification(60, 5, random_state=0)
    frame = pd.DataFrame(X, columns=[7, 3, 0, 1, 9])
    model = TunedKNNClassifier(SMALL, folds=2).fit(frame, y)
    np.testing.assert_array_equal(model.predict_proba(frame[[9, 0, 1, 3, 7]]), model.predict_proba(X))
    with pytest.raises(InputError, match="7, 9"):
        model.predict(pd.DataFrame(X))


def test_a_polars_frame_gives_what_the_pandas_frame_gives():
    frame, y = mixed_frame()
    frame = frame.drop(columns="empty").astype({"size": str})
    polars = pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.Categorical))
    ours, theirs = TunedKNNClassifier(SMALL, folds=2).fit(polars, pl.Series(y)), TunedKNNClassifier(SMALL, folds=2)
    np.testing.assert_array_equal(ours.predict_proba(polars), theirs.fit(frame, y).predict_proba(frame))


def test_the_score_is_computed_when_first_read_and_is_that_of_the_fit(monkeypatch):
    X, y = make_classification(60, 5, random_state=0)
    with monkeypatch.context() as patch:
        patch.delattr("beatknn.estimators.run_here")
        model = TunedKNNClassifier(folds=2).fit(X, y)
        model = pickle.loads(pickle.dumps(model.set_params(folds=5, seed=9, metric="auc")))
        shares, _ = model.predict_proba(X), model._repr_html_()
    problem = Problem(X, np.zeros(5, bool), y * 1.0, 2)
    baseline = run_here(NEWEST.baseline(problem, NEWEST.make_folds(problem, folds=2)[0], metric="accuracy"), 1)
    assert model.nested_score_ == np.mean(baseline.predictions.values[0] == y)
    assert model.settings_ == baseline.grid.settings.as_dict()
    np.testing.assert_allclose(shares, baseline.model.predict(X).confidences)
    np.testing.assert_array_equal(model.kneighbors(X)[1], baseline.model.predict(X).neighbours)
    assert not hasattr(TunedKNNClassifier(), "nested_score_")


@pytest.mark.parametrize("grid", [None, {"k": [3], "distance": ["cosine"]}])
def test_a_pickle_names_nothing_of_ours_but_the_estimator(grid):
    frame, y = mixed_frame(40)
    model = TunedKNNRegressor(grid, folds=2).fit(frame, (y == "yes") + np.arange(40.0))
    intervals = model.predict_interval(frame)
    texts = {text for _, text, _ in pickletools.genops(pickle.dumps(model)) if isinstance(text, str)}
    assert {text for text in texts if re.match(r"beatknn($|\.)|pandas", text)} == {"beatknn"}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(frame), intervals)


def test_it_is_validated_by_the_subjects_that_its_rows_show():
    random, patient = np.random.default_rng(0), np.arange(30).repeat(4)
    X = pd.DataFrame(random.normal(size=(30, 2))[patient] + random.normal(0, 0.01, (120, 2)), columns=["a", "b"])
    X, y = X.assign(who=[f"P{one}" for one in patient]), random.permutation(30)[patient] % 2
    found, by_rows = (TunedKNNClassifier(SMALL, folds=3, split=split).fit(X, y) for split in ("auto", "rows"))
    declared = TunedKNNClassifier(SMALL, folds=3).fit(X, y, groups=patient)
    assert found.nested_score_ == declared.nested_score_ < 0.75 and by_rows.nested_score_ > 0.9
    assert "`nested_score_` is on new values of `who`" in found.notes_[-1]
    assert TunedKNNClassifier(SMALL, folds=3, protocol=2).fit(X, y).nested_score_ > 0.9
    with pytest.raises(InputError, match="Use: auto, rows"):
        TunedKNNClassifier(split="groups").fit(X, y)


def test_copies_are_not_each_other_s_validation_neighbours():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 4)), random.integers(0, 2, 60)
    model = TunedKNNClassifier(folds=3).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert np.abs(model.predict_proba(random.normal(size=(200, 4))) - 0.5).mean() < 0.2


def test_a_series_is_validated_forward():
    walks = np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0)
    X = pd.DataFrame(walks[:, :2], columns=["a", "b"]).assign(day=pd.date_range("1970-01-01", periods=200))
    declared = TunedKNNRegressor(SMALL, folds=3).fit(X, walks[:, 2], times=X["day"])
    assert TunedKNNRegressor(SMALL, folds=3).fit(X, walks[:, 2]).nested_score_ == declared.nested_score_


def test_one_row_is_read_as_it_is_among_many():
    at = np.arange(40)
    frame = pd.DataFrame(
        {
            "count": pd.array(np.where(at % 7, at % 5, None), "Int64"),
            "size": np.where(at % 6, at / 3, np.nan).astype(np.float32),
            "flag": at % 2 == 0,
            "code": pd.Categorical(at % 3),
            "soil": np.where(at % 9, np.where(at % 4, "clay", "sand"), None),
            "day": pd.date_range("2020-01-01", periods=40),
        }
    )
    for columns in (frame.columns, ["size", "code"], ["flag", "count"]):
        coding = FrameCoding.of(table := frame[columns])
        singly = np.concatenate([coding.encode(table.iloc[[row]]) for row in at])
        np.testing.assert_array_equal(singly, coding.encode(table))
