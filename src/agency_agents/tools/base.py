"""What the runtime needs from a kind of tool."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from agency_agents.definition import schemas
from agency_agents.definition.agency import Defined, Effect, Tool
from agency_agents.definition.expressions import paths_in_template, templates_in
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, SetupError, UsageError, suggest
from agency_agents.tools.auth import Auth
from agency_agents.values import Schema, dumps, split_path

Options = TypeVar("Options", bound=Defined)

TEXT, TEXT_OR_NULL = {"type": "string"}, {"type": ["string", "null"]}
TAKES_QUERY = closed({"query": {"type": "string", "minLength": 1, "description": "a few keywords"}})
TAKES_URL = closed({"url": {"type": "string", "minLength": 1, "description": "the full address"}})


@dataclass(frozen=True)
class Signature:
    """What a kind says of a tool. Whatever the author wrote for the tool wins."""

    description: str
    input_schema: Schema
    output_schema: Schema | None = None
    effect: Effect = "write"
    accepts_outside: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setting:
    """Where a tool lives."""

    folder: Path
    """The agency's folder: relative paths start here."""
    store: Path
    """A folder for what can be rebuilt, such as an index."""
    functions: Mapping[str, Any] = field(default_factory=dict)

    def path(self, written: str) -> Path:
        return (self.folder / Path(written).expanduser()).resolve()


@dataclass(frozen=True)
class Caller:
    """What the gate knows of one call."""

    tool: Tool
    """For a server of many tools, this is named `server.tool`."""
    key: str
    """The call's key in its run. Each retry has its own."""
    operation: str
    """An id that is the same for every retry of this call: an idempotency key."""
    has_seen: Callable[[str], bool] | None = None
    """Whether text occurs in the input or a tool result. None when no model chose the arguments."""
    epoch: str = ""
    """The same for calls between which their run has changed nothing. Empty where nothing may be kept."""
    twin: bool = False
    typed: str = ""
    """The run's input, if the user of this machine gave it."""
    memory: Callable[[], tuple[str, list[Any]]] = lambda: ("", [])
    """Whose long-term memory the run has, and its entries."""


class Kind(ABC, Generic[Options]):
    """One configured tool, shared by every run with the same options."""

    options_class: ClassVar[type[Defined]] = Defined
    """The keys that this kind adds to a tool."""
    own_templates: ClassVar[tuple[str, ...]] = ()
    """Options that it fills in from each call's arguments. The rest see `input` and `run`."""

    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        self.tool, self.options, self.setting = tool, options, setting
        self.auth = Auth(tool)

    def check(self) -> None:
        """Raise SetupError for a missing extra or setting, and UsageError for a wrong option."""

    def check_tool(self, tool: Tool) -> None:
        """As `check`, for the keys that any tool takes: `self.tool` is only the first to use it."""

    def is_local(self, arguments: dict[str, Any]) -> bool:
        """Whether this call only reads what is on this machine, so that it needs no twin."""
        return False

    def secrets(self) -> list[str]:
        """Values that must never reach the journal or a prompt."""
        return [self.auth.key]

    @abstractmethod
    async def describe(self) -> Signature | dict[str, Signature]:
        """A server of many tools gives one for each. Options may still hold `{{ input.… }}`."""

    @abstractmethod
    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        """One call with valid arguments, and no retry. Returns JSON or raises CallError."""

    async def close(self) -> None:
        """Release connections and processes."""


def need(module: str, extra: str, needed_by: str) -> None:
    if find_spec(module) is None:
        raise SetupError.missing_extra(extra, needed_by)


def variable(name: str) -> str:
    """The value of an environment variable that the author named."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name):  # it may be the secret itself, so do not show it
        cause = "a value stands where the name of an environment variable belongs"
        raise UsageError("bad-option", cause, "put the value in a variable, and write its name")
    if not os.environ.get(name):
        raise SetupError("missing-setting", f"{name} is not set", f"set {name} in the environment")
    return os.environ[name]


def declared(tool: Tool) -> dict[str, Schema]:
    """The arguments in a tool's input_schema."""
    return schemas.properties_of(schemas.inline(tool.input_schema or {}))


def names_in(value: Any) -> list[str]:
    """The names that the templates in a value start from, each once."""
    paths = (path for template in templates_in(value) for path in paths_in_template(template))
    return list(dict.fromkeys(str(split_path(path)[0]) for path in paths))


def refuse_undeclared(names: list[str], tool: Tool) -> None:
    """For templates that are filled in from a call's arguments."""
    known = declared(tool)
    for name in names:
        if name in known or name in tool.pinned:
            continue
        if name in ("input", "run"):
            fix = f'add pinned: {{NAME: "{{{{ {name}.… }}}}"}} and use {{{{ NAME }}}}; or list it in input_schema'
            raise UsageError("unknown-argument", f"its templates see only arguments, and not '{name}'", fix)
        if known:
            cause = f"it uses '{name}', which is not in its input_schema"
            raise UsageError("unknown-argument", cause, suggest(name, known, "arguments"))


def refuse_shell_variables(key: str, value: Any, fix: str) -> None:
    """Nothing fills in ${NAME}, so it would be sent in place of the secret."""
    if found := re.search(r"\$\{\w+\}", dumps(value)):
        raise UsageError("bad-option", f"{found[0]} in `{key}` would be sent as it is written", fix)


def refuse_domains(tool: Tool) -> None:
    """For a kind that runs someone else's code, whose connections the gate cannot see."""
    if tool.allowed_domains:
        cause = f"nothing could hold '{tool.name}' to allowed_domains: it makes its own connections"
        raise UsageError("misplaced-key", cause, "remove the key, or use `http` or `web.fetch`")


def text_or_json(text: str, tool: Tool) -> Any:
    """A result that arrives as text is JSON where the tool's output_schema rules text out."""
    kinds = schemas.types_of(schemas.inline(tool.output_schema or {}))
    if not kinds or "string" in kinds:
        return text
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CallError("bad-result", f"its result is not JSON: {error}") from None
