"""The front page, a method's page, two methods compared, and a report from its form to its deletion."""

import secrets

from playwright.sync_api import expect

from tests.site import ok
from tests.studies import enter, upload_tables


def test_from_the_front_page_to_a_report(web):
    alice, tag = web.member(), secrets.token_hex(3)
    suite, good, fair = f"suite-{tag}", f"good, <b>{tag}", f"fair {tag}"
    ids = [upload_tables(alice.api, 1, seed, name=f"auto_{tag}_{seed}")[0] for seed in range(3)]
    ok(alice.api.post("suites", json={"name": suite, "datasets": ids}))
    web.work()
    for dataset_id in ids:
        enter(alice.api, dataset_id, good, 5, parameters="depth=3", commit="abc123")
    for dataset_id in ids[:2]:
        enter(alice.api, dataset_id, fair, 15)

    page = alice.open("/")
    page.get_by_label("Datasets", exact=True).and_(page.locator("select")).select_option(suite)
    page.get_by_label("Task").select_option("regression")
    alice.press("Show")
    page.wait_for_url("**task=regression**")
    page.get_by_label("Name").fill(f"auto {tag}")
    alice.press("Search")
    expect(page.locator("#datasets")).to_contain_text("No dataset has such a name")
    expect(page.get_by_label("Task")).to_have_value("regression")
    page.get_by_label("Task").select_option("classification")
    alice.press("Show")
    expect(page.locator("#datasets tbody tr")).to_have_count(3)
    expect(page.get_by_label("Name")).to_have_value(f"auto {tag}")
    expect(page.locator(".answer")).to_contain_text(good)
    alice.check()

    page.locator("#standings").get_by_role("link", name=good).click()
    page.get_by_label("Measure").select_option("lorena2019.N3")
    alice.press("Show")
    expect(page.locator("#complexity thead")).to_contain_text("N3")
    alice.check()
    page.get_by_role("link", name="Compare it with another method").click()
    page.get_by_label("Compare with").select_option(fair)
    alice.press("Compare")
    expect(page.get_by_role("alert")).to_contain_text("no scored predictions")
    page.get_by_label("Datasets", exact=True).select_option("")
    page.get_by_label("Compare with").select_option("")
    page.get_by_label("Datasets", exact=True).select_option(suite)
    alice.press("Compare")
    expect(page.locator(".card")).to_contain_text("beats Tuned k-NN")
    alice.check()

    page.get_by_role("link", name="make a report").click()
    page.get_by_label("Dataset’s name").fill(tag)
    alice.press("Narrow the lists")
    page.wait_for_url(f"**q={tag}**")
    for name in (good, fair):
        page.get_by_label(name).check()
    page.get_by_label("Title").fill("Main table")
    alice.press("Make the report")
    expect(page.get_by_role("alert")).to_contain_text(f"no scored predictions on auto_{tag}_2")
    alice.check()
    page.get_by_label(f"auto_{tag}_2").uncheck()
    alice.press("Make the report")
    expect(page.get_by_role("heading", level=1)).to_have_text("Main table")
    expect(page.locator("#table tbody b")).to_have_text(["91.67%"] * 2)
    alice.check()
    expect(page.locator("#attempts")).to_contain_text("abc123")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download everything").click()
    assert download.value.suggested_filename.endswith(".zip")
    page.get_by_label("Delete this report for good.").check()
    alice.press("Delete the report")
    expect(page.get_by_role("status")).to_have_text("The report is deleted.")

    alice.open(f"/complexity?suite={suite}")
    page.get_by_label("Method").select_option(good)
    alice.press("Show")
    expect(page.locator("#ranking tbody")).to_contain_text("points of accuracy")
    alice.check()
