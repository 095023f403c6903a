"""What agencies remember across runs: versions of keys, and long-term entries."""

from collections.abc import Iterable
from typing import Any

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.evidence import find_quote
from agency_agents.core.sources import Source, fold
from agency_agents.core.state import RunState
from agency_agents.definition.agency import LONG_TERM
from agency_agents.store.database import Database
from agency_agents.values import digest


class Version(msgspec.Struct, frozen=True):
    """Of one key of project memory."""

    key: str
    version: int
    run: str
    at: float
    value: Any
    sources: list[dict[str, Any]]
    outside: bool


class Origin(msgspec.Struct, frozen=True):
    run: str
    source: str = ""
    """An address. With none, the run's own output is the source."""
    title: str = ""
    date: str = ""
    quote: str = ""


class Entry(msgspec.Struct, frozen=True):
    """Of long-term memory."""

    id: str
    text: str
    origins: list[Origin]
    outside: bool
    at: float


def scope(agency: str, twin: bool = False) -> str:
    """What twins invent must not reach a real run."""
    return f"{agency} (twin)" if twin else agency


def scope_of(state: RunState) -> str:
    return scope(state.agency.name, twin=state.start.twin is not None)


def versions(db: Database, agency: str, key: str, limit: int = 1) -> list[Version]:
    """The newest first."""
    sql = """SELECT version, run, at, value, sources, outside FROM memory
        WHERE agency = ? AND key = ? ORDER BY version DESC LIMIT ?"""
    decode = msgspec.json.decode
    return [
        Version(key, version, run, at, decode(value), decode(sources), bool(outside))
        for version, run, at, value, sources, outside in db.query(sql, agency, key, limit)
    ]


def entries(db: Database, agency: str) -> list[Entry]:
    rows = db.query("SELECT entry FROM long_term WHERE agency = ? ORDER BY at, id", agency)
    return [msgspec.json.decode(data, type=Entry) for (data,) in rows]


def stamp(db: Database, agency: str) -> tuple[Any, ...]:
    """It changes when an entry is added, merged or forgotten."""
    return tuple(db.query("SELECT COUNT(*), MAX(at), SUM(LENGTH(entry)) FROM long_term WHERE agency = ?", agency)[0])


def keys(db: Database, agency: str) -> list[str]:
    return [key for (key,) in db.query("SELECT DISTINCT key FROM memory WHERE agency = ? ORDER BY key", agency)]


def agencies(db: Database) -> list[str]:
    """Those that remember anything."""
    return sorted(name for (name,) in db.query("SELECT agency FROM memory UNION SELECT agency FROM long_term"))


def forget(db: Database, agency: str, names: Iterable[str]) -> None:
    """Entries by id, and every version of keys."""
    with db.transaction():
        for name in names:
            db.change("DELETE FROM memory WHERE agency = ? AND key = ?", agency, name)
            db.change("DELETE FROM long_term WHERE agency = ? AND id = ?", agency, name)


def save(db: Database, run: str, event: ev.Remembered) -> None:
    """Inside the transaction that journals the event."""
    if event.key == LONG_TERM:
        sources = [Source(**fields) for fields in event.sources.value]
        for distilled in event.value.value["entries"]:
            found = find_quote(distilled.get("quote", ""), sources)
            origin = Origin(run, found[0].address, found[0].title, found[0].date, found[1]) if found else Origin(run)
            _merge(db, event, distilled["text"], origin)
        return
    sql = """INSERT INTO memory SELECT ?, ?, COALESCE(MAX(version), 0) + 1, ?, ?, ?, ?, ?
        FROM memory WHERE agency = ? AND key = ?"""
    value, cited = msgspec.json.encode(event.value.value), msgspec.json.encode(event.sources.value)
    db.change(sql, event.agency, event.key, run, event.at, value, cited, int(event.outside), event.agency, event.key)


def _merge(db: Database, event: ev.Remembered, text: str, origin: Origin) -> None:
    """Two entries are one if they say the same words, or rest on the same sentences."""
    id, basis = "m-" + digest(fold(text).rstrip(".。"), 10), digest(fold(origin.quote or text))
    # With OR, SQLite would scan all the agency's entries.
    sql = """SELECT entry, at FROM long_term WHERE agency = ? AND id = ?
        UNION ALL SELECT entry, at FROM long_term WHERE agency = ? AND basis = ? ORDER BY at LIMIT 1"""
    entry = Entry(id, text, [origin], event.outside, event.at)
    for data, _ in db.query(sql, event.agency, id, event.agency, basis):
        old = msgspec.json.decode(data, type=Entry)
        origins = {(o.source, o.quote): o for o in (*old.origins, origin)}
        entry = Entry(old.id, old.text, list(origins.values()), old.outside or event.outside, event.at)
    sql = """INSERT INTO long_term VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (agency, id) DO UPDATE SET at = excluded.at, entry = excluded.entry"""
    db.change(sql, event.agency, entry.id, basis, entry.at, msgspec.json.encode(entry))
