"""Small named values that processes share, such as a cursor."""

from agency_agents.store.database import Database, retried


def get(db: Database, key: str) -> str | None:
    return next((value for (value,) in db.query("SELECT value FROM marks WHERE key = ?", key)), None)


def under(db: Database, prefix: str) -> dict[str, str]:
    """Those whose keys begin so."""
    return dict(db.query("SELECT key, value FROM marks WHERE key >= ? AND key < ?", prefix, prefix + "\U0010ffff"))


@retried
def swap(db: Database, key: str, old: str | None, new: str | None) -> bool:
    """Set it only if it is still `old`, so that one of many processes wins. None means unset."""
    with db.transaction(alone=False):
        if old is None:
            sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING"
            return get(db, key) is None if new is None else db.change(sql, key, new) == 1
        if new is None:
            return db.change("DELETE FROM marks WHERE key = ? AND value = ?", key, old) == 1
        return db.change("UPDATE marks SET value = ? WHERE key = ? AND value = ?", new, key, old) == 1
