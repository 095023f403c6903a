"""What a release stored opens, whole, in every later one."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import cli

from agency_agents import Runner, Script


@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("store_format_*.sql")), ids=lambda path: path.stem)
def test_a_run_that_waited_in_an_earlier_format_can_be_finished(tmp_path, dump):
    (tmp_path / "store").mkdir()
    with closing(sqlite3.connect(tmp_path / "store/agency.db")) as db:
        db.executescript(dump.read_text("utf-8"))
    (question,) = cli("inbox", "--json").json

    async def accept():
        async with Runner(model=Script()) as runner:
            return await runner.answer(question["id"], "accept")

    result = asyncio.run(accept())

    assert result.output == {"text": "潮池里有12种螃蟹。", "quote": "潮池里住着12种螃蟹。"}
    assert (result.usage.model_calls, [source.address for source in result.sources]) == (3, ["tides.md"])
