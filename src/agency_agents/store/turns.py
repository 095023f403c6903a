"""Rate limits that processes share: the times of each limit's latest calls."""

import time

from agency_agents.store.database import Database, retried


@retried
def take(db: Database, rate: str, calls: int, seconds: float) -> float:
    """0 if a call may be made now; otherwise how long to wait before asking again."""
    with db.transaction(alone=False):
        db.lock(f"rate {rate}")
        n, now = db.query("SELECT COALESCE(MAX(n), 0) + 1 FROM turns WHERE rate = ?", rate)[0][0], time.time()
        for (at,) in db.query("SELECT at FROM turns WHERE rate = ? AND n = ?", rate, n - calls):
            if at + seconds > now:
                return min(float(at + seconds - now), seconds)
        db.change("DELETE FROM turns WHERE rate = ? AND n <= ?", rate, n - calls)
        db.change("INSERT INTO turns VALUES (?, ?, ?)", rate, n, now)
    return 0
