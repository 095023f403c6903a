"""List prices are kept on disk, since the list is slow to import."""

import subprocess
import sys

import pytest

ASK = """
import sys
from agency_agents.models.prices import list_price
print(list_price("gpt-4o-mini", None, "https://h/v1?key=hunter2").input, "genai_prices" in sys.modules)
"""


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "agency-agents" / "prices.json"


def asked():
    """In a new process: the price, and whether that took the list."""
    return subprocess.run([sys.executable, "-c", ASK], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(("old", "new"), [("9999-12-31", "2020-01-01"), ('{"1', '{"7')], ids=["price", "list"])
def test_a_second_process_does_without_the_list_until_something_changes(kept, old, new):
    assert (asked(), asked()) == (["0.15", "True"], ["0.15", "False"])
    text = kept.read_text()
    assert "hunter2" not in text and old in text
    kept.write_text(text.replace(old, new, 1).replace("0.15", "9"))
    assert asked() == ["0.15", "True"]


def test_a_file_that_is_broken_or_cannot_be_written_changes_nothing(kept):
    kept.parent.write_text("in the way")
    assert asked() == ["0.15", "True"]
    kept.parent.unlink(), kept.parent.mkdir(), kept.write_text('{"20')
    assert asked() == ["0.15", "True"]
