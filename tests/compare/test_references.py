import threading
import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from beatknn.compare import reference_runs, references
from beatknn.compare.reference_runs import ReferenceRun, Tuner
from beatknn.compare.references import REFERENCES, Boosted, Encoder, Reference, quiet
from beatknn.compare.scores import pooled_score
from beatknn.errors import InputError
from beatknn.metrics import default_metric, metrics_for
from beatknn.problem import Folds, Problem
from beatknn.staged import estimated_seconds, run_here
from tests.compare.builders import dealt_folds, one_split

EVERY_METHOD = [(task, name) for task, methods in REFERENCES.items() for name in methods]


@pytest.fixture(autouse=True)
def brief_searches(monkeypatch):
    monkeypatch.setattr(reference_runs, "MOST_ROUNDS", 30)
    monkeypatch.setattr(references, "TREES", 20)
    monkeypatch.setattr(references, "TREES_IN_A_TRIAL", 5)
    for task, methods in REFERENCES.items():
        brief = {name: replace(each, random_trials=each.random_trials and 2) for name, each in methods.items()}
        monkeypatch.setitem(REFERENCES, task, brief)


def awkward(task, n=90):
    """An offset signal with gaps, a nominal, a constant and an empty column, and a class of one row."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=n)
    columns = [
        1.7e9 + signal,
        rng.integers(0, 3, n),
        np.ones(n),
        np.full(n, np.nan),
        1e200 * rng.normal(size=n),
    ]
    X = np.column_stack(columns)
    X[::17, 0], X[1, 1] = np.nan, 7
    nominal = np.arange(5) == 1
    if task == "regression":
        return Problem(X, nominal, 1e6 + 1e3 * signal, 0)
    return Problem(X, nominal, np.where(np.arange(n) == 2, 2.0, signal > 0), 3)


def predictions(name, problem, folds, metric=None):
    metric = metric or default_metric(problem.task).name
    return run_here(ReferenceRun(name, problem, folds, metric=metric, seed=2**40), 1).predictions


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("task", "name"), EVERY_METHOD)
def test_learns_awkward_data_whatever_the_file_order_and_class_names_and_test_targets(task, name):
    problem, folds = awkward(task), one_split(90, 25)
    found = predictions(name, problem, folds)
    if name not in ("Majority class", "Average target"):
        score = pooled_score(problem, folds, found, default_metric(task).name)
        assert score >= 0.7 if problem.n_classes else score < 0.8 * problem.y[:25].std()
    assert np.isnan(found.values[0, 25:]).all()
    if found.confidences is not None:
        assert found.confidences[0, :25].sum(axis=1) == pytest.approx(1)

    def renamed(values):
        return (values + 1) % 3 if problem.n_classes else values

    order = np.random.default_rng(1).permutation(90)
    other = replace(problem, y=renamed(np.concatenate([problem.y[24::-1], problem.y[25:]])))
    again = predictions(name, other.take(order), Folds(folds.fold_of[:, order]))
    np.testing.assert_allclose(again.values, renamed(found.values[:, order]), rtol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("task", "name"), EVERY_METHOD)
def test_runs_on_degenerate_training_rows(task, name):
    for X, y in (
        ([0, 0, 0], [0, 1, 1]),
        ([0, 1, 2], [1, 1, 1]),
        ([0, 1], [0, 1]),
        ([0, 0, 1, 1], [0, 1, 0, 1]),
    ):
        n_classes = 2 if task == "classification" else 0
        train = Problem(np.array(X, float)[:, None], np.zeros(1, bool), np.array(y, float), n_classes)
        with quiet():
            answer = Tuner(REFERENCES[task][name], metrics_for(task)[1], 0).fit(train).predict(np.array([[1e300]]))
        assert all(np.isfinite(part).all() for part in answer if part is not None)


@pytest.mark.parametrize(
    ("name", "model"),
    [("1-NN", KNeighborsClassifier(1)), ("LDA", LinearDiscriminantAnalysis()), ("Naive Bayes", GaussianNB())],
)
def test_matches_a_scikit_learn_pipeline_in_one_shard_or_many(name, model, monkeypatch):
    rng = np.random.default_rng(2)
    y = rng.integers(0, 3, 120)
    X = np.where(rng.random((120, 4)) < 0.1, np.nan, rng.normal(y[:, None], 2, (120, 4)) * [1, 10, 100, 1])
    problem, folds = Problem(X, np.zeros(4, bool), y.astype(float), 3), dealt_folds(120, 3, 2, rng)
    pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), model)
    expected = [cross_val_predict(pipeline, X, y, cv=PredefinedSplit(fold_of)) for fold_of in folds.fold_of]
    for limit, shards in ((10, 1), (0, 6)):
        monkeypatch.setattr(reference_runs, "ONE_SHARD_SECONDS", limit)
        work = ReferenceRun(name, problem, folds, metric="accuracy")
        assert len(work.stages[0]) == shards
        np.testing.assert_array_equal(run_here(work, 2).predictions.values, expected)


def test_naive_bayes_is_categorical_on_nominal_features():
    rng = np.random.default_rng(3)
    X, y = rng.integers(0, 4, (100, 3)), rng.integers(0, 2, 100)
    found = predictions("Naive Bayes", Problem(X * 1.0, np.ones(3, bool), y * 1.0, 2), one_split(100, 20))
    expected = CategoricalNB(min_categories=5).fit(X[20:], y[20:]).predict_proba(X[:20])
    assert found.confidences[0, :20] == pytest.approx(expected)


def test_tuning_picks_the_penalty_that_the_data_need():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(60, 25))
    for y, alpha in ((X.sum(axis=1), 0.01), (rng.normal(size=60), 100)):
        found = predictions("Linear model", Problem(X, np.zeros(25, bool), y, 0), one_split(60, 10))
        expected = make_pipeline(StandardScaler(), Ridge(alpha)).fit(X[10:], y[10:]).predict(X[:10])
        assert found.values[0, :10] == pytest.approx(expected)


@pytest.mark.parametrize("boosts", [False, True])
@pytest.mark.parametrize("rows", [60, 1200])
@pytest.mark.parametrize("kept", ["groups", "times"])
def test_tuning_keeps_groups_whole_and_validates_on_later_times(kept, rows, boosts):
    units, trials = np.arange(rows) * 7 % 12, []

    def spy(training, **_):
        if training.validation:
            trials.append((training.X.numeric, training.validation[0].numeric))
        return Boosted(lambda X: np.zeros(len(X)), [1.0])

    train = Problem(units[:, None] * 1.0, np.zeros(1, bool), np.arange(rows) * 1.0, 0, **{kept: units})
    reference = Reference("", spy, lambda _: 0, {"a": (1, 2, 3)}, random_trials=2, boosts=boosts)
    Tuner(reference, default_metric("regression"), 0).fit(train)
    assert len(trials) == (6 if rows < 1000 else 2)
    for fitted, held in trials:
        assert fitted.max() < held.min() if kept == "times" else not np.intersect1d(fitted, held).size


def test_a_booster_gets_the_trial_with_the_least_loss_and_the_rounds_that_it_stopped_at():
    last = {}

    def spy(training, rounds, depth):
        last.update(rounds=rounds, depth=depth, rows=len(training.y))
        return Boosted(lambda X: np.zeros(len(X)), [abs(at - 10 * depth) + abs(depth - 2) for at in range(1, 50)])

    train = Problem(np.arange(60.0)[:, None], np.zeros(1, bool), np.arange(60.0), 0)
    reference = Reference("", spy, lambda _: 0, {"depth": (1, 2, 3)}, random_trials=3, boosts=True)
    Tuner(reference, default_metric("regression"), 0).fit(train)
    assert last == {"rounds": 24, "depth": 2, "rows": 60}


@pytest.mark.parametrize("name", [name for name, each in REFERENCES["regression"].items() if each.boosts])
def test_a_booster_learns_from_a_gap_and_from_a_nominal_feature_with_many_values(name):
    """Imputing would hide the gap among the zeros, and most of the values are too rare for a column each."""
    rng = np.random.default_rng(0)
    level, gap = rng.integers(0, 64, 1800), rng.random(1800) < 0.3
    X, y = np.column_stack([level, np.where(gap, np.nan, 0)]), 1.0 * (level * 37 % 64 < 32) + gap
    problem, folds = Problem(X, np.array([True, False]), y, 0), one_split(1800, 200)
    assert pooled_score(problem, folds, predictions(name, problem, folds), "rmse") < 0.25


def test_an_encoder_knows_only_the_training_rows():
    train = Problem(np.array([[1, 2], [np.nan, 2], [5, 0]]), np.array([False, True]), np.zeros(3), 0)
    design = Encoder(train, most_levels=1, keeps_gaps=False).design(np.array([[np.nan, 0], [5, 2], [3, 9]]))
    assert design.one_hot() == pytest.approx(np.array([[0, 0, 1], [1.5**0.5, 1, 0], [0, 0, 1]]))


def test_a_description_says_what_was_tuned_over_what_and_with_how_many_trials():
    methods = REFERENCES["classification"]
    assert methods["Gradient boosting"].describe().startswith("Defaults. Not tuned.")
    for words in "Tuned.", "9 trials", "C 1, 10, 100; gamma_factor 0.2, 1, 4":
        assert words in methods["SVM"].describe()
    assert "2 trials drawn at random" in methods["Tuned LightGBM"].describe()


@pytest.mark.parametrize("name", ["LDA", "SVM"])
def test_balanced_accuracy_is_aimed_at(name):
    rng = np.random.default_rng(5)
    y = (rng.random(400) < 0.12) * 1.0
    problem, folds = Problem(rng.normal(y)[:, None], np.zeros(1, bool), y, 2), one_split(400, 250)
    plain, aimed = (predictions(name, problem, folds, metric) for metric in ("accuracy", "balanced_accuracy"))
    scores = [pooled_score(problem, folds, one, "balanced_accuracy") for one in (plain, aimed)]
    assert scores[1] > scores[0] + 0.05


def test_estimates_grow_with_the_data_and_unknown_names_are_refused():
    for task, name in EVERY_METHOD:
        small, large = (
            ReferenceRun(name, awkward(task, n), dealt_folds(n), metric=default_metric(task).name) for n in (100, 5000)
        )
        assert 0 < estimated_seconds(small) < estimated_seconds(large)
    with pytest.raises(InputError, match="Average target"):
        ReferenceRun("LDA", awkward("regression"), dealt_folds(90), metric="rmse")


def test_only_the_quiet_thread_is_silenced():
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with quiet():
            warnings.warn("inside", stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=("other thread",))
            other.start()
            other.join()
        warnings.warn("after", stacklevel=1)
    assert [str(one.message) for one in heard] == ["other thread", "after"]


@pytest.mark.parametrize("name", ["1-NN", "SVM", "Decision tree", "Majority class"])
def test_a_metric_of_confidences_gets_them_from_every_method(name):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(59) % 2, 2].astype(float)
    problem, folds = Problem(rng.normal(size=(60, 2)) + 2 * y[:, None], np.zeros(2, bool), y, 3), dealt_folds(60, 3)
    found = predictions(name, problem, folds, "brier")
    assert found.confidences.sum(axis=2) == pytest.approx(1)
    assert (pooled_score(problem, folds, found, "brier") < 0.4) == (name != "Majority class")


def test_in_time_order_no_later_target_reaches_a_fit():
    rng = np.random.default_rng(0)
    X, times = rng.normal(size=(80, 2)), np.arange(80)
    folds, y = Folds(times[None] // 20 - 1, forward=True), X[:, 0] + rng.normal(size=80)
    plain, changed = (
        predictions("Linear model", Problem(X, np.zeros(2, bool), target, 0, times=times), folds).values[0]
        for target in (y, np.where(times < 40, y, 9.0))
    )
    assert plain[20:60] == pytest.approx(changed[20:60])
    assert plain[60:] != pytest.approx(changed[60:])
