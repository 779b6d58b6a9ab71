"""Pages and exports, without a browser."""

import html
import re
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest

from beatknn.services.runs import grids
from beatknn.web.exports.tables import Heading, Sheet
from tests.site import ORIGIN, Caller, Site, blobs_csv, ok

HOSTILE = r"=<b>&_$\x{"
HTML = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    with closing(Site(f"sqlite:///{tmp_path_factory.mktemp('pages')}/db", reference_seconds=0.1)) as site:
        dataset = site.api.upload(blobs_csv(labels=(HOSTILE, "b"), gap=1), name=HOSTILE)
        site.api.upload(blobs_csv(labels=None), name="numbers")
        site.api.upload(blobs_csv(30), name="untouched", tune="false")
        site.work()
        for wrong in (30, 1):
            predictions = site.api.true_predictions(dataset["id"], wrong)
            entry = ok(site.api.send_predictions(dataset["id"], HOSTILE, predictions, description=HOSTILE))
        ok(site.api.post(f"datasets/{dataset['id']}/submissions", data={"method": "cited", "score": 0.99}))
        yield site.api, dataset, entry


def test_every_link_on_every_page_answers_and_users_text_stays_text(stocked):
    api, _, _ = stocked
    waiting, seen = ["/", "/account", f"/complexity?method={HOSTILE.replace('&', '%26')}"], set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        reply = api.page(path, headers=HTML)
        assert reply.status_code == 200, (path, reply.text)
        kind = reply.headers["content-type"]
        if "html" in kind:
            assert "=<b>&" not in reply.text
            assert "unsafe" not in reply.headers["content-security-policy"]
            links = map(html.unescape, re.findall(r'(?:href|src)="(/[^"#]*)', reply.text))
            # One drawing of each kind is enough.
            waiting += [link for link in links if "/charts/" not in link or is_new_kind(link, seen | {*waiting})]
        elif "svg" in kind:
            assert ElementTree.fromstring(reply.content).tag.endswith("svg")
        elif "pdf" in kind:
            assert reply.content.startswith(b"%PDF")
    assert len({path.rpartition("/")[2] for path in seen if "/charts/" in path}) == 26


def is_new_kind(link, known):
    return not any(path.endswith(link[link.index("/charts/") :]) for path in known)


def test_the_exported_board_has_the_figures_of_the_api(stocked):
    api, dataset, _ = stocked
    entries = ok(api.get(f"datasets/{dataset['id']}/leaderboard"))["entries"]
    rows = ok(api.page(f"{dataset['links']['page']}/leaderboard.csv"))
    assert [float(row["score"]) for row in rows] == [entry["score"] for entry in entries]
    assert (rows[0]["method"], rows[0]["attempts"], rows[0]["verdict"]) == (f"'{HOSTILE}", "2", "better")
    assert [float(rows[0][f"interval_{end}"]) for end in ("low", "high")] == entries[0]["interval"]
    assert (rows[-1]["rank"], rows[-1]["evidence"]) == ("", "reported")
    latex = api.page(f"{dataset['links']['page']}/leaderboard.tex").text
    assert r"=\textless{}b\textgreater{}\&\_\$\textbackslash{}x\{$^\dagger$ (scored, 2 attempts)" in latex
    assert rf"& 98.33\% & {100 * entries[0]['difference']:+.2f} &" in latex


def test_a_latex_row_cannot_begin_with_an_option_or_end_the_table():
    latex = Sheet("50%\n\nof #1", [Heading("name", "Name")], [["[2cm]"], [r"\end{table}"], [None]]).latex("a")
    assert r"\caption{50\% of \#1}" in latex
    assert "{}[2cm] \\\\\n{}\\textbackslash{}end\\{table\\} \\\\\n{}-- \\\\" in latex


def test_the_paragraph_and_the_badge_quote_the_verdict(stocked):
    api, _, entry = stocked
    text = api.page(f"{entry['links']['page']}/methods.txt").text
    for figure in (entry["score"], entry["baseline_score"]):
        assert f"{100 * figure:.2f}%" in text
    assert "the verdict is better. 2 attempts" in text
    assert f"better (+{100 * entry['difference']:.2f})" in api.page(f"{entry['links']['page']}/badge.svg").text


def test_the_gain_from_each_option_compares_only_like_with_like():
    settings = [(1, "none", 0.5), (3, "none", 0.7), (5, "none", 0.99), (1, "zscore", 0.9), (3, "zscore", 0.8)]
    k, scaling, score = map(np.array, zip(*settings, strict=True))
    same = {"p": 2.0, "vote": "uniform", "feature_weights": "none", "distance": "minkowski"}
    grid = {"k": k, "scaling": scaling, "score": score} | {key: np.full(5, value) for key, value in same.items()}
    [option] = grids.gains_by_option(grid, "accuracy")
    assert (option.value, option.pairs, option.best_without, option.best_with) == ("zscore", 2, 0.7, 0.9)
    assert option.median_gain == pytest.approx(0.25)


def test_empty_and_error_states_say_what_to_do(site):
    assert "No datasets here yet" in site.api.page("/").text
    assert "No dataset here has this measure" in site.api.page("/complexity").text
    for path, status in (
        ("/datasets/none", 404),
        ("/?page=0", 422),
        ("/complexity?measure=x", 422),
        ("/x", 404),
    ):
        reply = site.api.page(path, headers=HTML)
        assert (reply.status_code, 'role="alert"' in reply.text) == (status, True), path


def test_datasets_are_searched_and_paged(site):
    for number in range(22):
        site.api.upload(blobs_csv(12, seed=number), name=f"Set {number:02}%", tune="false")
    assert re.findall(r">(Set \d+%)<", site.api.page("/?page=2").text) == ["Set 01%", "Set 00%"]
    assert re.findall(r">(Set \d+%)<", site.api.page("/?q=T+21%25").text) == ["Set 21%"]
    assert 'href="/?q=set&amp;page=2#datasets"' in site.api.page("/?q=set").text


def test_a_session_writes_only_with_its_token_and_from_its_own_origin(make_site):
    browser = Caller(make_site(auth="token").app)
    form = {"name": "alice", "password": "a long enough password", "next": "//elsewhere.test"}
    reply = browser.post(f"{ORIGIN}/signup", data=form, follow_redirects=False)
    assert reply.headers["location"] == "/"
    assert "HttpOnly" in reply.headers["set-cookie"]
    csrf = {"csrf": re.search(r'name="csrf" value="(\w+)"', browser.page("/account").text)[1]}
    assert browser.post(f"{ORIGIN}/account", data={"csrf": "guess"}).status_code == 403
    assert browser.post(f"{ORIGIN}/account", data=csrf, headers={"Origin": "http://a.test"}).status_code == 403
    assert browser.post("tokens", json={}).status_code == 403
    assert ok(browser.get("tokens"))["items"] == []
    assert "shown this once" in browser.post(f"{ORIGIN}/account", data=csrf).text


def test_sign_up_can_be_turned_off(make_site):
    stranger = make_site(auth="token", signup=False).api
    assert "turned off" in stranger.page("/signup").text
    assert stranger.post(f"{ORIGIN}/signup", data={"name": "eve", "password": "x" * 20}).status_code == 403
