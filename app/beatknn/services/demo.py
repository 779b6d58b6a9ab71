"""Public datasets for a service that would otherwise start empty."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from beatknn.errors import ConflictError
from beatknn.options import UploadOptions
from beatknn.services.accounts import accounts
from beatknn.services.context import Service
from beatknn.services.datasets import suites
from beatknn.services.runs import uploads
from beatknn.services.schemas.leaderboards import SuiteChange
from beatknn.spreadsheet import csv_text

DemoSet = tuple[str, str, bytes]
"""A suite's name, a dataset's name, and its CSV."""


def bundled_sets() -> Iterator[DemoSet]:
    """The small sets that come with scikit-learn."""
    from sklearn import datasets

    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        bunch = getattr(datasets, f"load_{name}")()
        names = bunch.get("target_names")
        targets = bunch.target if names is None else names[bunch.target]
        rows = ([*row, target] for row, target in zip(bunch.data.tolist(), targets.tolist(), strict=True))
        yield "demo", name, csv_text([[*bunch.feature_names, "target"], *rows]).encode()


def load_demo(service: Service, sets: Iterable[DemoSet]) -> None:
    """Loading them again changes nothing."""
    owner = accounts.operator(service, accounts.DEMO)
    members = defaultdict(list)
    for suite, name, content in sets:
        dataset, _ = uploads.upload(service, owner, content, None, UploadOptions(name=name, public=True))
        members[suite].append(dataset.id)
    for suite, dataset_ids in members.items():
        with suppress(ConflictError):  # loaded before, or a user's own suite has the name
            suites.save_suite(service, owner, suite, SuiteChange(datasets=dataset_ids), replace=False)
