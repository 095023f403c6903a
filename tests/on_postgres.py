"""Gives any test a store in PostgreSQL: `pytest -p on_postgres tests/runtime`."""

import pytest
from store_servers import postgres


@pytest.fixture(scope="session")
def every_tests_server():
    with postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def store_in_postgres(isolated, every_tests_server, request, monkeypatch, tmp_path):
    if request.node.get_closest_marker("sqlite"):
        pytest.skip("it is about the SQLite file")
    monkeypatch.setenv("AGENCY_STORE", every_tests_server.new_store())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
