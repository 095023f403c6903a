"""Quick looks for pages that stay open: whether anything has changed, and which questions wait."""

import msgspec

from agency_agents.core import events as ev
from agency_agents.store.database import Database


def of_inbox(db: Database) -> tuple[int, float | None]:
    """How many questions are open, and when the last was asked."""
    count, last = db.query("SELECT COUNT(*), MAX(asked) FROM questions")[0]
    return count, last


def of_run(db: Database, run: str) -> int:
    """How many entries its journal has."""
    return next((seq for (seq,) in db.query("SELECT seq FROM runs WHERE id = ?", run)), 0)


def questions(db: Database, limit: int, offset: int = 0, run: str | None = None) -> list[tuple[float, ev.Question]]:
    """The oldest first, each with the time at which it was asked."""
    test, values = ("run = ?", [run]) if run else ("1 = 1", [])
    sql = f"SELECT asked, question FROM questions WHERE {test} ORDER BY asked, id LIMIT ? OFFSET ?"
    return [(at, msgspec.json.decode(data, type=ev.Question)) for at, data in db.query(sql, *values, limit, offset)]
