"""The submission page's Compare form."""

from playwright.sync_api import expect

from tests.services.test_comparisons import GOOD, POOR, TABLE, confidences
from tests.site import ok


def test_comparing_two_methods_on_another_metric(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(TABLE, folds=5, references="false")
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
    page.get_by_label("Metric", exact=True).select_option(label="AUC")
    page.get_by_label("Margin").fill("-1")
    alice.press("Compare")
    expect(page.locator("#compare [role=alert]")).to_be_visible()
    page.get_by_label("Margin").fill("0.02")
    alice.press("Compare")
    expect(page.locator("#compare")).to_contain_text(f"{names[0]} beats {names[1]}: AUC")
    expect(page.locator("#compare")).to_contain_text("not the declared metric")
    alice.check()
