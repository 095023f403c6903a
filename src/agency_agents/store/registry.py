"""Tool definitions that every agency on a store can name."""

from typing import Any

import msgspec

from agency_agents.store.database import Database


def definitions(db: Database) -> dict[str, Any]:
    """By name, each as it would be written under `tools:` in agency.yaml."""
    rows = db.query("SELECT name, definition FROM tools ORDER BY name")
    return {name: msgspec.json.decode(data) for name, data in rows}


def save(db: Database, name: str, definition: Any) -> None:
    sql = """INSERT INTO tools VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET definition = excluded.definition"""
    with db.transaction():
        db.change(sql, name, msgspec.json.encode(definition))


def remove(db: Database, name: str) -> bool:
    with db.transaction():
        return db.change("DELETE FROM tools WHERE name = ?", name) == 1
