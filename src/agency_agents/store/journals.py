"""Reading journals back."""

from functools import partial
from typing import NamedTuple

import msgspec

from agency_agents.core import events as ev
from agency_agents.errors import StoreError
from agency_agents.store import codec
from agency_agents.store.database import Database


class Entry(NamedTuple):
    """One commit's events, as JSON."""

    seq: int
    data: bytes
    hash: bytes
    """`codec.chain` of the hash before it and its data."""


def entries(db: Database, run: str, after: int = 0) -> list[Entry]:
    sql = "SELECT seq, events, hash FROM entries WHERE run = ? AND seq > ? ORDER BY seq"
    return [Entry(seq, codec.unpack(data), hash) for seq, data, hash in db.query(sql, run, after)]


def payload(db: Database, hash: bytes) -> bytes:
    if rows := db.query("SELECT value FROM payloads WHERE hash = ?", hash):
        return codec.unpack(bytes(rows[0][0]))
    raise StoreError("damaged-store", f"a payload is missing from {db.place}", "restore a backup")


def events(db: Database, run: str, defer: bool = False) -> list[ev.AnyEvent]:
    """With `defer`, a large payload is read only if it is used, so the store must stay open."""
    return _decode(db, run, entries(db, run), defer)


def events_after(db: Database, run: str, seq: int, defer: bool = False) -> list[tuple[int, list[ev.AnyEvent]]]:
    """Each later entry's sequence number and events. The first entry is number 1."""
    return [(entry.seq, _decode(db, run, [entry], defer)) for entry in entries(db, run, seq)]


def start_of(db: Database, run: str) -> ev.RunStarted | None:
    """Its payloads are read only if they are used."""
    rows = db.query("SELECT events, hash FROM entries WHERE run = ? AND seq = 1", run)
    first = _decode(db, run, [Entry(1, codec.unpack(data), hash) for data, hash in rows], defer=True)
    return next((event for event in first if isinstance(event, ev.RunStarted)), None)


def _decode(db: Database, run: str, stored: list[Entry], defer: bool) -> list[ev.AnyEvent]:
    try:
        return codec.decode([entry.data for entry in stored], partial(payload, db), defer)
    except msgspec.DecodeError as error:
        raise StoreError("damaged-store", f"the journal of {run} cannot be read: {error}", "restore a backup") from None
