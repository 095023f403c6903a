"""Leases: one holder for a resource, across runs and processes, while its process lives."""

from agency_agents.store.database import Database


def take(db: Database, resource: str, holder: str) -> str | None:
    """None on success; otherwise who has it."""
    with db.transaction():
        for owner, other in db.query("SELECT owner, holder FROM leases WHERE resource = ?", resource):
            if db.is_alive(owner):
                return str(other)
        db.change("DELETE FROM leases WHERE resource = ?", resource)
        db.change("INSERT INTO leases VALUES (?, ?, ?)", resource, db.owner, holder)
    return None


def give_back(db: Database, resource: str, holder: str) -> None:
    with db.transaction():
        sql = "DELETE FROM leases WHERE resource = ? AND owner = ? AND holder = ?"
        db.change(sql, resource, db.owner, holder)
