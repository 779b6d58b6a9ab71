"""A job that failed or was cancelled can be run again."""

import pytest
from sqlalchemy import select

from beatknn.compare.reference_runs import ReferenceRun
from beatknn.compare.references import REFERENCES
from beatknn.store.tables import Account, Blob
from beatknn_workers.worker import Worker
from tests.site import blobs_csv, ok, refused


@pytest.fixture
def one_reference(monkeypatch):
    known = REFERENCES["classification"]
    name = next(name for name in known if "Bayes" in name)
    monkeypatch.setitem(REFERENCES, "classification", {name: known[name]})
    return name


def entry_of(caller, dataset, method):
    entries = ok(caller.get(f"datasets/{dataset['id']}/submissions"))["items"]
    return next(entry for entry in entries if entry["method"] == method)


def test_the_owner_runs_a_failed_reference_method_again(make_site, one_reference, monkeypatch):
    site = make_site(auth="token", reference_seconds=300)
    alice, bob = site.account("alice"), site.account("bob")
    dataset = alice.upload(public="true", protocol=1)
    with monkeypatch.context() as fault:
        fault.setattr(ReferenceRun, "run_shard", lambda *_: bytearray(2**60))
        site.work()
    entry = entry_of(alice, dataset, one_reference)
    assert entry["status"] == "failed"
    assert "Run it again" in alice.page(entry["links"]["page"]).text
    assert "Run it again" not in bob.page(entry["links"]["page"]).text
    refused(bob.post(f"jobs/{entry['id']}/retry"), 403)

    assert [ok(alice.post(f"jobs/{entry['id']}/retry"), 202)["status"] for _ in range(2)] == ["queued"] * 2
    site.work()
    again = entry_of(alice, dataset, one_reference)
    assert (again["id"], again["status"], again["error"]) == (entry["id"], "done", None)
    assert again["verdict"]
    assert ok(alice.post(f"jobs/{entry['id']}/retry"))["status"] == "done"
    with site.service.db.read() as session:
        assert set(session.scalars(select(Account.name).select_from(Blob).outerjoin(Account))) == {"alice"}, "who pays"


def test_a_reference_method_is_held_to_the_budget_and_the_quota(make_site, one_reference):
    site = make_site(auth="token", reference_seconds=1e-9)
    alice, admin = site.account("alice"), site.account("root", admin=True)
    dataset = alice.upload(protocol=1)
    site.work()
    retry = f"jobs/{entry_of(alice, dataset, one_reference)['id']}/retry"
    assert "BEATKNN_REFERENCE_SECONDS" in refused(alice.post(retry), 409)
    site.service.settings = site.service.settings.model_copy(update={"reference_seconds": 9, "quota_storage_mb": 1e-6})
    refused(alice.post(retry), 429)
    ok(admin.post(retry))
    site.work()
    assert "the quota is" in entry_of(alice, dataset, one_reference)["error"]


def test_a_baseline_takes_the_verdicts_that_waited_for_it_along(site):
    api = site.api
    dataset = api.upload(protocol=1)
    run_id = dataset["baseline"]["id"]
    entry = ok(api.send_predictions(dataset["id"], "early", api.true_predictions(dataset["id"])))
    ok(api.post(f"runs/{run_id}/cancel"))
    ok(api.post(f"jobs/{run_id}/retry"), 202)
    site.work()
    assert ok(api.get(f"runs/{run_id}"))["status"] == "done"
    assert ok(api.get(f"submissions/{entry['id']}"))["score"] == 1


def test_a_baseline_that_was_replaced_stays_stopped(site):
    dataset = site.api.upload(blobs_csv(30))
    ok(site.api.post(f"runs/{dataset['baseline']['id']}/cancel"))
    later = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={}))
    assert later["id"] in refused(site.api.post(f"jobs/{dataset['baseline']['id']}/retry"), 409)


@pytest.mark.parametrize("then", ["nothing", "a new baseline", "a new baseline that ends", "a newer protocol"])
def test_an_attempt_that_waited_for_a_cancelled_baseline_can_be_found_and_run_again(make_site, then):
    site = make_site(auth="token")
    alice, bob = site.account("alice"), site.account("bob")
    dataset = alice.upload(blobs_csv(30), protocol=1, folds=2, public="true")
    entry = ok(bob.send_predictions(dataset["id"], "early", bob.true_predictions(dataset["id"])))
    ok(alice.post(f"runs/{dataset['baseline']['id']}/cancel"))
    assert entry_of(bob, dataset, "early")["status"] == "failed"
    assert entry["links"]["page"] in bob.page(dataset["links"]["page"]).text
    assert "Run it again" in bob.page(entry["links"]["page"]).text
    if then != "nothing":
        ok(alice.post(f"datasets/{dataset['id']}/runs", json={"protocol": 2} if "protocol" in then else {}))
    if then in ("nothing", "a new baseline"):
        assert ok(bob.post(f"jobs/{entry['id']}/retry"), 202)["status"] == "queued"
    site.work()
    judged = ok(bob.get(f"submissions/{entry['id']}"))
    assert (judged["status"], judged["score"]) == ("done", 1)
    assert judged["baseline_run_id"] == ok(bob.get(f"datasets/{dataset['id']}"))["baseline"]["id"]


def test_a_move_to_a_newer_protocol_can_be_run_again_without_the_baseline_it_waited_for(site):
    dataset = site.api.upload(blobs_csv(30), protocol=1, folds=2)
    move = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"protocol": 2}))
    ok(site.api.post(f"runs/{dataset['baseline']['id']}/cancel"))
    ok(site.api.post(f"jobs/{move['id']}/retry"), 202)
    site.work()
    now = ok(site.api.get(f"datasets/{dataset['id']}"))
    assert (now["protocol"], now["baseline"]["id"]) == (2, move["id"])


@pytest.mark.parametrize("mishap", ["deleted", "cancelled"])
def test_an_old_verdict_goes_only_when_the_new_one_is_stored(make_site, mishap):
    site = make_site(auth="token")
    alice, bob, root = site.account("alice"), site.account("bob"), site.account("root", admin=True)
    dataset = alice.upload(blobs_csv(30), protocol=1, folds=2, public="true")
    site.work()
    cited = ok(bob.send_predictions(dataset["id"], "bobs", bob.true_predictions(dataset["id"], 2)))
    move = ok(alice.post(f"datasets/{dataset['id']}/runs", json={"protocol": 2}))
    while ok(alice.get(f"runs/{move['id']}"))["status"] != "done":
        Worker(site.service, "test").run_next(job_id=move["id"])

    def status_with_the_old_verdict():
        now = ok(site.api.get(f"submissions/{cited['id']}"))
        kept = ("score", "verdict", "protocol", "summary", "baseline_score")
        assert [now[key] for key in kept] == [cited[key] for key in kept]
        assert cited["verdict"] in site.api.page(cited["links"]["page"]).text.lower()
        return now["status"]

    assert status_with_the_old_verdict() == "queued"
    board = ok(bob.get(f"datasets/{dataset['id']}/leaderboard"))
    assert {entry["protocol"] for entry in board["entries"]} == {2}, "it is not ranked against another baseline"
    assert "bobs" in [entry["method"] for entry in board["pending"]]
    if mishap == "deleted":
        ok(alice.delete(f"datasets/{dataset['id']}"))
        assert status_with_the_old_verdict() == "done"
        return
    ok(root.post(f"jobs/{cited['id']}/cancel"))
    assert status_with_the_old_verdict() == "cancelled"
    refused(bob.post("reports", json={"datasets": [dataset["id"]], "methods": ["bobs"]}), 422)
    ok(bob.send_predictions(dataset["id"], "bobs", bob.true_predictions(dataset["id"], 2)))
    judged = ok(bob.get(f"submissions/{cited['id']}"))
    assert (judged["status"], judged["protocol"]) == ("done", 2)
    assert [earlier["summary"] for earlier in judged["earlier_verdicts"]] == [cited["summary"]]
