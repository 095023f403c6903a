import os
import signal
import time

import pytest
from support import Team

# A background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own store, and no key with which to reach a real provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENCY_STORE", str(tmp_path / "store"))
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(("AGENCY_TEMPORAL", "TEMPORAL_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves this process's wall clock on, so that no test races a real one."""

    def move(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return move


@pytest.fixture
def team(tmp_path):
    """Writes an agency: `team(agency_yaml, tools=python, writer=role_markdown, …)`."""
    return lambda agency, **files: Team(tmp_path / "team", agency, **files)
