"""The speed of the complexity measures: against pymfe, on large data, and over Sánchez's whole study.

    python -m benchmarks.complexity [--parts pymfe large study million] [--data DIR] [--quick]

Each part runs in a new process, after the kernels are loaded, so its peak memory is its own.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from beatknn.complexity import measure, warm_up
from beatknn.staged import available_cores


def data(rows, features):
    """Three classes of two clusters each. Every dimension is filled, the slow case for a search."""
    return make_classification(
        rows, features, n_informative=features // 2, n_redundant=0, n_classes=3, random_state=0
    )


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_gigabytes():
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def against_pymfe(arguments):
    from pymfe.mfe import MFE

    X, y = data(300 if arguments.quick else 4_000, 20)
    ours = statistics.median(seconds(lambda: measure(X, y, threads=1)) for _ in range(3))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        theirs = seconds(lambda: MFE(groups=["complexity"], random_state=0).fit(X, y).extract())
    case = f"All measures on {len(X):,} × 20, one core each"
    return case, f"{ours:.2f} s; pymfe {theirs:.1f} s: {theirs / ours:.0f}×", "20×", theirs >= 20 * ours


def at_scale(rows, features, minutes, gigabytes, arguments):
    X, y = data(rows // 50 if arguments.quick else rows, features)
    took, peak = seconds(lambda: measure(X, y)), peak_gigabytes()
    case, target = f"All measures on {len(X):,} × {features}", f"{minutes} min, {gigabytes} GB"
    return case, f"{took:.1f} s, {peak:.2f} GB", target, took <= 60 * minutes and peak <= gigabytes


def whole_study(arguments):
    from beatknn.reproduce.sanchez import reproduce

    trials, real = 1 if arguments.quick else 5, arguments.data if arguments.data.is_dir() else None
    with tempfile.TemporaryDirectory() as folder:
        took = seconds(lambda: reproduce(real, Path(folder), lambda line: None, trials=trials))
    case = f"The study: 55 databases × {trials}, six figures, {'both' if real else 'no'} tables"
    return case, f"{took:.1f} s", "5 min", took < 300


PARTS = {
    "pymfe": against_pymfe,
    "large": partial(at_scale, 100_000, 20, 5, 2),
    "study": whole_study,
    "million": partial(at_scale, 1_000_000, 8, 30, 4),
}


def run_part(name, arguments):
    warm_up()
    measure(*data(100, 20))
    return PARTS[name](arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["pymfe", "large", "study"])
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/datasets"), help="For the study's tables."
    )
    parser.add_argument("--quick", action="store_true", help="A smoke run on small data.")
    arguments = parser.parse_args()

    print(f"Complexity on {available_cores()} cores\n")
    print("| Case | Measured | Target | Met |\n| --- | --- | --- | --- |")
    for name in arguments.parts:
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
            *cells, met = process.submit(run_part, name, arguments).result()
        verdict = "not judged" if arguments.quick else "yes" if met else "NO"
        print(f"| {' | '.join(cells)} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
