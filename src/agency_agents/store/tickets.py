"""Runs that are for the workers. Each holds a ticket until it waits, stops or ends.

A ticket is written in the commit that makes the work, so a wake-up that is lost can be sent
again. It is a sequence number of the run, so a wake-up that is stale can be told from a new one.
"""

from collections.abc import Sequence

from agency_agents.store.database import Database, retried

_IDS_AT_ONCE = 500


def held(db: Database, run: str) -> int:
    """0 for none."""
    return next((ticket for (ticket,) in db.query("SELECT queued FROM runs WHERE id = ?", run)), 0)


@retried
def issue(db: Database, run: str) -> int:
    """For a waiting run that now has something to do."""
    with db.transaction(alone=False):
        db.change("UPDATE runs SET queued = seq WHERE id = ? AND queued = 0 AND status = 'waiting'", run)
        return held(db, run)


@retried
def note_announced(db: Database, run: str, ticket: int) -> None:
    with db.transaction(alone=False):
        db.change("UPDATE runs SET announced = queued WHERE id = ? AND queued = ?", run, ticket)


def unannounced(db: Database, agency: str, before: float, doubt_all: bool) -> list[tuple[str, int]]:
    """The runs with tickets that Temporal may not know of, the oldest first."""
    sql = """SELECT id, queued FROM runs
        WHERE queued > 0 AND agency = ? AND started < ? AND (announced <> queued OR ? = 1) ORDER BY started"""
    return db.query(sql, agency, before, int(doubt_all))


def owed(db: Database, agency: str, before: float) -> list[str]:
    """The waiting runs that have had an answer, or passed a deadline, before this time."""
    waiting = "r.id = run AND agency = ? AND status = 'waiting' AND queued = 0"
    sql = f"""SELECT run FROM signals s CROSS JOIN runs r WHERE {waiting} AND sent < ? AND s.id NOT LIKE 'note-%'
        UNION SELECT run FROM questions CROSS JOIN runs r WHERE {waiting} AND deadline < ?"""
    return [run for (run,) in db.query(sql, agency, before, agency, before)]


def deadline(db: Database, run: str) -> float | None:
    """The next one of a run that waits."""
    sql = """SELECT MIN(deadline) FROM questions CROSS JOIN runs r
        WHERE run = ? AND r.id = run AND status = 'waiting'"""
    soonest: float | None = db.query(sql, run)[0][0]
    return soonest


def standing(db: Database, runs: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """By run: its sequence number, and whether work on it goes on."""
    found = {}
    for start in range(0, len(runs), _IDS_AT_ONCE):
        some = runs[start : start + _IDS_AT_ONCE]
        sql = f"SELECT id, seq, status, queued, owner FROM runs WHERE id IN ({', '.join('?' * len(some))})"
        for run, seq, status, ticket, owner in db.query(sql, *some):
            found[run] = seq, ticket > 0 or (status == "running" and db.is_alive(owner))
    return found
