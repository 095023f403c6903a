"""An agency's schedule as one of Temporal's.

Temporal's cron is not ours: it drops a time that daylight saving skips, repeats one that comes
twice, and has no "or" between day and weekday. So it is given, in UTC, every time of day at which
a tick can fall. It then wakes a worker, whose Ticker says whether one is due.
"""

import time
from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec.structs import replace
from temporalio import client as sdk
from temporalio.service import RPCError, RPCStatusCode

from agency_agents.definition.agency import Agency, Schedule
from agency_agents.definition.triggers import ticks
from agency_agents.runtime import temporal

DAY = 86_400


def spec_of(schedule: Schedule, now: float) -> sdk.ScheduleSpec:
    """Good for a year."""
    *second, minute, hour, _, _, _ = schedule.cron.split()
    daily, zone = replace(schedule, cron=f"{'0 ' * len(second)}{minute} {hour} * * *"), ZoneInfo(schedule.timezone)
    offsets = [datetime.fromtimestamp(now + day * DAY, zone).utcoffset() for day in range(370)]
    minutes: dict[int, set[int]] = {}
    for day in (day for day in range(369) if day == 0 or offsets[day] != offsets[day + 1]):
        for tick in ticks(daily, now + day * DAY):
            if tick > now + (day + 2) * DAY:  # that is a whole day after the clocks have changed
                break
            minutes.setdefault((utc := time.gmtime(tick)).tm_hour, set()).add(utc.tm_min)
    seconds = _ranges(CronSim(schedule.cron, datetime.now()).seconds)
    return sdk.ScheduleSpec([sdk.ScheduleCalendarSpec(seconds, _ranges(minutes[h]), _ranges([h])) for h in minutes])


def _ranges(numbers: Iterable[int]) -> list[sdk.ScheduleRange]:
    return [sdk.ScheduleRange(number) for number in sorted(numbers)]


async def publish(client: sdk.Client, agency: Agency, rule: str) -> None:
    """Create, update or remove it. One that a person has paused in Temporal stays paused."""
    handle = client.get_schedule_handle(id := temporal.queue_of(agency.name))
    if not agency.schedule:
        try:
            return await handle.delete(rpc_timeout=temporal.REPLY)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None
    action = sdk.ScheduleActionStartWorkflow(
        temporal.TickWorkflow.run, rule, id=f"tick/{agency.name}", task_queue=id, task_timeout=temporal.REPLY
    )
    # One more look follows a look that is under way, which may have read the clock before this tick.
    policy = sdk.SchedulePolicy(sdk.ScheduleOverlapPolicy.BUFFER_ONE)
    wanted = sdk.Schedule(action, spec_of(agency.schedule, time.time()), policy)

    def updated(found: sdk.ScheduleUpdateInput) -> sdk.ScheduleUpdate:
        wanted.state = found.description.schedule.state
        return sdk.ScheduleUpdate(wanted)

    try:
        await client.create_schedule(id, wanted, trigger_immediately=True, rpc_timeout=temporal.REPLY)
    except sdk.ScheduleAlreadyRunningError:
        await handle.update(updated, rpc_timeout=temporal.REPLY)
        if not wanted.state.paused:
            await handle.trigger(rpc_timeout=temporal.REPLY)
