"""Roles and steps, written in Python. They take the keys of the files, and remember their line."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypedDict, Unpack

from agency_agents.definition.schemas import EVIDENCE

if TYPE_CHECKING:
    from agency_agents.api.agency import Agency

Function = Callable[..., Any]
Keys = Mapping[str, Any]
Paths = str | Sequence[str]
Checks = Function | Keys | Sequence[Function | Keys]


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of_caller(cls) -> Self:
        """The nearest one outside this package."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith((f"{__package__}.", "typing")):
            frame = frame.f_back
        return cls(frame.f_code.co_filename, frame.f_lineno)


class _Evidence(NamedTuple):
    kind: str

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Function) -> Any:
        return handler(core_schema) | {EVIDENCE: self.kind}


Quote = Annotated[str, _Evidence("quote")]
"""Text that must occur in what a tool really returned."""
Source = Annotated[str, _Evidence("source")]
"""The id of such a text."""


class RoleKeys(TypedDict, total=False):
    output: type | Keys
    """A pydantic model, or fields and their types."""
    output_schema: type | Keys
    name: str
    description: str
    model: str
    temperature: float
    autonomy: Literal["L0", "L1", "L2", "L3"]
    tools: Sequence[Function | str]
    may_request: Sequence[Function | str | Keys]
    delegates: "Sequence[Role | Function | str]"
    routing: Literal["one-stage", "two-stage"]
    never: Sequence[str]
    checks: Checks
    limits: Keys
    expected_tokens: int


class Role:
    """A job description: `Role("writer", "Write the post.", tools=[search], output=Post)`."""

    def __init__(self, id: str, instructions: str, **keys: Unpack[RoleKeys]) -> None:
        self.id, self.instructions, self.keys = id, instructions, keys
        self.line = Line.of_caller()
        self.file: Path | None = None

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """A role's Markdown file. Its stem is the id."""
        role = cls(Path(file).stem, "")
        role.file = Path(file).expanduser().absolute()
        return role

    def __repr__(self) -> str:
        return f"Role({self.id!r})"


class StepKeys(TypedDict, total=False):
    role: Role | str
    tool: Function | str
    agency: "Agency[Any] | str"
    ask: str
    panel: Keys
    value: Any
    goal: str
    acceptance: Paths
    with_: Keys
    output: Any
    reads: Paths
    may_read: Paths
    after: Paths
    each: str
    parts: Keys
    when: str
    repeat: Keys
    checks: Checks
    review: "Deciders"
    approval: "Deciders"
    verify: Keys
    undo: Keys
    on_failure: Literal["ask", "skip", "fail"]
    deadline: str | float | Keys
    plan: Keys
    ttl: str | float
    remember: str


Decider = Role | Function | str | Keys
Deciders = Decider | Sequence[Decider]


class Step:
    """A node of the flow: `Step(writer, reads=["brief"], review=editor)`.

    `by` is who does it: a Role, a function or another Agency.
    """

    def __init__(self, by: "Role | Function | Agency[Any] | None" = None, /, **keys: Unpack[StepKeys]) -> None:
        self.by, self.keys = by, keys
        self.line = Line.of_caller()
