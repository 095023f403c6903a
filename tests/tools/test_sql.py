import sqlite3
from contextlib import closing

import psycopg
import pytest
import store_servers
from store_servers import IN_URL, PASSWORD
from support import stored_bytes
from tools_support import call, one_step, output, reason

TABLE = """
    CREATE TABLE items (id integer PRIMARY KEY, name text, price numeric(8, 2));
    INSERT INTO items VALUES (1, '台灯', 19.5), (2, 'lock 100%', 80), (3, NULL, NULL);
"""


@pytest.fixture(scope="module")
def server():
    """A server on loopback, as a function from a user's name to a URL."""
    with store_servers.postgres() as running:
        with psycopg.connect(running.url()) as db:
            db.execute(f"CREATE ROLE shop LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO shop")
        with psycopg.connect(running.url("shop")) as db:  # it owns the table, so it could change it
            db.execute(TABLE)
            db.execute("CREATE SEQUENCE ids")
            db.execute("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM items'")
        yield running.url


@pytest.fixture
def postgres(server, monkeypatch):
    monkeypatch.setenv("SHOP_URL", server("shop"))
    return {"use": "sql.query", "url_env": "SHOP_URL"}


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "商店 #1?.db")) as db:
        db.executescript(TABLE + "CREATE VIRTUAL TABLE notes USING fts5(text);")
        db.executescript("INSERT INTO notes VALUES ('a quiet lamp')")
    return {"use": "sql.query", "path": "商店 #1?.db"}


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


def rows(folder, tool, query, *parameters):
    return output(call(folder, tool, query=query, parameters=list(parameters)))["rows"]


def test_rows_come_back_as_json_and_parameters_stay_values(tmp_path, database):
    assert rows(tmp_path, database, "SELECT * FROM items ORDER BY id;") == [
        {"id": 1, "name": "台灯", "price": 19.5},
        {"id": 2, "name": "lock 100%", "price": 80},
        {"id": 3, "name": None, "price": None},
    ]
    query = "SELECT id FROM items WHERE id > $2 AND name LIKE '%' || $1 || '%'"
    assert rows(tmp_path, database, query, "灯", 0) == [{"id": 1}]
    assert rows(tmp_path, database, query, "' OR 1=1 --", 0) == []
    assert not [form for form in (PASSWORD, IN_URL) if form.encode() in stored_bytes()]


def test_the_row_cap_says_when_it_cut(tmp_path, database):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    capped = database | {"max_rows": 3}
    assert output(call(tmp_path, capped, query=endless)) == {"truncated": True, "rows": [{"i": 1}, {"i": 2}, {"i": 3}]}
    assert output(call(tmp_path, capped, query="SELECT * FROM items"))["truncated"] is False
    assert output(call(tmp_path, database | {"max_bytes": 100}, query=endless))["truncated"] is True


def test_a_slow_query_is_stopped(tmp_path, database):
    slow = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    assert call(tmp_path, database | {"timeout": "500ms"}, query=slow).reason_code == "timeout"


def test_mistakes_are_explained(tmp_path, database):
    assert "nme" in reason(call(tmp_path, database, query="SELECT nme FROM items"))
    twice = "SELECT a.id, b.id FROM items a, items b"
    assert "two columns are named 'id'" in reason(call(tmp_path, database, query=twice))


def test_double_quotes_name_a_column_and_are_never_text(tmp_path, database):
    for query in ('SELECT sum("nme") FROM items', """SELECT id /* it's */ FROM items WHERE "nme" <> 'x'"""):
        assert "nme" in reason(call(tmp_path, database, query=query))
    query = """SELECT "a""`b", '"x"' AS t -- "y"\n FROM (SELECT "name" AS "a""`b" FROM "items" WHERE id = $1) s"""
    assert rows(tmp_path, database, query, 1) == [{'a"`b': "台灯", "t": '"x"'}]


CHANGES = [
    "DELETE FROM items",
    "DELETE FROM items RETURNING id",
    "DROP TABLE items",
    "CREATE TEMP TABLE copy AS SELECT * FROM items",
    "SELECT 1; DELETE FROM items",
    "SELECT 1; COMMIT; DELETE FROM items; COMMIT",
    "SELECT 1\0; DELETE FROM items",
]


def test_sqlite_refuses_every_change(tmp_path, sqlite):
    before = (tmp_path / sqlite["path"]).read_bytes()
    for query in [
        *CHANGES,
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "SELECT load_extension('none')",
        "SELECT zeroblob(900000000)",
    ]:
        assert call(tmp_path, sqlite, query=query).reason_code == "sql", query
    assert (tmp_path / sqlite["path"]).read_bytes() == before
    assert not (tmp_path / "other.db").exists()


def test_sqlite_takes_its_own_placeholders_too(tmp_path, sqlite):
    assert rows(tmp_path, sqlite, "SELECT id FROM items WHERE name IN (?, '$5')", "台灯") == [{"id": 1}]


def test_sqlite_still_describes_and_searches(tmp_path, sqlite):
    assert len(rows(tmp_path, sqlite, "PRAGMA table_info(items)")) == 3
    assert rows(tmp_path, sqlite, "SELECT * FROM notes('lamp')") == [{"text": "a quiet lamp"}]
    assert rows(tmp_path, sqlite, "SELECT value, x'ff' b FROM json_each('[7]')") == [{"value": 7, "b": "ff"}]


def test_postgres_refuses_every_change(tmp_path, postgres):
    for query in [
        *CHANGES,
        "SELECT 1; SET TRANSACTION READ WRITE; DELETE FROM items; COMMIT",
        "SET default_transaction_read_only = off",
        "COMMIT",
        "WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copy FROM items",
        "SELECT * FROM items FOR UPDATE",
        "SELECT wipe()",
        "SELECT nextval('ids')",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "COPY items TO STDOUT",
    ]:
        assert call(tmp_path, postgres, query=query).reason_code == "sql", query
    call(tmp_path, postgres, query="SELECT set_config('transaction_read_only', NULL, true), wipe()")
    call(tmp_path, postgres, query="SELECT lo_create(0)")
    left = "SELECT count(*) AS n, (SELECT count(*) FROM pg_largeobject_metadata) AS o FROM items"
    assert rows(tmp_path, postgres, left) == [{"n": 3, "o": 0}]


def test_postgres_types(tmp_path, postgres):
    query = """SELECT DATE '2026-03-01' a, TIMESTAMP '2026-03-01 08:00' b, 'NaN'::numeric c,
        ARRAY[1.5, 2] d, '{"k": [1]}'::jsonb e, 12345678901234567890123::numeric f, true g"""
    assert list(rows(tmp_path, postgres, query)[0].values()) == [
        *("2026-03-01", "2026-03-01T08:00:00", "NaN", [1.5, 2], {"k": [1]}),
        *(12345678901234567890123, True),
    ]


def test_a_superuser_is_refused(tmp_path, postgres, server, monkeypatch):
    monkeypatch.setenv("SHOP_URL", server("admin"))
    assert "CREATE ROLE reader" in reason(call(tmp_path, postgres, query="SELECT 1"))


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({}, "exactly one database"),
        ({"path": "missing.db"}, "there is no file"),
        ({"url_env": "NOT_SET_ANYWHERE"}, "is not set"),
        ({"url_env": "BROKEN"}, "not a PostgreSQL URL"),
        ({"url_env": f"postgresql://a:{IN_URL}@localhost/x"}, "a value stands where"),
    ],
)
def test_check_reports_without_showing_a_password(tmp_path, monkeypatch, keys, told):
    monkeypatch.setenv("BROKEN", f"mysql://a:{IN_URL}@localhost/x")
    (problem,) = one_step(tmp_path, {"use": "sql.query", **keys}, ["query"]).problems()
    assert told in problem.cause
    assert IN_URL not in str(problem)
    assert not (tmp_path / "missing.db").exists()
