"""The runs that someone who follows an agency may not have seen as they now are."""

from typing import NamedTuple

from agency_agents.core.events import outcome_of
from agency_agents.store.database import Database


class Change(NamedTuple):
    run: str
    seq: int
    changed: float
    status: str
    code: str
    questions: int
    """How many are open."""

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "waiting") and self.code != "interrupted"

    @property
    def outcome(self) -> str:
        return outcome_of(self.status, self.code)


def since(db: Database, agency: str, twin: bool, time: float) -> list[Change]:
    """Those that have changed since then or have an open question, the earliest change first."""
    columns = "r.id, seq, changed, status, code, (SELECT COUNT(*) FROM questions o WHERE o.run = r.id)"
    recent = f"SELECT {columns} FROM runs r WHERE agency = ? AND twin = ? AND changed >= ?"
    # The index by time of change leaves running runs out, so that their commits do not pay for it.
    sql = f"""{recent} AND status <> 'running' AND status <> 'pruned' UNION {recent} AND status = 'running'
        UNION SELECT {columns} FROM questions q CROSS JOIN runs r WHERE r.id = q.run AND agency = ? AND twin = ?
        ORDER BY changed"""
    return list(map(Change._make, db.query(sql, *[agency, int(twin), time] * 2, agency, int(twin))))
