"""The front page, a method's page, two methods compared, and a report from its form to its deletion."""

import secrets

from playwright.sync_api import expect

from tests.site import ok
from tests.studies import enter, noisy_predictions, upload_tables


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
    expect(page.get_by_role("checkbox", name=good)).to_be_checked()
    page.get_by_role("checkbox", name=fair).check()
    page.get_by_label("Title").fill("Main table")
    alice.press("Make the report")
    expect(page.get_by_role("alert")).to_contain_text(f"no scored predictions on auto_{tag}_2")
    alice.check()
    page.get_by_label(f"auto_{tag}_2").uncheck()
    alice.press("Make the report")
    expect(page.get_by_role("heading", level=1)).to_have_text("Main table")
    expect(page.locator("#table tbody b")).to_have_text(["91.67%"] * 2)
    expect(page.locator("#pairs tbody th")).to_have_text([f"{good} against {fair}", f"{good} against Tuned k-NN"])
    expect(page.locator("#cite")).to_contain_text(f"{good} was trained by its author, not by the service")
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


def test_a_comparison_becomes_one_report_with_its_methods_metric_and_datasets(sqlite_web):
    alice, tag = sqlite_web.member(), secrets.token_hex(3)
    ours, theirs = f"zeta {tag}", f"alpha {tag}"
    ids = upload_tables(alice.api, 3, 40, name=f"set {tag}")
    sqlite_web.work()
    for dataset_id in ids[:2]:
        for name, noise, seed in ((ours, 0.8, 0), (ours, 0.8, 1), (theirs, 1.5, 0)):
            predictions = noisy_predictions(alice.api, dataset_id, noise, seed)
            ok(alice.api.send_predictions(dataset_id, name, predictions, commit="abc", seed=seed, fit_seconds=noise))

    page = alice.open("/comparison")
    page.get_by_label("Method", exact=True).select_option(ours)
    page.get_by_label("Compare with").select_option(theirs)
    page.get_by_label("Metric").select_option("auc")
    page.get_by_label("Its commit").fill("abc")
    page.get_by_label("Margin, in points").fill("200")
    alice.press("Compare")
    expect(page.get_by_role("alert")).to_contain_text("from 0 to 50 points")
    page.get_by_label("Margin, in points").fill("2")
    alice.press("Compare")
    expect(page.locator(".card")).to_contain_text("points of AUC")

    page.get_by_role("link", name="make a report").click()
    expect(page.locator("#new-report input:checked")).to_have_count(4)
    expect(page.get_by_label("Metric")).to_have_value("auc")
    # Both requests of a double click reach the service, whatever the button does to prevent it.
    send_twice = "form => Promise.all([1, 2].map(() => fetch(form.action, {method: 'POST', body: new FormData(form)})))"
    page.locator("#new-report").evaluate(send_twice)
    page.get_by_role("button", name="Make the report").dblclick()
    expect(page.get_by_role("heading", level=1)).to_contain_text(
        f"{ours} and {theirs} against tuned k-NN on 2 datasets, by AUC"
    )
    assert ok(alice.api.get("reports"))["total"] == 1
    expect(page.locator("#table tbody tr").first).to_contain_text("±")
    expect(page.locator("#proper h2")).to_contain_text("not the declared metric")
    expect(page.locator("#times")).to_contain_text("the author's own machine")
    alice.check()

    page = alice.open(f"/submissions/{ok(alice.api.get('submissions?mine=true'))['items'][0]['id']}")
    expect(page.locator("main")).to_contain_text(f"{theirs} was trained by its author, not by the service")
