"""The SQLite file: its format, its transactions, and which of its users are alive."""

import os
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agency_agents.errors import StoreError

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
    CREATE INDEX long_term_by_basis ON long_term (agency, basis)
    """,
]
FORMAT = len(MIGRATIONS)


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._owner: str | None = None
        self._presence: sqlite3.Connection | None = None
        with self._explained():
            with suppress(FileExistsError):  # prompts and results are nobody else's business
                folder.mkdir(0o700, parents=True)
                (folder / ".gitignore").write_bytes(b"*\n")
            (folder / "owners").mkdir(exist_ok=True)
            self._db = sqlite3.connect(folder / "agency.db", timeout=30, isolation_level=None)
        try:
            self._prepare()
        except StoreError:
            self._db.close()
            raise

    def _prepare(self) -> None:
        self.query("PRAGMA synchronous=FULL")
        if self.query("PRAGMA user_version")[0][0] == FORMAT:
            return
        # Switching to WAL does not wait for other processes, so first-time users take turns.
        with self._explained(), closing(self._locked(self.folder / "owners" / "setup", 30)):
            if (found := self.query("PRAGMA user_version")[0][0]) > FORMAT:
                cause = f"the store in {self.folder} has format {found}; this release reads {FORMAT}"
                raise StoreError("newer-store", cause, "upgrade agency-agents")
            self.query("PRAGMA journal_mode=WAL")
            with self.transaction():
                for statement in (s for script in MIGRATIONS[found:] for s in script.split(";")):
                    self.change(statement)
                self.change(f"PRAGMA user_version={FORMAT}")

    def query(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def change(self, sql: str, *values: Any) -> int:
        """The number of rows changed. Call it inside a transaction."""
        return self._db.execute(sql, values).rowcount

    def change_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._failure(error) from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        fix = "free some disk space or check the folder, then resume; nothing recorded is lost"
        return StoreError("store", f"cannot use the store in {self.folder}: {error}", fix)

    @property
    def owner(self) -> str:
        """This user's name for what it holds.

        It keeps a lock on a file of that name. The system drops the lock when the process dies,
        however it dies, so there is no heartbeat to wait out.
        """
        if self._owner is None:
            name = f"{os.getpid()}-{secrets.token_hex(4)}"
            with self._explained():
                self._presence = self._locked(self.folder / "owners" / name, 0)
            self._owner = name
        return self._owner

    def is_alive(self, owner: str | None) -> bool:
        if owner is None or owner == self._owner:
            return owner is not None
        path = self.folder / "owners" / owner
        try:  # only a read, so that two who ask at once do not take each other for the owner
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 0, uri=True)) as probe:
                probe.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        with suppress(OSError):
            path.unlink()
        return False

    @staticmethod
    def _locked(path: Path, wait: float) -> sqlite3.Connection:
        lock = sqlite3.connect(path, timeout=wait, isolation_level=None)
        try:
            lock.execute("PRAGMA journal_mode=OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error:
            lock.close()
            raise
        return lock

    def close(self) -> None:
        self._db.close()
        if self._presence and self._owner:
            self._presence.close()
            (self.folder / "owners" / self._owner).unlink(missing_ok=True)
