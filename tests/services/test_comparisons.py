"""Every metric as a dataset's own, any two submissions, and the gate, through the API."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

from tests.site import Site, ok, refused, to_csv

ROWS = 250
RANDOM = np.random.default_rng(0)
RARE = np.arange(ROWS) % 25 < 2
SIGNAL = (1.3 * RARE + RANDOM.normal(size=ROWS)).round(4)
TABLE = to_csv(
    [
        ("x", "noise", "target"),
        *zip(SIGNAL, RANDOM.normal(size=ROWS).round(4), np.where(RARE, "ill", "well"), strict=True),
    ]
)
GOOD = expit(1.3 * SIGNAL - 3.3)
POOR = expit(RANDOM.normal(size=ROWS) - 2)
OPTIONS = {"folds": 5, "references": False}


def confidences(of_ill):
    return to_csv([("row_id", "confidence.ill", "confidence.well"), *zip(range(ROWS), of_ill, 1 - of_ill, strict=True)])


def labels(ill):
    return to_csv([("row_id", "prediction"), *enumerate(np.where(ill, "ill", "well"))])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(f"sqlite:///{tmp_path_factory.mktemp('comparisons')}/site.db")
    yield site
    site.close()


@pytest.fixture(scope="module")
def sent(site):
    """Three methods on the imbalanced table under accuracy, by name, and the dataset."""
    dataset = site.api.upload(TABLE, metric="accuracy", **OPTIONS)
    site.work()
    files = {"good": confidences(GOOD), "poor": confidences(POOR), "constant": labels(np.zeros(ROWS, bool))}
    return {name: ok(site.api.send_predictions(dataset["id"], name, file)) for name, file in files.items()} | {
        "dataset": dataset
    }


def ask(site, submission, route="comparison", **asked):
    return site.api.get(f"submissions/{submission['id']}/{route}", params=asked)


SCIKIT_LEARN = {
    "accuracy": lambda p: sk.accuracy_score(RARE, p > 0.5),
    "balanced_accuracy": lambda p: sk.balanced_accuracy_score(RARE, p > 0.5),
    "macro_f1": lambda p: sk.f1_score(RARE, p > 0.5, average="macro"),
    "auc": lambda p: sk.roc_auc_score(RARE, p),
    "average_precision": lambda p: sk.average_precision_score(RARE, p),
    "log_loss": lambda p: sk.log_loss(RARE, p),
    "brier": lambda p: sk.brier_score_loss(RARE, p),
}


def assert_recomputable(site, found):
    """As a reviewer would, by the formula in docs/verdicts.md."""
    terms = ok(site.api.page(found["links"]["terms"]))
    weight, value = (np.array([float(term[key]) for term in terms]) for key in ("weight", "value"))
    difference = weight @ value
    error = np.sqrt(found["variance_factor"] * np.sum(weight**2 * (value - difference) ** 2 / (1 - weight)))
    assert (difference, error) == pytest.approx((found["difference"], found["standard_error"]))
    t = stats.t(found["degrees_of_freedom"])
    assert found["interval"] == pytest.approx(difference + t.ppf([0.025, 0.975]) * error)
    assert found["p_value"] == pytest.approx(2 * t.sf(abs(difference) / error))
    assert found["detectable"] == pytest.approx(t.ppf([0.975, 0.8]).sum() * error)


@pytest.mark.parametrize("metric", SCIKIT_LEARN)
def test_any_two_on_any_metric_equal_scikit_learn_and_can_be_recomputed(site, sent, metric):
    found = ok(ask(site, sent["good"], against=sent["poor"]["id"], metric=metric))
    assert (found["score"], found["against_score"]) == pytest.approx([SCIKIT_LEARN[metric](p) for p in (GOOD, POOR)])
    assert found["declared"] == (metric == "accuracy") == ("not the declared" not in found["summary"])
    assert " on new rows, " in found["summary"]
    assert_recomputable(site, found)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "auc", "rmse", "mae"])
def test_protocol_1_can_be_recomputed_before_any_baseline_exists(make_site, metric):
    site = make_site()
    numeric = metric in ("rmse", "mae")
    options = {"target": "x", "ignore": "target"} if numeric else {}
    dataset = site.api.upload(TABLE, protocol=1, metric=metric, tune=False, **options, **OPTIONS)
    files = [to_csv([("row_id", "prediction"), *enumerate(p)]) if numeric else confidences(p) for p in (GOOD, POOR)]
    ours, _ = (ok(site.api.send_predictions(dataset["id"], name, f)) for name, f in zip("AB", files, strict=True))
    assert "not done yet" in refused(ask(site, ours), 503)
    found = ok(ask(site, ours, against="b"))
    assert (found["test"], found["degrees_of_freedom"]) == ("corrected resampled t-test", 4)
    assert_recomputable(site, found)


def test_the_default_comparison_is_the_stored_verdict(site, sent):
    found = ok(ask(site, sent["poor"], against="", metric="", margin=""))
    for key in (
        "score",
        "difference",
        "interval",
        "p_value",
        "standard_error",
        "verdict",
        "test",
        "warnings",
        "advice",
    ):
        assert found[key] == sent["poor"][key]
    assert found["degrees_of_freedom"] == ROWS - 1
    scores = [float(term["score"]) for term in ok(site.api.page(found["links"]["terms"]))]
    error = stats.sem(scores) * found["variance_factor"] ** 0.5
    assert sent["poor"]["score_interval"] == pytest.approx(stats.t.interval(0.95, ROWS - 1, np.mean(scores), error))


def test_a_constant_predictor_on_imbalanced_classes_is_warned_of_and_passes_no_gate(site, sent):
    assert any("imbalanced" in note and "metric=auc" in note for note in sent["dataset"]["notes"])
    assert "majority class scores 92.0%" in " ".join(sent["constant"]["warnings"])
    for asked in ({}, {"margin": 0.5}):
        detail = refused(ask(site, sent["constant"], "gate", require="not_worse", **asked), 409)
        assert "same class for every row" in detail and "metric=auc" in detail
    assert "imbalanced" in ok(ask(site, sent["good"], "gate", require="not_worse", margin=0.5))["summary"]
    assert "predicts one class" in site.api.page(f"/datasets/{sent['dataset']['id']}").text


def test_the_gate_takes_against_metric_and_margin(site, sent):
    assert ok(ask(site, sent["good"], "gate", against="poor", metric="auc"))["verdict"] == "better"
    asked = {"against": sent["good"]["id"], "metric": "auc", "require": "not_worse"}
    assert "does not hold" in refused(ask(site, sent["poor"], "gate", **asked), 409)
    ok(ask(site, sent["poor"], "gate", margin=0.9, **asked))


def test_what_cannot_be_compared_is_refused(site, sent):
    assert "constant has none" in refused(ask(site, sent["good"], against="constant", metric="brier"), 422)
    assert "For classification" in refused(ask(site, sent["good"], metric="rmse"), 422)
    for margin in (-1, "nan", 2):
        assert "margin" in refused(ask(site, sent["good"], margin=margin), 422)
    assert "against" in refused(ask(site, sent["good"], against="nobody"), 404)
    reported = ok(site.api.post(f"datasets/{sent['dataset']['id']}/submissions", data={"method": "r", "score": 0.9}))
    assert "without predictions" in refused(ask(site, sent["good"], against=reported["id"]), 409)


@pytest.mark.parametrize(("metric", "protocol"), [("average_precision", 2), ("log_loss", 1)])
def test_a_metric_of_confidences_as_the_declared_one(site, metric, protocol):
    dataset = site.api.upload(TABLE, metric=metric, protocol=protocol, positive="WELL", **OPTIONS)
    assert dataset["positive"] == "well"
    assert "needs confidences" in refused(site.api.send_predictions(dataset["id"], "labels", labels(RARE)), 422)
    good = ok(site.api.send_predictions(dataset["id"], "good", confidences(GOOD)))
    ok(site.api.send_predictions(dataset["id"], "poor", confidences(POOR)))
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [9]}, "reduce": ["enn"]}))
    site.work()
    result = ok(site.api.get(f"runs/{run['id']}"))["result"]
    assert result["variants"][0]["score"] == pytest.approx(result["score"])
    good = ok(site.api.get(f"submissions/{good['id']}"))
    assert good["details"]["average_precision"] == pytest.approx(sk.average_precision_score(~RARE, 1 - GOOD))
    assert good["score"] == good["details"][metric] and good["verdict"] and good["score_interval"]
    board = [entry["method"] for entry in ok(site.api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]]
    assert board.index("good") < board.index("poor")
    assert (
        site.api.page(dataset["links"]["page"]).status_code == site.api.page(good["links"]["page"]).status_code == 200
    )


def test_a_metric_that_the_rows_cannot_give_is_refused_on_upload(site):
    assert "'ill', 'well'" in refused(site.api.send_file(TABLE, positive="sick"), 422)
    assert "regression" in refused(site.api.send_file(TABLE, target="x", positive="ill"), 422)
    part = np.where(RARE | (np.arange(ROWS) < 200), "train", "test")
    split = to_csv([("x", "part", "target"), *zip(SIGNAL, part, np.where(RARE, "ill", "well"), strict=True)])
    assert "lack a class" in refused(site.api.send_file(split, fold_column="part", metric="auc"), 422)


def test_on_imbalanced_classes_the_default_is_balanced_accuracy_and_confidences_follow_knns_rule(site):
    dataset = site.api.upload(TABLE, **OPTIONS)
    site.work()
    assert dataset["metric"] == "balanced_accuracy" and "So the metric is balanced" in " ".join(dataset["notes"])
    weighted = ok(site.api.send_predictions(dataset["id"], "good", confidences(GOOD)))
    assert weighted["score"] == pytest.approx(sk.balanced_accuracy_score(RARE, RARE.mean() < GOOD))
    assert "after weighting the rare classes" in " ".join(weighted["notes"])


def test_folds_of_one_class_each_give_no_auc(site):
    rows = zip(SIGNAL, np.where(RARE, 0, 1 + np.arange(ROWS) % 3), np.where(RARE, "ill", "well"), strict=True)
    table = to_csv([("x", "fold", "target"), *rows])
    assert "AUC has no fair value" in refused(site.api.send_file(table, fold_column="fold", metric="auc"), 422)


def test_the_page_compares_and_draws_curves(site, sent):
    here = sent["good"]["links"]["page"]
    page = site.api.page(here, params={"against": sent["poor"]["id"], "metric": "auc"}).text
    assert "good beats poor: AUC" in page and "not the declared metric" in page
    assert "Tuned k-NN" in site.api.page(f"{here}/charts/precision-recall.svg").text
    assert "charts/roc" not in site.api.page(sent["constant"]["links"]["page"]).text
    refusal = site.api.page(here, params={"against": "constant", "metric": "auc"})
    assert refusal.status_code == 422 and "constant has none" in refusal.text
