"""The store as a SQLite file in a folder. It has one writer at a time, so every transaction is alone."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agency_agents.errors import StoreError
from agency_agents.store.database import Database, make_private


class SQLite(Database):
    def __init__(self, folder: Path) -> None:
        self.folder, self.place = folder, str(folder)
        self._owner: str | None = None
        self._presence: sqlite3.Connection | None = None
        with self._explained():
            make_private(folder)
            (folder / "owners").mkdir(exist_ok=True)
            self._db = sqlite3.connect(folder / "agency.db", timeout=30, isolation_level=None)
        try:
            self.query("PRAGMA synchronous=FULL")
            self.query("PRAGMA secure_delete=ON")  # what is pruned or forgotten must not linger in the file
        except StoreError:
            self._db.close()
            raise

    def format(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    @contextmanager
    def upgrading(self, format: int) -> Iterator[None]:
        # Switching to WAL does not wait for other processes, so first-time users take turns.
        with self._explained(), closing(self._locked(self.folder / "owners" / "setup", 30)):
            self.query("PRAGMA journal_mode=WAL")
            with self.transaction():
                yield
                self.change(f"PRAGMA user_version={format}")

    def define(self, statement: str) -> None:
        self.change(statement)

    def query(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def stream(self, sql: str) -> Iterator[Any]:
        return self._db.execute(sql)

    def change(self, sql: str, *values: Any) -> int:
        return self._db.execute(sql, values).rowcount

    def change_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self, alone: bool = True) -> Iterator[None]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._failure(error) from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def lock(self, name: str) -> None:
        pass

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
        """It keeps a lock on a file of that name.

        The system drops the lock when the process dies, however it dies, so there is no heartbeat to wait out.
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

    def size(self) -> int:
        return int(self.query("PRAGMA page_count")[0][0] * self.query("PRAGMA page_size")[0][0])

    def reclaim(self) -> bool:
        try:
            self._db.execute("VACUUM")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return False
            raise self._failure(error) from error
        patience = time.monotonic() + 3  # no timeout covers the wait for another process's checkpoint
        while (busy := self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]) and time.monotonic() < patience:
            time.sleep(0.1)
        return not busy

    def close(self) -> None:
        self._db.close()
        if self._presence and self._owner:
            self._presence.close()
            (self.folder / "owners" / self._owner).unlink(missing_ok=True)
