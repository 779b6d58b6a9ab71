"""The complexity measures: against pymfe, on large data, and over Sánchez's whole study."""

import tempfile
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

from beatknn.complexity import measure, warm_up
from benchmarks.common import (
    clusters,
    in_new_process,
    median_seconds,
    parser_for,
    peak_gigabytes,
    row,
    seconds,
    table,
)


def against_pymfe(_data):
    from pymfe.mfe import MFE

    X, y = clusters(4_000, 20)
    ours = median_seconds(measure, X, y, threads=1)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        theirs = seconds(lambda: MFE(groups=["complexity"], random_state=0).fit(X, y).extract())
    return (
        "All measures on 4,000 × 20, one core each",
        f"{ours:.2f} s; pymfe {theirs:.0f} s: {theirs / ours:.0f}×",
    )


def at_scale(_data):
    took = seconds(measure, *clusters(100_000, 20))
    return "All measures on 100,000 × 20", f"{took:.0f} s, {peak_gigabytes():.2f} GB"


def whole_study(data):
    from beatknn.reproduce.sanchez import reproduce

    with tempfile.TemporaryDirectory() as folder:
        took = seconds(reproduce, data, Path(folder), lambda line: None)
    return "The study: 55 databases × 5 trials, six figures, both tables", f"{took:.0f} s"


def warm(part, data):
    warm_up()
    return part(data)


if __name__ == "__main__":
    folder = parser_for(__doc__).parse_args().data
    table("Case", "Measured")
    for part in (against_pymfe, at_scale, whole_study):
        row(*in_new_process(warm, part, folder))
