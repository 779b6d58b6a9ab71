"""A dataset's first screen says how well k-NN does and on what, whether anything beats it, and what to do next."""

from playwright.sync_api import expect

from tests import sealed_sets
from tests.browser.checks import PHONE
from tests.site import ok, patients_csv
from tests.studies import enter, upload_tables

LAPTOP = {"width": 1280, "height": 650}


def check_first_screen(person, dataset_id, scope, answer):
    page = person.open(f"/datasets/{dataset_id}")
    expect(page.locator("#gold .figure")).to_contain_text(scope)
    expect(page.locator("#answer")).to_contain_text(answer)
    for screen in (LAPTOP, PHONE):
        page.set_viewport_size(screen)
        for part in page.locator("#gold .figure, #gold .caution, #answer, #next .button").all():
            expect(part).to_be_in_viewport(ratio=0.99)
    return page


def test_it_fits_beside_found_subjects_and_a_warning(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(patients_csv(leak=True), folds=2)
    check = alice.open(dataset["links"]["page"]).locator("#answer")
    expect(check).to_have_text("That is known once k-NN is tuned.")
    sqlite_web.work()
    expect(check).to_contain_text("The closest rival is Classic k-NN")
    page = check_first_screen(alice, dataset["id"], "on new values of who", "No ")
    expect(page.locator("#gold .caution")).to_have_count(1)


def test_the_answer_follows_the_board_and_tells_alike_names_apart(sqlite_web):
    alice, bob = sqlite_web.member(), sqlite_web.member()
    [dataset_id] = upload_tables(alice.api, 1, public="true", protocol=2)
    sqlite_web.work()
    wrong = round(60 * (1 - ok(alice.api.get(f"datasets/{dataset_id}"))["baseline"]["score"]))
    enter(alice.api, dataset_id, "leaked", 0)
    enter(alice.api, dataset_id, "forest", wrong - 1)
    page = check_first_screen(alice, dataset_id, "on new rows", "Not clearly")
    expect(page.locator("#answer")).to_contain_text("The win of leaked is flagged as implausible.")

    enter(bob.api, dataset_id, "Forest", 5)
    check_first_screen(
        alice, dataset_id, "on new rows", f"Yes Forest ({bob.name}) is significantly better, with 91.67%"
    )
    expect(page.locator("#board tbody th")).to_contain_text([f"Forest ({bob.name})", f"forest ({alice.name})"])
    expect(alice.open(f"/datasets/{dataset_id}?page=2").locator("#answer")).to_contain_text("Yes")


def test_a_sealed_dataset_answers_at_closing(sqlite_web):
    lecturer, student = sqlite_web.member(), sqlite_web.member()
    dataset_id = ok(sealed_sets.send_sealed(lecturer.api, protocol=1))["id"]
    sqlite_web.work()
    perfect = sealed_sets.predictions(sealed_sets.answers(lecturer.api, dataset_id))
    ok(student.api.send_predictions(dataset_id, "mine", perfect))
    check_first_screen(student, dataset_id, "on the training rows", "at closing. On the public rows, mine leads")
    expect(student.page.locator("#answer")).to_contain_text("Tuned k-NN scores")
    ok(lecturer.api.post(f"datasets/{dataset_id}/close"))
    page = check_first_screen(student, dataset_id, "on the training rows", "Yes mine is significantly better")
    expect(page.locator("#board")).to_contain_text(f"mine by {student.name}")
