"""Waiting for a lease, and sharing one between the calls of a task."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from agency_agents.runtime.job import Hold, Job
from agency_agents.runtime.run import Failure
from agency_agents.store import leases
from agency_agents.store.database import Database

_POLL_SECONDS, _QUEUED_SECONDS = 0.02, 0.5
GiveBack = Callable[[], None]
_QUEUES: dict[tuple[Database, str], deque[asyncio.Event]] = {}
"""Those in this process who wait for a resource. Only the first asks the store, or many would starve its holder."""


async def take(
    db: Database, resource: str, holder: str, held_by: Callable[[str], object] = lambda other: None
) -> GiveBack:
    """`held_by` hears who is in the way, twice a second at least. It may raise to end the wait."""

    def wake_first() -> None:
        if queue := _QUEUES.get((db, resource)):
            queue[0].set()
        else:
            _QUEUES.pop((db, resource), None)

    def give_back() -> None:
        leases.give_back(db, resource, holder)
        wake_first()

    if other := leases.take(db, resource, holder):
        queue = _QUEUES.setdefault((db, resource), deque())
        queue.append(woken := asyncio.Event())
        try:
            while other:
                held_by(other)
                woken.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS if queue[0] is woken else _QUEUED_SECONDS):
                        await woken.wait()
                if queue[0] is woken:
                    other = leases.take(db, resource, holder)
        finally:
            queue.remove(woken)
            wake_first()
    return give_back


async def for_call(job: Job, resource: str, wait_seconds: float) -> GiveBack:
    """A tool's lease. An attempt that keeps its leases is one more user of it."""
    kept, deadline = job.attempt.holds, time.monotonic() + wait_seconds

    def held_by(other: str) -> None:
        job.record("wait", f"'{resource}' is held by {other}")
        if time.monotonic() > deadline:
            raise Failure("lease", f"'{resource}' is still held by {other} after {wait_seconds:g}s")

    if (hold := (kept or {}).get(resource)) is None:
        hold = Hold(await take(job.run.store.db, resource, f"run {job.run.state.id}, {job.key}", held_by))
        if kept is not None:
            kept[resource], hold.users = hold, 1
    hold.users += 1
    return hold.let_go
