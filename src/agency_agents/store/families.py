"""A run that is no fork, with its forks and theirs. Each of them checks its writes against the others'."""

from agency_agents.store.database import Database


def family_of(db: Database, first: str) -> dict[str, int]:
    """The number of each one's last entry, the newest run first."""
    sql = """WITH RECURSIVE family (id, seq, started) AS (
            SELECT id, seq, started FROM runs WHERE id = ? AND status <> 'pruned'
            UNION ALL
            SELECT runs.id, runs.seq, runs.started FROM runs JOIN family ON origin = family.id AND origin <> ''
        ) SELECT id, seq FROM family ORDER BY started DESC"""
    return dict(db.query(sql, first))
