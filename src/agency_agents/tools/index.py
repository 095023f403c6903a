"""A folder's full-text index: SQLite FTS5, with Chinese cut into pairs of characters."""

import os
import re
import sqlite3
import threading
import unicodedata
from pathlib import Path

from agency_agents.errors import CallError
from agency_agents.tools import documents
from agency_agents.values import digest

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_TOKEN = re.compile(rf"([{_CJK}]+)|[^\W_{_CJK}]+")
_ONE_CHARACTER = re.compile(f"[{_CJK}]")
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
_ADD = "INSERT INTO passages (rowid, title_terms, terms, source, title, text) VALUES (?,?,?,?,?,?)"
_FIND = """SELECT source, title, text, -bm25(passages, 2, 1) AS score FROM passages WHERE passages MATCH ?
    ORDER BY score DESC, source LIMIT ?"""

Listing = dict[str, tuple[str, str]]
"""By a document's name: its path, and a stamp that changes when it does."""


class Index:
    """It can be rebuilt from the folder at any time. Its methods block, and take turns."""

    def __init__(self, folder: Path, passage_bytes: int, kept_in: Path) -> None:
        self.folder, self._passage_bytes = folder, passage_bytes
        self._file = kept_in / f"{digest([os.fsencode(folder), passage_bytes])}.db"
        self._db: sqlite3.Connection | None = None
        self._indexed: Listing = {}
        self._turn = threading.Lock()

    def search(self, query: str, limit: int, cutoff: float) -> list[dict[str, str]]:
        words = list(dict.fromkeys(_terms(query)))
        words = [word for word in words if not _FILLER.fullmatch(word)] or words
        # A lone Chinese character is indexed only as the start of a pair.
        wanted = (f'"{w}"*' if _ONE_CHARACTER.fullmatch(w) else f'"{w}"' for w in words[:_MAX_TERMS])
        with self._turn:
            db = self._current()
            rows = db.execute(_FIND, (" OR ".join(wanted), limit)).fetchall() if words else []
        near_best = (row for row in rows if row[3] >= cutoff * rows[0][3])
        return [{"source": source, "title": title, "text": text} for source, title, text, _ in near_best]

    def _current(self) -> sqlite3.Connection:
        if not (found := documents_in(self.folder)):
            kinds = ", ".join(documents.SUFFIXES)
            raise CallError("no-documents", f"{self.folder} has no documents ({kinds})")
        if self._db is None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._file, timeout=600, check_same_thread=False)
            self._db.executescript(_TABLES)
        if found != self._indexed:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._update(self._db, dict(found))
            self._indexed = found
        return self._db

    def _update(self, db: sqlite3.Connection, found: Listing) -> None:
        """Index the files that are new or changed, and forget those that are gone."""
        for name, stamp, first, last in db.execute("SELECT * FROM files").fetchall():
            if name in found and found[name][1] == stamp:
                del found[name]
            else:
                db.execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", (first, last))
                db.execute("DELETE FROM files WHERE name = ?", (name,))
        (last,) = db.execute("SELECT coalesce(max(last), 0) FROM files").fetchone()
        for name, (path, stamp) in sorted(found.items()):
            stem = Path(name).stem
            parts = documents.passages(documents.read(Path(path)), stem, self._passage_bytes)
            rows = [
                (id, " ".join(_terms(f"{stem} {title}")), " ".join(_terms(text)), name, title, text)
                for id, (title, text) in enumerate(parts, last + 1)
            ]
            db.executemany(_ADD, rows)
            db.execute("INSERT INTO files VALUES (?,?,?,?)", (name, stamp, last + 1, last + len(rows)))
            last += len(rows)

    def close(self) -> None:
        if self._db and self._turn.acquire(blocking=False):  # else a search was abandoned mid-way
            self._db.close()


def documents_in(folder: Path) -> Listing:
    found, pending = {}, [("", str(folder))]
    for prefix, directory in pending:
        with os.scandir(directory) as entries:
            for entry in entries:
                # Under a locale that is not UTF-8, a Chinese name arrives undecoded.
                name = prefix + os.fsencode(entry.name).decode(errors="replace")
                if entry.name.startswith((".", "~$")) or (entry.is_symlink() and _leaves(entry.path, folder)):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append((f"{name}/", entry.path))
                elif name.lower().endswith(documents.SUFFIXES) and entry.is_file():
                    stat = entry.stat()
                    found[name] = (entry.path, f"{stat.st_mtime_ns} {stat.st_size}")
    return found


def _leaves(link: str, folder: Path) -> bool:
    """A link may lead out of the folder, to something that the role was never given."""
    return not Path(link).resolve().is_relative_to(folder)


def _terms(text: str) -> list[str]:
    """Words; and for Chinese, every two adjacent characters, since most of its words have two."""
    terms: list[str] = []
    for match in _TOKEN.finditer(unicodedata.normalize("NFKC", text).lower()):
        run = match[1]
        terms += [run[i : i + 2] for i in range(len(run) - 1)] if run and run[1:] else [match[0]]
    return terms
