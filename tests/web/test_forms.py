"""The mechanism that every form shares, without a browser."""

import ast
import html
import re
from pathlib import Path

import pytest
from starlette.datastructures import FormData

import beatknn
from beatknn.errors import InputError
from beatknn.options import UPLOAD_FIELDS
from beatknn.services.schemas.boards import SubmissionOptions
from beatknn.services.schemas.datasets import DatasetChange
from beatknn.web.api.datasets import UploadForm
from beatknn.web.forms import LABELS, Typed, in_words
from tests.site import ORIGIN

HTML = {"Accept": "text/html"}


def typed(**fields):
    return Typed(FormData({name.replace("was_", "was."): value for name, value in fields.items()}))


@pytest.mark.parametrize(
    ("text", "score"),
    [("95.3%", 0.953), (" 95,3 % ", 0.953), ("0,78", 0.78), ("0,785", 0.785), (".5", 0.5), ("1e-3", 0.001), ("−2", -2)],
)
def test_a_number_is_read_as_people_write_it(text, score):
    assert typed(method="m", score=text).parse(SubmissionOptions).score == score


def test_a_comma_that_may_mark_thousands_is_not_guessed_at():
    with pytest.raises(InputError, match=r"Write 1234 or 1\.234"):
        typed(method="m", score="1,234").parse(SubmissionOptions)


def test_a_link_needs_no_scheme():
    links = typed(method="m", links="github.com/me/x  http://a.test/b").parse(SubmissionOptions).links
    assert links == ["https://github.com/me/x", "http://a.test/b"]


def test_only_what_was_changed_is_a_change():
    change = typed(name="new", was_name="old", public="true", was_public="true", was_hidden="true").changes(
        DatasetChange
    )
    assert change.model_dump(exclude_unset=True) == {"name": "new", "hidden": False}


def test_options_are_called_by_their_labels_and_users_text_is_left_alone():
    message = "Column '`keep` <b>' is in `ignore`; `header=true` reads `row_id`."
    assert html.unescape(in_words(message)) == (
        "Column '`keep` <b>' is in “Columns to ignore”; “First row: Names” reads <code>row_id</code>."
    )
    assert "<b>" not in in_words(message)


def test_an_error_is_shown_even_if_its_form_has_left_the_page(site):
    dataset = site.api.upload(tune="false")
    form = {"_page": "/docs", "name": "bad\tname"}
    reply = site.api.post(f"{ORIGIN}{dataset['links']['page']}/change", data=form, headers=HTML)
    assert reply.status_code == 422
    assert "The API" in reply.text
    assert "Name: Leave out tabs" in reply.text


def test_a_refused_form_leads_to_no_other_site_and_to_nothing_private(make_site):
    site = make_site(auth="token")
    alice, bob = site.account("alice"), site.account("bob")
    secret, own = alice.upload(name="top secret", tune="false"), bob.upload(tune="false")
    for page, status in ((secret["links"]["page"], 404), ("//elsewhere.test", 422)):
        reply = bob.post(f"{ORIGIN}{own['links']['page']}/change", data={"_page": page, "name": "\t"}, headers=HTML)
        assert (reply.status_code, "top secret" in reply.text) == (status, False)


def test_the_upload_form_has_every_option_and_file_that_the_api_takes(make_site):
    form = make_site(auth="token").account("alice").page("/upload").text
    controls = set(re.findall(r'<(?:input|select|textarea)[^>]* name="(\w+)"', form))
    assert controls - {"csrf", "_form", "_page"} == set(UploadForm.model_fields) == {"file", *UPLOAD_FIELDS}


def messages_of(package):
    """Every string of the source that is no docstring and no description of the API."""
    for path in sorted(Path(beatknn.__file__).parent.joinpath(package).rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield from [node.value] if "schemas" not in path.parts else []


def test_every_option_that_a_message_names_has_a_label():
    named = {
        word
        for package in ("ingest", "services")
        for message in messages_of(package)
        for word in re.findall(r"`([a-z_]+)(?:=\w+)?`", message)
    }
    values_and_columns = {
        "point",
        "comma",
        "classification",
        "regression",
        "repeat",
        "fold",
        "row_id",
        "prediction",
        "y",
    }
    assert named - values_and_columns - set(LABELS) == set()


def test_an_error_that_speaks_of_the_api_has_other_words_for_a_page():
    of_the_api, found = re.compile(r"[a-z]=[\w{]|\b(GET|PUT|POST|PATCH|DELETE|Bearer)\b|/api/"), set()
    for path in Path(beatknn.__file__).parent.joinpath("services").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_raised = isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args
            if is_raised and "on_page" not in [keyword.arg for keyword in node.exc.keywords]:
                message = re.sub("`[^`]*`", "", ast.unparse(node.exc.args[0]))
                found |= {path.name} if of_the_api.search(message) else set()
    assert found == {"gates.py"}  # which no page calls
