"""The store's tables, and how each format becomes the next."""

import re

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import StoreError
from agency_agents.store import index, journals
from agency_agents.store.database import Database

# Each entry takes the store from the format before it to the next. Released ones never change.
MIGRATIONS = [
    """
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, agency TEXT NOT NULL, status TEXT NOT NULL, started REAL NOT NULL,
        owner TEXT, seq INTEGER NOT NULL, name TEXT UNIQUE);
    CREATE INDEX runs_by_start ON runs (started);
    CREATE TABLE entries (
        run TEXT NOT NULL, seq INTEGER NOT NULL, events BLOB NOT NULL, hash BLOB NOT NULL,
        PRIMARY KEY (run, seq));
    CREATE TABLE payloads (hash BLOB PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE questions (
        id TEXT PRIMARY KEY, run TEXT NOT NULL, asked REAL NOT NULL, question BLOB NOT NULL);
    CREATE INDEX questions_by_run ON questions (run);
    CREATE TABLE signals (
        id TEXT PRIMARY KEY, run TEXT NOT NULL, sent REAL NOT NULL, event BLOB NOT NULL);
    CREATE TABLE leases (resource TEXT PRIMARY KEY, owner TEXT NOT NULL, holder TEXT NOT NULL);
    CREATE TABLE tools (name TEXT PRIMARY KEY, definition BLOB NOT NULL)
    """,
    """
    CREATE TABLE memory (
        agency TEXT NOT NULL, key TEXT NOT NULL, version INTEGER NOT NULL, run TEXT NOT NULL, at REAL NOT NULL,
        value BLOB NOT NULL, sources BLOB NOT NULL, outside INTEGER NOT NULL, PRIMARY KEY (agency, key, version));
    CREATE TABLE long_term (
        agency TEXT NOT NULL, id TEXT NOT NULL, basis TEXT NOT NULL, at REAL NOT NULL, entry BLOB NOT NULL,
        PRIMARY KEY (agency, id));
    CREATE INDEX long_term_by_basis ON long_term (agency, basis);
    ALTER TABLE runs ADD COLUMN twin INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN shadow INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN queued INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN announced INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN code TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD COLUMN changed REAL NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN seconds REAL NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN budget_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN model_calls INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN tool_calls INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN input_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN output_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN cost_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN unpriced_calls INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN estimated_calls INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN origin TEXT NOT NULL DEFAULT '';
    CREATE INDEX runs_by_origin ON runs (origin) WHERE origin <> '';
    CREATE INDEX runs_by_agency ON runs (agency, started);
    CREATE INDEX runs_by_status ON runs (status, started);
    CREATE INDEX runs_by_both ON runs (agency, status, started);
    CREATE INDEX runs_by_change ON runs (agency, changed) WHERE status <> 'running';
    CREATE INDEX runs_queued ON runs (agency) WHERE queued > 0;
    ALTER TABLE leases ADD COLUMN missed REAL;
    ALTER TABLE questions ADD COLUMN deadline REAL;
    CREATE INDEX questions_by_deadline ON questions (deadline) WHERE deadline IS NOT NULL;
    CREATE TABLE operations (id TEXT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (id, run)) WITHOUT ROWID;
    CREATE INDEX operations_by_run ON operations (run);
    CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, scopes TEXT NOT NULL, created REAL NOT NULL);
    CREATE TABLE marks (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE turns (rate TEXT NOT NULL, n INTEGER NOT NULL, at REAL NOT NULL, PRIMARY KEY (rate, n)) WITHOUT ROWID
    """,
]
FORMAT = len(MIGRATIONS)
TABLES = re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS))


def upgrade(db: Database) -> None:
    if _readable_format(db) == FORMAT:
        return
    with db.upgrading(FORMAT):
        found = _readable_format(db)  # another process may have been first
        if 0 < found < FORMAT:  # an older release checks the format only when it opens the store
            need_idle(db, f"end it, so that the store in {db.place} can be upgraded")
        for statement in (s for script in MIGRATIONS[found:] for s in script.split(";")):
            db.define(statement)
        if found == 1:
            for (run,) in db.query("SELECT id FROM runs"):
                _index_for_format_2(db, run)


def need_idle(db: Database, fix: str) -> None:
    for owner, run in db.query("SELECT owner, MIN(id) FROM runs WHERE owner IS NOT NULL GROUP BY owner"):
        if db.is_alive(owner):
            raise StoreError("owned", f"another process is running {run}", fix)


def _readable_format(db: Database) -> int:
    if (found := db.format()) > FORMAT:
        cause = f"the store in {db.place} has format {found}; this release reads {FORMAT}"
        raise StoreError("newer-store", cause, "upgrade agency-agents")
    return found


def _index_for_format_2(db: Database, run: str) -> None:
    try:
        state = RunState.fold(run, events := journals.events(db, run, defer=True))
        row, questions = (*index.modes(state.start), state.move.code, *index.progress(state)), state.open_questions()
    except Exception:  # one damaged journal must not close the store
        return
    sql = f"UPDATE runs SET twin = ?, shadow = ?, code = ?, {index.PROGRESS} WHERE id = ?"
    db.change(sql, *row, run)
    for event in events:
        if isinstance(event, ev.CallStarted):
            index.add(db, run, event)
    for question in questions:
        db.change("UPDATE questions SET deadline = ? WHERE id = ?", question.deadline, question.id)
