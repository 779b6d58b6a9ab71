"""The time from an upload to its baseline, as a ratio to an earlier release's, and how it grows with the rows.

Each side runs its own service and its own newest protocol. Give the Python of an environment that has the release:

    git worktree add ../release 6e50776 && python -m venv ../release/.venv
    ../release/.venv/bin/pip install ../release
    python -m benchmarks.baseline_time ../release/.venv/bin/python
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

from beatknn.client import Client
from benchmarks.common import as_csv, clusters, main_job, parser_for, row, table
from tests.servers import Serve

FEATURES = 20
FEW_ROWS = 1000
"""Up to here a run is short enough for a shared machine's drift to matter, so the median of five counts."""


@contextmanager
def running_service(**options):
    """A client of a service that has compiled its kernels, and computes nothing beside the main job."""
    with tempfile.TemporaryDirectory() as folder:
        server = Serve(Path(folder), reference_seconds=0, learning_curve_seconds=0, **options)
        with server, Client(server.url) as client:
            for seed in range(2):
                main_job(client, as_csv(*clusters(1000, 8)), seed=seed)
            yield client


def generated(task, n_rows):
    if task == "classification":
        return as_csv(*clusters(n_rows, FEATURES))
    return as_csv(*make_friedman1(n_rows, FEATURES, noise=1.0, random_state=0))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("python", type=Path, help="The interpreter that has the release installed.")
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--task", choices=("classification", "regression"), default="classification")
    arguments = parser.parse_args()
    release = (arguments.python.absolute(), "-m", "beatknn")
    table(f"Rows × {FEATURES}", "The release", "Now", "Ratio", "Over the line above")
    with running_service(program=release) as theirs, running_service() as ours:
        before = None
        for n_rows in arguments.rows:
            file = generated(arguments.task, n_rows)
            options = [{"task": arguments.task, "seed": seed} for seed in range(5 if n_rows <= FEW_ROWS else 1)]
            times = [[main_job(client, file, **each)[0] for client in (theirs, ours)] for each in options]
            then, now = np.median(times, axis=0)
            growth = f"{now / before:.1f}" if before else ""
            row(f"{n_rows:,}", f"{then:.1f} s", f"{now:.1f} s", f"{now / then:.2f}", growth)
            before = now


if __name__ == "__main__":
    main()
