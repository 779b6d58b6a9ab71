"""Two sites whose sealed datasets differ only in their private targets must look alike to strangers, on every route."""

import io
import itertools
import re
import secrets
import zipfile
from collections import defaultdict
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from beatknn.compare import reference_runs as reference_run
from beatknn.compare.references import REFERENCES
from beatknn.knn.grid import trade_off
from beatknn.knn.learned import cross_validation
from tests.sealed_sets import TRAINING, answers, as_file, rows_of, send_sealed
from tests.services.test_privacy import parameters, routes
from tests.site import ORIGIN, Site, ok, to_csv

TIMES = re.compile(
    rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\d+ \w{3} \d{4}(?:, \d\d:\d\d)?|seconds\w*(?:\": ?|=)[\d.e-]+"
    rb"|[\d.,]+ (?:[mn]|\xc2\xb5)?s\b|data-live=\"\w+\"|bk_[\w-]+"
)
"""Dates, durations, tokens' prefixes, and the digests of the parts of a page that hold a time."""
UNWALKED = {"/metrics", "/openapi.json", "/docs"}
"""The first counts requests and their times. The others know no dataset, and are slow."""


pytestmark = pytest.mark.usefixtures("charts_as_their_numbers")


@pytest.fixture(autouse=True)
def nothing_hangs_on_the_clock(monkeypatch):
    """A reduced set's speed, and the times of fits, are always the same."""
    for module in (trade_off, cross_validation, reference_run):
        monkeypatch.setattr(module, "time", SimpleNamespace(thread_time=itertools.count().__next__))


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
        counters = defaultdict(lambda: itertools.count(1))
        monkeypatch.setattr(secrets, "token_hex", lambda size: f"{next(counters[size]):0{2 * size}x}")
        self.site, self.rows, self.regression = site, rows, regression
        self.owner, self.bob, self.carol = (site.account(name) for name in ("owner", "bob", "carol"))
        self.id = ok(send_sealed(self.owner, rows, attempts_per_day=50, entrants="invited"))["id"]
        self.here = f"datasets/{self.id}"
        ok(self.owner.post(f"{self.here}/entrants", json={"accounts": ["bob", "carol"]}))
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
        kinds = {(one["owner"], one["is_baseline"]): one for one in entries if one["latest"] and one["score"]}
        one_of_each = sorted(kinds.values(), key=lambda one: one["owner"] or "z")
        ids = [one["id"] for one in one_of_each]
        return {
            "dataset_id": [self.id],
            "run_id": [run["id"] for run in ok(self.bob.get(f"{self.here}/runs"))["items"]],
            "submission_id": ids,
            "job_id": ids[-1:],
            "method_id": [one["method_id"] for one in one_of_each[:2]],
            "report_id": [report["id"] for report in self.reports],
            "name": ["exams"],
            "reduction": ["drop3"],
        }

    def requests(self):
        """Every route, with each value of its parameters. What reads goes first, and what deletes last."""
        values, methods = self.values(), ["mine", "early"]
        metric = "mae" if self.regression else "log_loss"
        query = f"?against={values['submission_id'][1]}&metric={metric}&method=mine&a=mine&b=early"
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
            if path in UNWALKED or path.endswith(".pdf"):  # a chart's PDF is drawn from its SVG's numbers
                continue
            # Routes about accounts alone would sign the strangers out, or make secrets.
            if method != "GET" and not (set(names) & set(values) or "report" in path):
                continue
            choices = list(itertools.product(*(values.get(name) or ["0"] for name in names)))
            addresses = [path.format(**dict(zip(names, chosen, strict=True))) for chosen in choices]
            if method == "GET":
                yield from ((self.bob, method, address, {}) for address in (*addresses, addresses[0] + query))
                yield self.site.api, method, addresses[0], {}
            else:
                yield from (
                    (self.bob, method, addresses[0], body) for body in bodies[: None if method == "POST" else 1]
                )

    def all_that_is_seen(self, *, writes):
        asked = self.bob.post("reports", json={"datasets": [self.id], "methods": ["mine", "early"]})
        self.reports = [asked.json()] if asked.is_success else []
        seen = {}
        for step, (who, method, address, body) in enumerate(self.requests()):
            if method != "GET" and not writes:
                break
            reply = who.request(method, ORIGIN + address, follow_redirects=False, **body)
            assert reply.status_code != 500, (method, address)
            seen[step, method, address] = reply.status_code, TIMES.sub(b"", readable(reply))
        return seen


def first_difference(one, other):
    at = next((at for at, pair in enumerate(zip(one[1], other[1], strict=False)) if pair[0] != pair[1]), 0)
    return [(status, content[max(at - 80, 0) : at + 80]) for status, content in (one, other)]


def assert_alike(first, second):
    assert list(first) == list(second) and sum(status == 200 for status, _ in first.values()) > 150
    unlike = [
        f"{asked}: {first_difference(first[asked], second[asked])}" for asked in first if first[asked] != second[asked]
    ]
    assert not unlike, "\n".join(unlike)


def private_rows(site, rows):
    """Their positions in the file, which no target moves."""
    owner = site.account("scout")
    dataset_id = ok(send_sealed(owner, rows, tune="false", public="false"))["id"]
    return sorted(int(row["file_row"]) for row in answers(owner, dataset_id) if row["part"] == "private")


@pytest.fixture
def new_site(tmp_path):
    names = itertools.count()
    with ExitStack() as sites:
        yield lambda **settings: sites.enter_context(
            closing(
                Site(
                    f"sqlite:///{tmp_path / str(next(names))}.sqlite3",
                    auth="token",
                    writes_per_minute=10**6,
                    **settings,
                )
            )
        )


def with_targets(rows, positions, targets):
    changed = dict(zip(positions, itertools.cycle(targets), strict=False))
    return [[*row[:-1], changed.get(at, row[-1])] for at, row in enumerate(rows)]


# Other values, a class that no training row has, another spelling, and gaps.
@pytest.mark.parametrize(
    ("regression", "others"), [(False, ["zebra", "A", "A", "A", "", "A", "c"]), (True, [1e6, "", -3, 0.5])]
)
def test_private_targets_change_nothing_that_a_stranger_gets(new_site, monkeypatch, regression, others):
    rows, seen = rows_of(regression=regression), []
    quickest = {"Naive Bayes": REFERENCES["classification"]["Naive Bayes"]}
    monkeypatch.setitem(REFERENCES, "classification", quickest)
    for version in (rows, with_targets(rows, private_rows(new_site(), rows), others)):
        twin = Twin(new_site(reference_seconds=0 if regression else 600), monkeypatch, version, regression)
        seen.append(twin.all_that_is_seen(writes=not regression))
    assert_alike(*seen)


def test_a_closed_board_tells_its_figures_and_nothing_else(new_site, monkeypatch):
    """Half of the private rows have targets that nobody predicts, so the two final boards are equal."""
    rows, seen = rows_of(), []
    changed = private_rows(new_site(), rows)[::2]
    for secret in (["zebra"], ["okapi", "tapir", "okapi"]):
        twin = Twin(new_site(), monkeypatch, with_targets(rows, changed, secret), regression=False)
        ok(twin.owner.post(f"{twin.here}/close"))
        seen.append(twin.all_that_is_seen(writes=False))
    assert_alike(*seen)
