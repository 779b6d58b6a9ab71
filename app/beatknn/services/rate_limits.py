"""Counts each caller's requests a minute: in Redis if there is one, so that all API processes share the count."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter

from beatknn.errors import ForbiddenError, QuotaError, UnauthenticatedError
from beatknn.services.broker import Broker, BrokerAwayError


class RateLimits:
    def __init__(self, broker: Broker | None) -> None:
        self._broker, self._local = broker, FixedWindowRateLimiter(MemoryStorage())
        self._shared = broker and FixedWindowRateLimiter(RedisStorage("redis://", connection_pool=broker.pool))

    def count(self, what: str, caller: str, per_minute: int, cost: int = 1) -> None:
        """Raises QuotaError past the limit. While Redis is away, each process counts by itself."""
        if self._broker and self._shared:
            with suppress(BrokerAwayError), self._broker.attempt():
                _count(self._shared, what, caller, per_minute, cost)
                return
        _count(self._local, what, caller, per_minute, cost)

    @contextmanager
    def count_if_denied(self, what: str, caller: str, per_minute: int) -> Iterator[None]:
        """Counts a block that refuses a secret. It counts first, so that guesses sent at once are limited too."""
        self.count(what, caller, per_minute)
        is_denied = False
        try:
            yield
        except (UnauthenticatedError, ForbiddenError):
            is_denied = True
            raise
        finally:
            if not is_denied:
                self.count(what, caller, per_minute, cost=-1)


def _count(limiter: FixedWindowRateLimiter, what: str, caller: str, per_minute: int, cost: int) -> None:
    limit, keys = RateLimitItemPerMinute(per_minute), ("beatknn", what, caller)
    if not limiter.hit(limit, *keys, cost=cost) and cost > 0:
        wait = limiter.get_window_stats(limit, *keys).reset_time - time.time()
        raise QuotaError(f"More than {per_minute} {what} in a minute.", max(1, math.ceil(wait)))
