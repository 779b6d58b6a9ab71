"""A sealed test set, and a dataset's credit, from the pages alone."""

from playwright.sync_api import expect

from tests import sealed_sets
from tests.browser.web import PASSWORD, as_file
from tests.site import ok

HOSTILE = "<img src=x onerror=alert(1)>"


def test_a_lecturer_changes_the_rules_takes_an_entry_closes_and_reveals(web):
    lecturer, student = web.member(), web.member()
    sent = ok(sealed_sets.send_sealed(lecturer.api, closes_at="2100-03-01T17:00", public_share=0.4, folds=2))
    here = sent["links"]["page"]
    web.work()

    page = lecturer.open(here)
    expect(page.locator("#seal")).to_contain_text("close on 1 Mar 2100, 17:00 UTC. Until then, scores come from 40 ")
    page.get_by_role("link", name="Rules and closing").click()
    page.get_by_label("Closing time").fill("2020-03-01T17:00")
    page.get_by_label("Attempts a day").fill("2")
    lecturer.press("Save the rules")
    expect(page.locator("#rules").get_by_role("alert")).to_contain_text("in the past")
    page.get_by_label("Closing time").fill("")
    lecturer.press("Save the rules")
    expect(page.locator("#seal")).to_contain_text("when the owner says")
    lecturer.check()

    known, theirs = sealed_sets.answers(lecturer.api, sent["id"]), student.page
    for left, wrong in (("2 attempts", 4), ("1 attempt", 3)):
        student.open(f"{here}#submit")
        expect(theirs.locator("#submit")).to_contain_text(f"You have {left} left")
        theirs.get_by_label("Method’s name").fill(student.name)
        predictions = sealed_sets.predictions(known, wrong_public=wrong)
        theirs.get_by_label("Predictions", exact=True).set_input_files(as_file(predictions))
        student.press("Get the public score")
        expect(theirs.locator(".card").first).to_contain_text("90.0%")
    expect(theirs.locator(".card").first).to_contain_text("its own score is not shown")
    student.check()
    theirs.get_by_role("link", name="which of your attempts count").click()
    expect(theirs.locator("#finalists")).to_be_in_viewport()
    expect(theirs.locator("#board")).to_contain_text("shows its entrant’s best")
    student.check()

    page.get_by_label("Stop submissions now").check()
    lecturer.press("Close now")
    expect(page.get_by_role("row").filter(has_text=student.name)).to_contain_text("better", ignore_case=True)
    page.get_by_role("link", name="Rules and closing").click()
    page.get_by_label("Show the test targets").check()
    lecturer.press("Reveal the targets")
    expect(page.locator("#seal")).to_contain_text("The targets are now in the data")
    student.open(here)
    expect(theirs.get_by_role("link", name="Submit a method")).to_have_count(0)
    student.check()


def test_a_student_joins_by_the_link_and_chooses_finalists_and_the_lecturer_gets_the_grades(web):
    lecturer, idle, student = web.member(), web.member(), web.visitor()
    sent = ok(sealed_sets.send_sealed(lecturer.api, entrants=None, protocol=1))
    here, name = sent["links"]["page"], f"new-{lecturer.name}"
    web.work()
    expect(idle.open(f"{here}#submit").locator("#submit")).to_contain_text("Only invited accounts")
    page = lecturer.open(here)
    page.get_by_role("link", name="Invite entrants").click()
    lecturer.press("Replace the link")
    expect(page.get_by_role("status")).to_contain_text("replaced")
    link = page.get_by_label("the join link", exact=True).inner_text()
    page.get_by_label("Accounts").fill(f"{idle.name}\n{name}")
    lecturer.press("Add them")
    expect(page.get_by_role("alert")).to_contain_text(f"no account named '{name}'")
    page.get_by_label("Accounts").fill(f"{idle.name}, {(stray := web.member()).name}")
    lecturer.press("Add them")
    lecturer.press("Remove", page.get_by_role("row").filter(has_text=stray.name))
    expect(page.get_by_role("status")).to_contain_text("off the list")
    lecturer.check()

    theirs = student.open(link)
    theirs.get_by_role("link", name="Sign up").click()
    theirs.get_by_label("Name").fill(name)
    theirs.get_by_label("Password").fill(PASSWORD)
    student.press("Sign up")
    expect(theirs.get_by_label("Join code")).to_have_value(link.partition("=")[2])
    student.check()
    student.press(f"Join as {name}")
    expect(theirs.locator(".notice")).to_contain_text("You have joined")
    known, api = sealed_sets.answers(lecturer.api, sent["id"]), web.site.account(name)
    for wrong, method in enumerate(("best", "second", "third")):
        ok(
            api.send_predictions(
                sent["id"], method, sealed_sets.predictions(known, wrong_public=wrong, wrong_private=7)
            )
        )
    ticks = student.open(here).locator("#finalists")
    expect(ticks.get_by_label("best")).to_be_checked()
    ticks.get_by_label("second").check()
    student.press("Make these count")
    expect(ticks.get_by_role("alert")).to_contain_text("at most 2")
    ticks.get_by_label("third").uncheck()
    student.press("Make these count")
    expect(ticks).to_contain_text("You chose these")
    expect(theirs.locator("#board")).to_contain_text("second")

    ok(lecturer.api.post(f"datasets/{sent['id']}/close"))
    lecturer.open(here).get_by_role("link", name="Entrants and their scores").click()
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("90.00%")
    expect(page.locator("tbody th")).to_have_text([name, idle.name])


def test_a_description_a_source_and_a_licence_show_on_the_page_and_in_the_citation(sqlite_web):
    alice = sqlite_web.member()
    dataset = alice.api.upload(public="true", description=f"Leaves.\n{HOSTILE}", licence="CC0", folds=2)
    sqlite_web.work()
    page = alice.open(dataset["links"]["page"] + "#about")
    page.get_by_label("Source of the data").fill(f"{HOSTILE} https://example.org/leaves javascript:alert(1)")
    page.get_by_label("Licence").fill("CC BY 4.0")
    alice.press("Save the description")
    expect(page.locator(".notice")).to_have_text("Saved.")

    reader = sqlite_web.visitor()
    page = reader.open(dataset["links"]["page"])
    expect(page.locator(".facts a")).to_have_text(["https://example.org/leaves"])
    expect(page.locator("#about")).to_contain_text(f"Leaves.\n{HOSTILE}")
    expect(page.locator("#take")).to_contain_text(f"The data's source is {HOSTILE} https://example.org/leaves")
    expect(page.locator("#take")).to_contain_text("CC BY 4.0")
    reader.check()
