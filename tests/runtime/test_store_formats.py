"""What a release stored opens, whole, in every later one."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import cli

from agency_agents import Runner, Script
from agency_agents.store import listing, memory
from agency_agents.store.sqlite import SQLite
from agency_agents.store.store import Store

pytestmark = pytest.mark.sqlite


def stored(format, folder, change=""):
    folder.mkdir()
    with closing(sqlite3.connect(folder / "agency.db")) as db:
        db.executescript(Path(__file__).with_name(f"store_format_{format}.sql").read_text("utf-8") + change)
    return folder


def accept_the_review():
    """No model replies, so all that went before must come from the journal."""
    (question,) = cli("inbox", "--json").json

    async def accept():
        async with Runner(model=Script()) as runner:
            return await runner.answer(question["id"], "accept")

    return asyncio.run(accept())


def test_a_run_that_waited_in_format_1_can_be_finished(tmp_path):
    stored(1, tmp_path / "store")
    result = accept_the_review()
    assert result.output == {"text": "潮池里有12种螃蟹。", "quote": "潮池里住着12种螃蟹。"}
    assert (result.usage.model_calls, [source.address for source in result.sources]) == (3, ["tides.md"])


def test_a_run_that_waited_in_format_2_with_a_plan_and_memory_can_be_finished(tmp_path):
    stored(2, tmp_path / "store")
    result = accept_the_review()
    assert (result.output, result.usage.model_calls) == ({"text": "潮池里有螃蟹。", "seen": 2}, 3)
    with closing(Store()) as store:
        assert [one.value for one in memory.versions(store.db, "team", "seen", 9)] == [2, 1]


def test_a_store_is_not_upgraded_under_a_process_of_an_older_release(tmp_path):
    with closing(SQLite(stored(1, tmp_path / "store"))) as older:
        with older.transaction():
            older.change("UPDATE runs SET owner = ?", older.owner)
        refused = cli("runs")
        assert refused.returncode == 1 and "can be upgraded" in refused.stderr and older.format() == 1
    assert len(cli("runs", "--json").json) == 1


@pytest.mark.parametrize("damage", ["entries WHERE seq = 1", "entries WHERE seq = 2", "entries", "payloads"])
def test_a_damaged_journal_does_not_close_the_store(tmp_path, damage):
    with closing(Store(stored(1, tmp_path / "store", f"DELETE FROM {damage}"))) as store:
        assert len(listing.runs(store.db)) == 1


def test_an_upgrade_fills_the_indexes_from_the_journals(team, tmp_path):
    """Today's journals go into format 1's tables, beside one that cannot be read."""
    tools = "@tool(approval='none')\ndef send() -> str:\n    return 'sent'"
    agency = team("flow: {sent: {tool: send}, tone: {ask: 'Formal?', deadline: 1h, after: [sent]}}", tools=tools)
    waiting = agency.run(budget={"cost_usd": 7})
    agency.run(twin=True, shadow=True), agency.answer(agency.run(), "abort")
    with closing(Store()) as store:
        before, operations = listing.runs(store.db), store.db.query("SELECT * FROM operations")
    change = """UPDATE entries SET events = 'damaged'; DELETE FROM questions; ATTACH 'store/agency.db' AS new;
        INSERT INTO runs SELECT id, agency, status, started, owner, seq, name FROM new.runs;
        INSERT INTO questions SELECT id, run, asked, question FROM new.questions;
        INSERT INTO entries SELECT * FROM new.entries; INSERT INTO payloads SELECT * FROM new.payloads"""

    with closing(Store(stored(1, tmp_path / "old", change))) as store:
        after = listing.runs(store.db)
        assert len(after) == 4 and [row for row in after if row in before] == before
        assert store.db.query("SELECT * FROM operations") == operations != []
        assert waiting.questions[0] in listing.overdue(store.db, 1e12)
