"""Passages, found by keywords and by meaning: SQLite FTS5 with Chinese cut into pairs, and a table of vectors."""

import re
import sqlite3
import time
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from operator import add
from pathlib import Path
from typing import Any

from agency_agents.values import digest

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_CHINESE = re.compile(f"[{_CJK}]+")
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|in|is|it|of|on|or|that|the|to|was|were|"
    "what|when|where|which|who|why|with|什么|哪些|怎么|如何|多少"
)
_MAX_TERMS = 200
_SCORED = 4000
"""Scoring is the slow part of a query, so in a large index only about this many passages are scored."""
_POOL = 50
_RELATED = 0.3
"""The least cosine at which a passage is found with none of the query's words."""
_MEANING = 1.0
"""The weight of the cosine, beside a keyword score of at most 1."""
_LEADERS, _NAMED = 2, 0.3
"""A passage whose title the query or one of this many best passages names gains this share of the best score."""
_SAVE_SECONDS = 1
_FORMAT = 3
_TABLES = """
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, stamp TEXT, first INT, last INT);
    CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(
        title_terms, terms, source UNINDEXED, title UNINDEXED, text UNINDEXED, date UNINDEXED,
        tokenize='porter unicode61');
    CREATE TABLE IF NOT EXISTS vectors (passage INT, model TEXT, vector BLOB, PRIMARY KEY (passage, model));
"""
_ADD = "INSERT INTO passages (rowid, title_terms, terms, source, title, text, date) VALUES (?,?,?,?,?,?,?)"
_HOLDING = "SELECT rowid FROM passages WHERE passages MATCH ? LIMIT ?"
_SCORES = (
    "SELECT rowid, -bm25(passages, 2, 1) AS score FROM passages WHERE passages MATCH ? {} ORDER BY score DESC LIMIT ?"
)

Passage = tuple[str, str, str]
"""Its title, text and date."""
Hit = dict[str, str]


class Index:
    """It can be rebuilt at any time. Its methods block; call them one at a time."""

    def __init__(self, kept_in: Path | None = None, *name: Any) -> None:
        self._file = kept_in and kept_in / f"{digest([_FORMAT, *name])}.db"
        self._matrices: dict[tuple[str, int], tuple[Any, Any]] = {}

    @property
    def exists(self) -> bool:
        return bool(self._file and self._file.exists())

    @cached_property
    def _db(self) -> sqlite3.Connection:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self._file or ":memory:", timeout=600, check_same_thread=False)
        db.executescript(_TABLES)
        return db

    def update(self, stamps: Mapping[str, str], read: Callable[[str], Iterable[Passage]], purge: bool = False) -> None:
        """Read the documents whose stamps are new or changed, and forget those that are gone.

        The words of those stay in the file unless you `purge`, which rewrites it.
        """
        db = self._db
        if (old := dict(db.execute("SELECT name, stamp FROM documents"))) == stamps:
            return
        self._matrices.clear()
        with db:
            db.execute("BEGIN IMMEDIATE")
            for name in old.keys() - stamps.keys():
                self._forget(name)
            if purge and old.keys() - stamps.keys():
                db.execute("INSERT INTO passages (passages) VALUES ('optimize')")
        # Saved as it goes, so that a timeout or one unreadable file does not lose the work on the others.
        unread = sorted((name for name in stamps if stamps[name] != old.get(name)), reverse=True)
        while unread:
            with db:
                db.execute("BEGIN IMMEDIATE")
                until = time.monotonic() + _SAVE_SECONDS
                (last,) = db.execute("SELECT coalesce(max(last), 0) FROM documents").fetchone()
                while unread and time.monotonic() < until:
                    name = unread.pop()
                    # Another process may have read it meanwhile.
                    if not db.execute(
                        "SELECT 1 FROM documents WHERE name=? AND stamp=?", (name, stamps[name])
                    ).fetchone():
                        last = self._put(name, stamps[name], read(name), last)

    def _put(self, name: str, stamp: str, passages: Iterable[Passage], last: int) -> int:
        """A document's passages take the ids after `last`. Returns the new last."""
        stem = Path(name).stem
        rows = [
            (id, _indexed(f"{stem} {title}"), _indexed(text), name, title, text, date)
            for id, (title, text, date) in enumerate(passages, last + 1)
        ]
        self._forget(name)
        self._db.executemany(_ADD, rows)
        self._db.execute("INSERT INTO documents VALUES (?,?,?,?)", (name, stamp, last + 1, last + len(rows)))
        return last + len(rows)

    def _forget(self, name: str) -> None:
        for span in self._db.execute("SELECT first, last FROM documents WHERE name = ?", (name,)).fetchall():
            self._db.execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", span)
            self._db.execute("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", span)
            self._db.execute("DELETE FROM documents WHERE name = ?", (name,))

    def without_vectors(self, model: str, after: int, limit: int) -> list[tuple[int, str, str]]:
        """The id, title and text of each."""
        counts = "SELECT (SELECT total(last - first + 1) FROM documents) - count(*) FROM vectors WHERE model = ?"
        if not (after or self._db.execute(counts, (model,)).fetchone()[0]):
            return []
        sql = """SELECT rowid, title, text FROM passages WHERE rowid > ? AND NOT EXISTS
            (SELECT 1 FROM vectors WHERE passage = passages.rowid AND model = ?) ORDER BY rowid LIMIT ?"""
        return self._db.execute(sql, (after, model, limit)).fetchall()

    def add_vectors(self, model: str, passages: list[tuple[int, str, str]], vectors: Any) -> None:
        self._matrices.clear()
        # Another process may have given the id to another passage meanwhile.
        sql = (
            "INSERT OR REPLACE INTO vectors SELECT rowid, ?, ? FROM passages WHERE rowid = ? AND title = ? AND text = ?"
        )
        with self._db:
            self._db.executemany(sql, ((model, v.tobytes(), *one) for one, v in zip(passages, vectors, strict=True)))

    def search(self, query: str, limit: int, cutoff: float = 0, model: str = "", vector: Any = None) -> list[Hit]:
        """The best first. `cutoff` leaves out those that score less than this share of the best."""
        with self._db:
            self._db.execute("BEGIN")
            scores = self._by_keywords(query, max(limit, _POOL))
            if vector is not None:
                scores = self._with_meaning(scores, model, vector, max(limit, _POOL))
            pool = sorted(scores, key=lambda id: (-scores[id], id))[: max(limit, _POOL)]
            sql = "SELECT source, title, text, date FROM passages WHERE rowid = ?"
            rows = {
                id: self._db.execute(sql, (id,)).fetchone() for id in pool if scores[id] >= cutoff * scores[pool[0]]
            }
        best = (rows[id] for id in _reordered(rows, scores, query)[:limit])
        return [{"source": s, "title": title, "text": text} | ({"date": d} if d else {}) for s, title, text, d in best]

    def _by_keywords(self, query: str, limit: int) -> dict[int, float]:
        words = list(dict.fromkeys(_terms(query)))
        words = [word for word in words if not _FILLER.fullmatch(word)] or words
        # A lone Chinese character is indexed as the start of a pair.
        terms = [f'"{w}"*' if len(w) == 1 and _CHINESE.match(w) else f'"{w}"' for w in words[:_MAX_TERMS]]
        if not terms:
            return {}
        among = self._candidates(terms)
        only = f"AND +rowid IN ({','.join(map(str, among))})" if among else ""
        found = self._db.execute(_SCORES.format(only), (" OR ".join(terms), limit)).fetchall()
        return {id: score / found[0][1] for id, score in found}

    def _candidates(self, terms: list[str]) -> set[int]:
        """Where too many passages match: those with the rarest terms, and those with the most of the others."""

        def holding(match: str) -> set[int]:
            return {id for (id,) in self._db.execute(_HOLDING, (match, _SCORED))}

        def count(match: str, most: int) -> int:
            return int(self._db.execute(f"SELECT count(*) FROM ({_HOLDING})", (match, most)).fetchone()[0])

        if count(" OR ".join(terms), _SCORED) < _SCORED:
            return set()
        counts = {term: n for term in terms if (n := count(term, 5 * _SCORED))}
        terms = sorted(counts, key=counts.__getitem__)
        rare = sum(total <= _SCORED for total in accumulate(counts[term] for term in terms))
        found = holding(" OR ".join(terms[:rare])) if rare else set()
        if common := terms[rare:]:
            found |= holding(f"{common[0]} AND ({' OR '.join(common[1:4])})" if common[1:] else common[0])
            found |= holding(" AND ".join(common)) if common[2:] else set()
        return found or holding(terms[0])

    def _with_meaning(self, scores: dict[int, float], model: str, vector: Any, limit: int) -> dict[int, float]:
        import numpy

        key = (model, self._db.execute("PRAGMA data_version").fetchone()[0])  # another process may have written
        if key not in self._matrices:
            rows = self._db.execute("SELECT passage, vector FROM vectors WHERE model = ?", (model,)).fetchall()
            matrix = numpy.frombuffer(b"".join(data for _, data in rows), "float32").reshape(len(rows), len(vector))
            self._matrices = {key: (numpy.array([id for id, _ in rows], int), matrix)}
        ids, matrix = self._matrices[key]
        cosines = matrix @ vector
        nearest = numpy.argpartition(-cosines, limit)[:limit] if len(ids) > limit else numpy.arange(len(ids))
        places = {*nearest[cosines[nearest] >= _RELATED], *numpy.flatnonzero(numpy.isin(ids, list(scores)))}
        return scores | {int(ids[n]): scores.get(ids[n], 0) + _MEANING * max(float(cosines[n]), 0) for n in places}

    def close(self) -> None:
        if "_db" in vars(self):
            self._db.close()


def _reordered(rows: dict[int, Any], scores: dict[int, float], query: str) -> list[int]:
    """A passage rises if the query names its title, or a leading passage does: that is a question's second step."""

    def phrase(text: str) -> str:
        return f" {' '.join(_terms(text))} "

    leaders = [(rows[id][1], phrase(rows[id][2])) for id in list(rows)[:_LEADERS]]
    asked, best = phrase(query), max(scores.values(), default=0)

    def score(id: int) -> float:
        name = phrase(re.sub(r" \(.*", "", title := rows[id][1]))
        named = name.strip() and (name in asked or any(name in text for other, text in leaders if other != title))
        return scores[id] + (_NAMED * best if named else 0)

    return sorted(rows, key=score, reverse=True)


def _terms(text: str, ending: str = "") -> list[str]:
    """Words; and for Chinese, every two adjacent characters, since most of its words have two."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(map(add, run[0], run[0][1:] + ending)) or run[0]} "

    if not text.isascii():
        text = _CHINESE.sub(pairs, unicodedata.normalize("NFKC", text))
    return _WORD.findall(text.lower())


def _indexed(text: str) -> str:
    """A run of Chinese also gives its last character, so that every character starts a term."""
    return " ".join(_terms(text, ending=" "))
