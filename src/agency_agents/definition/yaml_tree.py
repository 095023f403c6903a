"""YAML text as a tree of plain values that remember their lines."""

from __future__ import annotations

import re
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agency_agents.definition.agency import Place
from agency_agents.errors import DefinitionError, Problem
from agency_agents.patterns import regex

if TYPE_CHECKING:
    from ruamel.yaml import YAML, nodes

MAX_FILE_BYTES = 1_000_000
MAX_NODES = 200_000
MAX_CHARACTERS = 10_000_000
"""Of all values together, once aliases are expanded."""
MAX_DEPTH = 50


class Node(Struct):
    value: Any
    file: str
    line: int
    children: dict[str, Node] = {}
    """By key, or by index as text."""
    written: str = ""
    """A scalar as it was typed: where text is wanted, 3.10 is not 3.1."""

    @classmethod
    def of(cls, value: Any, file: str, line: int = 0) -> Node:
        """A tree for a value that was not written in YAML."""
        pairs = enumerate(value) if isinstance(value, list | tuple) else ()
        items = value.items() if isinstance(value, dict) else pairs
        children = {str(key): cls.of(part, file, line) for key, part in items}
        return cls(list(value) if isinstance(value, tuple) else value, file, line, children)

    def with_children(self, children: dict[str, Node]) -> Node:
        """A mapping at this place."""
        return Node({key: node.value for key, node in children.items()}, self.file, self.line, children)

    def problem(self, code: str, cause: str, fix: str) -> Problem:
        return Problem(self.file, self.line, code, cause, fix)

    def place(self, unread: tuple[str, ...] = ()) -> Place:
        lines = {"": self.line}
        for key, child in self.children.items():
            lines[key] = child.line
            lines |= {f"{key}.{k}": n.line for k, n in child.children.items() if n.line != child.line}
        return Place(self.file, lines, unread)


def read_text(path: Path, name: str, limit: int = MAX_FILE_BYTES) -> str:
    """A file of the agency, as text."""
    line = 0
    try:
        if path.stat().st_size <= limit:
            return path.read_text("utf-8-sig")
        code, cause = "too-large", f"the file is over the limit of {limit:,} bytes"
        fix = "shorten it; long documents belong in a folder that knowledge.search reads"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        code, cause, fix = "encoding", "the file is not UTF-8", "save it with the UTF-8 encoding"
    except OSError as error:
        code, cause, fix = "unreadable", f"cannot read it: {error.strerror}", f"check {path}"
    raise DefinitionError([Problem(name, line, code, cause, fix)])


def parse(text: str, file: str, first_line: int = 1, problems: list[Problem] | None = None) -> Node:
    """Mistakes that leave the rest readable are added to `problems`, or else raised."""
    from ruamel.yaml import YAML
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import YAMLError

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth, yaml.composer.warn_double_anchors = MAX_DEPTH + 1, False
    walk = _Walk(yaml, file, first_line, problems)
    try:
        return walk.node(root, 0) if (root := yaml.compose(text)) else Node(None, file, first_line)
    except MaxDepthExceededError as error:
        problem = Problem(file, error.problem_mark.line + first_line, "too-deep", _TOO_DEEP, "flatten it")
    except (YAMLError, ValueError, AssertionError) as error:  # ruamel raises all three
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        line = min(line, text.rstrip().count("\n"))
        said = getattr(error, "problem", None) or str(error).partition("\n")[0]
        cause = f"this is not valid YAML: {said}"
        if (opened := getattr(error, "context_mark", None)) and opened.line < line:
            cause += f", in what starts on line {opened.line + first_line}"
        problem = Problem(file, line + first_line, "yaml", cause, _syntax_fix(text, line, first_line))
    raise DefinitionError([problem])


_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_CORE_TAG = "tag:yaml.org,2002:"
_HALF_CHARACTER = regex("[\ud800-\udfff]")


def punctuation_fix(text: str) -> str | None:
    if odd := next((char for char in "：，\u3000\u00a0“”【】｛｝" if char in text), None):
        return f"{odd!r} is not YAML punctuation: use the plain ASCII colon, comma, quote and space"
    return None


def _syntax_fix(text: str, line: int, first_line: int) -> str:
    nearby = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
    if re.search(r"^```", nearby, re.MULTILINE):
        return "remove the ``` lines, which belong to Markdown"
    if "\t" in nearby:
        return "indent with spaces, not tabs"
    if re.search(r'"[^"]*\\', nearby):
        return "put text that has a backslash in it in single quotes"
    usual = "check the indentation and brackets, and quote text with ': ', '[', '{' or '#' in it"
    for n, before in enumerate(text.split("\n")[:line]):  # YAML reads such a key as text, and goes on
        if key := re.match(r"[\w-]+(：|:\u00a0)", before):
            return f"on line {n + first_line}, {punctuation_fix(key[0])}"
    return punctuation_fix(nearby) or usual


class _Walk:
    """Expands aliases as it goes, so it counts nodes: ten lines can stand for a billion."""

    def __init__(self, yaml: YAML, file: str, first_line: int, problems: list[Problem] | None) -> None:
        self.construct, self.file, self.first_line = yaml.constructor, file, first_line
        self.problems = problems
        self.count = self.characters = 0

    def refuse(self, at: nodes.Node, code: str, cause: str, fix: str) -> DefinitionError:
        line = at.start_mark.line + self.first_line
        return DefinitionError([Problem(self.file, line, code, cause, fix)])

    def report(self, at: nodes.Node, code: str, cause: str, fix: str) -> None:
        if self.problems is None:
            raise self.refuse(at, code, cause, fix)
        self.problems += self.refuse(at, code, cause, fix).problems

    def node(self, raw: nodes.Node, depth: int) -> Node:
        self.count += 1
        if self.count > MAX_NODES or self.characters > MAX_CHARACTERS:
            limit = f"{MAX_NODES:,} values or {MAX_CHARACTERS:,} characters"
            cause = f"with its aliases expanded, the file has over {limit}"
            raise self.refuse(raw, "too-large", cause, "use fewer aliases")
        if depth > MAX_DEPTH:
            raise self.refuse(raw, "too-deep", _TOO_DEEP, "flatten it")
        here = Node(None, self.file, raw.start_mark.line + self.first_line)
        if not str(raw.tag).startswith(_CORE_TAG):  # `when: !done` would be an empty condition
            fix = "in an expression, write not instead of !; put any other text in quotes"
            self.report(raw, "yaml", f"YAML reads '{raw.tag}' as a tag", fix)
        if getattr(raw, "id", "") == "mapping":
            return here.with_children(self.mapping(raw, depth))
        if getattr(raw, "id", "") == "sequence":
            here.children = {str(i): self.node(part, depth + 1) for i, part in enumerate(raw.value)}
            here.value = [child.value for child in here.children.values()]
        else:
            here.written, here.value = self.text(raw), self.scalar(raw)
        return here

    def text(self, raw: nodes.Node) -> str:
        self.characters += len(raw.value)
        if _HALF_CHARACTER.search(raw.value):
            cause = "an escape here is half of a character"
            raise self.refuse(raw, "yaml", cause, "write the character itself")
        return str(raw.value)

    def scalar(self, raw: nodes.Node) -> Any:
        """Dates stay text. So do codes such as 02134, and numbers that JSON cannot carry."""
        if str(raw.tag).endswith((":int", ":float", ":bool", ":null")) and not re.fullmatch(r"0\d+", raw.value):
            with suppress(ValueError, LookupError):
                value = self.construct.construct_object(raw)
                if value is None or abs(value) < (2**63 if isinstance(value, int) else inf):
                    return value
        return raw.value

    def mapping(self, raw: nodes.Node, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in raw.value:
            if key.id != "scalar":
                cause = "a value that starts with {{ is read as a mapping"
                raise self.refuse(key, "yaml", cause, 'put it in quotes: "{{ … }}"')
            if self.text(key) in own:
                cause = f"'{key.value}' is already set on line {own[key.value].line}"
                self.report(key, "duplicate-key", cause, "remove or rename one of them")
                continue
            child = self.node(value, depth + 1)
            child.line = key.start_mark.line + self.first_line
            if str(key.tag).endswith(":merge") and child.children:
                for base in child.children.values() if isinstance(child.value, list) else [child]:
                    merged = base.children | merged
            else:
                own[key.value] = child
        return merged | own
