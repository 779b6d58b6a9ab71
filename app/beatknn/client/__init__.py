"""A client of a running service's REST API. Its methods return the API's JSON."""

import json
import os
import time
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx

from beatknn.errors import BeatknnError, InputError
from beatknn.options import FurtherFiles

__all__ = ["DEFAULT_URL", "Client", "ServiceError"]


Json = dict[str, Any]
File = str | os.PathLike[str] | bytes

DEFAULT_URL = "http://127.0.0.1:8000"
_LONGEST_WAIT = 60


class ServiceError(BeatknnError):
    """The service refused a request, or could not be reached. `status` is None for the latter.

    `problem` has all the fields of the refusal.
    """

    def __init__(self, message: str, status: int | None = None, problem: Json | None = None) -> None:
        super().__init__(message)
        self.status, self.problem = status, problem or {}


def _file_part(file: File | None, field: str = "file") -> Json:
    if file is None:
        return {}
    return {field: ("dataset", file) if isinstance(file, bytes) else (Path(file).name, Path(file).read_bytes())}


def _given(fields: Json) -> Json:
    return {name: _as_sent(value) for name, value in fields.items() if value is not None}


def _as_sent(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


def _listed(names: Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else list(names or ()) or None


def _path(*parts: str) -> str:
    return "/".join(quote(part, safe="") for part in parts)


class Client:
    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 120) -> None:
        """`url` and `token` default to BEATKNN_URL and BEATKNN_TOKEN.

        A reply that says to try again is obeyed for up to `patience` seconds.
        """
        self.url = (url or os.environ.get("BEATKNN_URL") or DEFAULT_URL).rstrip("/")
        token = (token or os.environ.get("BEATKNN_TOKEN") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ServiceError("The token holds characters that no token has. Copy it again.")
        self._patience = patience
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1/",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(600, connect=10),
            )
        except httpx.InvalidURL:
            raise ServiceError(f"{self.url!r} is not an address such as {DEFAULT_URL}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any route, by its path below /api/v1. `options` are httpx's."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.request(method, path, **options)
            except httpx.TransportError as error:
                raise ServiceError(f"Cannot reach {self.url} ({error}). Is `beatknn serve` running?") from None
            if response.is_success:
                return response
            pause = response.headers.get("retry-after", "")
            if not pause.isdecimal() or time.monotonic() + int(pause) > deadline:
                is_problem = "problem+json" in response.headers.get("content-type", "")
                detail = response.json()["detail"] if is_problem else f"{self.url} said {response.status_code}."
                if response.status_code == httpx.codes.UNAUTHORIZED and "authorization" not in self._http.headers:
                    detail = f"This needs an account. Make a token at {self.url}/account, and set BEATKNN_TOKEN to it."
                raise ServiceError(detail, response.status_code, response.json() if is_problem else None)
            time.sleep(int(pause))

    def _json(self, method: str, path: str, **options: Any) -> Json:
        answer: Json = self.request(method, path, **options).json()
        return answer

    def listed(self, path: str, **query: Any) -> list[Json]:
        """The items on all pages of a list, such as "datasets"."""
        found: list[Json] = []
        while True:
            page = self._json("GET", path, params=query | {"limit": 500, "offset": len(found)})
            found += page["items"]
            if not page["next"]:
                return found

    def _ended(self, path: str, timeout: float | None) -> Json:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
            found = self._json("GET", path, params={"wait": wait})
            if found["status"] not in ("queued", "running") or time.monotonic() >= deadline:
                return found

    def upload(self, file: File, **options: Any) -> Json:
        """`options` are the upload's fields: target, folds, public and so on. `test_file` and `splits` are files."""
        files = _file_part(file)
        for name in FurtherFiles.model_fields:
            files |= _file_part(options.pop(name, None), name)
        return self._json("POST", "datasets", files=files, data=_given(options))

    def dataset(self, dataset_id: str) -> Json:
        return self._json("GET", _path("datasets", dataset_id))

    def change_dataset(self, dataset_id: str, **fields: Any) -> Json:
        """`fields` are name, public, description, source, licence, closes_at, attempts_per_day and entrants."""
        change = {name: _as_sent(value) for name, value in fields.items()}
        return self._json("PATCH", _path("datasets", dataset_id), json=change)

    def copy_dataset(self, dataset_id: str, *, split: str = "same", without: str | None = None) -> Json:
        """A private copy: with `split="auto"` on the folds that its rows call for, or `without` a feature."""
        return self._json("POST", _path("datasets", dataset_id, "copies"), json={"split": split, "without": without})

    def join(self, dataset_id: str, code: str) -> Json:
        """Makes you an entrant of a sealed dataset. `code` is the end of its join link, or the whole link."""
        return self._json("POST", _path("datasets", dataset_id, "join"), json={"code": code.rpartition("#code=")[2]})

    def entrants(self, dataset_id: str, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> list[Json]:
        """For a sealed dataset's owner: each entrant's scores, after adding and removing these accounts."""
        path = _path("datasets", dataset_id, "entrants")
        if add:
            self.request("POST", path, json={"accounts": list(add)})
        for name in remove:
            self.request("DELETE", _path("datasets", dataset_id, "entrants", name))
        return list(self._json("GET", path)["items"])

    def choose_finalists(self, dataset_id: str, submission_ids: Sequence[str]) -> Json:
        """These of your attempts will count for a sealed dataset's final board. With none, the service picks."""
        return self._json(
            "POST", _path("datasets", dataset_id, "finalists"), json={"submissions": list(submission_ids)}
        )

    def close_dataset(self, dataset_id: str) -> Json:
        """Ends a sealed dataset's submissions now. Its board is then final."""
        return self._json("POST", _path("datasets", dataset_id, "close"))

    def reveal_targets(self, dataset_id: str) -> Json:
        """Shows a closed dataset's test targets to all who can see it."""
        return self._json("POST", _path("datasets", dataset_id, "reveal"))

    def import_openml(
        self,
        *,
        tasks: Sequence[int] = (),
        suite: int | str | None = None,
        into: str | None = None,
        metrics: Sequence[str] = (),
        first_split: bool = False,
        server: str | None = None,
        progress: Callable[[str], object] = lambda line: None,
        **options: Any,
    ) -> Json:
        """Downloads OpenML's tasks here, and uploads those that you lack into the suite `into`. Needs `openml`.

        Each task gets the first of `metrics` that fits it, else its own. `options` are the upload's: public, protocol,
        tune and references. Returns the `suite`'s name and, by task, its `datasets`' ids and why others `failed`.
        """
        from beatknn.client.openml import OpenML, OpenMLImport

        return OpenMLImport(self, OpenML(server), metrics, first_split, options, progress).run(tasks, suite, into)

    def start_run(self, dataset_id: str, **request: Any) -> Json:
        """The baseline or, with `grid`, `sample`, `reduce` or `search`, your own experiment.

        `protocol=2` gives an older dataset the newer baseline.
        """
        return self._json("POST", _path("datasets", dataset_id, "runs"), json=request)

    def run(self, run_id: str, *, timeout: float | None = None) -> Json:
        """The run once it has ended, or as it stands after `timeout` seconds."""
        return self._ended(_path("runs", run_id), timeout)

    def retry(self, job_id: str) -> Json:
        """Queues a failed or cancelled job again, by the id of its run, submission or complexity."""
        return self._json("POST", _path("jobs", job_id, "retry"))

    def complexity(self, dataset_id: str, *, timeout: float | None = None) -> Json:
        return self._ended(_path("datasets", dataset_id, "complexity"), timeout)

    def learning_curve(self, dataset_id: str, *, timeout: float | None = None) -> Json:
        """Whether more rows would help tuned k-NN. The baseline must be done."""
        path = _path("datasets", dataset_id, "learning-curve")
        self._json("POST", path)
        return self._ended(path, timeout)

    def predict(self, run_id: str, file: File, *, neighbours: bool = False, coverage: float | None = None) -> bytes:
        """The predictions, as CSV. In regression, `coverage` is that of the intervals: by default 0.9."""
        asked = _given({"neighbours": neighbours, "coverage": coverage})
        return self.request("POST", _path("runs", run_id, "predict"), files=_file_part(file), data=asked).content

    def model(self, run_id: str) -> bytes:
        """The run's fitted model, as a file for `beatknn.load_model`."""
        return self.request("GET", _path("runs", run_id, "model.npz")).content

    def explain(self, run_id: str, file: File) -> Json:
        """The predictions, each with the neighbours, weights and adjustments that add up to it."""
        return self._json("POST", _path("runs", run_id, "explain"), files=_file_part(file))

    def submit(
        self,
        dataset_id: str,
        method: str,
        file: File | None = None,
        *,
        timeout: float | None = None,
        **fields: Any,
    ) -> Json:
        """Sends predictions, or `score=`, and waits for the verdict. `fields` are the submission's.

        `parameters` may be text, or a dict.
        """
        if isinstance(fields.get("parameters"), dict):
            fields["parameters"] = json.dumps(fields["parameters"], default=repr, ensure_ascii=False)
        path, data = _path("datasets", dataset_id, "submissions"), _given({"method": method, **fields})
        sent = self._json("POST", path, data=data, files=_file_part(file))
        # Only the first reply says what sending it again changed.
        return self.submission(sent["id"], timeout=timeout) | {"notice": sent.get("notice")}

    def submission(self, submission_id: str, *, timeout: float | None = None) -> Json:
        """The submission once it is scored, or as it stands after `timeout` seconds."""
        return self._ended(_path("submissions", submission_id), timeout)

    def compare(
        self, submission_id: str, against: str | None = None, *, metric: str | None = None, margin: float | None = None
    ) -> Json:
        """Tests a submission against another on its dataset: an id, or a method's name. Default: tuned k-NN.

        `metric` is any that their predictions support, and `margin` is in its units.
        """
        asked = _given({"against": against, "metric": metric, "margin": margin})
        return self._json("GET", _path("submissions", submission_id, "comparison"), params=asked)

    def gate(self, submission_id: str, require: str = "better", **asked: Any) -> bool:
        """Whether an ended submission is `better`, `not_worse` or `no_regression`. `asked` is what `compare` takes."""
        return self.why_gate_is_closed(submission_id, require, **asked) is None

    def why_gate_is_closed(self, submission_id: str, require: str = "better", **asked: Any) -> str | None:
        """None if the requirement holds."""
        try:
            self.request(
                "GET", _path("submissions", submission_id, "gate"), params=_given({"require": require, **asked})
            )
        except ServiceError as error:
            if error.problem.get("passed") is False:
                return str(error.problem["reason"])
            # With nothing else asked, a submission that has no verdict has simply not passed.
            if error.status == httpx.codes.CONFLICT and not _given(asked):
                return "there is no verdict"
            raise
        return None

    def evaluate(
        self,
        estimator: Any,
        dataset_id: str | None = None,
        method: str | None = None,
        *,
        suite: str | None = None,
        encode: bool = True,
        seeds: int | Sequence[int] | None = None,
        **fields: Any,
    ) -> Any:
        """Fits a scikit-learn estimator here, on a dataset's folds, and returns its submission, with the verdict.

        With `suite` in place of `dataset_id` it returns a list, one submission a dataset. For a suite with both tasks,
        `estimator` is `{"classification": ..., "regression": ...}`.

        With `encode`, nominal columns are one-hot and missing numbers the training fold's median. Without it the
        estimator gets the DataFrame as it is. `fields` go to `submit`; `parameters` and `seed` default to the
        estimator's own. An estimator whose `fit` takes `groups` or `times` gets the dataset's.

        `seeds=3` runs it with the seeds 0, 1 and 2, which make one entry, and returns the last of its submissions.
        `commit` then defaults to a digest of the estimator's parameters.
        """
        from beatknn.client.out_of_fold import DatasetRows, digest_of, estimator_for, provenance_of, with_seed

        if method is None or (dataset_id is None) == (suite is None):
            raise InputError("Give `method`, and either `dataset_id` or `suite`.")
        ids = [dataset_id] if dataset_id else self._json("GET", _path("suites", suite or ""))["datasets"]
        datasets, timeout, sent = [self.dataset(one) for one in ids], fields.pop("timeout", None), []
        models = [estimator_for(one, estimator) for one in datasets]
        runs: Sequence[int | None] = [None] if seeds is None else range(seeds) if isinstance(seeds, int) else seeds
        if seeds is not None:
            if not runs or "seed" in fields:
                raise InputError("`seeds` is a count from 1, or a list of seeds, and takes the place of `seed`.")
            fields["commit"] = fields.get("commit") or digest_of(estimator)
        for dataset, model in zip(datasets, models, strict=True):
            paths = (_path("datasets", dataset["id"], f"{name}.csv") for name in ("data", "folds", "groups"))
            rows = DatasetRows.read(dataset, *(self.request("GET", path).content for path in paths))
            for seed in runs:
                seeded = model if seed is None else with_seed(model, seed)
                predictions, seconds = rows.predict_out_of_fold(seeded, encode)
                described = provenance_of(seeded) | _given({"seed": seed}) | seconds | fields
                last = self.submit(dataset["id"], method, predictions, timeout=0, **described)
            sent.append(last)
        ended = [self.submission(one["id"], timeout=timeout) for one in sent]
        return ended if suite else ended[0]

    def report(
        self,
        methods: Sequence[str],
        datasets: Sequence[str] | None = None,
        *,
        suite: str | None = None,
        metric: str | None = None,
        control: str | None = None,
        title: str | None = None,
        timeout: float | None = None,
    ) -> Json:
        """Freezes these methods' results on these datasets. It waits up to `timeout` for those still running.

        With `control`, one of `methods`, only that method is tested against each other one.
        """
        asked = {"datasets": _listed(datasets), "suite": suite, "metric": metric, "control": control, "title": title}
        return self._when_ready("POST", "reports", timeout, {}, json=_given({"methods": _listed(methods), **asked}))

    def get_report(self, report_id: str) -> Json:
        return self._json("GET", _path("reports", report_id))

    def report_archive(self, report_id: str) -> bytes:
        """A zip file with the predictions, a script that recomputes the table, and the files for a paper."""
        return self.request("GET", _path("reports", report_id, "archive.zip")).content

    def versus(
        self,
        method: str,
        against: str | None = None,
        *,
        datasets: Sequence[str] | None = None,
        suite: str | None = None,
        metric: str | None = None,
        margin: float | None = None,
        commit: str | None = None,
        against_commit: str | None = None,
        require: str | None = None,
        timeout: float | None = None,
    ) -> Json:
        """One method against another, or against tuned k-NN, across datasets: by default, those that both have.

        With `against_commit` alone, it is compared with that commit of itself. With `require`, the reply's `passed`
        says whether the gate is open, and `reason` why not.
        """
        asked = {"against": against, "datasets": _listed(datasets), "suite": suite, "metric": metric, "margin": margin}
        asked |= {"commit": commit, "against_commit": against_commit, "require": require}
        return self._when_ready("GET", "comparison", timeout, _given({"method": method, **asked}))

    def _when_ready(self, method: str, path: str, timeout: float | None, query: Json, **options: Any) -> Json:
        """For the routes whose 409 means that a result is still running."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
            try:
                return self._json(method, path, params=query | {"wait": wait}, **options)
            except ServiceError as error:
                if error.status != httpx.codes.CONFLICT or time.monotonic() >= deadline:
                    raise

    def leaderboard(self, dataset_id: str) -> Json:
        """A dataset's board, with the entries of all its pages."""
        path = _path("datasets", dataset_id, "leaderboard")
        board = page = self._json("GET", path, params={"limit": 500})
        while page["next"]:
            page = self._json("GET", path, params={"limit": 500, "offset": len(board["entries"])})
            board["entries"] += page["entries"]
        return {**board, "next": None}

    def standings(self, suite: str | None = None, *, task: str | None = None, protocol: int | None = None) -> Json:
        """Methods across a suite's datasets, or across all that you can see."""
        return self._json("GET", "leaderboard", params=_given({"suite": suite, "task": task, "protocol": protocol}))

    def add_to_suite(self, name: str, dataset_ids: list[str]) -> Json:
        """Makes the suite if there is none."""
        try:
            suite = self._json("GET", _path("suites", name))
        except ServiceError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            suite = {"description": "", "datasets": []}
        whole = {"description": suite["description"], "datasets": [*suite["datasets"], *dataset_ids]}
        return self._json("PUT", _path("suites", name), json=whole)
