"""Tuning through the running service, against the expert's script and GridSearchCV, all on all cores."""

import io
import math
import tempfile
import time

import numpy as np
import pandas as pd

from beatknn.client import Client
from beatknn.knn.grid.settings import FIRST_GRID
from benchmarks import speed_peers
from benchmarks.common import (
    finished,
    main_job,
    median_seconds,
    parser_for,
    real_file,
    row,
    table,
    warm_service,
)
from tests.servers import Serve

POWERS = (1, 2, math.inf)
FOLDS_TIMED = {"segment": None, "phoneme": None, "satimage": 3, "letter": 1}


def stored(client, file):
    """The dataset's id, and its arrays with the service's folds."""
    dataset_id = client.upload(file, tune=False, task="classification")["id"]
    data, folds = (
        pd.read_csv(io.BytesIO(client.request("GET", f"datasets/{dataset_id}/{name}.csv").content))
        for name in ("data", "folds")
    )
    return dataset_id, (
        data.iloc[:, 1:-1].to_numpy(float),
        pd.factorize(data.iloc[:, -1])[0],
        folds["fold"].to_numpy(),
    )


def our_seconds(client, dataset_id, powers, times=3):
    grid = FIRST_GRID.as_dict() | {"p": ["inf" if p == math.inf else p for p in powers]}
    return median_seconds(lambda: finished(client, client.start_run(dataset_id, grid=grid)["id"]), times=times)


def against_peers(client, data):
    table("Set", "beatknn", "Expert's script", "Ratio", "GridSearchCV, scaled", "Ratio")
    ratios = []
    for name, folds_timed in FOLDS_TIMED.items():
        dataset_id, arrays = stored(client, real_file(data, name))
        ours = our_seconds(client, dataset_id, POWERS)
        expert = speed_peers.expert_script_seconds(*arrays, POWERS, folds_timed)
        plain = speed_peers.grid_search_seconds(*arrays, POWERS, sampled_settings=12)
        ratios.append((expert / ours, plain / ours))
        scaled = f", scaled from {folds_timed} of 10 folds" if folds_timed else ""
        row(
            name,
            f"{ours:.2f} s",
            f"{expert:.1f} s{scaled}",
            f"{expert / ours:.0f}×",
            f"{plain:,.0f} s",
            f"{plain / ours:,.0f}×",
        )
    expert, plain = np.exp(np.log(ratios).mean(axis=0))
    row("Geometric mean", "", "", f"{expert:.1f}×", "", f"{plain:,.0f}×")


def upload_to_result(client, data):
    table("Set", "Upload to baseline", "And complexity", "The 5,400 grid", "GridSearchCV on it, scaled", "Ratio")
    for name in ("pima", "phoneme"):
        file = real_file(data, name)
        tuned, measured = np.median([main_job(client, file)[:2] for _ in range(3)], axis=0)
        dataset_id, arrays = stored(client, file)
        ours = our_seconds(client, dataset_id, FIRST_GRID.p)
        plain = speed_peers.grid_search_seconds(*arrays, FIRST_GRID.p, sampled_settings=24)
        row(
            name,
            f"{tuned:.2f} s",
            f"{measured:.2f} s",
            f"{ours:.2f} s",
            f"{plain:,.0f} s",
            f"{plain / ours:,.0f}×",
        )


def first_start(data):
    with tempfile.TemporaryDirectory() as folder:
        serve = Serve(folder, "--demo")
        serve.env |= {"NUMBA_CACHE_DIR": folder}
        start = time.perf_counter()
        with serve, Client(serve.url) as client:
            serving = time.perf_counter() - start
            finished(client, client.upload(real_file(data, "pima"))["baseline"]["id"])
            tuned = time.perf_counter() - start
    print(f"\nWith nothing compiled: serving after {serving:.0f} s, pima's result after {tuned:.0f} s.")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--ours-only", action="store_true", help="Leave the peers out.")
    arguments = parser.parse_args()
    with warm_service() as (client, _):
        if arguments.ours_only:
            for name in FOLDS_TIMED:
                row(
                    name,
                    f"{our_seconds(client, stored(client, real_file(arguments.data, name))[0], POWERS):.2f} s",
                )
            raise SystemExit
        upload_to_result(client, arguments.data)
        against_peers(client, arguments.data)
    first_start(arguments.data)
