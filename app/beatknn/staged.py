"""A computation cut into shards, so that threads here and workers elsewhere run the same code."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Arrays = dict[str, NDArray[Any]]
"""A shard's output. No object arrays: it is stored without pickle."""

Outputs = Callable[[int, int], Arrays]
"""Loads the output of (stage, index) of an earlier stage."""

Tick = Callable[[float], None]
"""Hears the share of the work that is done. It may raise to stop the work."""

Result_co = TypeVar("Result_co", covariant=True)


class Staged(Protocol[Result_co]):
    """Stages run in order; the shards of one stage run in any order, anywhere, on one core each.

    Making one is cheap and gives the same shards on every machine. A shard is deterministic.
    """

    @property
    def stages(self) -> Sequence[Sequence[float]]:
        """For each stage, the estimated core-seconds of each of its shards."""

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays: ...

    def finish(self, outputs: Outputs) -> Result_co: ...


class SizedStaged(Staged[Result_co], Protocol[Result_co]):
    """One whose outputs can be far larger than its input, and that therefore says so beforehand."""

    @property
    def output_bytes(self) -> int:
        """The estimated size of all its shards' outputs, before compression."""


def no_tick(_share: float) -> None:
    """The tick of a caller who does not watch."""


def available_cores() -> int:
    """The cores that this process may use, within its affinity and its container's limit."""
    import joblib

    return int(joblib.cpu_count())


def estimated_seconds(work: Staged[Any]) -> float:
    return sum(map(sum, work.stages))


def run_here(work: Staged[Result_co], threads: int | None = None, tick: Tick = no_tick) -> Result_co:
    """Run every shard on threads of this process (default: one a core)."""
    done: dict[tuple[int, int], Arrays] = {}
    total, spent = estimated_seconds(work) or 1.0, 0.0

    def outputs(stage: int, index: int) -> Arrays:
        return done[stage, index]

    with threadpool_limits(1), ThreadPoolExecutor(threads or available_cores()) as pool:
        try:
            for stage, costs in enumerate(work.stages):
                futures = [pool.submit(work.run_shard, stage, i, outputs, no_tick) for i in range(len(costs))]
                for index, future in enumerate(futures):
                    done[stage, index] = future.result()
                    spent += costs[index]
                    tick(min(spent / total, 1.0))
        finally:
            pool.shutdown(cancel_futures=True)
        return work.finish(outputs)
