"""Tool definitions that every agency on a store can name."""

from typing import Any

import msgspec

from agency_agents.errors import UsageError, suggest
from agency_agents.store.database import Database


def definitions(db: Database) -> dict[str, Any]:
    """By name, each as it would be written under `tools:` in agency.yaml."""
    rows = db.query("SELECT name, definition FROM tools ORDER BY name")
    return {name: msgspec.json.decode(data) for name, data in rows}


def find(stored: dict[str, Any], name: str) -> Any:
    if name not in stored:
        fix = suggest(name, stored, "stored tools") if stored else "store it: agency tools add"
        raise UsageError("unknown-tool", f"there is no stored tool '{name}'", fix)
    return stored[name]


def save(db: Database, name: str, definition: Any) -> None:
    sql = """INSERT INTO tools VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET definition = excluded.definition"""
    with db.transaction():
        db.change(sql, name, msgspec.json.encode(definition))


def remove(db: Database, name: str) -> bool:
    with db.transaction():
        return db.change("DELETE FROM tools WHERE name = ?", name) == 1
