"""From data files and estimators to a paper's results section, in one call.

A study is a client of a service: it uploads, evaluates, and asks for a report. With no service to use, it runs one of
its own, whose database lies beside the output folder. What that service has stored is the only record of progress,
so an interrupted study goes on where it stopped.
"""

import hashlib
import inspect
import io
import json
import os
import secrets
import socket
import sys
import sysconfig
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from beatknn.client import Client, ServiceError
from beatknn.client.out_of_fold import digest_of, estimator_for
from beatknn.compare.references import REFERENCES, installed_references
from beatknn.errors import BeatknnError, InputError
from beatknn.job_status import ACTIVE
from beatknn.services import accounts
from beatknn.services.context import Service, private_service
from beatknn.staged import available_cores
from beatknn.store.database import migrate
from beatknn.web.app import create_app
from beatknn_workers.supervisor import embedded_workers

__all__ = ["run_study"]

Json = dict[str, Any]
Workers = Callable[[], AbstractContextManager[object]]
"""The service's jobs run while its result is entered."""

USUAL_RIVALS = (*(name for name, each in REFERENCES["regression"].items() if each.random_trials), "Linear model")
_PATIENCE_SECONDS = 3600
"""A shared service's queue may be full for a long time."""


def run_study(
    files: Sequence[str | os.PathLike[str]],
    methods: Mapping[str, Any],
    output: str | os.PathLike[str],
    *,
    seeds: int = 1,
    openml_suite: int | str | None = None,
    rivals: Sequence[str] = (),
    title: str | None = None,
    commit: str | None = None,
    encode: bool = True,
    url: str | None = None,
    token: str | None = None,
    progress: Callable[[str], object] = lambda line: None,
    **options: Any,
) -> Json:
    """Compare your methods with tuned k-NN and its rivals on the same folds, and write the report's folder.

    Parameters
    ----------
    files : list of paths
        The datasets. It may be empty if `openml_suite` is given.
    methods : dict
        By name, a scikit-learn estimator, a dict of one for each task, or a function that makes one. The function gets
        `task` and `seed` if it has parameters of those names. The first method is tested against all the others.
    output : path
        The folder for the tables, figures and text.
    seeds : int
        Each of your methods is run with the seeds from 0 up to this.
    rivals : list of str
        Names of reference methods. Default: the tuned boosters and forest, and the linear model.
    commit : str, optional
        The version of your code. Default: a digest of your source files and the estimators' parameters.
    url, token : str, optional
        A service to use. Default: BEATKNN_URL and BEATKNN_TOKEN or, without those, none. Your code runs only here.
    progress : callable
        Is given a line of text for each step.
    **options
        The upload's fields for every dataset, such as `folds` and `metric`.

    Returns
    -------
    dict
        The report, as the API gives it.
    """
    if not methods or seeds < 1 or not (files or openml_suite):
        raise InputError("A study needs a method, at least one seed, and files or an OpenML suite.")
    if openml_suite and (unused := options.keys() - {"metric", "protocol", "public", "first_split"}):
        raise InputError(
            f"An OpenML task has its own target, columns and folds. Leave out: {', '.join(sorted(unused))}."
        )
    chosen, folder = [_rival_named(name) for name in rivals], Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    _state_of(folder).mkdir(mode=0o700, exist_ok=True)
    (_state_of(folder) / ".gitignore").write_text("*\n")
    with _service(url, token, folder, chosen or USUAL_RIVALS) as (client, workers):
        study = _Study(client, progress)
        datasets = study.upload(files, openml_suite, options)
        # All estimators are made and checked first, so that a mistake shows at once.
        own = [_OwnMethod.of(name, method, datasets, seeds, commit) for name, method in methods.items()]
        # No local worker runs yet, so that none competes with the fits that are being timed.
        for method in own:
            study.evaluate(method, datasets, encode)
        with workers():
            rival_ids = study.wait_for_boards(datasets, chosen)
            ids = [dataset["id"] for dataset in datasets]
            report = client.report([*methods, *rival_ids], ids, title=title, control=next(iter(methods)))
        _unpack(client.report_archive(report["id"]), folder, progress)
    return report


def _state_of(output: Path) -> Path:
    """Where progress is kept. It has copies of the data, so it is not in the folder that people share."""
    return output.resolve().parent / f".{output.resolve().name}.beatknn-study"


def _rival_named(name: str) -> str:
    known = {each.casefold(): each for task in REFERENCES.values() for each in task}
    if name.casefold() not in known:
        raise InputError(f"{name!r} is no reference method. Use: {', '.join(known.values())}.")
    return known[name.casefold()]


@dataclass(frozen=True)
class _OwnMethod:
    name: str
    by_seed: list[dict[str, Any]]
    """For each seed, the estimator of each task."""
    commit: str

    @classmethod
    def of(cls, name: str, method: Any, datasets: list[Json], seeds: int, commit: str | None) -> "_OwnMethod":
        of_each_task = {dataset["task"]: dataset for dataset in datasets}
        by_seed = [
            {task: estimator_for(dataset, _made(method, task, seed)) for task, dataset in of_each_task.items()}
            for seed in range(seeds)
        ]
        return cls(name, by_seed, commit or digest_of(by_seed[0], _own_source(by_seed[0])))


def _made(method: Any, task: str, seed: int) -> Any:
    if not callable(method) or (hasattr(method, "fit") and not isinstance(method, type)):
        return method
    signature = inspect.signature(method)
    given = {name: value for name, value in (("task", task), ("seed", seed)) if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise InputError(f"A function that makes an estimator can be given only `task` and `seed`: {error}.") from None
    return method(**given)


def _own_source(estimators: dict[str, Any]) -> str:
    """The text of the loaded modules that are not installed libraries. After an edit, old results are not used."""
    parts = [part for estimator in estimators.values() for part in (estimator, *estimator.get_params().values())]
    is_interactive = not hasattr(sys.modules["__main__"], "__file__")
    if is_interactive and any(getattr(part, "__module__", None) == "__main__" for part in parts):
        return secrets.token_hex()  # an edit in a notebook cannot be seen
    libraries = Path(sysconfig.get_path("stdlib"))
    modules = [module for name, module in sorted(sys.modules.items()) if not name.startswith("beatknn")]
    files = [Path(vars(module).get("__file__") or "") for module in modules if inspect.ismodule(module)]
    own = (file for file in files if file.suffix == ".py" and not file.is_relative_to(libraries) and file.is_file())
    return str([file.read_bytes() for file in own if not {"site-packages", "dist-packages"} & set(file.parts)])


@dataclass(frozen=True)
class _Study:
    client: Client
    progress: Callable[[str], object]

    def upload(self, files: Sequence[str | os.PathLike[str]], suite: int | str | None, options: Json) -> list[Json]:
        datasets = []
        for file in files:
            try:
                datasets.append(dataset := self.client.upload(file, **options))
            except ServiceError as error:
                raise ServiceError(f"{file}: {error}", error.status) from None
            self.progress(
                f"{dataset['name']}: {dataset['task']} of {dataset['target']!r}, {dataset['rows']:,} rows, "
                f"by {dataset['metric']} on {dataset['scope']}"
            )
        if suite:
            metrics = [options["metric"]] if "metric" in options else []
            further = {name: value for name, value in options.items() if name != "metric"}
            done = self.client.import_openml(suite=suite, metrics=metrics, progress=self.progress, **further)
            datasets += map(self.client.dataset, done["datasets"].values())
        if not datasets:
            raise InputError("No dataset could be imported.")
        return list({dataset["id"]: dataset for dataset in datasets}.values())

    def evaluate(self, method: _OwnMethod, datasets: list[Json], encode: bool) -> None:
        for place, dataset in enumerate(datasets, 1):
            done = {
                attempt["seed"]
                for attempt in self.client.listed(f"datasets/{dataset['id']}/submissions")
                if (attempt["method"], attempt["owner"], attempt["commit"])
                == (method.name, dataset["owner"], method.commit)
                and not attempt["superseded"]
            }
            for seed, estimators in enumerate(method.by_seed):
                step = f"[{place}/{len(datasets)}] {method.name} on {dataset['name']}, seed {seed}"
                self.progress(f"{step}: done before" if seed in done else step)
                if seed not in done:
                    sent: Json = {"seeds": [seed], "commit": method.commit, "encode": encode, "timeout": 0}
                    self.client.evaluate(estimators, dataset["id"], method.name, **sent)

    def wait_for_boards(self, datasets: list[Json], chosen: list[str]) -> list[str]:
        """Waits for tuned k-NN and the rivals. Returns the ids of the rivals that every dataset has."""
        wanted, on_each = chosen or USUAL_RIVALS, []
        for place, dataset in enumerate(datasets, 1):
            heading = f"[{place}/{len(datasets)}] {dataset['name']}:"
            self.progress(f"{heading} waiting for tuned k-NN")
            run = self.client.run(self.client.start_run(dataset["id"])["id"])
            if run["status"] != "done":
                raise BeatknnError(f"Tuning k-NN on {dataset['name']} ended as {run['status']}. {run['error']}")
            entries = self.client.listed(f"datasets/{dataset['id']}/submissions")
            rivals = {each["method"]: each for each in entries if each["evidence"] == "server" or not each["owner"]}
            on_each.append(rivals)
            for rival in (rivals[name] for name in wanted if name in rivals):
                if rival["status"] in ACTIVE:
                    self.progress(f"{heading} waiting for {rival['method']}")
                    rival = self.client.submission(rival["id"])
                if rival["error"]:
                    self.progress(f"{heading} {rival['method']}: {rival['error']}")
        everywhere = [name for name in wanted if all(name in rivals for rivals in on_each)]
        if lacking := [name for name in chosen if name not in everywhere]:
            raise InputError(
                f"The service did not run {', '.join(lacking)} on every dataset. It may not suit the task, or need "
                "its library: `pip install lightgbm xgboost catboost`."
            )
        return [on_each[0][name]["method_id"] for name in everywhere]


@contextmanager
def _service(
    url: str | None, token: str | None, output: Path, rivals: Sequence[str]
) -> Iterator[tuple[Client, Workers]]:
    if url or os.environ.get("BEATKNN_URL"):
        with Client(url, token, patience=_PATIENCE_SECONDS) as client:
            yield client, nullcontext
        return
    # A board gets its rivals once, so other rivals need another database.
    installed = ",".join(
        sorted(set(rivals) & {*installed_references("classification"), *installed_references("regression")})
    )
    with private_service(
        _state_of(output) / hashlib.sha256(installed.encode()).hexdigest()[:8],
        reference_methods=installed or "none",
        auth="token",  # other users of this machine can reach the port
        signup=False,
        allowed_hosts="",
        api_processes=1,
    ) as service:
        migrate(service.db)
        operator = accounts.operator(service)
        for earlier in accounts.list_tokens(service, operator):
            accounts.revoke_token(service, operator, earlier.id)
        with _served(service) as address, Client(address, accounts.create_token(service, operator).token) as client:
            yield client, partial(embedded_workers, service, available_cores())


@contextmanager
def _served(service: Service) -> Iterator[str]:
    """The API's address on this machine, while a thread answers there."""
    app = create_app(service)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            app.state.waiter.closing = server.should_exit = True
            thread.join()


def _unpack(archive: bytes, folder: Path, progress: Callable[[str], object]) -> None:
    """Writes the report's files. One that a person has made or edited is first put aside."""
    record = _state_of(folder) / "written.json"
    written = json.loads(record.read_text()) if record.exists() else {}
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        new = {name: hashlib.sha256(files.read(name)).hexdigest() for name in files.namelist()}
        for name in new | written:
            if not ((path := folder / name).resolve().is_relative_to(folder.resolve()) and path.is_file()):
                continue
            if hashlib.sha256(path.read_bytes()).hexdigest() == written.get(name):
                path.unlink()
            elif name in new:
                kept = path.rename(path.with_stem(f"{path.stem}-before-{time.strftime('%Y%m%d-%H%M%S')}"))
                progress(f"Your own {name} is now {kept.name}")
        files.extractall(folder)
    record.write_text(json.dumps(new))
