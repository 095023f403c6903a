"""Project and long-term memory, as a person lists, searches and forgets them."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from agency_agents.definition.agency import LONG_TERM, RECALL, Tool
from agency_agents.definition.load import MAIN
from agency_agents.definition.yaml_tree import parse, read_text
from agency_agents.errors import UsageError, suggest
from agency_agents.store import memory
from agency_agents.store.database import Database
from agency_agents.tools.base import Caller, Setting
from agency_agents.tools.index import Index
from agency_agents.tools.memory import MemorySearch, index_name, update
from agency_agents.tools.searching import SearchOptions
from agency_agents.values import all_text
from agency_agents.views.document import day

Row = dict[str, Any]
_PROJECT = "project"
_ALL_VERSIONS = 2**31 - 1


class Memories:
    """Those of one agency, or of all. With no store there are none."""

    def __init__(self, db: Database | None, agency: str | None, twin: bool) -> None:
        known = memory.agencies(db) if db else []
        if agency:
            known = [scope for scope in known if scope == _scope(agency, twin)]
        else:
            known = [scope for scope in known if scope.endswith(memory.scope("", twin=True)) == twin]
        self._stores = dict.fromkeys(known, db) if db else {}

    def rows(self) -> list[Row]:
        return [
            row
            for agency, db in self._stores.items()
            for row in (*_keys(db, agency), *(_entry(agency, entry) for entry in memory.entries(db, agency)))
        ]

    def whole(self, id: str) -> Row:
        rows = self.rows()
        if not (found := [row for row in rows if row["id"] == id]):
            fix = suggest(id, [row["id"] for row in rows], "ids") if rows else "see `agency memory list`"
            raise UsageError("unknown-memory", f"nothing is remembered as '{id}'", fix)
        if found[1:]:
            cause = f"several agencies remember '{id}': {', '.join(row['agency'] for row in found)}"
            raise UsageError("ambiguous", cause, "name the agency before it")
        if (row := found[0])["kind"] != _PROJECT:
            return row
        versions = memory.versions(self._stores[row["agency"]], row["agency"], id, _ALL_VERSIONS)
        return row | {"versions": [asdict(one) | {"date": day(one.at)} for one in versions]}

    async def search(self, query: str, limit: int) -> list[Row]:
        rows = []
        for agency, db in self._stores.items():
            tool = Tool(name=RECALL, use=RECALL)
            kind = MemorySearch(tool, SearchOptions(limit=limit), Setting(Path(), db.folder))
            try:
                kind.check()
                entries = await kind.recall(query, Caller(tool, "", "", memory=partial(_memory_of, db, agency)))
            finally:
                await kind.close()
            rows += [*(_entry(agency, entry) for entry in entries), *_matching(_keys(db, agency), query, limit)]
        return rows

    def forget(self, rows: list[Row]) -> None:
        for agency, db in self._stores.items():
            if not (ids := [row["id"] for row in rows if row["agency"] == agency]):
                continue
            memory.forget(db, agency, ids)
            with closing(Index(db.folder / "indexes", *index_name(agency))) as index:
                if index.exists:
                    update(memory.entries(db, agency), index)


def _scope(agency: str, twin: bool) -> str:
    """A folder's agency may name itself."""
    name = agency
    if (path := Path(agency, MAIN)).is_file():
        written = parse(read_text(path, MAIN), MAIN).value
        name = (isinstance(written, dict) and written.get("name")) or path.resolve().parent.name
    return memory.scope(str(name), twin)


def _memory_of(db: Database, agency: str) -> tuple[str, list[memory.Entry]]:
    return agency, memory.entries(db, agency)


def _keys(db: Database, agency: str) -> list[Row]:
    newest = (one for key in memory.keys(db, agency) for one in memory.versions(db, agency, key))
    return [
        {"agency": agency, "kind": _PROJECT, "id": one.key, "date": day(one.at), "outside": one.outside}
        | {"value": one.value, "version": one.version, "run": one.run}
        for one in newest
    ]


def _entry(agency: str, entry: memory.Entry) -> Row:
    row = {"agency": agency, "kind": LONG_TERM, "id": entry.id, "date": day(entry.at), "outside": entry.outside}
    return row | {"value": entry.text, "sources": [asdict(origin) for origin in entry.origins]}


def _matching(keys: list[Row], query: str, limit: int) -> list[Row]:
    by_id = {row["id"]: row for row in keys}
    with closing(Index()) as index:
        index.update(dict.fromkeys(by_id, ""), lambda id: [("", all_text(by_id[id]["value"]), "")])
        return [by_id[hit["source"]] for hit in index.search(query, limit)]
