"""A sealed dataset from its upload to its final board."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sqlalchemy import update

from beatknn.errors import SealedError
from beatknn.services import stored
from beatknn.services.datasets.sealed import close_due
from beatknn.store.tables import Dataset, Submission, utc_now
from beatknn_workers.supervisor import embedded_workers
from tests.sealed_sets import TEST, TRAINING, answers, as_file, predictions, rows_of, send_sealed
from tests.servers import until
from tests.site import blobs_csv, ok, refused, to_csv


@pytest.fixture
def site(make_site):
    return make_site(auth="token")


@pytest.fixture
def owner(site):
    return site.account("owner")


@pytest.fixture
def bob(site):
    return site.account("bob")


class Exam:
    def __init__(self, site, owner, rows=None, **options):
        self.site, self.owner = site, owner
        self.id = ok(send_sealed(owner, rows, **{"protocol": 1} | options))["id"]
        self.here, self.known = f"datasets/{self.id}", answers(owner, self.id)

    def send(self, who, method, **wrong):
        return who.send_predictions(self.id, method, predictions(self.known, **wrong))

    def board(self):
        entries = ok(self.site.api.get(f"{self.here}/leaderboard"))["entries"]
        return {entry["method"]: entry for entry in entries}

    def set(self, table, **values):
        with self.site.service.db.write() as session:
            session.execute(update(table).values(**values))


@pytest.fixture
def exam(site, owner):
    exam = Exam(site, owner)
    site.work()
    return exam


def test_entrants_get_the_test_rows_without_targets_and_the_owner_gets_all(site, owner, bob):
    rows = sorted(rows_of(), key=lambda row: row[-1])  # by class, with the two parts interleaved
    exam = Exam(site, owner, rows, tune="false")
    data = ok(bob.get(f"{exam.here}/data.csv"))
    assert [int(row["row_id"]) for row in data] == list(range(TRAINING + TEST))
    assert [row["target"] for row in data] == [row[-1] for row in rows if row[2] == "train"] + [""] * TEST
    folds = ok(bob.get(f"{exam.here}/folds.csv"))
    assert folds == [{"row_id": row["row_id"], "repeat": "0", "fold": "0"} for row in data[TRAINING:]]

    assert [[float(row["x0"]), row["target"]] for row in exam.known] == [
        rows[int(r["file_row"])][::3] for r in exam.known
    ]
    assert [row["part"] for row in exam.known].count("public") == 30
    seen, own = ok(bob.get(exam.here)), ok(owner.get(exam.here))
    assert [entry["rows"] for entry in seen["classes"]] == [20, 20, 20]
    assert (seen["sealed"], seen["sha256"], len(own["sha256"]), seen["rows"], seen["folds"]) == (True, None, 64, 160, 1)
    assert (seen["seal"]["attempts_left"], own["seal"]["attempts_left"]) == (5, None)


def test_the_order_of_the_test_rows_in_the_file_does_not_show(site, owner, bob):
    rows = rows_of()
    by_class = rows[:TRAINING] + sorted(rows[TRAINING:], key=lambda row: row[-1])
    first, second = (Exam(site, owner, each, tune="false") for each in (rows, by_class))
    assert bob.get(f"{first.here}/data.csv").content == bob.get(f"{second.here}/data.csv").content


def test_equal_test_rows_are_not_left_in_the_order_of_their_classes(site, owner):
    rows = rows_of()[:TRAINING] + [[0.5, 0.5, "test", label] for label in "a" * 50 + "b" * 50]
    targets = [row["target"] for row in Exam(site, owner, rows, tune="false").known]
    assert 15 < targets[:50].count("a") < 35


def test_a_test_file_is_sealed_as_a_fold_column_is(site, owner, bob):
    parts = [
        [["x0", "x1", "target"], *([*r[:2], r[3]] for r in rows_of() if r[2] == part)] for part in ("train", "test")
    ]
    files = {"file": to_csv(parts[0]), "test_file": to_csv(parts[1])}
    sent = ok(owner.post("datasets", files=files, data={"sealed": "true", "public": "true", "tune": "false"}))
    assert answers(owner, sent["id"]) == Exam(site, owner, tune="false").known
    assert ok(bob.get(f"datasets/{sent['id']}/data.csv"))[-1]["target"] == ""


def test_what_jobs_and_routes_load_holds_no_test_target(site, exam):
    data = stored.load_data(site.service, exam.id)
    assert data.problem.n_rows == TRAINING and data.test_rows.X.shape == (TEST, 2)
    with pytest.raises(SealedError):
        stored.load_predictions(site.service, exam.id, exam.board()["Tuned k-NN"]["id"])


@pytest.mark.parametrize("protocol", [1, 2])
def test_the_gold_standard_predicts_as_on_the_same_split_unsealed(site, owner, protocol):
    exam = Exam(site, owner, protocol=protocol)
    plain = owner.upload(as_file(rows_of()), fold_column="part", protocol=protocol)
    site.work()
    sealed, unsealed = (
        pd.read_csv(io.BytesIO(owner.get(f"runs/{ok(owner.get(here))['baseline']['id']}/predictions.csv").content))
        for here in (exam.here, f"datasets/{plain['id']}")
    )
    known = pd.DataFrame(exam.known)
    unsealed = unsealed.set_index("row_id").loc[known["file_row"].astype(int)]
    assert list(sealed["prediction"]) == list(unsealed["prediction"])
    right = sealed["prediction"] == known["target"]
    assert exam.board()["Tuned k-NN"]["score"] == round(right[known["part"] == "public"].mean(), 3)
    ok(owner.post(f"{exam.here}/close"))
    assert exam.board()["Tuned k-NN"]["score"] == round(right[known["part"] == "private"].mean(), 4)


def test_an_entry_shows_one_rounded_public_score_and_then_its_private_verdict(site, owner, bob, exam):
    sent = ok(exam.send(bob, "mine", wrong_public=10, wrong_private=1), 201)
    assert (sent["evidence"], sent["scored_on"], sent["score"], sent["held"]) == ("sealed", "public", 0.667, False)
    hidden = ("verdict", "interval", "p_value", "score_interval", "details", "disagreements", "not_worse")
    assert [sent[field] for field in hidden] == [None] * len(hidden)
    assert "no verdict" in refused(bob.get(f"submissions/{sent['id']}/gate"), 409)
    assert ok(exam.send(owner, "the answers"))["evidence"] == "scored"
    download = f"submissions/{sent['id']}/predictions.csv"
    assert ok(bob.get(download)) == ok(owner.get(download))
    assert "sealed" in refused(site.api.get(download), 409)

    refused(bob.post(f"{exam.here}/close"), 403)
    assert "Close it before" in refused(owner.post(f"{exam.here}/reveal"), 409)
    assert ok(owner.post(f"{exam.here}/close"))["seal"]["status"] == "closed"
    final = ok(site.api.get(f"submissions/{sent['id']}"))
    assert (final["scored_on"], final["score"], final["public_score"]) == ("private", round(69 / 70, 4), 0.667)
    assert (final["verdict"], final["details"], final["disagreements"]) == ("better", None, None)
    ok(bob.get(f"submissions/{sent['id']}/gate"))
    assert ok(bob.get(f"{exam.here}/data.csv"))[-1]["target"] == ""

    board = exam.board()
    refused(bob.post(f"{exam.here}/reveal"), 403)
    assert len(ok(owner.post(f"{exam.here}/reveal"))["sha256"]) == 64
    assert answers(site.api, exam.id) == exam.known and exam.board() == board
    assert ok(site.api.get(f"submissions/{sent['id']}"))["disagreements"]["compared"] == 70
    ok(site.api.get(download))


def test_the_ladder_and_the_daily_limit_hold_across_names_and_resending(site, bob, exam):
    first = ok(exam.send(bob, "one", wrong_public=12))
    probes = [ok(exam.send(bob, name, wrong_public=wrong)) for name, wrong in (("one", 11), ("two", 10), ("three", 30))]
    assert [(probe["score"], probe["held"]) for probe in probes] == [(0.6, True)] * 3
    assert len({(probe["summary"], probe["difference"]) for probe in probes}) == 1
    assert ok(exam.send(bob, "one", wrong_public=11), 200)["score"] == 0.6
    better = ok(exam.send(bob, "one", wrong_public=9))
    assert (first["score"], better["score"], better["held"]) == (0.6, 0.7, False)

    limited = exam.send(bob, "four", wrong_public=0)
    assert "5 of an account's attempts" in refused(limited, 429) and int(limited.headers["retry-after"]) > 86_000
    assert ok(exam.send(site.account("carol"), "hers", wrong_public=30))["score"] == 0
    exam.set(Submission, created_at=utc_now() - timedelta(hours=25))
    assert ok(exam.send(bob, "four"))["score"] == 1
    assert {name for name, entry in exam.board().items() if entry["owner"] == "bob"} == {"one", "four"}


def test_only_the_invited_enter_and_the_owner_gets_a_line_for_each(site, owner, bob):
    exam, (carol, dave) = Exam(site, owner, entrants=None), map(site.account, ("carol", "dave"))
    here = exam.here
    assert "invited" in refused(exam.send(bob, "mine"), 403)
    old = ok(owner.get(here))["seal"]["join_code"]
    link = ok(owner.post(f"{here}/join-link"))["links"]["join"]
    code = link.partition("#code=")[2]
    for wrong in (old, "", "é"):
        refused(bob.post(f"{here}/join", json={"code": wrong}), 403)
    joined = bob.post(f"{here}/join", json={"code": code})
    assert ok(joined)["seal"]["may_enter"] and ok(joined)["entrants"] == "invited"
    assert code not in joined.text + bob.page(f"/{here}").text + bob.page(f"/{here}/join").text
    for reply in (
        bob.get(f"{here}/entrants.csv"),
        bob.post(f"{here}/entrants", json={}),
        bob.post(f"{here}/join-link"),
    ):
        refused(reply, 403)
    assert "'nobody'" in refused(owner.post(f"{here}/entrants", json={"accounts": ["carol", "nobody"]}), 422)
    refused(exam.send(carol, "hers"), 403)
    ok(owner.post(f"{here}/entrants", json={"accounts": ["Carol", "dave", "bob"]}))
    site.work()

    ok(exam.send(bob, "=first", wrong_public=3, wrong_private=14))
    ok(exam.send(bob, "=second", wrong_public=6, wrong_private=7))
    ok(exam.send(dave, "his"))
    ok(owner.delete(f"{here}/entrants/dave"))
    refused(exam.send(dave, "his", wrong_public=1), 403)
    assert [line["final_score"] for line in ok(owner.get(f"{here}/entrants"))["items"]] == [None, None]
    ok(owner.post(f"{here}/close"))
    assert "his" not in exam.board()
    columns = "account", "attempts", "public_score", "final_score", "method"
    assert [[line[name] for name in columns] for line in ok(owner.get(f"{here}/entrants.csv"))] == [
        ["bob", "2", "0.9", "0.9", "'=second"],
        ["carol", "0", "", "", ""],
    ]
    refused(dave.post(f"{here}/join", json={"code": code}), 409)
    again = ok(send_sealed(owner, protocol=1, entrants=None), 202)
    assert (
        again["seal"]["status"] == "open"
        and ok(send_sealed(owner, protocol=1, entrants=None), 200)["id"] == again["id"]
    )


def test_those_who_entered_stay_when_a_board_turns_to_invitations(site, owner, bob, exam):
    ok(exam.send(bob, "mine"))
    assert "join" in ok(owner.patch(exam.here, json={"entrants": "invited"}))["links"]
    ok(exam.send(bob, "mine", wrong_public=1))
    refused(exam.send(site.account("carol"), "hers"), 403)


@pytest.mark.parametrize("is_tuned", [True, False])
def test_the_best_attempt_counts_unless_its_entrant_chooses_others(site, owner, bob, is_tuned):
    exam = Exam(site, owner, attempts_per_day=9)
    if is_tuned:
        site.work()

    def counting():
        return {one["id"] for one in ok(bob.get(exam.here))["seal"]["own_attempts"] if one["counts"]}

    def choose(*attempts):
        return bob.post(f"{exam.here}/finalists", json={"submissions": [one["id"] for one in attempts]})

    best, second, third = (
        ok(exam.send(bob, name, wrong_public=wrong)) for name, wrong in zip("abc", (0, 9, 12), strict=True)
    )
    site.work()
    assert counting() == {best["id"], third["id"]}
    later = ok(exam.send(bob, "a", wrong_public=20))
    assert "with 'c'. Your attempt with the best public score does not count" in later["notice"]
    for wrong in ((best, later), (best, second, third), (ok(exam.send(site.account("carol"), "hers")),)):
        refused(choose(*wrong), 422)
    ok(choose(second))
    ok(choose())
    assert counting() == {later["id"], third["id"]}
    ok(choose(best, second))
    assert "does not count for the final board" in ok(exam.send(bob, "a", wrong_public=1))["notice"]
    ok(owner.post(f"{exam.here}/close"))
    assert {entry["id"] for entry in exam.board().values() if entry["owner"] == "bob"} == {best["id"], second["id"]}
    refused(choose(third), 409)


def test_a_final_board_stays_final(site, owner, bob, exam):
    chosen = ok(exam.send(bob, "mine", wrong_private=7))
    later = ok(exam.send(bob, "mine", wrong_private=14))
    ok(exam.send(bob, "mine", wrong_private=7), 200)  # puts it back on the board
    ok(owner.post(f"{exam.here}/close"))
    board = exam.board()
    assert (board["mine"]["id"], board["mine"]["score"]) == (chosen["id"], 0.9)
    assert ok(bob.get(f"submissions/{later['id']}"))["scored_on"] == "public"

    for who, wrong in ((bob, 14), (bob, 0), (owner, 0)):
        assert "board is final" in refused(exam.send(who, "mine" if who is bob else "own", wrong_private=wrong), 409)
    for closes_at in (None, "2100-01-01T00:00"):
        refused(owner.patch(exam.here, json={"closes_at": closes_at}), 409)
    assert "sealed" in refused(owner.post(f"{exam.here}/runs", json={"protocol": 2}), 409)
    ok(owner.post(f"{exam.here}/close"))
    site.work()
    assert exam.board() == board

    admin = site.account("admin", admin=True)
    ok(admin.patch(f"submissions/{chosen['id']}", json={"hidden": True}))
    assert "mine" not in exam.board()
    ok(admin.patch(f"submissions/{chosen['id']}", json={"hidden": False}))
    assert exam.board() == board


def test_it_closes_when_its_time_comes_even_before_the_baseline_is_done(site, owner, bob):
    exam = Exam(site, owner, closes_at="2100-03-01T17:00+01:00")
    assert ok(bob.get(exam.here))["closes_at"] == "2100-03-01T16:00:00Z"
    assert ok(owner.patch(exam.here, json={"closes_at": "2100-04-01"}))["closes_at"] == "2100-04-01T00:00:00Z"
    assert ok(owner.patch(exam.here, json={"name": "renamed"}))["closes_at"] == "2100-04-01T00:00:00Z"
    assert ok(exam.send(bob, "mine", wrong_private=7))["status"] == "queued"
    close_due(site.service)
    assert ok(bob.get(exam.here))["seal"]["status"] == "open"

    exam.set(Dataset, closes_at=utc_now() - timedelta(seconds=1))
    refused(exam.send(bob, "late"), 409)
    with embedded_workers(site.service, 0):
        until(lambda: ok(bob.get(exam.here))["seal"]["status"] == "closed")
    site.work()
    board = exam.board()
    assert board["mine"]["score"] == 0.9 and {entry["scored_on"] for entry in board.values()} == {"private"}


def test_a_class_or_a_gap_among_the_test_rows_alone_is_told_to_the_owner_only(site, owner, bob):
    rows = rows_of()
    for row, target in zip(rows[TRAINING::5], ["aardvark", ""] * 10, strict=True):
        row[-1] = target
    exam = Exam(site, owner, rows, metric="log_loss")
    site.work()
    assert "'aardvark'" in " ".join(ok(owner.get(exam.here))["notes"])
    assert b"aardvark" not in bob.get(exam.here).content and len(exam.known) == TEST

    shares = np.random.default_rng(0).dirichlet([1, 1, 1], TEST)
    lines = ([row["row_id"], *share.tolist()] for row, share in zip(exam.known, shares, strict=True))
    ok(bob.send_predictions(exam.id, "mine", to_csv([["row_id", *(f"confidence.{c}" for c in "abc")], *lines])))
    for part, digits in (("public", 3), ("private", 4)):
        scored = [at for at, row in enumerate(exam.known) if row["part"] == part and row["target"]]
        truth, given = [exam.known[at]["target"] for at in scored], np.insert(shares[scored], 1, 0, axis=1)
        assert exam.board()["mine"]["score"] == float(
            f"{log_loss(truth, given, labels=['a', 'aardvark', 'b', 'c']):.{digits}g}"
        )
        ok(owner.post(f"{exam.here}/close"))


def test_a_group_is_public_or_private_as_a_whole(site, owner):
    rows = [[x0, f"patient {at // 5}", part, target] for at, (x0, _, part, target) in enumerate(rows_of())]
    exam = Exam(site, owner, rows, group_column="x1")
    site.work()
    assert len({(int(row["file_row"]) // 5, row["part"]) for row in exam.known}) == TEST // 5
    assert exam.board()["Tuned k-NN"]["status"] == "done"


def test_impossible_uploads_are_refused_and_store_nothing(site, owner, bob):
    one_class = [[*row[:-1], "a" if row[2] == "test" else row[-1]] for row in rows_of()]
    one_class[-1][-1] = "b"
    for reply, cause in [
        (owner.send_file(blobs_csv(), sealed="true"), "needs one train/test split"),
        (owner.send_file(blobs_csv(), sealed="true", time_column="x0"), "needs one train/test split"),
        (send_sealed(owner, sealed="false", closes_at="2100-01-01"), "`closes_at` is for a sealed test set"),
        (send_sealed(owner, closes_at="2020-01-01"), "in the past"),
        (send_sealed(owner, closes_at="17"), "closes_at"),
        (send_sealed(owner, public_share=0.001), "the public part would have 0 rows"),
        (send_sealed(owner, one_class, metric="auc"), "lack a class that AUC needs"),
        (send_sealed(owner, [[*r[:-1], "" if r[2] == "test" else r[-1]] for r in rows_of()]), "0 rows with a target"),
    ]:
        assert cause in refused(reply, 422)
    assert ok(owner.get("datasets"))["total"] == 0

    plain = f"datasets/{owner.upload(tune='false')['id']}"
    assert "not sealed" in refused(owner.post(f"{plain}/close"), 409)
    assert "not sealed" in refused(owner.patch(plain, json={"closes_at": "2100-01-01"}), 422)
    here = Exam(site, owner, tune="false").here
    assert "no reported" in refused(bob.post(f"{here}/submissions", data={"method": "mine", "score": 0.99}), 422)


def test_deleting_an_open_dataset_leaves_entrants_their_public_scores_alone(owner, bob, exam):
    sent = ok(exam.send(bob, "mine", wrong_public=3))
    ok(owner.delete(exam.here))
    kept = ok(bob.get(f"submissions/{sent['id']}"))
    assert (kept["score"], kept["scored_on"], kept["verdict"]) == (0.9, "public", None)
