"""The upload form: what is stored is what the preview showed."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.browser.web import PASSWORD, as_file
from tests.site import blobs_csv, ok, to_csv

UPLOAD = "Upload and tune k-NN"


def passengers(*more_columns):
    """The target that a user wants is first, and the last column would do as one too."""
    rows = [
        [*(row % 5 for _ in more_columns), row % 2, 20 + row * 7 % 40, row * 1.5 % 11, "SCQ"[row % 3]]
        for row in range(45)
    ]
    return as_file(to_csv([[*more_columns, "Survived", "Age", "Fare", "Embarked"], *rows]), "passengers.csv")


def choose(page, file):
    page.get_by_label("Drop a file").set_input_files(file)


def stored(person):
    """Presses Upload, and returns the dataset whose page opens."""
    person.press(UPLOAD)
    person.page.wait_for_url(re.compile("/datasets/"))
    return ok(person.api.get(f"datasets/{person.page.url.rpartition('/')[2]}"))


def error_at(page, label):
    return page.locator(".field", has=page.get_by_label(label, exact=True)).get_by_role("alert")


def test_a_first_column_with_no_name_is_stored_as_it_was_shown(web):
    alice = web.member()
    page = alice.open("/upload")
    lines = blobs_csv().decode().splitlines()
    choose(page, as_file("\n".join(f"{row or ''},{line}" for row, line in enumerate(lines)).encode()))
    expect(page.locator("#reading")).to_contain_text("Classification of target: 60 rows, 3 features")
    expect(page.locator("#columns [type=checkbox]:checked")).to_have_count(0)
    alice.check()
    page.get_by_label("Ignore: (no name)").check()
    page.get_by_label("Keep: (no name)").check()
    expect(page.locator("#reading")).to_contain_text("4 features")
    expect(page.get_by_label("Ignore: (no name)")).not_to_be_checked()
    page.get_by_label("Keep: (no name)").uncheck()
    assert stored(alice)["n_features"] == 3
    expect(page.get_by_role("status").first).to_have_text("Stored as flowers, which you alone can see.")


def test_choices_outlast_a_mended_file_a_misspelling_and_back(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open("/upload")
    choose(page, passengers())
    expect(page.locator("#reading")).to_contain_text("Classification of Embarked")
    page.get_by_label("Target: Survived").check()
    page.get_by_label("Ignore: Fare").check()
    expect(page.locator("#reading")).to_contain_text("Classification of Survived: 45 rows, 2 features")

    dropped = page.evaluate_handle(
        """(text) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([text], "mended.csv"));
          return transfer;
        }""",
        passengers("Deck")["buffer"].decode(),
    )
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.locator("#reading")).to_contain_text("Classification of Survived: 45 rows, 3 features")
    expect(page.get_by_label("Ignore: Fare")).to_be_checked()

    page.get_by_label("Target column").fill("Survive")
    alice.press(UPLOAD)
    expect(error_at(page, "Target column")).to_contain_text("Did you mean 'Survived'?")
    expect(page.get_by_label("Target column")).to_be_focused()
    expect(page.get_by_label("Target column")).to_have_value("Survive")
    alice.check()
    page.get_by_label("Target column").fill("survived")

    page.get_by_role("link", name="API").click()
    page.wait_for_url("**/docs")
    page.go_back()
    expect(page.get_by_label("Target column")).to_have_value("survived")
    choose(page, passengers())
    expect(page.get_by_label("Target: Survived")).to_be_checked()
    dataset = stored(alice)
    assert (dataset["target"], [feature["name"] for feature in dataset["features"]]) == (
        "Survived",
        ["Age", "Embarked"],
    )


def test_a_file_that_was_edited_is_stored_only_after_its_own_preview(sqlite_web, tmp_path):
    alice = sqlite_web.member()
    page, path = alice.open("/upload"), tmp_path / "flowers.csv"
    for rows in (60, 45):
        path.write_bytes(blobs_csv(rows))
        choose(page, path)
        expect(page.locator("#reading")).to_contain_text(f"{rows} rows")

    # Whatever a browser fails to report, the server notices: here the file changes without any event.
    swap = """(input, text) => {
      const transfer = new DataTransfer(), { name, lastModified } = input.files[0];
      transfer.items.add(new File([text], name, { lastModified }));
      input.files = transfer.files;
    }"""
    page.get_by_label("Drop a file").evaluate(swap, path.read_text().replace("target", "TARGET"))
    alice.press(UPLOAD)
    expect(page.locator(".drop")).to_contain_text("changed since the preview, so nothing was stored")
    expect(page.locator("#reading")).to_contain_text("Classification of TARGET")
    assert ok(alice.api.get("datasets?mine=true"))["total"] == 0
    assert stored(alice)["target"] == "TARGET"


def test_predictions_on_a_tools_own_folds_lead_to_its_lines(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open(alice.api.upload(tune="false")["links"]["page"] + "#submit")
    lines = [["rowIndex", "pred", "Resample"], *([row + 1, "a", f"Fold{row % 3}"] for row in range(60))]
    page.get_by_label("Method’s name").fill("rpart")
    page.get_by_label("Predictions", exact=True).set_input_files(as_file(to_csv(lines)))
    alice.press("Get the verdict")
    expect(page.locator("#submit")).to_contain_text("The lines that make caret use them are below")
    page.locator("summary", has_text="caret").click()
    expect(page.get_by_label("the lines for caret", exact=True)).to_contain_text("index = train, indexOut = test")
    alice.check()


def test_a_typed_target_in_the_middle_of_a_wide_table_is_stored(sqlite_web):
    alice = sqlite_web.member()
    cells = np.random.default_rng(0).normal(size=(24, 400)).round(3)
    cells[:, 320] = np.arange(24) % 2
    page = alice.open("/upload")
    page.get_by_label("Target column").fill("321")
    choose(page, as_file(to_csv([[f"c{column + 1}" for column in range(400)], *cells.tolist()])))
    expect(page.locator("#reading")).to_contain_text("Classification of c321")
    expect(page.get_by_label("Target: c321", exact=True)).to_be_checked()
    page.get_by_text("What is computed").click()
    page.get_by_label("Tuning").select_option("false")
    dataset = stored(alice)
    assert (dataset["task"], dataset["target"], dataset["baseline"]) == ("classification", "c321", None)


def test_enter_only_previews_and_each_error_stands_at_its_field(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open("/upload")
    choose(page, passengers())
    expect(page.locator("#reading")).to_contain_text("How it is read")
    choose(page, as_file(b"\x00\x01\x02\xff" * 50))
    expect(page.locator(".drop").get_by_role("alert")).to_be_visible()
    expect(page.locator("#reading")).not_to_contain_text("Embarked")

    choose(page, passengers())
    page.get_by_label("Target column").fill("Survived")
    page.keyboard.press("Enter")
    expect(page.locator("#reading")).to_contain_text("Classification of Survived")
    expect(page.get_by_label("Target column")).to_be_focused()
    assert ok(alice.api.get("datasets?mine=true"))["total"] == 0

    page.get_by_text("Folds and test rows").click()
    for folds, message in (("1", "Give 2 or more."), ("50", "45 cannot fill 50 folds. Add rows or lower “Folds”.")):
        page.get_by_label("Folds", exact=True).fill(folds)
        alice.press(UPLOAD)
        expect(error_at(page, "Folds")).to_contain_text(message)
    page.get_by_label("Folds", exact=True).fill("3")
    page.get_by_label("Name", exact=True).fill("bad\tname")
    alice.press(UPLOAD)
    expect(error_at(page, "Name")).to_contain_text("Leave out tabs")
    page.get_by_label("Name", exact=True).fill("good name")
    dataset = stored(alice)
    assert (dataset["name"], dataset["folds"], dataset["target"]) == ("good name", 3, "Survived")


def test_a_file_uploaded_again_says_that_it_exists_and_who_sees_it(web):
    alice, file = web.member(), passengers()
    choose(alice.open("/upload"), file)
    first = stored(alice)
    alice.press("Publish")
    expect(alice.page.get_by_role("status").first).to_contain_text("now public")

    page = alice.open("/upload")
    choose(page, file)
    expect(page.get_by_role("note")).to_contain_text("passengers (everyone can see it)")
    alice.press(UPLOAD)
    expect(error_at(page, "Seen by")).to_contain_text("which everyone can see. Nothing was stored.")
    page.get_by_label("Name", exact=True).fill("my own copy")
    second = stored(alice)
    assert (second["id"] != first["id"], second["public"]) == (True, False)

    choose(alice.open("/upload"), file)
    page.get_by_label("Name", exact=True).fill("my own copy")
    assert stored(alice)["id"] == second["id"]
    expect(page.get_by_role("status").first).to_contain_text("which you alone can see. Nothing new was stored.")


def test_further_files_and_sealing_are_previewed_and_stored(web):
    alice = web.member()
    page = alice.open("/upload")
    choose(page, as_file(blobs_csv()))
    page.get_by_text("A sealed test set").click()
    page.get_by_label("Test rows’ targets").select_option("true")
    expect(page.get_by_role("alert")).to_contain_text("split")
    page.get_by_text("Folds and test rows").click()
    page.get_by_label("File of test rows").set_input_files(as_file(blobs_csv(40, seed=1)))
    page.get_by_label("Public share").fill("50%")
    page.get_by_label("Closing time").fill("2099-01-31T17:00")
    dataset = stored(alice)
    assert (dataset["rows"], dataset["folds"], dataset["closes_at"]) == (100, 1, "2099-01-31T17:00:00Z")
    assert dataset["seal"]["public_rows"] == 20

    other = alice.api.upload(repeats=2, folds=3, tune="false")
    choose(alice.open("/upload"), as_file(blobs_csv()))
    page.get_by_text("Folds and test rows").click()
    page.get_by_label("File of test rows").set_input_files(as_file(b"a,b\n1,2"))
    page.get_by_role("link", name="see why").click()
    expect(page.locator("[aria-invalid]")).to_be_focused()
    alice.press("Remove the file")
    page.get_by_label("File of folds").set_input_files(as_file(alice.api.page(other["links"]["folds"]).content))
    dataset = stored(alice)
    assert (dataset["folds"], dataset["repeats"], dataset["folding"]) == (3, 2, "given")


def test_the_choices_and_the_file_outlast_the_end_of_a_session(sqlite_web):
    alice = sqlite_web.member()
    page = alice.open("/upload")
    choose(page, passengers())
    page.get_by_label("Target: Survived").check()
    expect(page.locator("#reading")).to_contain_text("Classification of Survived")
    other = alice.another_tab("/account")
    alice.press("Sign out", within=other)
    other.get_by_role("link", name="Sign in").click()
    alice.press(UPLOAD)
    expect(page.get_by_role("alert")).to_have_text("This needs an account, and you are not signed in.")

    other.get_by_label("Name").fill(alice.name)
    other.get_by_label("Password").fill(PASSWORD)
    alice.press("Sign in", within=other)
    expect(other.get_by_role("banner")).to_contain_text(alice.name)
    alice.press(UPLOAD)
    expect(page.get_by_role("alert")).to_contain_text("Send it again")
    assert stored(alice)["target"] == "Survived"


def test_without_scripts_the_choices_outlast_the_preview(sqlite_web):
    alice = sqlite_web.member(java_script_enabled=False)
    page = alice.open("/upload")
    choose(page, passengers())
    page.get_by_label("Target column").fill("Survived")
    alice.press("See how it is read")
    expect(page.locator("#reading")).to_contain_text("Classification of Survived")
    choose(page, passengers())
    assert stored(alice)["target"] == "Survived"
