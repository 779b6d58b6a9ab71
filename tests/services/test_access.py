"""Who may do what, in token mode and in open mode."""

import pytest
from sqlalchemy import func, select

from beatknn.settings import Settings
from beatknn.store.tables import Base, Token
from tests.site import Caller, blobs_csv, ok, refused


@pytest.fixture
def site(make_site):
    return make_site(auth="token")


def submit(caller, dataset_id, method):
    return caller.send_predictions(dataset_id, method, caller.true_predictions(dataset_id))


def test_the_default_mode_follows_the_address():
    assert [Settings(host=host).is_open for host in ("127.0.0.1", "::1", "localhost")] == [True] * 3
    assert [Settings(host=host).is_open for host in ("0.0.0.0", "::", "", "lab.example")] == [False] * 4


def test_a_token_is_stored_hashed_and_can_be_revoked(site):
    alice = site.account("alice")
    made = ok(alice.post("tokens", json={"label": "ci"}), 201)
    with site.service.db.read() as session:
        assert made["token"] not in str(session.execute(select(Token.__table__)).all())
    assert made["token"] not in alice.get("tokens").text
    in_ci = Caller(site.app, made["token"])
    assert ok(in_ci.get("account"))["name"] == "alice"
    refused(site.account("bob").delete(f"tokens/{made['id']}"), 404)
    ok(alice.delete(f"tokens/{made['id']}"), 204)
    refused(in_ci.get("datasets"), 401)


def test_anyone_reads_a_public_dataset_and_its_owner_alone_changes_it(site):
    alice, bob = site.account("alice"), site.account("bob")
    refused(site.api.send_file(), 401)
    dataset = alice.upload()
    path, run = f"datasets/{dataset['id']}", f"runs/{dataset['baseline']['id']}"
    refused(site.api.get(path), 404)
    ok(alice.patch(path, json={"public": True}))
    assert ok(site.api.get(path))["editable"] is False
    ok(site.api.get(f"{path}/leaderboard"))
    for forbidden in (bob.patch(path, json={"public": False}), bob.delete(path), bob.post(f"{run}/cancel")):
        refused(forbidden, 403)
    assert bob.upload()["id"] != dataset["id"]


def test_two_accounts_may_use_one_name_and_each_means_its_own(site):
    alice, bob = site.account("alice"), site.account("bob")
    dataset_id = alice.upload(public="true", protocol=1, folds=3)["id"]
    site.work()
    mine, his, again, other = (
        ok(who.send_predictions(dataset_id, name, who.true_predictions(dataset_id, wrong)), 201)
        for wrong, (who, name) in enumerate(
            [(alice, "random forest"), (bob, "Random Forest"), (bob, " Ｒandom\u200b-forest"), (bob, "other")]
        )
    )
    assert mine["method_id"] != his["method_id"] == again["method_id"]
    assert (again["method"], again["owner"], again["attempts"]) == ("Random Forest", "bob", 2)
    for who, name, meant in [
        (bob, "random forest", again),
        (site.api, "random forest", mine),  # as before bob came
        (site.api, "random forest (bob)", again),
        (bob, "random forest (alice)", mine),
    ]:
        compared = ok(who.get(f"submissions/{other['id']}/comparison", params={"against": name}))
        assert compared["against_id"] == meant["id"]
    labels = {entry["label"] for entry in ok(bob.get(f"datasets/{dataset_id}/leaderboard"))["entries"]}
    assert labels >= {"Tuned k-NN", "random forest (alice)", "Random Forest (bob)", "other"}
    exported = ok(bob.page(f"/datasets/{dataset_id}/leaderboard.csv"))
    assert {("random forest", "alice"), ("Random Forest", "bob")} <= {(row["method"], row["owner"]) for row in exported}
    for name in ("Tuned k-NN", "K-NN ENSEMBLE", "SVM (beatknn)"):
        refused(submit(bob, dataset_id, name), 403)
    refused(bob.patch(f"methods/{mine['method_id']}", json={"description": "mine now"}), 403)
    about = {"description": "Ours.", "links": ["https://example.org/paper"]}
    assert about.items() <= ok(alice.patch(f"methods/{mine['method_id']}", json=about)).items()


def test_an_administrator_hides_and_removes_anything(site):
    alice, root = site.account("alice"), site.account("root", admin=True)
    path = f"datasets/{(dataset_id := alice.upload(public='true')['id'])}"
    site.work()
    submission = f"submissions/{ok(submit(alice, dataset_id, 'spam'))['id']}"
    refused(alice.delete(submission), 403)
    ok(root.patch(submission, json={"hidden": True}))
    refused(site.api.get(submission), 404)
    assert "spam" not in "".join(site.api.get(at).text for at in (f"{path}/leaderboard", "leaderboard", "methods"))
    ok(root.delete(submission), 204)

    ok(root.patch(path, json={"hidden": True}))
    refused(alice.patch(path, json={"hidden": False}), 403)
    refused(site.api.get(path), 404)
    ok(root.delete(path), 204)
    refused(alice.patch("accounts/root", json={"blocked": True}), 403)
    ok(root.patch("accounts/alice", json={"blocked": True}), 204)
    refused(alice.get("account"), 401)


def test_deleting_removes_the_data_and_leaves_others_their_verdicts(site):
    alice, bob = site.account("alice"), site.account("bob")
    dataset_id = alice.upload(blobs_csv(labels=("private-label", "b")), public="true")["id"]
    site.work()
    before = ok(submit(bob, dataset_id, "bobs"))
    ok(alice.delete(f"datasets/{dataset_id}"), 204)

    after = ok(bob.get(f"submissions/{before['id']}"))
    assert after["dataset_id"] is None
    assert [after[key] for key in ("score", "verdict")] == [before[key] for key in ("score", "verdict")]
    assert [item["id"] for item in ok(bob.get("submissions", params={"mine": True}))["items"]] == [before["id"]]
    with site.service.db.read() as session:
        tables = Base.metadata.tables
        left = {name for name, table in tables.items() if session.scalar(select(func.count()).select_from(table))}
        assert left == {"accounts", "tokens", "methods", "submissions"}
        assert "private-label" not in str(session.execute(select(tables["submissions"])).all())


def test_open_mode_refuses_other_hosts_and_origins(make_site):
    api = make_site().api
    for headers in (
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9999"},
        {"Origin": "null"},
        {"X-Forwarded-For": "203.0.113.7"},
    ):
        refused(api.get("datasets", headers=headers), 403)
        refused(api.post("datasets", files={"file": blobs_csv()}, headers=headers), 403)
    assert ok(api.get("datasets", headers={"Origin": "http://localhost"}))["items"] == []


def test_a_search_needs_no_accents(site):
    alice = site.account("alice")
    alice.upload(name="Müller’s Øresund ﬁeld", tune="false")
    renamed = alice.upload(name="plain", tune="false")
    ok(alice.patch(f"datasets/{renamed['id']}", json={"name": "Łódź MULLER"}))
    found = {"muller": 2, "MÜLLER": 2, "Mu\u0308ller": 2, "oresund field": 1, "lodz": 1, "miller": 0}
    assert {typed: ok(alice.get("datasets", params={"q": typed}))["total"] for typed in found} == found
