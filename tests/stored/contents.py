"""A small service's worth of everything that users store, and all that it answers about it."""

import re

from beatknn.services import accounts
from tests.site import Caller, blobs_csv, ok, to_csv

PASSWORD = "a password of the fixture"
MIXED = to_csv(
    [("site", "colour", "size", "price")]
    + [(row // 3, ("red", "blå", "?")[row % 3], "" if row == 7 else row * 7 % 11, row * 1.5) for row in range(30)]
)


def fill(site):
    """Returns the owner's token, and the paths below /api/v1 that show what was stored."""
    accounts.sign_up(site.service, "alice", PASSWORD)
    alice, bob = site.account("alice"), site.account("bob")
    classes = alice.upload(blobs_csv(45), name="classes", public="true", folds=3, repeats=2, protocol=1)["id"]
    prices = alice.upload(MIXED, name="prices", task="regression", group_column="site", folds=3)["id"]
    gone = bob.upload(blobs_csv(30), name="gone", public="true", folds=3)["id"]
    experiment = ok(alice.post(f"datasets/{classes}/runs", json={"grid": {"k": [1, 3]}, "reduce": ["enn"]}))["id"]
    site.work()
    entries = [
        ok(who.send_predictions(dataset, method, who.true_predictions(dataset, wrong), description="Guesses."))["id"]
        for who, dataset, method, wrong in (
            (bob, classes, "bobs", 9),
            (bob, classes, "bobs", 2),
            (alice, gone, "hers", 1),
        )
    ]
    ok(alice.post(f"datasets/{prices}/submissions", data={"method": "cited", "score": 2.5, "source": "A paper"}))
    ok(bob.delete(f"datasets/{gone}"))
    ok(alice.post("suites", json={"name": "both", "description": "Two sets", "datasets": [classes, prices]}))
    ok(alice.post(f"datasets/{classes}/runs", json={"protocol": 2}))
    in_time = alice.upload(MIXED, name="in time", task="regression", time_column="site", folds=2)["id"]
    split = {"file": blobs_csv(30), "test_file": blobs_csv(30, seed=1)}
    sealed = ok(alice.post("datasets", files=split, data={"sealed": True, "public": True}))["id"]
    site.work()
    guesses = to_csv([("row_id", "prediction"), *((row, "abc"[row % 4 % 3]) for row in range(30, 60))])
    ok(alice.post(f"datasets/{sealed}/entrants", json={"accounts": ["bob"]}))
    entries.append(ok(bob.send_predictions(sealed, "bobs", guesses))["id"])
    split = {"file": blobs_csv(30, seed=2), "test_file": blobs_csv(30, seed=3)}
    closing = {"sealed": True, "public": True, "name": "closed", "entrants": "anyone"}
    closed = ok(alice.post("datasets", files=split, data=closing))["id"]
    site.work()
    entries.append(ok(bob.send_predictions(closed, "bobs", guesses))["id"])
    ok(alice.post(f"datasets/{closed}/close"))
    report = ok(alice.post("reports", json={"datasets": [classes], "methods": ["bobs"]}))["id"]
    ok(alice.post(f"datasets/{prices}/runs", json={"grid": {"k": [2]}}))  # left in the queue

    paths = [
        "datasets",
        "submissions",
        "methods",
        "tokens",
        "suites/both",
        "leaderboard?suite=both",
        f"reports/{report}",
    ]
    paths += [f"runs/{experiment}{part}" for part in ("", "/grid.csv", "/reduced/enn.csv")]
    paths += [f"submissions/{entry}" for entry in entries]
    paths += [f"submissions/{entries[1]}/{part}" for part in ("predictions.csv", "breakdown")]
    for dataset in (classes, prices, in_time):
        baseline = ok(alice.get(f"datasets/{dataset}"))["baseline"]["id"]
        parts = ("", "/data.csv", "/folds.csv", "/complexity", "/hardness.csv", "/leaderboard")
        paths += [f"datasets/{dataset}{part}" for part in parts]
        paths += [f"runs/{baseline}{part}" for part in ("", "/predictions.csv", "/features.csv", "/predict")]
    paths += [f"datasets/{each}{part}" for each in (sealed, closed) for part in ("", "/data.csv", "/leaderboard")]
    return alice.headers["Authorization"].split()[1], paths


def reply(owner, path):
    if not path.endswith("/predict"):
        return ok(owner.get(path))
    dataset = ok(owner.get(path.removesuffix("/predict")))["dataset_id"]
    rows = ok(owner.post(path, files={"file": owner.get(f"datasets/{dataset}/data.csv").content}))
    return [
        {name: float(cell) if re.fullmatch(r"[-0-9.e+]+", cell) else cell for name, cell in row.items()} for row in rows
    ]


def all_replies(site, token, paths):
    owner = Caller(site.app, token)
    replies = {path: reply(owner, path) for path in paths}
    for listed in replies["tokens"]["items"]:
        del listed["last_used_at"]  # asking changes it
    return replies
