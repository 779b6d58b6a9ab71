"""The submission's page, and the parts of a dataset's page that explain its score."""

import re

from playwright.sync_api import expect

from beatknn.services import queue
from beatknn.store.tables import Job
from tests.services.test_comparisons import GOOD, POOR, TABLE, confidences
from tests.site import blobs_csv, ok, to_csv


def test_comparing_two_methods_on_another_metric(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(TABLE, metric="accuracy", folds=5, references="false")
    sqlite_web.work()
    names = [f"{alice.name} {kind}" for kind in ("good", "poor")]
    good, _ = (
        ok(alice.api.send_predictions(dataset["id"], name, confidences(confidence)))
        for name, confidence in zip(names, (GOOD, POOR), strict=True)
    )
    page = alice.open(good["links"]["page"])
    expect(page.get_by_text("The classes are imbalanced")).to_be_visible()
    page.get_by_text("Its confidences").click()
    expect(page.get_by_alt_text("The ROC curve.")).to_be_visible()

    page.get_by_label("Against", exact=True).select_option(label=names[1])
    page.get_by_label("Margin").fill("2")
    alice.press("Compare")
    expect(page.locator("#compare")).to_contain_text("the margin of ±2.0")
    expect(page.get_by_label("Margin")).to_have_value("2")
    page.get_by_label("Margin").fill("200")
    alice.press("Compare")
    expect(page.locator("#compare [role=alert]")).to_contain_text("Give a margin from 0 to 50 points")
    page.get_by_label("Metric", exact=True).select_option(label="AUC")
    page.get_by_label("Margin").fill("-1")
    alice.press("Compare")
    expect(page.locator("#compare [role=alert]")).to_be_visible()
    page.get_by_label("Margin").fill("0.02")
    alice.press("Compare")
    expect(page.locator("#compare")).to_contain_text(f"{names[0]} beats {names[1]}: AUC")
    expect(page.locator("#compare")).to_contain_text("not the declared metric")
    alice.check()


def test_a_flagged_result_is_not_shown_as_a_win(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(blobs_csv(90, gap=0.5), folds=3, references="false")
    sqlite_web.work()
    leaked = ok(alice.api.send_predictions(dataset["id"], "leaked", alice.api.true_predictions(dataset["id"])))
    assert leaked["verdict"] == "better"
    page = alice.open(leaked["links"]["page"])
    expect(page.locator("#verdict .figure")).to_have_text("In doubt")
    expect(page.locator("#verdict")).to_contain_text("Every prediction equals its target")
    alice.press("Compare")
    expect(page.locator(".better")).to_have_count(0)
    row = alice.open(dataset["links"]["page"]).locator(f"#entry-{leaked['id']}")
    expect(row).to_contain_text("in doubt")
    expect(row.locator(".better")).to_have_count(0)


def test_a_regression_is_measured_again_and_explained_in_its_own_words(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(blobs_csv(labels=None), folds=2, references="false")
    measuring = ok(alice.api.get(f"datasets/{dataset['id']}/complexity"))
    with sqlite_web.site.service.transaction() as session:
        queue.end(session, session.get_one(Job, measuring["id"]), "cancelled")
    sqlite_web.work()
    page = alice.open(dataset["links"]["page"] + "#complexity")
    expect(page.locator("#complexity")).to_contain_text("Measuring was cancelled")
    alice.press("Measure it")
    page.get_by_text("Would more rows help?").click()
    alice.press("Draw it")
    sqlite_web.work()
    expect(page.locator("#learning-curve")).to_contain_text("An eighth")
    expect(page.locator("#learning-curve img")).to_be_visible()
    expect(page.locator("#complexity")).to_contain_text("tuned k-NN's RMSE is")
    alice.check()

    guesses = to_csv([("row_id", "prediction"), *((row, row % 3) for row in range(60))])
    sent = ok(alice.api.send_predictions(dataset["id"], "guesses", guesses))
    for subject in (dataset, sent):
        text = alice.open(subject["links"]["page"]).locator("main").text_content()
        assert not re.findall(
            r"(?i).{0,40}(?:\bclass(?:es)?\b|accuracy|overlap|mislabel|confidence|imbalance).{0,40}", text
        )
