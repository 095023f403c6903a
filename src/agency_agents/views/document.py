"""A deliverable as a Markdown document. Citations are rendered by code, from the journal."""

import re
from typing import Any

from agency_agents.core.evidence import find_quote, mark_of
from agency_agents.core.sources import Source
from agency_agents.core.state import RunState
from agency_agents.definition import schemas
from agency_agents.definition.check_paths import output_schema
from agency_agents.values import Schema, as_text, leaves

_TITLES = ("title", "heading", "headline", "标题")
_BODIES = (
    "text", "body", "content", "paragraph", "paragraphs", "claim", "lead", "intro", "summary", "sections",
    "正文", "内容", "段落", "章节",
)  # fmt: skip
_CELL = 60


def document(state: RunState) -> str:
    """The output of a run that has succeeded."""
    ids = (id for progress in state.steps.values() for id in progress.versions[-1].sources)
    page = _Page([state.sources[id] for id in dict.fromkeys(ids)])
    output = state.move.output.value if state.move.output else None
    return page.render(output, output_schema(state.agency))


class _Page:
    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self._notes: dict[tuple[Source, str], int] = {}

    def render(self, value: Any, schema: Schema) -> str:
        blocks = self._blocks(value, schema, 1)
        if self._notes:
            notes = (f"{n}. {_note(source, quote)}" for (source, quote), n in self._notes.items())
            blocks += ["# Sources", "\n".join(notes)]
        return "\n\n".join(blocks) + "\n"

    def _blocks(self, value: Any, schema: Schema, level: int) -> list[str]:
        if isinstance(value, dict):
            return self._object(value, schemas.properties_of(schema), level)
        if not isinstance(value, list):
            return [] if value is None else [_text(value)]
        items, rows = schemas.items_of(schema), [row for row in value if row is not None]
        if rows and _is_table(rows) and not schemas.cites(items):
            lines = [map(_label, rows[0]), ["---"] * len(rows[0]), *(map(_text, r.values()) for r in rows)]
            return ["\n".join("| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines)]
        if all(_is_short(row, 200) for row in rows):
            return ["\n".join(f"- {_text(row)}" for row in rows)] if rows else []
        return [block for row in rows for block in self._blocks(row, items, level)]

    def _object(self, value: dict[str, Any], fields: dict[str, Schema], level: int) -> list[str]:
        marks = self._cite(value, fields)
        shown = {
            k: v for k, v in value.items() if v not in (None, "", []) and not (marks and mark_of(fields.get(k, {})))
        }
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
                own[-1] += f" {marks}"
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
        return [f"**{_label(key)}:** {_text(value)}"]

    def _cite(self, value: dict[str, Any], fields: dict[str, Schema]) -> str:
        given: dict[str | None, list[str]] = {"quote": [], "source": [], None: []}
        for key, part in value.items():
            given[mark_of(fields.get(key, {}))] += [str(leaf) for _, leaf in leaves(part) if leaf]
        named = [s for s in self._sources if s.address in given["source"] or s.id in given["source"]]
        found = [pair for quote in given["quote"] if (pair := find_quote(quote, named or self._sources))]
        quoted = {source.address for source, _ in found}
        found += [(s, "") for s in {s.address: s for s in named if s.address not in quoted}.values()]
        return "".join(f"[{self._notes.setdefault(pair, len(self._notes) + 1)}]" for pair in found)


def _note(source: Source, quote: str) -> str:
    is_link = re.fullmatch(r"https?://[^\s<>]+", source.address)
    about = [f"<{source.address}>" if is_link else _text(source.address), *map(_text, (source.title, source.date))]
    said = f": “{' '.join(_text(quote).split())}”" if quote else ""
    return ", ".join(" ".join(part.split()) for part in dict.fromkeys(about) if part) + said


def _text(value: Any) -> str:
    """A viewer must not run a model's HTML, nor fetch its images."""
    text = "" if value is None else as_text(value).strip()
    pieces = re.split(r"(^```[^\n`]*\n.*?\n```$)", text, flags=re.DOTALL | re.MULTILINE)
    return "".join(
        piece if n % 2 else re.sub(r"<(?=[A-Za-z/!?])", "&lt;", piece).replace("![", "!\\[")
        for n, piece in enumerate(pieces)
    )


def _heading(text: str, level: int) -> str:
    return f"{'#' * min(level, 6)} {' '.join(_text(text).split())}"


def _label(key: str) -> str:
    return _text(key[:1].upper() + key[1:].replace("_", " "))


def _is_short(value: Any, length: int) -> bool:
    return not isinstance(value, dict | list) and len(str(value)) <= length and "\n" not in str(value)


def _is_fact(block: str, length: int) -> bool:
    """A short labelled field, which can share a line with its neighbours."""
    return block.startswith("**") and _is_short(block, length)


def _is_table(rows: list[Any]) -> bool:
    """Short rows with the same columns. A heading with its text is a section, however short."""
    if not all(isinstance(row, dict) and len(row) > 1 and [*row] == [*rows[0]] for row in rows):
        return False
    is_section = rows[0].keys() & _TITLES and rows[0].keys() & _BODIES
    return not is_section and all(_is_short(cell, _CELL) for row in rows for cell in row.values())
