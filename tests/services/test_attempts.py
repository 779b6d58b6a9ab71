"""What each attempt keeps, and what is left of it when its dataset is withdrawn."""

from contextlib import closing

import pytest

from tests.services.test_privacy import parameters, routes
from tests.site import Site, blobs_csv, ok, refused

SMALL = {"folds": 3, "protocol": 1}


@pytest.fixture(scope="module")
def site(new_database):
    with closing(Site(new_database(), auth="token")) as site:
        yield site


@pytest.fixture(scope="module")
def people(site):
    return site.account("alice"), site.account("bob"), site.account("root", admin=True)


def tuned(site, owner, seed, **options):
    content = blobs_csv(45, labels=("secret-a", "secret-b"), gap=1, seed=seed)
    dataset_id = owner.upload(content, name=f"secret-{seed}", **SMALL, **options)["id"]
    site.work()
    return dataset_id


def send(who, dataset_id, method, wrong=0, **fields):
    return ok(who.send_predictions(dataset_id, method, who.true_predictions(dataset_id, wrong), **fields))


def report(who, dataset_id, method, score, **fields):
    return ok(who.post(f"datasets/{dataset_id}/submissions", data={"method": method, "score": score, **fields}))


def test_each_attempt_keeps_its_own_description_and_a_private_one_stays_private(site, people):
    alice, bob, root = people
    public = alice.upload(blobs_csv(seed=1), public="true", tune="false", **SMALL)["id"]
    private = bob.upload(blobs_csv(seed=2), tune="false", **SMALL)["id"]

    def described(who, path):
        found = ok(who.get(path))
        return found.get("method_description", found.get("description"))

    early = report(bob, private, "net", 0.4, description="For the client", links="client.example/plan")
    method = f"methods/{early['method_id']}"
    assert described(bob, method) == "For the client"
    first = report(bob, public, "net", 0.5)
    assert (first["method_description"], first["method_links"], described(site.api, method)) == ("", [], "")

    second = report(bob, public, "net", 0.6, description="Two layers", links="example.org/two")
    report(bob, private, "net", 0.7, description="For the client, again")
    assert [described(who, method) for who in (site.api, bob)] == ["Two layers"] * 2
    assert "client" not in site.api.get("methods").text + site.api.page(f"/{method}").text
    assert report(bob, public, "net", 0.8)["method_links"] == ["https://example.org/two"]

    assert ok(bob.patch(method, json={"description": "Deep"}))["links"] == ["https://example.org/two"]
    assert described(site.api, method) == "Deep"
    spam = report(bob, public, "net", 0.9, description="Spam")
    assert described(site.api, method) == "Spam"
    ok(root.patch(f"submissions/{spam['id']}", json={"hidden": True}))
    assert described(site.api, method) == "Deep"
    assert [described(site.api, f"submissions/{one['id']}") for one in (first, second)] == ["", "Two layers"]


def test_sending_an_attempt_again_says_what_it_did_and_every_count_agrees(site, people):
    alice, bob, root = people
    dataset_id = tuned(site, alice, 3, public="true")
    first, second = send(bob, dataset_id, "again", 5, source="run 1"), send(bob, dataset_id, "again", 9)

    def badge(attempt):
        return site.api.page(f"{attempt['links']['page']}/badge.svg").text

    assert ["superseded" in badge(one) for one in (first, second)] == [True, False]
    assert send(bob, dataset_id, "again", 9) == second
    again = send(bob, dataset_id, "again", 5, source="run 3")
    assert (again["id"], again["latest"], again["source"]) == (first["id"], True, "run 3")
    assert "back on the board" in again["notice"]
    assert "put back on the board" in site.api.page(first["links"]["page"]).text
    assert ["superseded" in badge(one) for one in (first, second)] == [False, True]

    report(bob, dataset_id, "again", 0.5)
    spam = send(bob, dataset_id, "again", 20)
    ok(root.patch(f"submissions/{spam['id']}", json={"hidden": True}))
    listed = ok(site.api.get(f"datasets/{dataset_id}/submissions", params={"method_id": first["method_id"]}))
    assert {item["attempts"] for item in listed["items"]} == {listed["total"]} == {3}
    assert "hidden" in send(bob, dataset_id, "again", 20)["notice"]
    refused(site.api.get(f"submissions/{spam['id']}"), 404)


@pytest.mark.parametrize("how", ["unpublished", "deleted"])
def test_a_withdrawn_dataset_leaves_others_their_verdicts_and_shows_nothing_of_itself(site, people, how):
    alice, bob, root = people
    dataset_id = tuned(site, alice, len(how), public="true")
    old, hidden = send(bob, dataset_id, f"his {how}", 7), send(bob, dataset_id, f"his {how}", 8)
    cited, hers = send(bob, dataset_id, f"his {how}", 5), send(alice, dataset_id, f"hers {how}", 5)
    ok(root.patch(f"submissions/{hidden['id']}", json={"hidden": True}))
    cited = ok(site.api.get(f"submissions/{cited['id']}"))
    ids = {"submission_id": cited["id"], "method_id": cited["method_id"]}
    paths = [
        path.format(**ids)
        for method, path in routes(site.app)
        if method == "GET" and parameters(path) and set(parameters(path)) <= set(ids) and not path.endswith(".pdf")
    ]
    open_before = [path for path in paths if site.api.page(path).status_code == 200]  # which fills any cache
    path = f"datasets/{dataset_id}"
    ok(alice.delete(path) if how == "deleted" else alice.patch(path, json={"public": False}))

    api, page = cited["links"]["self"], cited["links"]["page"]
    still_open = {path for path in open_before if site.api.page(path).status_code == 200}
    assert still_open == {api, f"{api}/gate", page, f"{page}/badge.svg"} & set(open_before)
    for who in (site.api, bob):
        kept = who.page(api).json()
        assert [kept[key] for key in ("method", "score", "verdict")] == [
            cited[k] for k in ("method", "score", "verdict")
        ]
        assert (kept["withdrawn"], kept["details"], kept["fold_scores"]) == (True, None, [])
        assert all("withdrawn" in who.page(path).text for path in (page, f"{page}/badge.svg"))
        for reply in map(who.page, [*paths, f"/api/v1/submissions?method_id={cited['method_id']}"]):
            assert reply.status_code < 500
            assert not any(
                word in reply.text + str(reply.headers) for word in (f"secret-{len(how)}", "secret-a", dataset_id)
            ), reply.url
    assert "superseded" in site.api.page(f"{old['links']['page']}/badge.svg").text
    assert "superseded" not in site.api.page(f"{page}/badge.svg").text
    for gone in (hidden, hers):
        refused(site.api.get(f"submissions/{gone['id']}"), 404)
    assert "administrator has hidden" in ok(bob.get(f"submissions/{hidden['id']}"))["notice"]
    assert cited["id"] not in site.api.get("submissions").text
    assert cited["id"] in bob.get("submissions", params={"mine": True}).text
    if how == "unpublished":
        ok(alice.patch(path, json={"public": True}))
        assert site.api.page(api).json() == cited


def test_what_was_never_public_or_is_hidden_is_not_left_to_readers(site, people):
    alice, bob, root = people
    private = alice.upload(blobs_csv(seed=4), tune="false", **SMALL)["id"]
    hidden = alice.upload(blobs_csv(seed=5), public="true", tune="false", **SMALL)["id"]
    attempts = report(root, private, "roots", 0.5), report(bob, hidden, "bobs", 0.5, source="secret-data")
    ok(root.patch(f"datasets/{hidden}", json={"hidden": True}))
    assert "administrator has hidden" in alice.page(f"/datasets/{hidden}").text
    for dataset_id, attempt in zip((private, hidden), attempts, strict=True):
        refused(site.api.get(f"submissions/{attempt['id']}"), 404)
        ok(alice.delete(f"datasets/{dataset_id}"))
        refused(site.api.get(f"submissions/{attempt['id']}"), 404)
    assert "Readers cannot" in ok(bob.get(f"submissions/{attempts[1]['id']}"))["notice"]


def test_what_an_author_typed_is_kept_from_readers_since_it_may_name_the_dataset(site, people):
    alice, bob, _ = people
    dataset_id = alice.upload(blobs_csv(seed=6), public="true", tune="false", **SMALL)["id"]
    typed = dict.fromkeys(("source", "description", "parameters"), "on secret-data")
    path = f"submissions/{report(bob, dataset_id, 'typed', 0.5, **typed)['id']}"
    ok(alice.delete(f"datasets/{dataset_id}"))
    assert "secret" not in str(ok(site.api.get(path)))
    assert ok(bob.get(path))["source"] == "on secret-data"


def test_a_verdict_under_an_older_protocol_outlives_the_dataset_too(site, people):
    alice, bob, _ = people
    dataset_id = tuned(site, alice, 11, public="true")
    cited = send(bob, dataset_id, "early", 5)
    ok(alice.post(f"datasets/{dataset_id}/runs", json={"protocol": 2}))
    site.work()
    ok(alice.delete(f"datasets/{dataset_id}"))
    [earlier] = ok(site.api.get(f"submissions/{cited['id']}"))["earlier_verdicts"]
    assert (earlier["summary"], earlier["baseline_run_id"]) == (cited["summary"], None)
