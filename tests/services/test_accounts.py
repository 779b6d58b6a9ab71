"""Passwords, recovery, blocking and deleting, through the API."""

from datetime import timedelta
from types import SimpleNamespace

import limits.storage.memory
import pytest
from argon2 import PasswordHasher, profiles
from fastapi.testclient import TestClient
from sqlalchemy import select, update
from structlog.testing import capture_logs

from beatknn.errors import ForbiddenError, UnauthenticatedError
from beatknn.services import accounts
from beatknn.store.tables import Base, Token, utc_now
from beatknn.web.problems import in_time
from tests.site import ORIGIN, Caller, blobs_csv, ok, refused

OLD, NEW = "the old password", "the new password"


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    monkeypatch.setattr(accounts, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))


@pytest.fixture
def site(make_site):
    return make_site(auth="token", logins_per_minute=1000)


def signed_up(site, name, **options):
    """The secret of its browser session, and a caller with its token."""
    return accounts.sign_up(site.service, name, OLD), site.account(name, **options)


def recover(site, name, code, password=NEW):
    return site.api.post("account/recover", json={"name": name, "code": code, "new_password": password})


def everything_stored(site):
    with site.service.db.read() as session:
        return str([session.execute(select(table)).all() for table in Base.metadata.tables.values()])


def test_changing_a_password_ends_sessions_and_codes_and_may_keep_tokens(site):
    session, alice = signed_up(site, "alice")
    code = ok(alice.post("account/recovery-code", json={"password": OLD}))["recovery_code"]
    for path, body in (("password", {"new_password": NEW}), ("recovery-code", {}), ("delete", {"password": NEW})):
        assert "present password" in refused(alice.post(f"account/{path}", json=body), 403)
    refused(alice.post("account/password", json={"password": OLD, "new_password": "short"}), 422)
    assert accounts.identify(site.service, session, "session")

    ok(alice.post("account/password", json={"password": OLD, "new_password": NEW, "keep_tokens": True}))
    assert accounts.identify(site.service, session, "session") is None
    refused(recover(site, "alice", code), 403)
    assert ok(alice.get("account"))["recovery_code_made_at"]
    assert accounts.sign_in(site.service, "Alice", NEW)
    for name, password in (("alice", OLD), ("ali\0ce", NEW), ("nobody", NEW)):
        with pytest.raises(UnauthenticatedError):
            accounts.sign_in(site.service, name, password)


@pytest.mark.parametrize("remedy", ["change", "recovery", "link", "reset", "block"])
def test_whoever_broke_in_is_put_out(site, remedy):
    (session, alice), root, intruder = signed_up(site, "alice"), site.account("root", admin=True), site.account("alice")
    admitted = accounts.identify(site.service, session, "session")  # a request that is still under way
    if remedy == "change":
        ok(alice.post("account/password", json={"password": OLD, "new_password": NEW}))
    elif remedy == "recovery":
        ok(recover(site, "alice", ok(alice.post("account/recovery-code", json={"password": OLD}))["recovery_code"]))
    elif remedy == "link":
        ok(recover(site, "alice", ok(root.post("accounts/alice/password-link"))["code"]))
    elif remedy == "reset":
        accounts.change_account(site.service, accounts.operator(site.service), "alice", password=NEW)
    else:
        for blocked in (True, False):
            ok(root.patch("accounts/alice", json={"blocked": blocked}))
    refused(intruder.get("account"), 401)
    assert accounts.identify(site.service, session, "session") is None
    with pytest.raises(UnauthenticatedError):
        accounts.create_token(site.service, admitted)
    ok(root.get("account"))


def test_a_recovery_code_works_once_for_its_own_account_however_it_is_typed(site):
    (session, alice), _ = signed_up(site, "alice"), signed_up(site, "bob")
    code = ok(alice.post("account/recovery-code", json={"password": OLD}))["recovery_code"]
    token = alice.headers["Authorization"].split()[1]
    wrong = {refused(recover(site, *tried), 403) for tried in (("bob", code), ("nobody", code), ("alice", token))}
    assert len(wrong) == 1
    refused(Caller(site.app, code.replace("-", "")).get("account"), 401)
    refused(recover(site, "alice", code, "short"), 422)

    following = ok(recover(site, " Alice", code.lower().replace("-", " ").replace("o", "0")))["recovery_code"]
    refused(recover(site, "alice", code), 403)
    assert accounts.identify(site.service, session, "session") is None
    assert accounts.sign_in(site.service, "alice", NEW)
    ok(recover(site, "alice", following))


def test_an_administrators_link_is_hashed_unlogged_replaced_and_expires(make_site):
    site = make_site(auth="token", signup=False)
    root, bob = site.account("root", admin=True), site.account("bob")
    for reply in (bob.post("accounts/root/password-link"), bob.get("accounts"), bob.delete("accounts/root")):
        refused(reply, 403)
    refused(root.post("accounts", json={"name": "Bob", "admin": True}), 409)
    with capture_logs() as logged:
        first = ok(root.post("accounts", json={"name": "Carol"}), 201)
        assert site.api.page(first["links"]["page"]).headers["cache-control"] == "no-store"
    requested, _, kept_in_the_browser = first["links"]["page"].partition("#")
    assert requested == "/recover" and first["code"] in kept_in_the_browser
    assert all(first["code"][:9] not in text for text in (str(logged), everything_stored(site)))

    second = ok(root.post("accounts/carol/password-link"), 201)
    refused(recover(site, "carol", first["code"]), 403)
    with site.service.db.write() as session:
        lives = session.scalar(select(Token.expires_at).filter_by(kind="link")) - utc_now()
        session.execute(update(Token).filter_by(kind="link").values(expires_at=utc_now()))
    assert timedelta(hours=23) < lives <= timedelta(hours=24)
    refused(recover(site, "carol", second["code"]), 403)
    ok(recover(site, "carol", ok(root.post("accounts/carol/password-link"))["code"]))
    assert [(one["name"], one["has_password"]) for one in ok(root.get("accounts?q=CAR"))["items"]] == [("carol", True)]


def test_guesses_are_limited_and_a_429_says_when_to_try_again(make_site):
    site = make_site(auth="token", logins_per_minute=2)
    _, root = signed_up(site, "root", admin=True)
    for guess in (lambda: recover(site, "root", "guess"), lambda: root.post("account/delete", json={})):
        *_, last = (guess() for _ in range(3))
        assert f"Try again in {last.headers['retry-after']} second" in refused(last, 429)
    assert [in_time(seconds) for seconds in (1, 121, 86_400)] == ["in 1 second", "in 3 minutes", "in 24 hours"]


def test_a_room_behind_one_router_gets_in_and_guessing_stays_slow(make_site, monkeypatch):
    site = make_site(auth="token")
    monkeypatch.setattr(limits.storage.memory, "time", SimpleNamespace(time=lambda: 4e9))  # the minute never ends

    def send(path, name, password, address="10.0.0.1"):
        browser = TestClient(site.app, base_url=ORIGIN, client=(address, 1), follow_redirects=False)
        return browser.post(path, data={"name": name, "password": password}).status_code

    steps = (("/signup", OLD), ("/login", "a typing error"), ("/login", OLD))
    assert {tuple(send(path, f"pupil{at}", typed) for path, typed in steps) for at in range(30)} == {(303, 401, 303)}

    assert [send("/login", " Pupil0", NEW, "10.0.0.2") for _ in range(12)] == [401] * 10 + [429] * 2
    assert [send("/login", "pupil0", OLD, address) for address in ("10.0.0.2", "10.0.0.1")] == [429, 303]
    assert [send("/login", "pupil1", NEW, f"10.0.1.{at}") for at in range(21)] == [401] * 19 + [429] * 2
    assert [send("/login", f"guess{at}", NEW, "10.0.0.3") for at in range(61)] == [401] * 60 + [429]


def test_a_blocked_person_is_told_so_and_the_last_administrator_stays(site):
    (session, alice), (_, root) = signed_up(site, "alice"), signed_up(site, "root", admin=True)
    code = ok(root.post("accounts/alice/password-link"))["code"]
    ok(root.patch("accounts/alice", json={"blocked": True, "admin": True}))
    assert "blocked" in refused(alice.get("account"), 401)
    assert "blocked" in refused(recover(site, "alice", code), 403)
    assert accounts.identify(site.service, session, "session") is None
    with pytest.raises(ForbiddenError, match="blocked"):
        accounts.sign_in(site.service, "alice", OLD)
    with pytest.raises(UnauthenticatedError, match="wrong"):
        accounts.sign_in(site.service, "alice", NEW)

    for change in ({"blocked": True}, {"admin": False}):
        assert "only administrator" in refused(root.patch("accounts/root", json=change), 409)
    refused(root.post("account/delete", json={"password": OLD}), 409)
    refused(root.delete("accounts/root"), 409)
    ok(root.patch("accounts/alice", json={"blocked": False}))
    ok(root.post("account/delete", json={"password": OLD}), 204)


def test_a_token_shows_its_prefix_and_last_use(site):
    alice = site.account("alice")
    made = ok(alice.post("tokens", json={}))
    assert (made["prefix"], made["last_used_at"]) == (made["token"][:9], None)
    assert ok(Caller(site.app, made["token"]).get("tokens"))["items"][-1]["last_used_at"] >= made["created_at"]


def test_deleting_an_account_removes_what_is_its_own_and_keeps_the_boards_whole(site):
    (_, leaver), bob = signed_up(site, "leaver"), site.account("bob")
    small = {"folds": 3, "protocol": 1}
    hers = leaver.upload(blobs_csv(30, labels=("her-label", "b")), name="her-data", public="true", **small)["id"]
    his = bob.upload(blobs_csv(30), public="true", **small)["id"]
    site.work()
    attempts = [
        ok(who.send_predictions(dataset, method, who.true_predictions(dataset, 3)))
        for who, dataset, method in ((leaver, his, "cited"), (bob, hers, "bobs"), (leaver, hers, "her-own"))
    ]
    report = ok(leaver.post("reports", json={"datasets": [his], "methods": ["cited"]}))
    ok(leaver.patch(f"datasets/{hers}", json={"public": False}))
    ok(leaver.post("reports", json={"datasets": [hers], "methods": ["her-own"]}))
    ok(leaver.post("suites", json={"name": "her-suite", "datasets": [hers, his]}))
    runs = [ok(leaver.post(f"datasets/{one}/runs", json={"grid": {"k": [3]}})) for one in (his, hers)]

    ok(leaver.post("account/delete", json={"password": OLD}), 204)
    site.work()
    refused(leaver.get("account"), 401)
    stored = everything_stored(site)
    assert [word for word in ("leaver", "her-data", "her-label", "her-own", "her-suite", hers) if word in stored] == []
    cited, bobs = (ok(site.api.get(f"submissions/{one['id']}")) for one in attempts[:2])
    assert (cited["verdict"], cited["latest"]) == (attempts[0]["verdict"], True)
    assert cited["owner"].startswith("deleted account")
    assert (bobs["verdict"], bobs["withdrawn"]) == (attempts[1]["verdict"], True)
    assert ok(site.api.get(f"reports/{report['id']}"))["scores"] == report["scores"]
    assert ok(bob.get(f"runs/{runs[0]['id']}"))["status"] == "cancelled"

    _, namesake = signed_up(site, "leaver")
    assert ok(namesake.get("submissions?mine=true"))["total"] == 0
    again = ok(namesake.post(f"datasets/{his}/submissions", data={"method": "cited", "score": 1}))
    assert again["method_id"] != cited["method_id"]


def test_an_administrator_sees_and_stops_the_queue(site):
    alice, root = site.account("alice"), site.account("root", admin=True)
    run_id = alice.upload(name="waiting")["baseline"]["id"]
    refused(alice.get("jobs"), 403)
    refused(alice.post(f"jobs/{run_id}/cancel"), 403)
    assert {(job["dataset_name"], job["owner"]) for job in ok(root.get("jobs"))["items"]} == {("waiting", "alice")}
    ok(root.post(f"jobs/{run_id}/cancel"))
    assert [job["id"] for job in ok(root.get("jobs?status=cancelled"))["items"]] == [run_id]


def test_open_mode_has_no_passwords_and_keeps_its_account(make_site):
    api = make_site().api
    refused(api.post("account/delete", json={}), 403)
    refused(api.post("account/password", json={"new_password": NEW}), 403)
    refused(api.delete("accounts/local"), 409)
    assert [api.page(path).status_code for path in ("/admin", "/account")] == [200, 200]
