"""The learned k-NN on a dataset's page: its features, predicting with it, and giving it to an old dataset."""

from playwright.sync_api import expect

from tests.site import ok


def test_an_old_dataset_gets_the_new_baseline_which_explains_its_predictions(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(protocol=1, folds=3)
    sqlite_web.work()
    entry = ok(alice.api.send_predictions(dataset["id"], alice.name, alice.api.true_predictions(dataset["id"], 9)))
    page = alice.open(dataset["links"]["page"])
    alice.press("Give it the new baseline")
    sqlite_web.work()
    expect(page.locator("#board")).to_contain_text("Classic k-NN")
    expect(page.get_by_role("button", name="Give it the new baseline")).to_have_count(0)
    page.get_by_text("Which features matter").click()
    expect(page.locator("#features tbody th").first).to_have_text("x0")

    page = alice.open(entry["links"]["page"])
    expect(page.get_by_role("heading", name="Earlier verdict, under protocol 1")).to_be_visible()
