"""Predicting new rows through the service, and from a downloaded model."""

import io
import re
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import beatknn
from beatknn.cli import main
from tests.site import Site, blobs_csv, ok, refused, to_csv

HEADER = ("heated", "soil", "width", "lit")
NEW = to_csv(
    [
        ("plot", *HEADER),
        ("=p1", 1, "clay", "5 cm", "True"),
        ("p2", 0, "caly", "5 cm", "False"),
        ("p3", 0, "", "90 cm", ""),
    ]
)


def plots(target):
    random = np.random.default_rng(0)
    heated, width = random.random(60) < 0.5, random.normal(5, 1, 60).round(2)
    y = np.where(heated, 1, 0) if target == "crop" else (10 * heated + width + random.normal(size=60)).round(2)
    columns = (
        heated,
        random.choice(["clay", "sand"], 60),
        [f"{each} cm" for each in width],
        random.integers(0, 2, 60),
        y,
    )
    return to_csv([(*HEADER, target), *zip(*columns, strict=True)])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A site in token mode, its owner, and the paths of a classifier's and a regressor's runs."""
    url = f"sqlite:///{tmp_path_factory.mktemp('predicting') / 'db'}"
    with closing(Site(url, auth="token", max_reply_mb=0.5)) as site:
        owner = site.account("alice")
        runs = {name: owner.upload(plots(name), folds=3, target=name)["baseline"]["id"] for name in ("crop", "harvest")}
        site.work()
        yield site, owner, {name: f"runs/{run}" for name, run in runs.items()}


def test_rows_are_read_by_the_training_rules_and_unfamiliar_ones_are_marked(shared):
    _, owner, runs = shared
    rows = ok(owner.post(f"{runs['crop']}/predict", files={"file": NEW}))
    assert list(rows[0]) == ["row_id", "prediction", "confidence.0", "confidence.1", "outside", "plot"]
    assert [(row["plot"], row["prediction"], row["outside"]) for row in rows] == [
        ("'=p1", "1", ""),
        ("p2", "0", "soil"),
        ("p3", "0", "width"),
    ]
    explained = ok(owner.post(f"{runs['crop']}/explain", files={"file": NEW}))
    mistyped = explained["rows"][1]
    assert (mistyped["outside"], mistyped["values"][explained["features"].index("soil")]) == (["soil"], "caly")
    recoded = to_csv([HEADER, (1, 2, 5, 1)])
    assert "'soil' has numbers" in refused(owner.post(f"{runs['crop']}/predict", files={"file": recoded}), 422)


def test_regression_has_intervals_that_follow_the_coverage(shared):
    _, owner, runs = shared

    def send(**fields):
        return owner.post(f"{runs['harvest']}/predict", files={"file": NEW}, data=fields)

    usual, narrow = ok(send())[0], ok(send(coverage=0.5))[0]
    ends = [
        float(end) for end in (usual["lower"], narrow["lower"], usual["prediction"], narrow["upper"], usual["upper"])
    ]
    assert ends == sorted(set(ends))
    assert "coverage" in refused(send(coverage=90), 422)


@pytest.mark.parametrize("target", ["crop", "harvest"])
def test_a_downloaded_model_predicts_as_the_service_does(shared, target, tmp_path):
    site, owner, runs = shared
    run = ok(owner.get(runs[target]))
    refused(site.account(f"stranger-{target}").page(run["links"]["model"]), 404)
    (tmp_path / "model.npz").write_bytes(owner.page(run["links"]["model"]).content)
    (tmp_path / "new.csv").write_bytes(NEW)
    served = owner.post(f"{runs[target]}/predict", files={"file": NEW}).text
    expected, frame = pd.read_csv(io.StringIO(served)), pd.read_csv(tmp_path / "new.csv").iloc[:, ::-1]

    model = beatknn.load_model(tmp_path / "model.npz")
    with pytest.warns(UserWarning, match="soil"):
        np.testing.assert_allclose(model.predict(frame), expected.prediction)
        if target == "harvest":
            np.testing.assert_allclose(model.predict_interval(frame), expected[["lower", "upper"]])
    assert (model.nested_score_, model.description_) == (run["result"]["score"], run["result"]["settings_in_words"])
    assert (
        CliRunner().invoke(main, ["predict", str(tmp_path / "model.npz"), str(tmp_path / "new.csv")]).stdout == served
    )
    with pytest.raises(ValueError, match="not a whole model file"):
        beatknn.load_model(tmp_path / "new.csv")


def test_a_downloaded_model_reads_a_frame_as_the_service_reads_its_file(shared):
    site, owner, _ = shared
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, 60), "D")
    columns = {
        " Sown": days.strftime("%d/%m/%Y"),
        "checked": (days + pd.Timedelta("90min")).strftime("%b %d, %Y %H:%M"),
        "price": [f"${each:,}" for each in random.integers(500, 5000, 60)],
        "share": [f"{each}%" for each in random.integers(0, 99, 60)],
        "lap": [f"0:{each}:30" for each in random.integers(10, 50, 60)],
        "depth": np.where(random.random(60) < 0.1, -9999, random.normal(5, 1, 60).round(2)),
        "trace": random.choice(["<0.5", "0.7", "1.9", "2.4", "-"], 60, p=[0.1, 0.3, 0.25, 0.3, 0.05]),
        "fence": random.choice(["None", "wire", "wood"], 60),
        "hedge": random.choice(["None", "box", ""], 60),
        "zone": random.choice(["01", "02", "x"], 60),
        "yield": (days.day_of_year / 50 + random.normal(size=60)).round(2),
    }
    content = to_csv([tuple(columns), *zip(*columns.values(), strict=True)])
    dataset = owner.upload(content, folds=2, split="rows")
    site.work()
    run = f"runs/{dataset['baseline']['id']}"
    served = [float(row["prediction"]) for row in ok(owner.post(f"{run}/predict", files={"file": content}))]
    model = beatknn.load_model(io.BytesIO(owner.get(f"{run}/model.npz").content))
    assert model.n_features_in_ == len(columns) - 1

    frame = pd.read_csv(io.BytesIO(content))
    with pytest.raises(ValueError, match=r"'hedge' has gaps.*keep_default_na=False"):
        model.predict(frame)
    as_written = pd.read_csv(io.BytesIO(content), keep_default_na=False)
    frame["hedge"] = as_written["hedge"]
    typed = frame.assign(**{" Sown": days, "lap": pd.to_timedelta(frame.lap), "zone": frame.zone.astype("category")})
    downloaded = pd.read_csv(io.BytesIO(owner.get(f"datasets/{dataset['id']}/data.csv").content), keep_default_na=False)
    for each in (frame, as_written, typed, downloaded):
        np.testing.assert_allclose(model.predict(each), served, rtol=1e-6)
    for wrong, message in [
        (frame.head(1).assign(**{" Sown": "01/02/2024"}), "'Sown' holds dates.*two ways"),
        (frame.assign(depth=days), "'depth' has '2024.*row 1"),
        (frame.drop(columns="price"), "lacks 1 feature.*'price'"),
        (frame.head(0), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(wrong)


@pytest.mark.parametrize(("route", "fields"), [("predict", {"neighbours": True}), ("explain", {})])
def test_a_reply_past_its_limit_is_refused_with_a_number_of_rows_that_fits(shared, route, fields):
    _, owner, runs = shared

    def send(n_rows):
        rows = to_csv([HEADER, *[(1, "clay", 5, 1)] * n_rows])
        return owner.post(f"{runs['crop']}/{route}", files={"file": rows}, data=fields)

    most = int(re.search(r"Send up to ([\d,]+) rows", refused(send(20_000), 413))[1].replace(",", ""))
    assert 0.4 * 2**20 < len(send(most).content) <= 0.5 * 2**20


def test_a_long_reply_is_whole_and_explain_takes_a_large_file(site, monkeypatch):
    monkeypatch.setattr("beatknn.services.runs.predicting._CELLS_AT_ONCE", 50)
    dataset = site.api.upload(tune=False)
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [3], "vote": ["inverse"]}}))
    site.work()
    rows = ok(site.api.post(f"runs/{run['id']}/predict", files={"file": blobs_csv()}))
    assert [(row["row_id"], row["prediction"]) for row in rows] == [(str(at), "abc"[at % 3]) for at in range(60)]
    padded = to_csv([("x0", "x1", "x2", "remark"), *[(0, 0, 0, "x" * 30_000)] * 40])
    explained = ok(site.api.post(f"runs/{run['id']}/explain", files={"file": padded}))["rows"]
    assert [row["row_id"] for row in explained] == list(range(40))
    assert sum(neighbour["weight"] for neighbour in explained[-1]["neighbours"]) == pytest.approx(1)
