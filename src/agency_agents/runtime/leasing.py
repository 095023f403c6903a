"""Waiting for a lease, and sharing one between the calls of a task."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from agency_agents.runtime.job import Hold, Job
from agency_agents.runtime.run import Failure
from agency_agents.store import leases
from agency_agents.store.database import Database

POLL_SECONDS = 0.02
GiveBack = Callable[[], None]


async def take(db: Database, resource: str, holder: str, held_by: Callable[[str], object] | None = None) -> GiveBack:
    """`held_by` hears who is in the way, each time that someone is. It may raise to end the wait."""
    while other := leases.take(db, resource, holder):
        if held_by:
            held_by(other)
        await asyncio.sleep(POLL_SECONDS)
    return partial(leases.give_back, db, resource, holder)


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
