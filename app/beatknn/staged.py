"""A computation cut into shards, so that threads here and workers elsewhere run the same code."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, groupby
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Arrays = dict[str, NDArray[Any]]
"""A shard's output. No object arrays: it is stored without pickle."""

Outputs = Callable[[int, int], Arrays]
"""Loads the output of (stage, index) of an earlier stage."""

Tick = Callable[[float], None]
"""Hears the share of the work that is done. It may raise to stop the work."""


def no_tick(_share: float) -> None:
    """The tick of a caller who does not watch."""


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


_BATCH_SECONDS = 1.0
"""A shard's trip through the queue takes about 0.01 core-seconds, which is little beside this."""
_WORTH_SHARING_SECONDS = 0.25
"""A stage that takes longer is cut in two, for two workers."""


def in_batches(costs: Sequence[float], longest: float) -> list[list[int]]:
    """The positions of the costs, in runs whose sum is about `longest` at most, or which are a single cost.

    The runs come in equal pairs, which keeps two workers busy. The last pairs are shorter, so that the workers end
    together even if the costs are wrong, or one core is slower.
    """
    ends, left = [0.0], sum(costs)
    if left <= longest * (1 + 1e-9):
        return [list(range(len(costs)))] if costs else []
    while left > longest * 1e-6:
        n_pairs = max(math.ceil(left / 2 / longest - 1e-9), 2 if left >= 4 * _WORTH_SHARING_SECONDS else 1)
        if n_pairs > len(costs):
            return [[position] for position in range(len(costs))]
        size = left / 2 / n_pairs
        ends += [ends[-1] + size, ends[-1] + 2 * size]
        left -= 2 * size
    middles = [end - cost / 2 for end, cost in zip(accumulate(costs), costs, strict=True)]
    return [list(batch) for _, batch in groupby(range(len(costs)), lambda at: bisect(ends, middles[at] + 1e-12))]


class Batched(Generic[Result_co]):
    """The same work for the queue, in fewer trips.

    Short shards that follow one another run as one. The last stages are left to `finish`, if together they are short.
    """

    def __init__(self, work: Staged[Result_co]) -> None:
        self._work, self._costs = work, work.stages
        from_each_on = [sum(map(sum, self._costs[stage:])) for stage in range(len(self._costs))]
        self._batches = [
            in_batches(costs, min(_BATCH_SECONDS, max(sum(costs) / 2, _WORTH_SHARING_SECONDS)))
            for costs, seconds in zip(self._costs, from_each_on, strict=True)
            if seconds > min(_BATCH_SECONDS, _WORTH_SHARING_SECONDS)
        ]

    @property
    def stages(self) -> list[list[float]]:
        both = zip(self._costs, self._batches, strict=False)
        return [[sum(costs[part] for part in batch) for batch in batches] for costs, batches in both]

    @property
    def finish_seconds(self) -> float:
        """The estimated core-seconds of the stages that are left to `finish`."""
        return float(sum(map(sum, self._costs[len(self._batches) :])))

    def run_shard(self, stage: int, index: int, outputs: Outputs, tick: Tick) -> Arrays:
        batch, output = self._batches[stage][index], Arrays()
        for part, part_tick in zip(batch, part_ticks([self._costs[stage][part] for part in batch], tick), strict=True):
            arrays = self._work.run_shard(stage, part, partial(self._of_part, outputs), part_tick)
            output |= {f"{part}/{name}": array for name, array in arrays.items()}
        return output

    def finish(self, outputs: Outputs, tick: Tick = no_tick) -> Result_co:
        done: dict[tuple[int, int], Arrays] = {}

        def of_part(stage: int, part: int) -> Arrays:
            return done[stage, part] if (stage, part) in done else self._of_part(outputs, stage, part)

        stages = range(len(self._batches), len(self._costs))
        left = {(stage, part): cost for stage in stages for part, cost in enumerate(self._costs[stage])}
        for (stage, part), part_tick in zip(left, part_ticks(list(left.values()), tick), strict=True):
            done[stage, part] = self._work.run_shard(stage, part, of_part, part_tick)
        return self._work.finish(of_part)

    def _of_part(self, outputs: Outputs, stage: int, part: int) -> Arrays:
        index = next(index for index, batch in enumerate(self._batches[stage]) if part in batch)
        prefix, arrays = f"{part}/", outputs(stage, index)
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def part_ticks(costs: Sequence[float], tick: Tick) -> list[Tick]:
    """For each part of some work, a tick that reports the part's progress as progress of the whole."""
    total = sum(costs) or 1.0

    def of_part(before: float, own: float) -> Tick:
        return lambda share: tick(min(1.0, (before + own * share) / total))

    return list(map(of_part, accumulate(costs, initial=0.0), costs))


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
