"""What starts runs with nobody at a terminal: the ticks of a schedule, and a standing mission."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from msgspec.structs import replace

from agency_agents.definition import uses
from agency_agents.definition.agency import Agency, Schedule, Step
from agency_agents.errors import Problem, nearest

_OWN_GOALS = (
    "Nobody will give you a task. Set your own goals for today from this mission and from what you "
    "remember, without repeating what is done. Pursue them, and report."
)


def ticks(schedule: Schedule, after: float) -> Iterator[float]:
    """In Unix time. A fixed time that a clock change repeats comes once; one that it skips comes at the change."""
    from cronsim import CronSim

    every = CronSim(schedule.cron, datetime.fromtimestamp(after, ZoneInfo(schedule.timezone)))
    return (at for tick in every if (at := tick.timestamp()) > after)


def last_tick(schedule: Schedule, after: float, now: float) -> float | None:
    """It looks back in growing spans, so a long downtime costs no more than a short one."""
    span, start, last = 4, now, None
    while last is None and start > after:
        start, span = max(now - span, after), span * 16
        for tick in ticks(schedule, start):
            if tick > now:
                break
            last = tick
    return last


def with_mission(agency: Agency) -> Agency:
    """An L3 role's step has the mission as its goal, and remembers its report for the next run."""

    def standing(step: Step) -> Step:
        role = agency.roles.get(step.role or "")
        if not (agency.mission and role and role.autonomy == "L3"):
            return step
        key = step.remember or step.name.replace("-", "_")
        recalls = (f"memory.{key}", *(["memory.plans"] if uses.plans(agency, step) else []), "run.date")
        goal = "\n".join(filter(None, (f"Your standing mission: {agency.mission.strip()}", _OWN_GOALS, step.goal)))
        return replace(step, goal=goal, remember=key, may_read=tuple(dict.fromkeys(step.may_read + recalls)))

    return replace(agency, flow={name: standing(step) for name, step in agency.flow.items()})


def trigger_problems(agency: Agency) -> Iterator[Problem]:
    if agency.schedule:
        yield from _schedule_problems(agency.schedule)
    if (period := agency.period_budget) and not period.limits and not period.at.unread:
        fix = "add `cost_usd: …` or `tokens: …`"
        yield period.at.problem("", "missing-key", "the period budget limits nothing", fix)
    needed = {
        "mission": "mission: what it is there for",
        "schedule": "schedule: {cron: '0 10 * * *', timezone: Europe/Paris}",
        "period_budget": "period_budget: {per: day, cost_usd: 1}",
    }
    autonomous = [role for role in agency.roles.values() if role.autonomy == "L3"]
    for role in autonomous:
        for key in (key for key in needed if not getattr(agency, key) and key not in agency.at.unread):
            cause = f"role '{role.id}' sets its own goals (L3), so the agency needs a `{key}`"
            yield role.at.problem("autonomy", "missing-key", cause, f"add `{needed[key]}` to agency.yaml, or use L2")
    if agency.mission and not autonomous and not any(role.at.unread for role in agency.roles.values()):
        yield agency.at.problem("mission", "misplaced-key", "no role pursues the mission", "give one `autonomy: L3`")


def _schedule_problems(schedule: Schedule) -> Iterator[Problem]:
    from cronsim import CronSim, CronSimError

    try:
        next(CronSim(schedule.cron, datetime(2000, 1, 1)))
    except (CronSimError, StopIteration, ValueError) as error:
        cause = f"'{schedule.cron}' is no schedule: {str(error).lower() or 'it never comes'}"
        fix = "write minute, hour, day, month and weekday, in quotes: '0 10 * * *' is every day at 10:00"
        yield schedule.at.problem("cron", "bad-cron", cause, fix)
    try:
        ZoneInfo(schedule.timezone)
    except (KeyError, ValueError, OSError):
        near = nearest(schedule.timezone, available_timezones())
        fix = f"change it to '{near}'" if near else "write a name such as Asia/Shanghai or UTC"
        yield schedule.at.problem("timezone", "bad-timezone", f"there is no time zone '{schedule.timezone}'", fix)
