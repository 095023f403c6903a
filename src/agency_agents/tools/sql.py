"""`sql.query`: one query on SQLite or PostgreSQL. The database itself refuses any change."""

import datetime
import math
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from agency_agents.definition.agency import Defined, Positive
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.base import Caller, Kind, Signature, need, variable
from agency_agents.values import dumps

_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "data_version"}
"""Those that only describe. Full-text search needs the last."""
_QUOTED = re.compile(r"""'[^']*'?|`[^`]*`?|\[[^\]]*\]?|--.*|/\*(?s:.*?)(?:\*/|\Z)|"((?:[^"]|"")*+)"?""")
"""SQLite's strings, comments and quoted names. The group is what stands in double quotes."""
_ARGUMENTS = closed(
    {
        "query": {"type": "string", "minLength": 1, "description": "one SELECT statement"},
        "parameters": {
            "type": "array",
            "items": {"type": ["string", "number", "boolean", "null"]},
            "description": "the values of $1, $2, …",
        },
    }
) | {"required": ["query"]}
_RESULT = closed({"rows": {"type": "array", "items": {"type": "object"}}, "truncated": {"type": "boolean"}})


class Options(Defined, frozen=True, kw_only=True):
    path: str | None = None
    """An SQLite file."""
    url_env: str | None = None
    """The variable that holds a PostgreSQL URL."""
    max_rows: Positive = 200


class SqlQuery(Kind[Options]):
    options_class = Options

    @property
    def _file(self) -> Path:
        return self.setting.path(self.options.path or "")

    def _address(self) -> dict[str, Any]:
        need("psycopg", "postgres", "sql.query on PostgreSQL")
        import psycopg

        name = str(self.options.url_env)
        try:
            return psycopg.conninfo.conninfo_to_dict(variable(name))
        except psycopg.Error:  # its message quotes the URL
            fix = "write postgresql://USER:PASSWORD@HOST/DATABASE; for SQLite, use `path`"
            raise SetupError("bad-setting", f"{name} is not a PostgreSQL URL", fix) from None

    def secrets(self) -> list[str]:
        url = os.environ.get(self.options.url_env or "", "")
        try:
            return [url, self._address().get("password", "")] if url else []
        except SetupError:
            return [url]

    def check(self) -> None:
        path = self.options.path
        if bool(path) == bool(self.options.url_env):
            fix = "give `path: FILE` for SQLite, or `url_env: VARIABLE` for PostgreSQL"
            raise UsageError("bad-option", "sql.query needs exactly one database", fix)
        if not path:
            self._address()
        elif "{{" not in path and not self._file.is_file():
            raise SetupError("no-database", f"there is no file {self._file}", "correct `path`")

    async def describe(self) -> Signature:
        about = (
            "Query an SQLite database. Its tables are in sqlite_master."
            if self.options.path
            else "Query a PostgreSQL database. Its tables are in information_schema.columns."
        )
        return Signature(about, _ARGUMENTS, _RESULT, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        # The database gives up just before the gate would, which would take it for a lost reply
        # and send the same slow query again.
        query = _Query(arguments, self.options.max_rows, caller.tool.max_bytes)
        seconds = caller.tool.timeout * 0.9
        if self.options.path:
            return await in_thread(lambda: query.on_sqlite(self._file, seconds), query.cancel)
        return await in_thread(lambda: query.on_postgres(self._address(), seconds), query.cancel)


class _Query:
    """Each has a connection to itself, so nothing that it sets outlives it."""

    def __init__(self, arguments: dict[str, Any], max_rows: int, max_bytes: int) -> None:
        self.text, self.values = arguments["query"], arguments.get("parameters") or []
        self.max_rows, self.max_bytes = max_rows, max_bytes
        self._cancelled = threading.Event()
        self._interrupt: Callable[[], None] = lambda: None
        if "\0" in self.text:  # PostgreSQL would run what stands before it
            raise CallError("sql", "the query has a NUL character in it", unsent=True)

    def cancel(self) -> None:
        self._cancelled.set()
        threading.Thread(target=self._interrupt, daemon=True).start()

    def on_sqlite(self, file: Path, seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
                db.execute("PRAGMA query_only = ON")  # temporary tables too
                db.set_authorizer(_authorize)
                db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(self.max_bytes, 10**6), 10**9))
                db.set_progress_handler(lambda: self._cancelled.is_set() or time.monotonic() > deadline, 1000)
                # To SQLite $1 is a name, and its own ? is a position.
                named = {str(n): value for n, value in enumerate(self.values, 1)}
                by_name = re.search(r"\$\d", re.sub("'[^']*'", "", self.text))
                values = named if by_name else self.values
                _check_names(db, self.text, values)
                return self._result(db.execute(self.text, values))
        except (sqlite3.Error, OverflowError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_INTERRUPT":
                raise _too_slow(seconds) from None
            raise CallError("sql", str(error), transient="BUSY" in name, unsent=True) from None

    def on_postgres(self, address: dict[str, Any], seconds: float) -> dict[str, Any]:
        import psycopg

        defaults: dict[str, Any] = {"connect_timeout": 10, "client_encoding": "utf8"}
        try:
            with closing(psycopg.connect(**defaults | address)) as db:  # closing never commits
                if db.info.parameter_status("is_superuser") == "on":
                    cause = "it signs in as a superuser, whose queries can write the server's files"
                    fix = "CREATE ROLE reader LOGIN PASSWORD '…' IN ROLE pg_read_all_data"
                    raise UsageError("superuser", cause, f"use another role: {fix}")
                db.read_only, self._interrupt = True, db.cancel
                db.execute(f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}")
                # A cursor can be declared only for a single query, and its rows stay on the server.
                with psycopg.RawServerCursor(db, "rows") as cursor:
                    return self._result(cursor.execute(self.text, self.values or None))
        except psycopg.errors.QueryCanceled:
            raise _too_slow(seconds) from None
        except psycopg.Error as error:
            said = "; ".join(filter(None, (error.diag.message_primary, error.diag.message_hint)))
            lost = isinstance(error, psycopg.OperationalError)
            raise CallError("sql", said or str(error), transient=lost, unsent=True) from None
        finally:
            self._interrupt = lambda: None

    def _result(self, cursor: Any) -> dict[str, Any]:
        names = [column[0] for column in cursor.description or ()]
        if not names:
            raise CallError("sql", "the statement returns no columns; write a SELECT", unsent=True)
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise CallError("sql", f"two columns are named '{twice}'; use AS", unsent=True)
        rows: list[Any] = []
        room = self.max_bytes - len('{"rows":[],"truncated":false}')
        for values in cursor:
            row = dict(zip(names, map(_plain, values), strict=True))
            room -= len(dumps(row).encode()) + 1
            if len(rows) == self.max_rows or room < 0:
                return {"truncated": True, "rows": rows}
            rows.append(row)
        return {"truncated": False, "rows": rows}


def _check_names(db: sqlite3.Connection, query: str, values: Any) -> None:
    """SQLite reads a misspelt "name" as text, and so gives wrong rows. It never does that with `name`."""

    def backticked(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[1] is None else "`" + quoted[1].replace('""', '"').replace("`", "``") + "`"

    if (strict := _QUOTED.sub(backticked, query)) == query:
        return
    try:
        db.execute(f"EXPLAIN {strict}", values)
    except sqlite3.OperationalError as error:  # any other is left for the query itself to report
        if str(error).startswith("no such column"):
            raise CallError("sql", f"{error}; correct the name, or put text in single quotes", unsent=True) from None


def _authorize(action: int, name: str | None, *_: str | None) -> int:
    """A read-only connection could still open other files, or copy itself with VACUUM INTO."""
    pragma = action == sqlite3.SQLITE_PRAGMA and str(name).lower() not in _PRAGMAS
    return sqlite3.SQLITE_DENY if pragma or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _too_slow(seconds: float) -> CallError:
    return CallError("timeout", f"the query was stopped after {seconds:.3g}s", unsent=True)


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal | float):
        if not math.isfinite(value):
            return str(value)
        return int(value) if isinstance(value, Decimal) and value == int(value) else float(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | dict | None) else str(value)
