"""Removing old runs, beside processes that go on writing.

The slow reading is done outside transactions, and each short transaction checks again what it relies on.
A run that has a name leaves its row behind, so that a tick or a webhook's key never starts another.
"""

import re
import time
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from agency_agents.definition.agency import PLANS, PLANS_RECALLED
from agency_agents.store import journals, memory
from agency_agents.store.database import RUN_TABLES, Database

T = TypeVar("T")
_PAYLOAD = re.compile(rb'"([A-Za-z0-9+/]{43}=)"')
"""Text that only looks like a payload's hash keeps nothing but that payload."""
_RUNS_AT_ONCE, _PAYLOADS_AT_ONCE = (1000, 100), (50_000, 1000)
"""In a file, and on a server, where each statement is a round trip."""
_TURN_SECONDS = 0.15
"""Longer than SQLite sleeps between two tries at its lock."""
_QUICK_BYTES = 500 * 2**20
"""Rewriting a store holds up every writer, and one of this size for a few seconds."""


class Old(Struct, frozen=True):
    run: str
    agency: str
    status: str
    ended: float
    seq: int


class Plan(Struct, frozen=True):
    remove: list[Old]
    """The newest first, so that a fork goes before its origin."""
    keep: dict[str, str]
    """Why each of the other old runs stays."""


def plan(db: Database, before: float, agency: str | None = None, stopped: bool = False) -> Plan:
    """For the runs whose last event came before this time. With `stopped`, those count as finished too."""
    sql = """SELECT id, agency, status, changed, seq FROM runs
        WHERE status <> 'pruned' AND changed < ? ORDER BY started DESC"""
    old = [Old(*row) for row in db.query(sql, before) if agency in (None, row[1])]
    ids, finished = {one.run for one in old}, ("succeeded", "failed", *(["stopped"] if stopped else []))
    keep = dict.fromkeys(_remembered(db), "memory rests on it")
    keep |= {run: "it has an open question" for (run,) in db.query("SELECT run FROM questions")}
    keep |= {one.run: f"it is {one.status}" for one in old if one.status not in finished}
    keep = dict.fromkeys(_needed_by_forks(db, ids - keep.keys()), "a fork needs it") | keep
    return Plan([one for one in old if one.run not in keep], {run: why for run, why in keep.items() if run in ids})


def _needed_by_forks(db: Database, going: set[str]) -> set[str]:
    """In a family of which any run stays: each that wrote, and the ancestors of all that stay."""
    origins = dict(db.query("SELECT id, origin FROM runs WHERE origin <> ''"))
    sql = """SELECT id FROM runs WHERE origin <> '' AND shadow = 0
        AND EXISTS (SELECT 1 FROM operations WHERE run = runs.id)"""

    def line(run: str | None) -> Iterator[str]:
        while run:
            yield run
            run = origins.get(run)

    needed = {run for staying in {*origins, *origins.values()} - going for run in line(staying)}
    return needed.union(*(line(fork) for (fork,) in db.query(sql) if not needed.isdisjoint(line(fork))))


def _remembered(db: Database) -> Iterator[str]:
    """The runs behind what a new run would recall."""
    for agency in memory.agencies(db):
        for key in memory.keys(db, agency):
            yield from (v.run for v in memory.versions(db, agency, key, PLANS_RECALLED if key == PLANS else 1))
        yield from (origin.run for entry in memory.entries(db, agency) for origin in entry.origins)


def remove(db: Database, runs: Sequence[Old]) -> list[str]:
    """Returns those that it removed. One that has moved, been taken or been forked since the plan stays."""
    removed: list[str] = []
    versions = defaultdict(list)
    for run, *version in db.query("SELECT run, agency, key, version FROM memory"):
        versions[run].append(version)
    for batch in _batches(runs, _RUNS_AT_ONCE[db.shared]):
        with db.transaction():
            removed += (gone := [one.run for one in batch if _remove(db, one)])
            replaced = [version for run in gone for version in versions[run]]
            db.change_many("DELETE FROM memory WHERE agency = ? AND key = ? AND version = ?", replaced)
    return removed


def _remove(db: Database, one: Old) -> bool:
    sql = """SELECT owner FROM runs WHERE id = ? AND seq = ?
        AND NOT EXISTS (SELECT 1 FROM runs WHERE origin <> '' AND origin = ?)"""
    if not (rows := db.query(sql, one.run, one.seq, one.run)) or db.is_alive(rows[0][0]):
        return False
    for table in RUN_TABLES:
        db.change(f"DELETE FROM {table} WHERE run = ?", one.run)
    if not db.change("DELETE FROM runs WHERE id = ? AND name IS NULL", one.run):
        sql = "UPDATE runs SET status = 'pruned', seq = 0, owner = NULL, origin = '', queued = 0 WHERE id = ?"
        db.change(sql, one.run)
    return True


def sweep(db: Database) -> int:
    """Remove the payloads that no journal names, and count them.

    An append stores its payloads again, so one that is swept just before a run needs it comes back.
    """
    unused = {bytes(hash) for (hash,) in db.query("SELECT hash FROM payloads")}
    read: dict[str, int] = {}

    def catch_up() -> None:
        for run, seq in db.query("SELECT id, seq FROM runs"):
            for entry in journals.entries(db, run, read.get(run, 0)) if seq > read.get(run, 0) else ():
                unused.difference_update(map(b64decode, _PAYLOAD.findall(entry.data)))
                read[run] = entry.seq

    for _ in range(2):  # the second pass leaves little to read while others wait
        catch_up()
    for batch in _batches(sorted(unused), _PAYLOADS_AT_ONCE[db.shared]):
        with db.transaction():
            catch_up()
            db.change_many("DELETE FROM payloads WHERE hash = ?", [(hash,) for hash in batch if hash in unused])
    return len(unused)


def reclaim(db: Database) -> bool:
    """Rewrite the store without the removed bytes. False where other processes stand in the way."""
    owners = db.query("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")
    if db.size() > _QUICK_BYTES and any(db.is_alive(owner) for (owner,) in owners):
        return False
    return db.reclaim()


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        time.sleep(_TURN_SECONDS if start else 0)
        yield items[start : start + size]
