"""`knowledge.search`: keyword search over a folder, in English and Chinese."""

import re
import sqlite3
import threading
import unicodedata
from contextlib import closing
from pathlib import Path
from typing import Any

from agency_agents.core.contracts import closed
from agency_agents.definition.agency import Defined, Positive
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools import documents
from agency_agents.tools.base import Caller, Kind, Signature
from agency_agents.values import digest

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_TOKEN = re.compile(rf"([{_CJK}]+)|[^\W_{_CJK}]+")
_FILLER = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|in|is|it|of|on|or|that|the|to|was|were|"
    "what|when|where|which|who|why|with|什么|哪些|怎么|如何|多少"
)
_MAX_TERMS = 200
_TABLES = """
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT, first INT, last INT);
    CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(
        title_terms, terms, source UNINDEXED, title UNINDEXED, text UNINDEXED,
        tokenize='porter unicode61');
"""
_TEXT = {"type": "string"}


class Options(Defined, frozen=True, kw_only=True):
    path: str = "knowledge"
    limit: Positive = 10
    passage_bytes: Positive = 2000


class KnowledgeSearch(Kind[Options]):
    options_class = Options
    _indexing = threading.Lock()

    @property
    def _folder(self) -> Path:
        return (self.setting.folder / Path(self.options.path).expanduser()).resolve()

    def check(self) -> None:
        if "{{" not in self.options.path and not self._folder.is_dir():
            raise UsageError(
                "unknown-folder",
                f"there is no folder {self._folder}",
                "create it, or correct `path`",
            )

    async def describe(self) -> Signature:
        hit = closed({"source": _TEXT, "title": _TEXT, "text": _TEXT})
        query = {"type": "string", "minLength": 1, "description": "a few keywords"}
        return Signature(
            "Search the knowledge base.",
            closed({"query": query}),
            {"type": "array", "items": hit},
            "read",
        )

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        return await in_thread(lambda: self._search(arguments["query"]))

    def _search(self, query: str) -> list[dict[str, str]]:
        terms = list(dict.fromkeys(_terms(query)))
        terms = [term for term in terms if not _FILLER.fullmatch(term)] or terms
        # A lone Chinese character is indexed only as the start of a pair.
        match = " OR ".join(
            f'"{t}"' + "*" * bool(re.fullmatch(f"[{_CJK}]", t)) for t in terms[:_MAX_TERMS]
        )
        index = (
            self.setting.store
            / "indexes"
            / f"{digest([str(self._folder), self.options.passage_bytes])}.db"
        )
        index.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(index, timeout=600)) as db:
            with self._indexing:
                self._refresh(db)
            sql = """SELECT source, title, text FROM passages WHERE passages MATCH ?
                ORDER BY bm25(passages, 2, 1), source LIMIT ?"""
            rows = db.execute(sql, (match, self.options.limit)).fetchall() if match else []
        return [{"source": source, "title": title, "text": text} for source, title, text in rows]

    def _refresh(self, db: sqlite3.Connection) -> None:
        """Index the files that are new or changed, and forget those that are gone."""
        db.executescript(_TABLES)
        found = self._stamps()
        if found == dict(db.execute("SELECT name, stamp FROM files")):
            return
        with db:
            db.execute("BEGIN IMMEDIATE")
            for name, stamp, first, last in db.execute("SELECT * FROM files").fetchall():
                if found.get(name) == stamp:
                    del found[name]
                else:
                    db.execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", (first, last))
                    db.execute("DELETE FROM files WHERE name = ?", (name,))
            (last,) = db.execute("SELECT coalesce(max(last), 0) FROM files").fetchone()
            for name, stamp in found.items():
                path = self._folder / name
                parts = documents.passages(
                    documents.read(path), path.stem, self.options.passage_bytes
                )
                rows = [
                    (
                        id,
                        " ".join(_terms(f"{path.stem} {title}")),
                        " ".join(_terms(text)),
                        name,
                        title,
                        text,
                    )
                    for id, (title, text) in enumerate(parts, last + 1)
                ]
                db.executemany(
                    "INSERT INTO passages (rowid, title_terms, terms, source, title, text)"
                    " VALUES (?, ?, ?, ?, ?, ?)",
                    rows,
                )
                db.execute(
                    "INSERT INTO files VALUES (?, ?, ?, ?)",
                    (name, stamp, last + 1, last + len(rows)),
                )
                last += len(rows)

    def _stamps(self) -> dict[str, str]:
        folder, stamps = self._folder, {}
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            hidden = any(part.startswith((".", "~$")) for part in name.split("/"))
            # A link may lead out of the folder, to something that the role was never given.
            inside = not path.is_symlink() or path.resolve().is_relative_to(folder)
            if (
                path.suffix.lower() in documents.SUFFIXES
                and not hidden
                and inside
                and path.is_file()
            ):
                stat = path.stat()
                stamps[name] = f"{stat.st_mtime_ns} {stat.st_size}"
        if not stamps:
            raise CallError(
                "no-documents", f"{folder} has no documents ({', '.join(documents.SUFFIXES)})"
            )
        return stamps


def _terms(text: str) -> list[str]:
    """Words; and for Chinese, every two adjacent characters, since most of its words have two."""
    terms: list[str] = []
    for match in _TOKEN.finditer(unicodedata.normalize("NFKC", text).lower()):
        run = match[1]
        terms += [run[i : i + 2] for i in range(len(run) - 1)] if run and run[1:] else [match[0]]
    return terms
