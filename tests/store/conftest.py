import os

import pytest
import store_servers

collect_ignore_glob = ["*"] if os.name == "nt" else []  # these send POSIX signals


@pytest.fixture(scope="session")
def postgres():
    with store_servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with store_servers.temporal() as server:
        yield server


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def url(isolated, postgres, monkeypatch):
    """The test's store is in PostgreSQL."""
    monkeypatch.setenv("AGENCY_STORE", made := postgres.new_store())
    return made


@pytest.fixture(params=["sqlite", "postgresql"])
def either_store(request):
    if request.param == "postgresql":
        request.getfixturevalue("url")


@pytest.fixture
def crew():
    with store_servers.Crew() as started:
        started.is_hurried = True
        yield started
