"""Tuning a grid through the running service, against an expert's script and GridSearchCV; and where our time goes."""

import cProfile
import io
import math
import pstats
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from beatknn.client import Client
from beatknn.knn.grid import tuning
from beatknn.knn.grid.settings import FIRST_GRID
from beatknn.problem import Folds, Problem
from beatknn.staged import available_cores, no_tick
from benchmarks import speed_peers
from benchmarks.common import finished, parser_for, real_file, row, seconds, table
from tests.servers import Serve, until

GRID = replace(FIRST_GRID, p=(1, 2, math.inf))
SETS = {"segment": (5, 5), "phoneme": (3, 5), "satimage": (3, 3), "letter": (1, 3)}
"""For each, the rounds, and our runs in a round. A round also times the expert's script on one fold."""
KERNELS = {"_walk": "Finding candidates", "rerank": "Ranking them exactly", "add_class_losses": "Adding up losses"}


@contextmanager
def service(workers):
    with tempfile.TemporaryDirectory() as folder, Serve(folder, "--workers", workers, reference_seconds=0) as serve:
        until(lambda: serve.log().count("worker ready") >= workers, 600)
        with Client(serve.url) as client:
            yield client


class Times(NamedTuple):
    """Medians. Ours are from asking for the run to having its result."""

    alone: float
    together: float
    expert: float


def upload(client, file):
    dataset_id = client.upload(file, tune=False, task="classification", split="rows")["id"]
    client.complexity(dataset_id)  # waits, so that nothing else is running
    return dataset_id


def arrays_of(client, dataset_id):
    """X, y and each row's fold."""
    data, folds = (
        pd.read_csv(io.BytesIO(client.request("GET", f"datasets/{dataset_id}/{file}.csv").content))
        for file in ("data", "folds")
    )
    return np.ascontiguousarray(data.iloc[:, 1:-1], float), pd.factorize(data.iloc[:, -1])[0], folds["fold"].to_numpy()


def measure(clients, file, rounds, runs, with_expert):
    """One worker, all workers and the expert take turns, since a shared machine's speed drifts."""
    uploads = [(client, upload(client, file)) for client in clients]
    arrays, ours, expert = arrays_of(*uploads[0]), [], []
    for fold in range(rounds):
        ours += [[seconds(tune, *each) for each in uploads] for _ in range(runs)]
        expert.append(speed_peers.expert_script_seconds(*arrays, GRID.p, fold) if with_expert else math.nan)
    return Times(*np.median(ours, axis=0), np.median(expert)), arrays


def tune(client, dataset_id):
    finished(client, client.start_run(dataset_id, grid=GRID.as_dict())["id"])


def against_peers(measured):
    table("Set", "beatknn", "Expert's script", "Ratio", "GridSearchCV", "Ratio")
    ratios = []
    for name, ((_, ours, expert), arrays) in measured.items():
        plain = speed_peers.grid_search_seconds(*arrays, GRID.p, sampled_settings=6)
        ratios.append((expert / ours, plain / ours))
        row(
            name,
            f"{ours:.2f} s",
            f"{expert:.0f} s",
            f"{ratios[-1][0]:.0f}",
            f"{plain:,.0f} s",
            f"{ratios[-1][1]:,.0f}",
        )
    expert, plain = gmean(ratios)
    row("Geometric mean", "", "", f"{expert:.0f}", "", f"{plain:,.0f}")


def kernel_shares(X, y, fold_of):
    """The share of each of `KERNELS` in the time of the shards that score the settings, run on this thread."""
    problem = Problem(X, np.zeros(X.shape[1], bool), y.astype(float), y.max() + 1)
    work = tuning.Tuning(problem, Folds(fold_of[None]), metric="accuracy", grid=GRID)
    with threadpool_limits(1), cProfile.Profile() as profile:
        for index in range(len(work.stages[0])):
            work.run_shard(0, index, None, no_tick)
    times = pstats.Stats(profile).get_stats_profile()
    return [times.func_profiles[kernel].tottime / times.total_tt for kernel in KERNELS]


def where_time_goes(measured):
    table("Set", "One worker", f"Speed-up with {available_cores()}", *KERNELS.values(), "The rest")
    tuning.warm_up()
    for name, (times, arrays) in measured.items():
        shares = kernel_shares(*arrays)
        percents = (f"{share:.0%}" for share in (*shares, 1 - sum(shares)))
        row(name, f"{times.alone:.2f} s", f"{times.alone / times.together:.2f}", *percents)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--ours-only", action="store_true", help="Leave the peers out.")
    arguments = parser.parse_args()
    with service(1) as alone, service(available_cores()) as together:
        measured = {
            name: measure((alone, together), real_file(arguments.data, name), *counts, not arguments.ours_only)
            for name, counts in SETS.items()
        }
    if not arguments.ours_only:
        against_peers(measured)
    where_time_goes(measured)
