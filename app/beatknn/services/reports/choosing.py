"""Finds the entry of each chosen method on each chosen dataset, or says what is missing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, joinedload, undefer

from beatknn.compare.results import Pair
from beatknn.errors import ConflictError, InputError, TooLargeError
from beatknn.job_status import ACTIVE
from beatknn.metrics import METRICS, Metric
from beatknn.services.access import Viewer, not_found, visible
from beatknn.services.boards.methods import BASELINE, entry_among, find_method, labels, name_key, says_skipped
from beatknn.services.datasets import kind_of
from beatknn.services.datasets.kinds import DatasetKind
from beatknn.services.datasets.suites import id_of_suite, in_suite
from beatknn.services.schemas.reports import MOST_DATASETS, MOST_METHODS, DatasetsAndMetric, ReportRequest
from beatknn.store.tables import Dataset, Job, Method, Submission

MOST_VALUES = 10_000_000
"""Predictions and confidences, over all datasets, methods and seeds."""
MOST_TESTS = 5_000
"""Datasets times pairs of methods, times the seeds of the one that has more."""
MOST_TESTED_ROWS = 20_000_000
"""Rows times repeats, over all those tests."""


class StillRunningError(ConflictError):
    """The request can succeed once the job `job_id` has ended."""

    def __init__(self, what: str, job_id: str) -> None:
        super().__init__(f"{what} is still running. Try again when it has ended.")
        self.job_id = job_id


class Named(NamedTuple):
    """A method as a request names it."""

    name: str
    commit: str | None = None
    """Default: the commit of its latest attempt on each dataset."""


@dataclass(frozen=True)
class ChosenDataset:
    dataset: Dataset
    metric: Metric
    entries: list[list[Submission]]
    """For each method an attempt a seed, the latest first. A skipped method has one attempt, with no score."""

    @property
    def kind(self) -> DatasetKind:
        return kind_of(self.dataset)


@dataclass(frozen=True)
class Choice:
    methods: list[str]
    """Their labels. Tuned k-NN is last."""
    datasets: list[ChosenDataset]
    pairs: list[Pair]
    """The methods to test against each other."""
    suite: str | None = None
    control: str | None = None

    def excess(self, also: Metric | None = None) -> str | None:
        """The limit that scoring these entries would pass, if any. `also` is a second metric, of confidences."""
        values = tests = tested_rows = 0
        for one in self.datasets:
            rows, seeds = one.dataset.rows * one.dataset.repeats, [len(entry) for entry in one.entries]
            metrics = [one.metric, *([also] if also and also.task == one.dataset.task else [])]
            width = 1 + (one.dataset.n_classes or 0) * any(metric.needs_confidences for metric in metrics)
            count = len(metrics) * sum(max(seeds[a], seeds[b]) for a, b in self.pairs)
            values, tests, tested_rows = values + sum(seeds) * rows * width, tests + count, tested_rows + count * rows
        for count, limit, what in (
            (values, MOST_VALUES, "predictions and confidences"),
            (tests, MOST_TESTS, "tests, one for each dataset, pair of methods and seed"),
            (tested_rows, MOST_TESTED_ROWS, "rows, counted once for each pair of methods and seed"),
        ):
            if count > limit:
                return f"This takes {count:,} {what}; the limit is {limit:,}."
        return None


def choose_for_report(session: Session, viewer: Viewer, request: ReportRequest) -> Choice:
    datasets = _datasets(session, viewer, request)
    names = [name for name in request.methods if name_key(name) != name_key(BASELINE)]
    if not 0 < len(names) <= MOST_METHODS:
        raise InputError(f"`methods` needs 1 to {MOST_METHODS} names besides {BASELINE}, which is always included.")
    metrics = _metrics(datasets, request)
    methods = list(dict.fromkeys(_method(session, viewer, name, datasets) for name in [*names, BASELINE]))
    shown, columns, control = labels(methods), range(len(methods)), None
    pairs = list(combinations(columns, 2))
    if request.control is not None:
        found = find_method(session, viewer, request.control, [dataset.id for dataset in datasets])
        if found not in methods:
            raise InputError(f"`control` must be one of the report's methods: {', '.join(shown)}.")
        first = methods.index(found)
        control, pairs = shown[first], [(first, other) for other in columns if other != first]
    entries = [_entries(session, method, None, datasets, may_be_skipped=True) for method in methods]
    return _checked(Choice(shown, _by_dataset(datasets, metrics, entries), pairs, request.suite, control))


def choose_two(session: Session, viewer: Viewer, asked: DatasetsAndMetric, first: Named, second: Named) -> Choice:
    """For a comparison, which a gate may act on. So each side must be one commit, and have every dataset."""
    datasets = _datasets(session, viewer, asked)
    metrics = _metrics(datasets, asked)
    named = [first, second, *([] if name_key(second.name) == name_key(BASELINE) else [Named(BASELINE)])]
    methods = [_method(session, viewer, one.name, datasets) for one in named]
    entries = [_entries(session, method, one.commit, datasets) for method, one in zip(methods, named, strict=True)]
    commits = [_one_commit(*side) for side in zip(("commit", "against_commit"), methods, entries, strict=False)]
    shown = labels(methods)
    if methods[0] == methods[1]:
        if commits[0] == commits[1]:
            raise InputError("`method` must differ from `against`, or `commit` from `against_commit`.")
        shown[:2] = [f"{shown[0]} at {commit}" if commit else shown[0] for commit in commits]
    return _checked(Choice(shown, _by_dataset(datasets, metrics, entries), [(0, 1)], asked.suite))


def is_skipped(attempt: Submission) -> bool:
    """Whether the service left this method of its own out, because of its cost."""
    return attempt.score is None and attempt.job is not None and says_skipped(attempt.job.error)


def _datasets(session: Session, viewer: Viewer, asked: DatasetsAndMetric) -> list[Dataset]:
    if bool(asked.datasets) == bool(asked.suite):
        raise InputError("Choose either `datasets` or a `suite`.")
    seen = select(Dataset).where(visible(viewer)).options(undefer(Dataset.reading), joinedload(Dataset.baseline))
    if asked.suite:
        members = seen.where(in_suite(id_of_suite(session, viewer, asked.suite)))
        datasets = list(session.scalars(members.order_by(Dataset.created_at, Dataset.id).limit(MOST_DATASETS + 1)))
        if not 0 < len(datasets) <= MOST_DATASETS:
            raise InputError(f"`suite` must have 1 to {MOST_DATASETS} datasets that you can see.")
        return datasets
    ids = list(dict.fromkeys(asked.datasets or ()))
    by_id = {dataset.id: dataset for dataset in session.scalars(seen.where(Dataset.id.in_(ids)))}
    if len(by_id) < len(ids):
        raise not_found("dataset")
    return [by_id[dataset_id] for dataset_id in ids]


def _metrics(datasets: list[Dataset], asked: DatasetsAndMetric) -> list[Metric]:
    """The metric of each dataset. It refuses datasets that have no final score under it."""
    metrics = [METRICS[asked.metric or dataset.metric] for dataset in datasets]
    for dataset, metric in zip(datasets, metrics, strict=True):
        if metric.task != dataset.task:
            raise InputError(f"`metric`: {metric.label} does not fit {dataset.name}, whose task is {dataset.task}.")
        kind_of(dataset).check_may_report(metric)
    for dataset in datasets:
        if dataset.baseline and _is_active(dataset.baseline.job):
            raise StillRunningError(f"{BASELINE} on {dataset.name}", dataset.baseline.id)
        if dataset.baseline is None or dataset.baseline.score is None:
            raise InputError(f"{dataset.name} has no baseline. Start it on the dataset's page, or leave it out.")
    return metrics


def _method(session: Session, viewer: Viewer, name: str, datasets: list[Dataset]) -> Method:
    method = find_method(session, viewer, name, [dataset.id for dataset in datasets])
    if method is None:
        raise _lacks(name, datasets)
    return method


def _entries(
    session: Session, method: Method, commit: str | None, datasets: list[Dataset], *, may_be_skipped: bool = False
) -> list[list[Submission]]:
    """The method's entry on each dataset."""
    chosen: ColumnElement[bool] = Submission.on_board.expression
    if commit is not None:  # on a sealed dataset, only the attempt that stands has a final score
        chosen = (Submission.commit == commit) & ~Submission.hidden & (chosen | Submission.scored_on.is_(None))
    sent = select(Submission).where(Submission.method_id == method.id, Submission.evidence != "reported", chosen)
    here = sent.where(Submission.dataset_id.in_([dataset.id for dataset in datasets]))
    found = defaultdict(list)
    for attempt in session.scalars(here.order_by(Submission.sent_at.desc(), Submission.id.desc())):
        found[attempt.dataset_id].append(attempt)

    def is_usable(attempt: Submission) -> bool:
        has_result = not attempt.awaits_verdict or _is_active(attempt.job) or (may_be_skipped and is_skipped(attempt))
        return has_result and attempt.scored_on != "public"

    entries = [entry_among(found[dataset.id]) for dataset in datasets]
    if lacked := [
        one for one, entry in zip(datasets, entries, strict=True) if not (entry and all(map(is_usable, entry)))
    ]:
        raise _lacks(f"{method.name} at commit {commit}" if commit else method.name, lacked)
    return entries


def _lacks(method: str, datasets: list[Dataset]) -> InputError:
    return InputError(
        f"{method} has no scored predictions on {_some([dataset.name for dataset in datasets])}. Submit them, or "
        "leave out the method or those datasets."
    )


def _one_commit(option: str, method: Method, entries: list[list[Submission]]) -> str | None:
    datasets_of = defaultdict(list)
    for latest, *_ in entries:
        datasets_of[latest.commit].append(latest.dataset_name)
    if len(datasets_of) > 1:
        each = [f"{commit or 'no commit'} on {_some(names, 2)}" for commit, names in datasets_of.items()]
        raise InputError(
            f"The latest entries of {method.name} are from different commits: {'; '.join(each[:5])}. Run one commit on "
            f"every dataset, or name one that has them all as `{option}`."
        )
    return next(iter(datasets_of))


def _by_dataset(
    datasets: list[Dataset], metrics: list[Metric], entries: list[list[list[Submission]]]
) -> list[ChosenDataset]:
    return [ChosenDataset(one, metric, row) for one, metric, *row in zip(datasets, metrics, *entries, strict=True)]


def _checked(choice: Choice) -> Choice:
    if excess := choice.excess():
        raise TooLargeError(f"{excess} Choose fewer methods or datasets.")
    for attempt in (attempt for one in choice.datasets for entry in one.entries for attempt in entry):
        if attempt.awaits_verdict and not is_skipped(attempt):
            raise StillRunningError(f"{attempt.method.name} on {attempt.dataset_name}", attempt.id)
    newest = max(one.dataset.protocol for one in choice.datasets)
    if older := [one.dataset.name for one in choice.datasets if one.dataset.protocol != newest]:
        raise InputError(
            f"Gains over different baselines are never pooled, and the protocol is older on {_some(older)}. "
            f"Give those datasets protocol {newest}, or report on them apart."
        )
    return choice


def _is_active(job: Job | None) -> bool:
    return job is not None and job.status in ACTIVE


def _some(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
