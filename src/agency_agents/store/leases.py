"""Leases: one holder for a resource, across runs and processes, while its process lives."""

import time

from agency_agents.store.database import Database, retried

_KEY_LENGTH = 500
"""An index cannot hold a name of any length. Names that agree this far share a lease."""


@retried
def take(db: Database, resource: str, holder: str) -> str | None:
    """None on success; otherwise who has it."""
    key, me, now = resource[:_KEY_LENGTH], db.owner, time.time()
    with db.transaction(alone=False):
        db.lock(f"lease {key}")
        for owner, other, missed in db.query("SELECT owner, holder, missed FROM leases WHERE resource = ?", key):
            # No fence stops an effect that is under way, so an owner gets time to reconnect.
            since = None if db.is_alive(owner) else missed or now
            if since != missed:
                db.change("UPDATE leases SET missed = ? WHERE resource = ?", since, key)
            if since is None or abs(now - since) < db.absence_seconds:
                # It may be frozen, and somebody must then find it among many machines.
                return f"{other} in process {owner.rpartition('-')[0]}" if db.shared and owner != me else str(other)
            db.change("DELETE FROM leases WHERE resource = ?", key)
        db.change("INSERT INTO leases (resource, owner, holder) VALUES (?, ?, ?)", key, me, holder)
    return None


@retried
def give_back(db: Database, resource: str, holder: str) -> None:
    me = db.owner
    with db.transaction(alone=False):
        sql = "DELETE FROM leases WHERE resource = ? AND owner = ? AND holder = ?"
        db.change(sql, resource[:_KEY_LENGTH], me, holder)
