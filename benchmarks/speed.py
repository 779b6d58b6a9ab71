"""Tuning a grid through the running service, against an expert's script and GridSearchCV; and where our time goes."""

import cProfile
import io
import math
import pstats
import tempfile
from contextlib import contextmanager
from dataclasses import replace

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
from benchmarks.common import finished, median_seconds, parser_for, real_file, row, table
from tests.servers import Serve, until

GRID = replace(FIRST_GRID, p=(1, 2, math.inf))
SETS = {"segment": (3, 9), "phoneme": (3, 5), "satimage": (1, 3), "letter": (1, 1)}
"""For each, the folds on which the expert's script is timed, and the number of our runs, of which the median counts."""
KERNELS = {"_walk": "Finding candidates", "rerank": "Ranking them exactly", "add_class_losses": "Adding up losses"}


@contextmanager
def service(workers):
    with tempfile.TemporaryDirectory() as folder, Serve(folder, "--workers", workers, reference_seconds=0) as serve:
        until(lambda: serve.log().count("worker ready") >= workers, 600)
        with Client(serve.url) as client:
            yield client


def through_the_service(folder, workers):
    """For each set, the seconds from asking for the run to having its result; and its arrays, with the folds used."""
    seconds, arrays = {}, {}
    with service(workers) as client:
        for name, (_, times) in SETS.items():
            dataset_id = client.upload(real_file(folder, name), tune=False, task="classification", split="rows")["id"]
            client.complexity(dataset_id)  # waits, so that nothing else is running
            seconds[name] = median_seconds(tune, client, dataset_id, times=times)
            data, folds = (
                pd.read_csv(io.BytesIO(client.request("GET", f"datasets/{dataset_id}/{file}.csv").content))
                for file in ("data", "folds")
            )
            X, y = np.ascontiguousarray(data.iloc[:, 1:-1], float), pd.factorize(data.iloc[:, -1])[0]
            arrays[name] = X, y, folds["fold"].to_numpy()
    return seconds, arrays


def tune(client, dataset_id):
    finished(client, client.start_run(dataset_id, grid=GRID.as_dict())["id"])


def against_peers(ours, arrays):
    table("Set", "beatknn", "Expert's script", "Ratio", "GridSearchCV", "Ratio")
    ratios = []
    for name, (folds_timed, _) in SETS.items():
        expert = speed_peers.expert_script_seconds(*arrays[name], GRID.p, folds_timed)
        plain = speed_peers.grid_search_seconds(*arrays[name], GRID.p, sampled_settings=6)
        ratios.append((expert / ours[name], plain / ours[name]))
        row(
            name,
            f"{ours[name]:.2f} s",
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


def where_time_goes(alone, together, arrays):
    table("Set", "One worker", f"Speed-up with {available_cores()}", *KERNELS.values(), "The rest")
    tuning.warm_up()
    for name in SETS:
        shares = kernel_shares(*arrays[name])
        percents = (f"{share:.0%}" for share in (*shares, 1 - sum(shares)))
        row(name, f"{alone[name]:.2f} s", f"{alone[name] / together[name]:.2f}", *percents)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--ours-only", action="store_true", help="Leave the peers out.")
    arguments = parser.parse_args()
    together, arrays = through_the_service(arguments.data, available_cores())
    if not arguments.ours_only:
        against_peers(together, arrays)
    where_time_goes(through_the_service(arguments.data, 1)[0], together, arrays)
