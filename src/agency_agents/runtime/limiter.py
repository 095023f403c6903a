"""Rate limits, shared by every run in the process."""

import asyncio
import time
from collections import deque


class Limiter:
    def __init__(self) -> None:
        self._recent: deque[float] = deque()
        self._closed_until = 0.0
        self._queue = asyncio.Lock()

    def close_for(self, seconds: float) -> None:
        """A service's Retry-After holds for every caller, not just the one that was told."""
        self._closed_until = max(self._closed_until, time.monotonic() + seconds)

    async def wait(self, rate: tuple[int, float] | None) -> None:
        """`rate` is at most so many calls in any window of so many seconds."""
        if rate is None and self._closed_until <= time.monotonic():
            return
        async with self._queue:
            if rate and len(self._recent) >= rate[0]:
                self.close_for(self._recent[-rate[0]] + rate[1] - time.monotonic())
                self._recent.popleft()
            while (delay := self._closed_until - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay)
            if rate:
                self._recent.append(time.monotonic())
