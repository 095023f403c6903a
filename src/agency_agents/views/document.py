"""A deliverable as a document: blocks of Markdown, and citations that code renders from the journal."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from agency_agents.core.evidence import Shelf, mark_of, own_words
from agency_agents.core.sources import Source
from agency_agents.core.state import RunState
from agency_agents.definition import schemas
from agency_agents.definition.deliverables import output_schema
from agency_agents.values import Schema, as_text, leaves
from agency_agents.views.languages import RATINGS, language_of
from agency_agents.views.markup import CITATION, citation, defused, literal, uncited

_TITLES = ("title", "heading", "headline", "标题")
_BODIES = (
    "text", "body", "content", "paragraph", "paragraphs", "claim", "lead", "intro", "summary", "sections", "table",
    "正文", "内容", "段落", "章节",
)  # fmt: skip
_CELL = 60
_TWIN_NOTICE = "> Made by twins: the content is invented, and only its form is real."


class Document:
    """Its blocks hold a model's words as written. Show them only through `markdown` or views.page."""

    def __init__(
        self, value: Any, schema: Schema, sources: Iterable[Source], twin: bool = False, work: Any = None
    ) -> None:
        """Where a quote in the `work` behind it has a `source` and a `credibility`, its note shows that."""
        self._shelf, self._facts = Shelf(sources), defaultdict[str, list[dict[str, str]]](list)
        for fact in _rated(work):
            self._facts[fact["source"]].append(fact)
        self.notes: dict[tuple[Source, str], int] = {}
        """The number of each cited source and quote."""
        self.blocks = [_TWIN_NOTICE] * twin + self._blocks(value, schema, 1)
        self.title = next((CITATION.sub("", b[2:]) for b in self.blocks if b.startswith("# ")), "").partition("\n")[0]
        self.language = language_of(leaf for _, leaf in leaves(own_words(value, schema)) if isinstance(leaf, str))

    def markdown(self) -> str:
        blocks = [CITATION.sub(r"[\1]", defused(block)) for block in self.blocks]
        if self.notes:
            notes = (f"{n}. {self._note(source, quote)}" for (source, quote), n in self.notes.items())
            blocks += [f"# {self.language.sources}", "\n".join(notes)]
        return "\n\n".join(blocks) + "\n"

    def remarks(self, source: Source, quote: str) -> list[str]:
        """What follows a quote: the day on which an undated source was read, and a rating if it has one."""
        read = [f"{self.language.retrieved} {day(source.at)}"] if source.at and not source.date else []
        rating = self.credibility(source, quote)
        return [*read, *([self.language.rated(rating)] if rating else [])]

    def credibility(self, source: Source, quote: str) -> str | None:
        rated = (
            fact for fact in self._facts.get(source.address, ()) if quote in fact["quote"] or fact["quote"] in quote
        )
        return next((fact["credibility"] for fact in rated), None)

    def _note(self, source: Source, quote: str) -> str:
        address = f"<{source.address}>" if is_link(source) else literal(source.address)
        note = ", ".join([address, *map(literal, about(source))]) + (f": “{literal(quote)}”" if quote else "")
        return f"{note} ({', '.join(remarks)})" if (remarks := self.remarks(source, quote)) else note

    def _blocks(self, value: Any, schema: Schema, level: int) -> list[str]:
        if isinstance(value, dict):
            fields = schemas.properties_of(schema)
            if not _is_grid(value):
                return self._object(value, fields, level)
            return self._table(value["columns"], value["rows"], schemas.items_of(fields.get("rows", {})))
        if not isinstance(value, list):
            return [] if value is None else [_text(value)]
        items, rows = schemas.items_of(schema), [row for row in value if row is not None]
        if rows and (columns := _columns(rows, schemas.properties_of(items))):
            return self._table(list(map(_label, columns)), rows, items)
        if all(_is_short(row, 200) for row in rows):
            return ["\n".join(f"- {_text(row)}" for row in rows)] if rows else []
        return [block for row in rows for block in self._blocks(row, items, level)]

    def _table(self, columns: list[Any], rows: list[dict[str, Any]], shape: Schema) -> list[str]:
        fields, lines = schemas.properties_of(shape), [list(map(_text, columns))]
        for row in rows:
            own = _own(row, fields)
            cells = [_text(cell) for cell in (own["cells"] if _has_cells(own) else own.values())] or [""]
            lines.append([*cells[:-1], f"{cells[-1]} {self._cite(row, fields)}"])
        width = max(map(len, lines))  # a viewer drops the cells that have no heading
        lines.insert(1, ["---"] * width)
        padded = (
            [" ".join(c.replace("|", "\\|").split()) for c in line] + [""] * (width - len(line)) for line in lines
        )
        return ["\n".join(f"| {' | '.join(line)} |" for line in padded)] if rows else []

    def _object(self, value: dict[str, Any], fields: dict[str, Schema], level: int) -> list[str]:
        marks = self._cite(value, fields)
        shown = {k: v for k, v in (_own(value, fields) if marks else value).items() if v not in (None, "", [])}
        if marks and not shown:  # a bare quote is its own text
            shown = {"text": " ".join(str(v) for k, v in value.items() if mark_of(fields[k]) == "quote")}
        blocks = []
        if title := next((key for key in _TITLES if isinstance(shown.get(key), str)), None):
            blocks.append(_heading(shown.pop(title), level))
            level += 1
        prose = [key for key, part in shown.items() if isinstance(part, str)]
        cited = max(prose, key=lambda key: (key in _BODIES, len(shown[key])), default=None)
        in_section = False
        for key, part in shown.items():
            own = self._field(key, part, fields.get(key, {}), level)
            if in_section and own and not own[0].startswith("#"):  # or it would read as part of that section
                own = self._section(key, part, fields.get(key, {}), level)
            in_section = in_section or (not isinstance(part, str) and any(block.startswith("#") for block in own))
            if marks and key == cited:
                own[-1:] = [own[-1], marks] if re.search("```|~~~", own[-1]) else [f"{own[-1]} {marks}"]
            elif blocks and own and _is_fact(blocks[-1], 80) and _is_fact(own[0], 40):
                own[0] = f"{blocks.pop()} · {own[0]}"
            blocks += own
        return [*blocks, marks] if marks and cited is None else blocks

    def _section(self, key: str, value: Any, schema: Schema, level: int) -> list[str]:
        return [_heading(_label(key), level), *self._blocks(value, schema, level + 1)]

    def _field(self, key: str, value: Any, schema: Schema, level: int) -> list[str]:
        if key in _BODIES or (isinstance(value, dict) and any(title in value for title in _TITLES)):
            return self._blocks(value, schema, level)
        if isinstance(value, list) and all(_is_short(part, 30) for part in value):
            value = ", ".join(as_text(part) for part in value if part is not None)
        if isinstance(value, dict | list):
            return self._section(key, value, schema, level)
        gap = "\n\n" if _text(value).startswith(("```", "~~~")) else " "
        return [f"**{_label(key)}:**{gap}{_text(value)}"]

    def _cite(self, value: dict[str, Any], fields: dict[str, Schema]) -> str:
        given: dict[str | None, list[str]] = {"quote": [], "source": [], None: []}
        for key, part in value.items():
            given[mark_of(fields.get(key, {}))] += [str(leaf) for _, leaf in leaves(part) if leaf]
        named = [source for name in dict.fromkeys(given["source"]) for source in self._shelf.named(name)]
        found = [pair for quote in given["quote"] if (pair := self._shelf.find(quote, named))]
        quoted = {source.address for source, _ in found}
        found += [(s, "") for s in {s.address: s for s in named if s.address not in quoted}.values()]
        return "".join(citation(self.notes.setdefault(pair, len(self.notes) + 1)) for pair in dict.fromkeys(found))


def deliverable(state: RunState) -> Document:
    """The output of a run that has succeeded."""
    artifacts = [progress.versions[-1] for progress in state.steps.values() if progress.versions]
    ids = dict.fromkeys(id for artifact in artifacts for id in artifact.sources)
    output = state.move.output.value if state.move.output else None
    sources, work = (state.sources[id] for id in ids), [a.value for a in artifacts if a.sources]
    return Document(output, output_schema(state.agency), sources, state.start.twin is not None, work)


def document(state: RunState) -> str:
    return deliverable(state).markdown()


def citations(state: RunState) -> list[dict[str, Any]]:
    """The notes of the deliverable, as data."""
    made = deliverable(state)
    return [
        {"number": n, "source": s.address, "title": s.title, "date": s.date or None, "retrieved": day(s.at)}
        | {"quote": quote or None, "credibility": made.credibility(s, quote)}
        for (s, quote), n in made.notes.items()
    ]


def about(source: Source) -> list[str]:
    return [part for part in (source.title, source.date) if part and part != source.address]


def day(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}"


def is_link(source: Source) -> bool:
    return bool(re.fullmatch(r"https?://[^\s<>\x00-\x1f]+", source.address))


def _rated(value: Any) -> Iterator[dict[str, str]]:
    if isinstance(value, dict):
        if value.get("credibility") in RATINGS and all(isinstance(value.get(key), str) for key in ("quote", "source")):
            yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _rated(part)


def _text(value: Any) -> str:
    return "" if value is None else uncited(as_text(value)).strip()


def _own(value: dict[str, Any], fields: dict[str, Schema]) -> dict[str, Any]:
    return {key: part for key, part in value.items() if not mark_of(fields.get(key, {}))}


def _heading(text: str, level: int) -> str:
    return f"{'#' * min(level, 6)} {' '.join(_text(text).split())}"


def _label(key: str) -> str:
    return _text(key[:1].upper() + key[1:].replace("_", " "))


def _is_short(value: Any, length: int) -> bool:
    return not isinstance(value, dict | list) and len(str(value)) <= length and "\n" not in str(value)


def _is_fact(block: str, length: int) -> bool:
    """A short labelled field, which can share a line with its neighbours."""
    return block.startswith("**") and _is_short(block, length)


def _has_cells(row: Any) -> bool:
    return isinstance(row, dict) and isinstance(row.get("cells"), list)


def _is_grid(value: dict[str, Any]) -> bool:
    """A table that names its own columns: `{columns: […], rows: [{cells: […]}]}`."""
    is_shaped = value.keys() == {"columns", "rows"} and all(isinstance(part, list) for part in value.values())
    return is_shaped and all(map(_has_cells, value["rows"]))


def _columns(rows: list[Any], fields: dict[str, Schema]) -> list[str]:
    """Those of short rows that are all alike. A heading with its text is a section, however short."""
    if not all(isinstance(row, dict) and [*row] == [*rows[0]] for row in rows):
        return []
    columns = _own(rows[0], fields).keys()
    is_section = columns & _TITLES and columns & _BODIES
    fits = len(columns) > 1 and all(_is_short(row[key], _CELL) for row in rows for key in columns)
    return list(columns) if fits and not is_section else []
