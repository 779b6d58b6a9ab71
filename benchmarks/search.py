"""The neighbour search alone, against faiss's exact index and scipy's KD-tree; and the processor's peak."""

import math

import faiss
import numba
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from beatknn.knn.search import nearest, vectors, warm_up
from beatknn.staged import available_cores
from benchmarks.common import median_seconds, parser_for, real_file, row, seconds, table

K = 50
FAISS_METRICS = {1: faiss.METRIC_L1, 2: faiss.METRIC_L2, math.inf: faiss.METRIC_Linf}
CHAINS, MOST_LANES = 12, 16


def by_faiss(X, p):
    index, points = faiss.IndexFlat(X.shape[1], FAISS_METRICS[p]), X.astype(np.float32)
    index.add(points)
    return index.search(points, K)


def by_tree(X, p):
    return KDTree(X).query(X, K, p=p, workers=-1)


def against_peers(data):
    table("Set", "p", "beatknn", "faiss", "KD-tree", "Best peer ÷ beatknn")
    for name in ("segment", "phoneme", "satimage", "letter"):
        X = pd.read_csv(real_file(data, name)).iloc[:, :-1].to_numpy(float)
        X = np.ascontiguousarray((X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12))
        for p in FAISS_METRICS:
            np.testing.assert_allclose(nearest(X, X[:200], K, p).distances, KDTree(X).query(X[:200], K, p=p)[0], 1e-7)
            ours = median_seconds(nearest, X, X, K, p, threads=available_cores(), times=5)
            peers = [seconds(peer, X, p) for peer in (by_faiss, by_tree)]
            row(
                name,
                f"{p:g}",
                *(f"{1000 * each:,.0f} ms" for each in (ours, *peers)),
                f"{min(peers) / ours:.1f}×",
            )


@vectors.vectorised("int64")
def _multiply_add(memory, steps):
    """Independent chains in registers: nothing but the multiply-add units limits this. Returns how many it did."""
    lanes = vectors.register_lanes(32)
    factor = memory.load(0, lanes)
    chains = [vectors.Variable(memory.load(lanes * chain, lanes)) for chain in range(CHAINS)]
    for _ in vectors.loop(0, steps):
        for chain in chains:
            chain.value = chain.value.times_plus(factor, factor)
    for index, chain in enumerate(chains):
        memory.store(lanes * index, chain.value)
    return steps * (CHAINS * lanes)


@numba.njit
def multiply_add(memory, steps):
    return _multiply_add(memory, steps)


def share_of_peak():
    memory, steps = np.zeros(CHAINS * MOST_LANES, np.float32), 10**8
    peak = multiply_add(memory, steps) / median_seconds(multiply_add, memory, steps)
    X = np.random.default_rng(0).normal(size=(100_000, 64))  # nothing can be pruned
    queries = X[:4096]
    searching = median_seconds(nearest, X, queries, K) - median_seconds(nearest, X, queries[:1], K)
    rate = X.size * len(queries) / searching
    print(
        f"\nOne core's float32 peak: {peak / 1e9:.1f} G multiply-adds a second. A Euclidean scan of 100,000 × 64, with "
        f"its selection and exact re-ranking: {rate / 1e9:.1f} G, each with a subtraction besides: {rate / peak:.0%}."
    )


if __name__ == "__main__":
    arguments = parser_for(__doc__).parse_args()
    warm_up()
    against_peers(arguments.data)
    share_of_peak()
