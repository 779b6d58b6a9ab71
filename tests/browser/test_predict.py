"""The form that predicts new rows."""

from playwright.sync_api import expect

from tests.browser.web import as_file
from tests.site import to_csv

PLOTS = to_csv(
    [("soil", "width", "harvest"), *((("clay", "sand")[at % 2], at % 7, at % 2 * 9 + at / 7) for at in range(40))]
)
MANY = to_csv([("plot", "soil", "width"), *((f"plot {at}", "clay", at % 7) for at in range(130))])


def form_of(web, **options):
    alice = web.member(**options)
    dataset = alice.api.upload(PLOTS, folds=2)
    web.work()
    return alice, dataset["links"]["page"] + "#predict"


def test_typed_rows_get_intervals_and_a_mistyped_category_is_named(sqlite_web):
    alice, form = form_of(sqlite_web)
    page = alice.open(form)
    alice.press("Predict")
    expect(page.locator("#predict").get_by_role("alert")).to_contain_text("Choose a file, or type")
    page.get_by_label("Or type the rows").fill("soil\nclay")
    alice.press("Predict")
    expect(page.locator("#predict").get_by_role("alert")).to_contain_text("width")
    expect(page.get_by_label("Or type the rows")).to_have_value("soil\nclay")

    page.get_by_label("A file of new rows").set_input_files(as_file(MANY))
    page.get_by_label("Or type the rows").fill("soil,width\nclay,3\ncaly,3")
    page.get_by_label("Intervals that hold").select_option("0.8")
    alice.press("Predict")
    expect(page.locator(".facts")).to_contain_text("2 rows as typed")
    expect(page.locator(".caution")).to_contain_text("1 row has a value unlike any")
    expect(page.get_by_role("region", name="Predictions")).to_contain_text("80% interval")
    expect(page.get_by_role("region", name="Predictions")).to_contain_text("soil is “caly”, and the dataset has “clay”")
    alice.check()


def test_any_row_of_a_file_is_explained_beside_its_own_id(sqlite_web):
    alice, form = form_of(sqlite_web)
    page = alice.open(form)
    page.get_by_label("Or type the rows").fill("soil,width\nclay,3")
    page.get_by_label("A file of new rows").set_input_files(as_file(MANY))
    with page.expect_download() as download:
        alice.press("Download the predictions")
    assert download.value.path().read_text().splitlines()[-1].endswith(",plot 129")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the model").click()
    assert download.value.suggested_filename == "model.npz"

    page.get_by_label("First row to show").fill("110")
    alice.press("Predict")
    page.get_by_role("row").filter(has_text="plot 125").get_by_role("link").click()
    expect(page.get_by_role("region", name="The neighbours of row 125")).to_be_visible()


def test_without_scripts_a_file_and_typed_rows_together_are_refused(sqlite_web):
    alice, form = form_of(sqlite_web, java_script_enabled=False)
    page = alice.open(form)
    page.get_by_label("A file of new rows").set_input_files(as_file(MANY))
    page.get_by_label("Or type the rows").fill("soil,width\nclay,3")
    alice.press("Predict")
    expect(page.locator("#predict").get_by_role("alert")).to_contain_text("Remove one of the two")
