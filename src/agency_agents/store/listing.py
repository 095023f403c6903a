"""Finding and counting runs without reading their journals. Figures are as of each run's last commit."""

from collections import Counter
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import Any, TypedDict, Unpack

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.errors import UsageError
from agency_agents.store.database import Database
from agency_agents.store.index import USAGE


class Row(msgspec.Struct, frozen=True):
    run: str
    agency: str
    status: ev.Status
    """A run whose process has died is `stopped`, with the code `interrupted`."""
    code: str
    started: float
    changed: float
    seconds: float
    budget_usd: float
    name: str | None
    twin: bool
    shadow: bool
    usage: Usage

    @property
    def outcome(self) -> str:
        return ev.outcome_of(self.status, self.code)


class Totals(msgspec.Struct, frozen=True):
    runs: Counter[str]
    """By outcome."""
    usage: Usage
    seconds: float
    promised_usd: float
    """What the running and waiting ones may still spend."""


class Filter(TypedDict, total=False):
    """None leaves a thing open. The times are those at which runs started; `until` is excluded."""

    agency: str | None
    since: float | None
    until: float | None
    twin: bool | None
    shadow: bool | None


_TESTS = {
    "agency": "agency = ?",
    "since": "started >= ?",
    "until": "started < ?",
    "twin": "twin = ?",
    "shadow": "shadow = ?",
}


def runs(
    db: Database,
    limit: int = 50,
    after: str | None = None,
    status: str | None = None,
    outcome: str | None = None,
    **filter: Unpack[Filter],
) -> list[Row]:
    """The newest first. For the next page, pass the last run's id as `after`. Give a `status` or an `outcome`."""
    lost = _lost_owners(db)
    tests, values = _where(filter)
    if after:
        if not (found := db.query("SELECT started FROM runs WHERE id = ?", after)):
            raise UsageError("unknown-run", f"there is no run '{after}' to list from", "start from the first page")
        started = found[0][0]
        tests, values = f"{tests} AND started <= ? AND (started < ? OR id < ?)", [*values, started, started, after]
    is_lost = f"queued = 0 AND COALESCE(owner, '') IN ({', '.join('?' * len(lost))})"
    # Each part can be read in order from an index, which one query with OR could not.
    parts: dict[str | None, list[tuple[str, list[str]]]] = {
        None: [("status <> 'pruned'", [])],
        "running": [(f"status = 'running' AND NOT ({is_lost})", lost)],
        "stopped": [("status = 'stopped'", []), (f"status = 'running' AND {is_lost}", lost)],
    }
    if outcome:
        parts["succeeded"] = [("status = 'succeeded' AND code NOT IN (?, ?)", [*ev.UNMET])]
        parts["escalated"] = [("status = 'succeeded' AND code = 'escalated'", [])]
        parts["failed"] = [("status = 'failed'", []), ("status = 'succeeded' AND code = 'failed'", [])]
    rows, wanted = [], outcome or status
    for test, more in parts.get(wanted, [("status = ?", [str(wanted)])]):
        sql = f"""SELECT status = 'running' AND {is_lost}, id, agency, status, code, started, changed, seconds,
            budget_usd, name, twin, shadow, {", ".join(USAGE)}
            FROM runs WHERE {tests} AND {test} ORDER BY started DESC, id DESC LIMIT ?"""
        rows += [_row(*row) for row in db.query(sql, *lost, *values, *more, limit)]
    return sorted(rows, key=lambda row: (row.started, row.run), reverse=True)[:limit]


def _row(lost: bool, id: str, agency: str, status: ev.Status, code: str, *rest: Any) -> Row:
    started, changed, seconds, budget, name, twin, shadow, *used = rest
    if lost:
        status, code = "stopped", "interrupted"
    return Row(id, agency, status, code, started, changed, seconds, budget, name, twin == 1, shadow == 1, Usage(*used))


def totals(db: Database, **filter: Unpack[Filter]) -> Totals:
    """Here a run whose process has died still counts as running, since it may be taken up again."""
    tests, values = _where(filter)
    sums = ", ".join(f"SUM({c})" if c == "cost_usd" else f"CAST(SUM({c}) AS BIGINT)" for c in USAGE)
    sql = f"""SELECT status, code, COUNT(*), SUM(seconds), SUM(budget_usd - cost_usd), {sums}
        FROM runs WHERE {tests} GROUP BY status, code"""
    runs, usage, worked, promised = Counter[str](), NOTHING, 0.0, 0.0
    for status, code, count, seconds, unspent, *used in db.query(sql, *values):
        usage, worked = usage + Usage(*used), worked + seconds
        if status != "pruned":
            runs[ev.outcome_of(status, code)] += count
        if status in ("running", "waiting"):
            promised += max(unspent, 0)
    return Totals(runs, usage, worked, promised)


def per_day(db: Database, days: int, zone: tzinfo | None = None, **filter: Unpack[Filter]) -> dict[date, Totals]:
    """For the last so many days, the oldest first. The zone is this machine's by default."""
    today = datetime.now(zone).date()
    midnights = [datetime.combine(today - timedelta(back), time(), zone) for back in range(days - 1, -2, -1)]
    return {
        start.date(): totals(db, **filter | {"since": start.timestamp(), "until": end.timestamp()})
        for start, end in pairwise(midnights)
    }


def _where(filter: Filter) -> tuple[str, list[Any]]:
    given = {key: value for key, value in filter.items() if value is not None}
    values = [int(value) if isinstance(value, bool) else value for value in given.values()]
    return " AND ".join(_TESTS[key] for key in given) or "1 = 1", values


def _lost_owners(db: Database) -> list[str]:
    """With '' for none at all."""
    owners = db.query("SELECT DISTINCT owner FROM runs WHERE status = 'running' AND owner IS NOT NULL")
    return ["", *(owner for (owner,) in owners if not db.is_alive(owner))]


def agencies(db: Database) -> list[str]:
    """Those that have runs."""
    names, sql = [""], "SELECT agency FROM runs WHERE agency > ? AND status <> 'pruned' ORDER BY agency LIMIT 1"
    while rows := db.query(sql, names[-1]):
        names.append(rows[0][0])
    return names[1:]


def orphans(db: Database) -> list[tuple[str, str]]:
    """The id and agency of each run that has work to do and nobody to do it.

    Its process died or was drained, or whoever answered its question died before continuing it.
    """
    sql = """SELECT id, agency, owner, started FROM runs WHERE queued = 0 AND status = 'running'
        UNION SELECT r.id, agency, owner, started FROM signals s CROSS JOIN runs r
            WHERE r.id = s.run AND queued = 0 AND status = 'waiting' AND s.id NOT LIKE 'note-%'
        ORDER BY started"""
    rows = db.query(sql)
    alive = {owner for owner in {row[2] for row in rows} if db.is_alive(owner)}
    return [(id, agency) for id, agency, owner, _ in rows if owner not in alive]


def overdue(db: Database, now: float) -> list[ev.Question]:
    """The questions of waiting runs whose deadline has passed. Resuming the run applies the default."""
    sql = """SELECT question FROM questions q CROSS JOIN runs r
        WHERE deadline <= ? AND r.id = q.run AND status = 'waiting' ORDER BY deadline"""
    return [msgspec.json.decode(data, type=ev.Question) for (data,) in db.query(sql, now)]


def run_of_operation(db: Database, operation: str) -> str | None:
    """The first run that has it: a fork repeats the operations that it took over."""
    sql = "SELECT run FROM operations o CROSS JOIN runs r WHERE o.id = ? AND r.id = o.run ORDER BY started LIMIT 1"
    return next((run for (run,) in db.query(sql, operation)), None)
