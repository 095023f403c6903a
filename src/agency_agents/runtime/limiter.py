"""Rate limits, shared by every run in the process, and by every process on a store that machines share."""

import asyncio
import time
from collections import deque

from agency_agents.store import turns
from agency_agents.store.database import Database
from agency_agents.values import digest


class Limiter:
    def __init__(self, name: str, db: Database | None) -> None:
        self._name, self._db = digest(name), db  # an endpoint can hold a secret
        self._recent: deque[float] = deque()
        self._closed_until = 0.0
        self._queue = asyncio.Lock()

    def close_for(self, seconds: float) -> None:
        """A service's Retry-After holds for every caller here, not just the one that was told."""
        self._closed_until = max(self._closed_until, time.monotonic() + seconds)

    async def wait(self, rate: tuple[int, float] | None) -> None:
        """`rate` is at most so many calls in any window of so many seconds."""
        if rate is None and self._closed_until <= time.monotonic():
            return
        async with self._queue:
            while (delay := self._closed_until - time.monotonic()) > 0 or (rate and (delay := self._take(*rate))):  # noqa: ASYNC110
                await asyncio.sleep(delay)

    def _take(self, calls: int, seconds: float) -> float:
        """0 if the call may be made now; otherwise how long to wait."""
        if self._db:
            return turns.take(self._db, self._name, calls, seconds)
        if len(self._recent) >= calls:
            if (delay := self._recent[-calls] + seconds - time.monotonic()) > 0:
                return delay
            self._recent.popleft()
        self._recent.append(time.monotonic())
        return 0


class Limiters(dict[str, Limiter]):
    """By name, each made when it is first wanted."""

    db: Database | None = None
    """Where other processes count their calls too."""

    def __missing__(self, name: str) -> Limiter:
        return self.setdefault(name, Limiter(name, self.db))
