"""Folds that follow the data, from the upload to the score, and copies of a dataset."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sqlalchemy import update

from beatknn.knn.baseline import WithScoreByRows
from beatknn.knn.protocols import NEWEST
from beatknn.problem import Folds, Problem
from beatknn.staged import run_here
from beatknn.store.documents import StoredReading
from beatknn.store.tables import Dataset
from benchmarks import dependence_tables as made
from tests.site import ok, patients_csv, refused, to_csv


def folds_of(site, dataset):
    return ok(site.api.get(f"datasets/{dataset['id']}/folds.csv"))


def test_the_default_score_is_of_new_subjects(site):
    dataset = site.api.upload(patients_csv(), folds=3)
    assert (dataset["group_column"], dataset["grouped"], dataset["scope"]) == ("who", True, "new values of `who`")
    folds = folds_of(site, dataset)
    assert len({(int(row["row_id"]) // 4, row["group"], row["fold"]) for row in folds}) == 24
    assert folds == folds_of(site, site.api.upload(patients_csv(), folds=3, group_column="who", tune=False))
    site.work()
    result = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["result"]
    assert result["score"] < 0.75 and result["score_by_rows"] > 0.9
    verdict = ok(site.api.send_predictions(dataset["id"], "oracle", site.api.true_predictions(dataset["id"])))
    assert "on new values of `who`" in verdict["summary"]


def test_a_few_copies_are_predicted_again_alone_and_the_other_rows_keep_their_predictions(site):
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 6)).round(4)[[*range(80), 0, 1]]
    y = random.normal(size=80).round(4)[[*range(80), 0, 1]] + X[:, 0]
    problem = Problem(X, np.zeros(6, bool), y, 0, groups=np.r_[:80, 0, 1])
    rows, dealt = replace(problem, groups=None), Folds(np.arange(82)[None] % 3)
    folds = Folds(problem.groups[None] % 2)
    again = partial(NEWEST.cross_validate, rows, metric="rmse", refit=False)
    work = WithScoreByRows(NEWEST.baseline(problem, folds, metric="rmse"), problem.groups, folds, dealt, again)
    baseline = run_here(work, 1)
    own, by_rows = baseline.predictions.values[0], baseline.by_rows[1].values[0]
    assert list(np.flatnonzero(own != by_rows)) == [0, 1, 80, 81]
    tested = np.isin(np.arange(82), [0, 81])  # in each pair, the row with the earlier fold
    np.testing.assert_allclose(by_rows[tested], again(Folds(tested[None] - 1)).fit_model(0).predict(X[tested]).values)

    dataset = site.api.upload(to_csv([[*"abcdef", "target"], *np.c_[X, y].tolist()]), folds=2)
    site.work()
    result = ok(site.api.get(f"runs/{dataset['baseline']['id']}"))["result"]
    assert dataset["copies"] == 4 and result["score_by_rows"] == pytest.approx(result["score"], rel=0.1)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (made.resampled_records, {"grouped": False, "folding": "random", "scope": "new rows", "repeats": 2}),
        (made.daily_series, {"time_column": "when", "folding": "time", "scope": "later dates", "repeats": 1}),
    ],
)
def test_copies_and_series(site, make, expected):
    frame = made.invented(make, seed=0)
    dataset = site.api.upload(frame.to_csv(index=False).encode(), repeats=2, tune=False)
    assert {field: dataset[field] for field in expected} == expected
    assert dataset["copies"] == frame.drop(columns="y").duplicated(keep=False).sum()


def test_the_rows_that_only_train_have_their_groups_and_times_too(site):
    frame = made.invented(made.visits_of_patients, seed=0)
    split = frame.assign(part=np.where(frame["who"] % 4, "train", "test")).to_csv(index=False).encode()
    dataset = site.api.upload(split, fold_column="part", target="y", tune=False)
    groups = ok(site.api.get(f"datasets/{dataset['id']}/groups.csv"))
    assert [int(row["group"]) for row in groups] == list(frame["who"] - 100)
    series = site.api.upload(made.invented(made.daily_series, seed=0)[::-1].to_csv(index=False).encode(), tune=False)
    assert [int(row["time"]) for row in ok(site.api.get(f"datasets/{series['id']}/groups.csv"))] == [*range(400)][::-1]


def test_the_groups_of_sealed_rows_do_not_tell_the_order_of_their_names(site):
    random, patient = np.random.default_rng(0), np.arange(120).repeat(2)
    rows = zip(patient, random.normal(size=240), np.where(patient % 2, "test", "train"), patient < 60, strict=True)
    content = to_csv([["who", "x", "part", "ill"], *rows])
    dataset = site.api.upload(content, group_column="who", fold_column="part", sealed=True, tune=False)
    for name, first in (("groups", 0), ("folds", 60)):
        groups = [int(row["group"]) for row in ok(site.api.get(f"datasets/{dataset['id']}/{name}.csv"))]
        assert list(dict.fromkeys(groups)) == list(range(first, 120))


def as_stored_by_version_0_1(site, dataset):
    with site.service.db.write() as session:
        fields = session.get(Dataset, dataset["id"]).reading.model_dump(exclude={"dependence", "inspected"})
        session.execute(update(Dataset).values(reading=StoredReading.model_validate(fields | {"grouped": False})))


def test_a_new_report_of_a_stored_dataset_warns_though_its_page_was_never_opened(site):
    old = site.api.upload(patients_csv(), folds=3, protocol=2)
    site.work()
    as_stored_by_version_0_1(site, old)
    report = ok(site.api.post("reports", json={"datasets": [old["id"]], "methods": ["Classic k-NN"]}))
    assert "`who`" in report["datasets"][0]["scope_warning"]


def test_a_stored_dataset_is_searched_and_can_be_copied_with_the_right_folds(site):
    old = site.api.upload(patients_csv(), folds=3, protocol=2, tune=False)
    folds = folds_of(site, old)
    as_stored_by_version_0_1(site, old)
    shown = ok(site.api.get(f"datasets/{old['id']}"))
    assert (shown["scope"], shown["grouped"]) == ("new rows", False) and "`who`" in shown["scope_warning"]

    copy = ok(site.api.post(f"datasets/{old['id']}/copies", json={"split": "auto"}), 202)
    assert (copy["group_column"], copy["scope_warning"], copy["n_features"], copy["protocol"]) == ("who", None, 2, 3)
    assert folds_of(site, copy) == folds_of(site, site.api.upload(patients_csv(), folds=3, tune=False))
    assert folds_of(site, old) == folds
    assert ok(site.api.post(f"datasets/{old['id']}/copies", json={"split": "auto"}), 200)["id"] == copy["id"]
    assert "ignore no subjects" in refused(site.api.post(f"datasets/{copy['id']}/copies", json={"split": "auto"}), 409)


def test_only_its_owner_copies_a_dataset_without_the_deciding_feature(make_site):
    site = make_site(auth="token")
    ann, bob = site.account("ann"), site.account("bob")
    dataset = ann.upload(patients_csv(leak=True), split="rows", ignore="who", public=True, tune=False)
    assert dataset["deciding_feature"] == "bill"
    path = f"datasets/{dataset['id']}/copies"
    refused(bob.post(path, json={"without": "bill"}), 403)
    assert "name of a feature" in refused(ann.post(path, json={"without": "bell"}), 422)
    copy = ok(ann.post(path, json={"without": "bill"}))
    assert [feature["name"] for feature in copy["features"]] == ["a", "b"] and not copy["public"]
    assert ok(ann.get(f"datasets/{copy['id']}/folds.csv")) == ok(ann.get(f"datasets/{dataset['id']}/folds.csv"))
