"""The store in PostgreSQL. What SQLite's one writer and file locks give for free is rebuilt here.

- Every transaction takes one advisory lock: shared, or exclusive if it must be alone.
- An owner is alive while a connection of its own holds an advisory lock on its name.
- The server ends a transaction whose client has frozen, so that it holds nobody up.
- Each transaction writes a receipt, which tells whether a commit that got no reply happened.
"""

import hashlib
import logging
import os
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agency_agents.errors import AgencyError, StoreError, UsageError
from agency_agents.store.database import Database, Undone, make_private
from agency_agents.store.formats import TABLES
from agency_agents.values import digest

T = TypeVar("T")
PATIENCE_SECONDS = 60
"""How long a server that has gone away is waited for."""
_ROWS_AT_ONCE = 200
_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA", "WITHOUT ROWID": ""}
# With these, each side notices within about ten seconds that the other's machine has gone.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5, "keepalives_idle": 4, "keepalives_interval": 2, "keepalives_count": 3,
    "tcp_user_timeout": 10_000, "fallback_application_name": "agency",
}  # fmt: skip
_SESSION = """
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '10s'; SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = '3s';
    SET lock_timeout = '60s'; SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_OWN_TABLES = """
    CREATE TABLE IF NOT EXISTS store_format (format BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS receipts (client TEXT PRIMARY KEY, n BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL)
"""


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"agency {name}".encode()).digest()[:7])


_SHARED = f"SELECT pg_advisory_xact_lock_shared({_key('store')})"
_ALONE = f"SET LOCAL idle_in_transaction_session_timeout = '20s'; SELECT pg_advisory_xact_lock({_key('store')})"


class PostgreSQL(Database):
    shared = True
    absence_seconds = 3

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _DEFAULTS | _parsed(url) | {"client_encoding": "utf8"}
        host, port, name = (self._settings.get(key, "") for key in ("host", "port", "dbname"))
        self.place = f"postgresql://{host}{f':{port}' if port else ''}/{name}"
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.folder = cache / "agency-agents" / "stores" / digest(self.place)
        self._client, self._receipts = secrets.token_hex(8), count(1)
        self._owner: str | None = None
        self._presence: psycopg.Connection | None = None
        self._inside = self._wrote = False
        self._down_since: float | None = None
        try:
            make_private(self.folder)
            self._cursor = self._connect().cursor()
        except (psycopg.Error, OSError) as error:
            raise self._failure(error) from None

    def _connect(self, setup: str = _SESSION) -> psycopg.Connection:
        connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **self._settings)
        try:
            connection.execute(setup)
        except BaseException:
            connection.close()
            raise
        return connection

    def _patiently(self, work: Callable[[], T]) -> T:
        """For what is safe to do again on a new connection."""
        while True:
            try:
                done, self._down_since = work(), None
                return done
            except psycopg.Error as error:
                if not _is_cut_off(error):
                    raise self._failure(error) from None
                if self._down_since is None:
                    self._down_since = time.monotonic()
                    said = "warning: the connection to %s was lost; trying again for up to %gs"
                    logging.getLogger(__name__).warning(said, self.place, PATIENCE_SECONDS)
                if time.monotonic() > self._down_since + PATIENCE_SECONDS:
                    self._cursor.connection.close()
                    self._leave()
                    self._owner = None  # what it could not give back is freed with its name
                    raise self._failure(error) from None
                time.sleep(0.1)

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        def execute() -> psycopg.Cursor[Any]:
            if self._cursor.connection.closed and not self._inside:
                self._cursor = self._connect().cursor()
            storable = [v.replace("\0", "\ufffd") if type(v) is str else v for v in values]
            return self._cursor.execute(_numbered(sql), storable or None, prepare=None if values else False)

        if not self._inside:
            return self._patiently(execute)
        try:
            return execute()
        except psycopg.Error as error:
            if _is_cut_off(error) or isinstance(error, psycopg.errors.DeadlockDetected):
                raise Undone(self.place) from None
            raise self._failure(error) from None

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self._execute(sql, values).fetchall()

    def stream(self, sql: str) -> Iterator[Any]:
        self._execute(f"DECLARE rows CURSOR FOR {sql}")
        while rows := self.query(f"FETCH {_ROWS_AT_ONCE} FROM rows"):
            yield from rows
        self._execute("CLOSE rows")

    def change(self, sql: str, *values: Any) -> int:
        return self._execute(sql, values).rowcount

    def change_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        # Not `executemany`: the server's clock for an idle transaction does not run inside a pipeline.
        marks = re.search(r"(?<=VALUES )\([?, ]+\)", sql)
        size = _ROWS_AT_ONCE if marks else 1
        for some in (rows[start : start + size] for start in range(0, len(rows), size)):
            many = sql.replace(marks[0], ", ".join([marks[0]] * len(some))) if marks else sql
            self._execute(many, [value for row in some for value in row])

    @contextmanager
    def transaction(self, alone: bool = True, setup: str = "") -> Iterator[None]:
        n = next(self._receipts)
        receipt = f"INSERT INTO receipts VALUES ('{self._client}', {n}, now()) ON CONFLICT (client) DO UPDATE SET"
        try:
            self._execute(f"BEGIN; {_ALONE if alone else _SHARED}; {setup}; {receipt} n = {n}, at = now()")
            self._inside = self._wrote = True
            yield
            try:
                self._execute("COMMIT")
            except Undone:
                self._inside = False
                # Updating the row waits until the old connection's transaction has ended, one way or the other.
                sql = """INSERT INTO receipts VALUES (?, 0, now())
                    ON CONFLICT (client) DO UPDATE SET at = now() RETURNING n"""
                if self.query(sql, self._client)[0][0] != n:
                    raise
        finally:
            self._inside, connection = False, self._cursor.connection
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                try:
                    connection.rollback()
                except psycopg.Error:
                    connection.close()

    def lock(self, name: str) -> None:
        self._execute("SELECT pg_advisory_xact_lock(?)", [_key(name)])

    @property
    def owner(self) -> str:
        """A server's restart drops the lock, so each use of the name first sees that it is still held."""
        if self._presence and self._owner:
            with suppress(psycopg.Error):
                for _ in range(2):  # the server's last words, then the end of the stream
                    self._presence.pgconn.consume_input()
                return self._owner
        return self._patiently(self._appear)

    def _appear(self) -> str:
        self._leave()
        name = self._owner or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        lock = f"SELECT pg_advisory_lock({_key(f'owner {name}')})"
        self._presence, self._owner = self._connect(f"{_SESSION}; {lock}"), name
        return name

    def _leave(self) -> None:
        if self._presence:
            self._presence.close()
        self._presence = None

    def is_alive(self, owner: str | None) -> bool:
        if owner is None or owner == self._owner:
            return owner is not None
        # Shared, so that two who ask at once do not take each other for the owner.
        sql = """SELECT CASE WHEN pg_try_advisory_lock_shared(?) THEN NOT pg_advisory_unlock_shared(?) ELSE true END"""
        return bool(self.query(sql, key := _key(f"owner {owner}"), key)[0][0])

    def format(self) -> int:
        if self.query("SELECT to_regclass('store_format')")[0][0] is None:
            return 0
        return int(self.query("SELECT COALESCE(MAX(format), 0) FROM store_format")[0][0])

    @contextmanager
    def upgrading(self, format: int) -> Iterator[None]:
        with self.transaction(setup=_OWN_TABLES):
            yield
            self.change("DELETE FROM store_format")
            self.change("INSERT INTO store_format VALUES (?)", format)

    def define(self, statement: str) -> None:
        self.change(re.sub("|".join(_TYPES), lambda found: _TYPES[found[0]], statement))

    def size(self) -> int:
        sql = "SELECT pg_total_relation_size(name) FROM unnest(?::text[]) AS name"
        return sum(size for (size,) in self.query(sql, TABLES))

    def reclaim(self) -> bool:
        self._execute(f"VACUUM {', '.join(TABLES)}")  # not FULL, which would halt every run meanwhile
        return True

    def _failure(self, error: Exception) -> AgencyError:
        said = " ".join(str(error).split())
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):  # one run's fault, and not the store's
            return UsageError("too-large", f"a name is too long for the store: {said}", "shorten it")
        fix = "check AGENCY_STORE and the server, then resume; nothing recorded is lost"
        return StoreError("store", f"cannot use the store in {self.place}: {said}", fix)

    def close(self) -> None:
        with suppress(psycopg.Error):
            if self._wrote:
                sql = "DELETE FROM receipts WHERE client = $1 OR at < now() - interval '30 days'"
                self._cursor.execute(sql, [self._client])
            if self._presence:  # closing returns before the server has let go
                self._presence.execute("SELECT pg_advisory_unlock_all()")
        self._leave()
        self._cursor.connection.close()


def _is_cut_off(error: psycopg.Error) -> bool:
    """libpq's own errors have no code. The others are the server's reasons for ending a connection."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P", "25P03", "25P04"))


@lru_cache(maxsize=512)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _parsed(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and a stray @ or / would put part of the password in the host."""
    with suppress(psycopg.Error, UnicodeError):
        if re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
            return conninfo_to_dict(url)
    fix = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE; in a password, write @ as %40, / as %2F and % as %25"
    raise UsageError("bad-store", "the store's address is not a PostgreSQL URL", fix)
