"""Copying a whole store into an empty one."""

from itertools import islice

from agency_agents.errors import UsageError
from agency_agents.store.database import Database
from agency_agents.store.formats import TABLES, need_idle

_ROWS_AT_ONCE = 50


def copy(source: Database, destination: Database) -> dict[str, int]:
    """All of it or none. Returns the number of rows, by table."""
    if source.place == destination.place:
        raise UsageError("bad-store", f"{source.place} is both the source and the destination", "name another store")
    with source.transaction(), destination.transaction():
        need_idle(source, "end it, then copy again")
        if used := [table for table in TABLES if destination.query(f"SELECT 1 FROM {table} LIMIT 1")]:
            cause = f"the store in {destination.place} is not empty: it has {used[0]}"
            raise UsageError("not-empty", cause, "copy into a new database")
        return {table: _copy_table(source, destination, table) for table in TABLES if table != "leases"}


def _copy_table(source: Database, destination: Database, table: str) -> int:
    rows, copied = source.stream(f"SELECT * FROM {table}"), 0
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        destination.change_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(some[0]))})", some)
        copied += len(some)
    return copied
