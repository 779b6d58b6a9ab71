"""Two sites whose sealed datasets differ only in their private targets must look alike to strangers, on every route."""

import io
import itertools
import re
import secrets
import zipfile
from contextlib import closing

import numpy as np
import pytest

from tests.sealed_sets import TRAINING, answers, as_file, rows_of, send_sealed
from tests.services.test_privacy import parameters, routes
from tests.site import ORIGIN, Site, ok, to_csv

TIMES = re.compile(
    rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d\d:\d\d UTC|D:\d{14}|\"(?:seconds\w*|retry_after)\": ?[\d.e-]+"
    rb"|[\d.,]+ (?:[mn]?s|\xc2\xb5s|seconds?)\b|[\d.,]+ MB|\"storage\w*\": ?[\d.e-]+"
)
UNWALKED = {"/metrics"}
"""It counts requests and their times."""


def entry(test_rows, seed, regression):
    """Made from the features alone. With confidences, every metric can be asked for."""
    random = np.random.default_rng(seed)
    x = np.array([float(row["x0"]) for row in test_rows]) + random.normal(0, 0.2 + seed, len(test_rows))
    ids = [row["row_id"] for row in test_rows]
    if regression:
        return to_csv([("row_id", "prediction"), *zip(ids, (2 * x).tolist(), strict=True)])
    nearness = np.exp(-np.abs(x[:, None] - [0, 1.5, 3]))
    shares = nearness / nearness.sum(axis=1, keepdims=True)
    lines = ([row_id, "abc"[share.argmax()], *share.tolist()] for row_id, share in zip(ids, shares, strict=True))
    return to_csv([["row_id", "prediction", *(f"confidence.{label}" for label in "abc")], *lines])


def readable(response):
    if not response.content.startswith(b"PK"):
        return response.content
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


class Twin:
    """A site on which ids count up, so that the same steps give the same ids."""

    def __init__(self, site, monkeypatch, rows, regression):
        counter = itertools.count(1)
        monkeypatch.setattr(secrets, "token_hex", lambda size: f"{next(counter):0{2 * size}x}")
        self.site, self.rows, self.regression = site, rows, regression
        self.owner, self.bob, self.carol = (site.account(name) for name in ("owner", "bob", "carol"))
        self.id = ok(send_sealed(self.owner, rows, attempts_per_day=50))["id"]
        self.here = f"datasets/{self.id}"
        self.test_rows = ok(self.bob.get(f"{self.here}/data.csv"))[TRAINING:]
        ok(self.send(self.carol, "early", 2))  # waits for the baseline
        site.work()
        grid = {"grid": {"k": [1, 3]}, "reduce": None if regression else ["drop3"]}
        ok(self.bob.post(f"{self.here}/runs", json=grid))
        ok(self.send(self.bob, "mine", 1)), ok(self.send(self.bob, "mine", 0)), ok(self.send(self.bob, "other", 3))
        ok(self.bob.post("suites", json={"name": "exams", "datasets": [self.id]}))
        site.work()

    def send(self, who, method, seed):
        return who.send_predictions(self.id, method, entry(self.test_rows, seed, self.regression))

    def values(self):
        """What each of the route table's parameters may be."""
        entries = ok(self.bob.get(f"{self.here}/submissions"))["items"]
        one_of_each = {one["method"] if one["owner"] or one["is_baseline"] else "": one for one in entries}.values()
        ids = [one["id"] for one in one_of_each]
        return {
            "dataset_id": [self.id],
            "run_id": [run["id"] for run in ok(self.bob.get(f"{self.here}/runs"))["items"]],
            "submission_id": ids,
            "job_id": ids[:2],
            "method_id": [one["method_id"] for one in one_of_each],
            "report_id": [report["id"] for report in self.reports],
            "name": ["exams"],
            "reduction": ["drop3"],
        }

    def requests(self):
        """Every route, with each value of its parameters. What reads goes first, and what deletes last."""
        values, methods = self.values(), ["mine", "early"]
        metric = "mae" if self.regression else "log_loss"
        queries = ["", f"?against={values['submission_id'][0]}", f"?metric={metric}&method=mine&a=mine&b=early"]
        training_file = as_file(self.rows[:TRAINING])
        features = to_csv([("x0", "x1"), *((row["x0"], row["x1"]) for row in self.test_rows)])
        bodies = [
            {"json": {}},
            {"json": {"datasets": [self.id], "methods": methods}},
            {"data": {"datasets": self.id, "methods": methods, "sure": "on"}},
            {"files": {"file": features}, "data": {"neighbours": "true"}},
            {"files": {"file": training_file}, "data": {"method": "mine"}},
            {"files": {"file": entry(self.test_rows, 5, self.regression)}, "data": {"method": "mine"}},
        ]
        for method, path in sorted(routes(self.site.app), key=lambda route: (route[0] == "DELETE", route[0] != "GET")):
            names = parameters(path)
            # Routes about accounts alone would sign the strangers out, or make secrets.
            if path in UNWALKED or (method != "GET" and not (set(names) & set(values) or "report" in path)):
                continue
            for chosen in itertools.product(*(values.get(name) or ["0"] for name in names)):
                address = path.format(**dict(zip(names, chosen, strict=True)))
                if method == "GET" and path.endswith((".pdf", ".svg")):
                    yield method, address, {}
                elif method == "GET":
                    yield from ((method, address + query, {}) for query in queries)
                else:
                    yield from ((method, address, body) for body in (bodies if method == "POST" else bodies[:1]))

    def all_that_is_seen(self):
        asked = self.bob.post("reports", json={"datasets": [self.id], "methods": ["mine", "early"]})
        self.reports = [asked.json()] if asked.is_success else []
        seen = {}
        for step, (method, address, body) in enumerate(self.requests()):
            for who in (self.bob, self.site.api)[: 2 if method == "GET" and "/charts/" not in address else 1]:
                reply = who.request(method, ORIGIN + address, follow_redirects=False, **body)
                assert reply.status_code < 500 or reply.status_code == 503, (method, address, reply.text)
                seen[step, who is self.bob, method, address] = reply.status_code, TIMES.sub(b"", readable(reply))
        return seen


def first_difference(one, other):
    at = next((at for at, pair in enumerate(zip(one[1], other[1], strict=False)) if pair[0] != pair[1]), 0)
    return [(status, content[max(at - 80, 0) : at + 80]) for status, content in (one, other)]


def differences(first, second):
    assert first.keys() == second.keys()
    return {
        request: first_difference(first[request], second[request])
        for request in first
        if first[request] != second[request]
    }


@pytest.mark.parametrize("regression", [False, True])
def test_private_targets_change_nothing_that_a_stranger_gets(tmp_path, monkeypatch, regression):
    rows, seen, sha256s = rows_of(regression=regression), [], set()
    # Other values, a class that no training row has, other spellings, and gaps.
    others = itertools.cycle([1e6, "", -3, 0.5] if regression else ["zebra", "A", "A", "A", "", "A", "c"])
    for name in ("first", "second"):
        database = f"sqlite:///{tmp_path / name}.sqlite3"
        with closing(Site(database, auth="token", reference_seconds=0 if regression else 0.3)) as site:
            twin = Twin(site, monkeypatch, rows, regression)
            seen.append(twin.all_that_is_seen())
            sha256s.add(ok(twin.owner.get(twin.here))["sha256"])
            private = {int(row["file_row"]) for row in answers(twin.owner, twin.id) if row["part"] == "private"}
            rows = [[*row[:-1], next(others)] if at in private else row for at, row in enumerate(rows)]
    assert len(sha256s) == 2 and sum(status == 200 for status, _ in seen[0].values()) > 200
    assert differences(*seen) == {}


def test_a_closed_board_tells_its_figures_and_nothing_else(tmp_path, monkeypatch):
    """Both datasets' private rows have targets that nobody predicts, so the final figures are equal."""
    rows, seen = rows_of(), []
    for name, secret in (("first", ["zebra"]), ("second", ["okapi", "tapir", "okapi"])):
        with closing(Site(f"sqlite:///{tmp_path / name}.sqlite3", auth="token")) as site:
            if not seen:
                owner = site.account("scout")
                dataset_id = ok(send_sealed(owner, rows, tune="false", public="false"))["id"]
                private = sorted(int(row["file_row"]) for row in answers(owner, dataset_id) if row["part"] == "private")
        for at, label in zip(private[::2], itertools.cycle(secret), strict=False):
            rows[at][-1] = label
        with closing(Site(f"sqlite:///{tmp_path / name}-closed.sqlite3", auth="token")) as site:
            twin = Twin(site, monkeypatch, rows, regression=False)
            ok(twin.owner.post(f"{twin.here}/close"))
            seen.append(twin.all_that_is_seen())
    assert differences(*seen) == {}
