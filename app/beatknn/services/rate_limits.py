"""Counts each caller's requests a minute: in Redis if there is one, so that all API processes share the count."""

import math
import time
from contextlib import suppress

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter

from beatknn.errors import QuotaError
from beatknn.services.broker import Broker, BrokerAwayError


class RateLimits:
    def __init__(self, broker: Broker | None) -> None:
        self._broker, self._local = broker, FixedWindowRateLimiter(MemoryStorage())
        self._shared = broker and FixedWindowRateLimiter(RedisStorage("redis://", connection_pool=broker.pool))

    def count(self, kind: str, caller: str, per_minute: int) -> None:
        """Raises QuotaError past the limit. While Redis is away, each process counts by itself."""
        if self._broker and self._shared:
            with suppress(BrokerAwayError), self._broker.attempt():
                _count(self._shared, kind, caller, per_minute)
                return
        _count(self._local, kind, caller, per_minute)


def _count(limiter: FixedWindowRateLimiter, kind: str, caller: str, per_minute: int) -> None:
    limit, keys = RateLimitItemPerMinute(per_minute), ("beatknn", kind, caller)
    if not limiter.hit(limit, *keys):
        wait = limiter.get_window_stats(limit, *keys).reset_time - time.time()
        raise QuotaError(f"More than {per_minute} {kind}s in a minute.", max(1, math.ceil(wait)))
