"""A job that failed or was cancelled can be run again."""

import pytest
from sqlalchemy import select

from beatknn.compare.references import REFERENCES
from beatknn.compare.references.run import ReferenceRun
from beatknn.store.tables import Account, Blob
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
    assert "baseline" in refused(api.post(f"jobs/{entry['id']}/retry"), 409)
    ok(api.post(f"jobs/{run_id}/retry"), 202)
    site.work()
    assert ok(api.get(f"runs/{run_id}"))["status"] == "done"
    assert ok(api.get(f"submissions/{entry['id']}"))["score"] == 1


def test_a_baseline_that_was_replaced_stays_stopped(site):
    dataset = site.api.upload(blobs_csv(30))
    ok(site.api.post(f"runs/{dataset['baseline']['id']}/cancel"))
    later = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={}))
    assert later["id"] in refused(site.api.post(f"jobs/{dataset['baseline']['id']}/retry"), 409)
