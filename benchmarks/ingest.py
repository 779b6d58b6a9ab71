"""Reading a CSV file: time and peak memory as it grows, beside pandas on the same file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from beatknn import ingest
from benchmarks.common import in_new_process, parser_for, peak_gigabytes, row, seconds, table

KINDS = {"plain": {}, "quoted, decimal commas": {"sep": ";", "decimal": ",", "quoting": 1}}


def write(path, megabytes, kind):
    """18 numeric columns with gaps, a nominal one and the class."""
    random = np.random.default_rng(0)

    def text(rows):
        frame = pd.DataFrame(random.normal(50, 20, (rows, 18)).round(4)).add_prefix("x")
        frame = frame.mask(random.random(frame.shape) < 0.01)
        frame = frame.assign(colour=random.choice(["red", "dark blue"], rows), label=random.choice(["a", "b"], rows))
        return frame.to_csv(index=False, **KINDS[kind])

    path.write_text(text(int(megabytes * 1e6 * 1000 / len(text(1000)))))


def peers(path, kind):
    return seconds(pd.read_csv, path, **KINDS[kind])


def ours(path):
    ingest.warm_up()
    return seconds(lambda: ingest.read_dataset(path.read_bytes())), peak_gigabytes()


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    table("File", "Time", "Peak memory", "pandas, told the dialect", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for kind, megabytes in ((kind, size) for kind in KINDS for size in (10, 50, 100)):
            in_new_process(write, path, megabytes, kind)
            (took, peak), peer = in_new_process(ours, path), in_new_process(peers, path, kind)
            row(
                f"{megabytes} MB, {kind}",
                f"{took:.1f} s",
                f"{peak:.2f} GB",
                f"{peer:.2f} s",
                f"{took / peer:.1f}× as long",
            )
