"""Large and odd shapes through the running service: upload, baseline and complexity."""

import io
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import as_csv, clusters, main_job, parser_for, row, table, warm_service
from benchmarks.strength_data import vectors


def mostly_duplicates():
    X, y = clusters(200, 20)
    picks = np.random.default_rng(0).zipf(1.5, 10_000) % 200
    return as_csv(X[picks], y[picks])


def mixed_with_gaps():
    X, y = clusters(10_000, 20)
    frame = pd.DataFrame(X.round(4)).add_prefix("x")
    for name in frame.columns[::2]:
        frame[name] = pd.qcut(frame[name], 5, labels=list("abcde"))
    gaps = np.random.default_rng(0).random(frame.shape) < 0.1
    return frame.mask(gaps).assign(target=y).to_csv(index=False).encode()


def embeddings():
    problem, file = vectors(20_000, 768), io.BytesIO()
    np.savez(file, X=problem.X.astype(np.float32), y=problem.labels)
    return file.getvalue()


SHAPES = {
    "plain": ("10,000 × 20", lambda: as_csv(*clusters(10_000, 20))),
    "classes": ("10,000 × 20, 100 classes", lambda: as_csv(*clusters(10_000, 20, 100))),
    "duplicates": ("10,000 × 20, 98% duplicates", mostly_duplicates),
    "mixed": ("10,000 × 20, half nominal, 10% missing", mixed_with_gaps),
    "wide": ("200 × 10,000", lambda: as_csv(*clusters(200, 9_999))),
    "vectors": ("20,000 × 768", embeddings),
    "large": ("100,000 × 20", lambda: as_csv(*clusters(100_000, 20))),
    "quarter": ("250,000 × 8", lambda: as_csv(*clusters(250_000, 8))),
    "million": ("1,000,000 × 8", lambda: as_csv(*clusters(1_000_000, 8))),
}


@contextmanager
def watching_memory(serve):
    """Samples the memory of all the service's processes. Their proportional sets count a shared page once."""
    samples, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.5):
            with suppress(psutil.NoSuchProcess):
                family = [psutil.Process(serve.process.pid), *serve.children()]
                samples.append(sum(process.memory_full_info().pss for process in family) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    yield samples
    stop.set()


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=f"Of: {', '.join(SHAPES)}.")
    table("Shape", "Upload to baseline", "And complexity", "Peak memory (idle)", "Settings", "Sample")
    for title, make in (SHAPES[name] for name in parser.parse_args().shapes):
        file = make()
        with warm_service() as (client, [serve]), watching_memory(serve) as memory:
            tuned, measured, result = main_job(client, file)
        sample = f"{result['sample']:,}" if result["sample"] else "all rows"
        row(
            title,
            f"{tuned:.0f} s",
            f"{measured:.0f} s",
            f"{max(memory):.2f} GB ({memory[0]:.2f})",
            f"{result['grid_size']:,}",
            sample,
        )
