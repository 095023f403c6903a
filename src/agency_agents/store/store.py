"""Runs in the database: appending to a journal, reading it back, and reaching its owner.

A run has one writer. Every append names the owner and the sequence number that it expects, so
a frozen process that wakes after its run has moved on cannot append. Whatever changes a run
updates its row first, which makes appends, claims and signals take turns.
"""

import os
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import SetupError, UsageError
from agency_agents.store import codec, formats, index, journals
from agency_agents.store.database import Database, retried
from agency_agents.store.sqlite import SQLite


@dataclass(eq=False)
class Tail:
    """The end of a journal that this process owns, and what is waiting to be added to it."""

    run: str
    seq: int = 0
    hash: bytes = b""
    name: str | None = None
    """For a new run: a name that no other run may have."""
    events: list[ev.AnyEvent] = field(default_factory=list)
    signals: list[str] = field(default_factory=list)
    """The ids of the signals that those events take in."""
    release: bool = False
    """Give the run up with this append. It stays True only if no signal was waiting."""
    state: RunState | None = None
    """With those events applied."""
    ticket: int = 0
    """Set while the run is for the workers; see `tickets`."""


class Store:
    def __init__(self, location: str | Path | None = None) -> None:
        self.db = _open(located(location))
        self.folder = self.db.folder
        try:
            formats.upgrade(self.db)
        except BaseException:
            self.db.close()
            raise

    @staticmethod
    def exists() -> bool:
        place = located(None)
        return isinstance(place, str) or place.exists()

    def close(self) -> None:
        self.db.close()

    @retried
    def append(self, tails: Sequence[Tail]) -> list[Tail]:
        """Write every tail's events in one commit. Returns the tails that have lost their run."""
        payloads: dict[bytes, bytes] = {}
        entries: dict[Tail, tuple[bytes, bytes]] = {}
        owner = self.db.owner
        with self.db.transaction(alone=False):
            # Every process locks rows in one order, so that no two wait for each other.
            ordered = sorted(tails, key=lambda tail: (not tail.seq, "" if tail.seq else tail.name or "", tail.run))
            kept = {tail for tail in ordered if self._advance(tail, owner)}
            for tail in (tail for tail in tails if tail in kept):
                data = codec.encode(tail.events, payloads)
                entries[tail] = (data, codec.chain(tail.hash, data))
                self._index(tail)
            rows = [(tail.run, tail.seq + 1, codec.pack(data), hash) for tail, (data, hash) in entries.items()]
            self.db.change_many("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
            packed = [(hash, codec.pack_payload(data)) for hash, data in sorted(payloads.items())]
            self.db.change_many("INSERT INTO payloads VALUES (?, ?) ON CONFLICT DO NOTHING", packed)
        for tail, (_, hash) in entries.items():
            tail.seq, tail.hash, tail.events, tail.signals = tail.seq + 1, hash, [], []
        return [tail for tail in tails if tail not in entries]

    def _advance(self, tail: Tail, owner: str) -> bool:
        state = tail.state
        assert state
        if not tail.seq:
            sql = """INSERT INTO runs (id, agency, status, started, owner, seq, name, origin, twin, shadow)
                VALUES (?, ?, 'running', ?, ?, 0, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
            row = (
                tail.run,
                state.agency.name,
                state.start.at,
                owner,
                tail.name,
                state.start.origin,
                *index.modes(state.start),
            )
            self.db.change(sql, *row)
        sql = f"UPDATE runs SET seq = seq + 1, queued = ?, {index.PROGRESS} WHERE id = ? AND owner = ? AND seq = ?"
        ticket = tail.ticket if state.status == "running" else 0
        return self.db.change(sql, ticket, *index.progress(state), tail.run, owner, tail.seq) == 1

    def _index(self, tail: Tail) -> None:
        change = self.db.change
        for event in tail.events:
            index.add(self.db, tail.run, event)
        for id in tail.signals:
            change("DELETE FROM signals WHERE id = ?", id)
        if tail.release:
            sql = """UPDATE runs SET owner = NULL
                WHERE id = ? AND NOT EXISTS (SELECT 1 FROM signals WHERE run = ?)"""
            tail.release = change(sql, tail.run, tail.run) == 1

    @retried
    def claim(self, run: str, force: bool = False, ticket: int = 0) -> Tail | None:
        """Become a run's owner. None while a live process has it, unless forced, or if the ticket is void."""
        me = self.db.owner
        if not force and self.has_live_owner(run):
            return None  # without writing, since some ask many times a second
        with self.db.transaction(alone=False):
            self._lock(run)
            owner = self._row("owner", run)
            if (not force and self.db.is_alive(owner)) or ticket not in (0, self._row("queued", run)):
                return None
            self.db.change("UPDATE runs SET owner = ? WHERE id = ?", me, run)
            if owner:  # a lease of the run itself guards only what it commits, and the last owner no longer can
                self.db.change("DELETE FROM leases WHERE owner = ? AND holder = ?", owner, f"run {run}")
            sql = "SELECT seq, hash FROM entries WHERE run = ? ORDER BY seq DESC LIMIT 1"
            seq, hash = self.db.query(sql, run)[0]
            return Tail(run, seq, hash, ticket=ticket)

    def _lock(self, run: str) -> None:
        self.db.change("UPDATE runs SET seq = seq WHERE id = ?", run)

    @retried
    def abandon(self, run: str) -> None:
        me = self.db.owner
        with self.db.transaction(alone=False):
            self.db.change("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", run, me)

    def is_mine(self, run: str) -> bool:
        return bool(self._row("owner", run) == self.db.owner)

    def has_live_owner(self, run: str) -> bool:
        return self.db.is_alive(self._row("owner", run))

    def is_owned(self, run: str) -> bool:
        """By a live process, or by the workers."""
        return self._row("queued", run) > 0 or self.has_live_owner(run)

    def status(self, run: str) -> ev.Status:
        status: ev.Status = self._row("status", run)
        return status

    def _row(self, column: str, run: str) -> Any:
        for status, value in self.db.query(f"SELECT status, {column} FROM runs WHERE id = ?", run):
            if status == "pruned":
                raise UsageError("pruned", f"run {run} was pruned", "use another name to run it again")
            return value
        cause = f"there is no run '{run}' in {self.db.place}"
        raise UsageError("unknown-run", cause, "list them with `agency runs`, or set AGENCY_STORE")

    def events(self, run: str, defer: bool = False) -> list[ev.AnyEvent]:
        """With `defer`, a large payload is read only if it is used, so the store must stay open."""
        self._row("id", run)
        return journals.events(self.db, run, defer)

    def state(self, run: str) -> RunState:
        return RunState.fold(run, self.events(run))

    def runs(self, limit: int) -> list[str]:
        """The newest first."""
        sql = "SELECT id FROM runs WHERE status <> 'pruned' ORDER BY started DESC LIMIT ?"
        return [id for (id,) in self.db.query(sql, limit)]

    def run_named(self, name: str) -> str | None:
        return next((id for (id,) in self.db.query("SELECT id FROM runs WHERE name = ?", name)), None)

    def inbox(self) -> list[ev.Question]:
        rows = self.db.query("SELECT question FROM questions ORDER BY asked, id")
        return [msgspec.json.decode(data, type=ev.Question) for (data,) in rows]

    def question(self, id: str) -> ev.Question:
        if rows := self.db.query("SELECT question FROM questions WHERE id = ?", id):
            return msgspec.json.decode(rows[0][0], type=ev.Question)
        raise _not_open(id)

    @retried
    def send(self, run: str, signal: ev.Signal) -> None:
        """Leave an event for the run's owner to journal. The first answer to a question wins."""
        with self.db.transaction(alone=False):
            self._lock(run)
            answers = isinstance(signal, ev.Answered) and signal.question
            if answers and not self.db.change("DELETE FROM questions WHERE id = ?", answers):
                raise _not_open(answers)
            if self.status(run) in ev.ENDED:
                return  # it has just ended, and nobody would ever take the signal
            kind = "note" if isinstance(signal, ev.NoteAdded) else "move"
            row = (f"{kind}-{secrets.token_hex(8)}", run, time.time(), msgspec.json.encode(signal))
            self.db.change("INSERT INTO signals VALUES (?, ?, ?, ?)", *row)

    def has_signal(self, run: str) -> bool:
        return bool(self.db.query("SELECT 1 FROM signals WHERE run = ? LIMIT 1", run))

    def signals(self) -> list[tuple[str, str, ev.AnyEvent]]:
        """The id, run and event of each signal for a run that this process owns."""
        sql = """SELECT s.id, run, event FROM signals s CROSS JOIN runs r
            WHERE r.id = run AND owner = ? ORDER BY sent"""
        rows = self.db.query(sql, self.db.owner)
        return [
            (id, run, codec.decode([b"[%s]" % data], partial(journals.payload, self.db))[0]) for id, run, data in rows
        ]


def _not_open(id: str) -> UsageError:
    cause = f"question '{id}' is not open: it has been answered, or never existed"
    return UsageError("unknown-question", cause, "list the open ones with `agency inbox`")


def located(location: str | Path | None) -> str | Path:
    """A server's URL, or a folder."""
    location = str(location or os.environ.get("AGENCY_STORE") or ".agency")
    # A mistyped URL must not become a folder, with the password in its name.
    is_address = re.search(r"://|^postgres\w*:|\bpassword=|:[^/\\]+@", location)
    return location if is_address else Path(location).expanduser().resolve()


def _open(place: str | Path) -> Database:
    if isinstance(place, Path):
        return SQLite(place)
    try:
        from agency_agents.store.postgres import PostgreSQL
    except ImportError:
        raise SetupError.missing_extra("postgres", "a store in PostgreSQL") from None
    return PostgreSQL(place)
