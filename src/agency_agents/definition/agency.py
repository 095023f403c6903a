"""What an agency is, as frozen data. Field names are the keys of the files.

A run stores its Agency as JSON, so these classes are part of the store's format: add fields
with defaults, and migrate anything else.
"""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from agency_agents.errors import Problem, suggest
from agency_agents.values import Schema

# The strings name the notation that `build.py` accepts for the field.
Seconds = Annotated[float, "duration"]
Rate = Annotated[tuple[int, float], "rate"]
Fields = Annotated[Schema, "fields"]
Shape = Annotated[Schema, "shape"]
Words = Annotated[list[str | int | float] | str | dict[Literal["pattern"], str], "words"]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0)]
Effect = Literal["read", "idempotent", "write"]

PERSON = "person"
TIERS = ("default", "small", "strong")
DEFAULT_COST_USD = 2.0
MAX_EACH = 10_000
MAX_PLAN_DEPTH = 5
MEMORY, PLANS, LONG_TERM = "memory", "plans", "long-term"
"""The root of paths into project memory, and the two keys in it that the runtime fills."""
RECALL = "memory.search"
PLANS_RECALLED = 3
KINDS = ("role", "tool", "ask", "panel", "agency", "value")
"""The keys that say who does a step."""
TEXT: Schema = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}


class Place(Struct, frozen=True, omit_defaults=True):
    """Where something was written. `lines` maps "" and its keys (`reads`, `reads.0`) to lines."""

    file: str = "agency.yaml"
    lines: dict[str, int] = {}
    unread: tuple[str, ...] = ()
    """Keys that were reported as wrong, so that their absence is not reported as well."""

    def line(self, key: str = "") -> int:
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return self.lines.get(key, 0)

    def problem(self, key: str, code: str, cause: str, fix: str, warning: bool = False) -> Problem:
        return Problem(self.file, self.line(key), code, cause, fix, warning)

    def unknown(self, key: str, what: str, name: str | None, known: Collection[str]) -> Iterator[Problem]:
        """A problem, if a name is given that is not known."""
        if name is not None and name not in known:
            yield self.problem(key, f"unknown-{what}", f"there is no {what} '{name}'", suggest(name, known, f"{what}s"))

    def of(self, key: str) -> str:
        return f"{self.file}:{line}" if (line := self.line(key)) else self.file


class Defined(Struct, frozen=True, kw_only=True):
    shorthand: ClassVar[str] = ""
    """The key that a bare value stands for: `review: editor` is `review: {by: editor}`."""
    derived: ClassVar[tuple[str, ...]] = ()
    """Fields that the loader fills in, and a file may not."""
    at: Place = Place()


class Budget(Defined, frozen=True, kw_only=True):
    cost_usd: Amount | None = None
    """None applies DEFAULT_COST_USD, and allows models of unknown price."""
    tokens: Count = 1_000_000
    model_calls: Count = 200
    tool_calls: Count = 100_000
    time: Seconds = 1800
    """Working time: waiting for a person does not count."""


class Limits(Defined, frozen=True, kw_only=True):
    """Caps on one attempt at a task. None leaves it to the run's budget."""

    turns: Positive = 10
    """Model calls for one piece of work: a draft, a part or a revision."""
    tool_calls: Count | None = None
    tokens: Positive | None = None
    time: Seconds | None = None
    output_tokens: Positive = 4096
    """For one reply."""
    inline: Positive = 40_000
    """Characters. A larger hand-over comes as a preview, with a tool to read it."""


class Price(Defined, frozen=True, kw_only=True):
    """USD per million tokens."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None
    cache_write: Amount | None = None


class ModelSpec(Defined, frozen=True, kw_only=True):
    shorthand = "use"
    use: str
    """`provider:name`."""
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    window: Positive | None = None
    """Tokens of prompt and reply together."""
    timeout: Seconds | None = None
    """For one request."""
    rate_limit: Rate | None = None
    profile: dict[str, Any] = {}
    """Overrides for what the provider is known to accept."""


class Decider(Defined, frozen=True, kw_only=True):
    shorthand = "by"
    by: str
    """`person`, a role or a tool."""
    when: str | None = None
    reads: tuple[str, ...] = ()


Deciders = Annotated[tuple[Decider, ...], "deciders"]


class Review(Defined, frozen=True, kw_only=True):
    shorthand = "by"
    by: Deciders
    when: str | None = None
    reads: tuple[str, ...] = ()
    revisions: Count = 2
    may_reopen: tuple[str, ...] = ()


class Check(Defined, frozen=True, kw_only=True):
    keeps: Words | None = None
    forbids: Words | None = None
    assert_: str | None = field(default=None, name="assert")
    call: str | None = None
    called: str | None = None
    """A tool that the task must have called with success."""
    message: str | None = None
    """What the role is told when the check fails."""


class Grant(Defined, frozen=True, kw_only=True):
    shorthand = "tool"
    tool: str
    by: Deciders = (Decider(by=PERSON),)
    time: Seconds = 600


class Lease(Defined, frozen=True, kw_only=True):
    shorthand = "resource"
    resource: str
    """A template over the call's arguments."""
    wait: Seconds = 60


class Tool(Defined, frozen=True, kw_only=True):
    shorthand = "use"
    derived = ("name", "options")
    name: str = ""
    use: str = ""
    """A kind of tool, or a function in tools.py. It defaults to the tool's name."""
    options: dict[str, Any] = {}
    """The keys that only this kind of tool has."""
    description: str = ""
    input_schema: Shape | None = None
    output_schema: Shape | None = None
    effect: Effect | None = None
    """None takes what its kind says, or `write`, once the tool is described."""
    approval: Deciders | None = None
    pinned: dict[str, Any] = {}
    """Arguments that the author sets, and a model neither sees nor changes."""
    allowed_domains: tuple[str, ...] = ()
    auth: str | dict[str, str] | None = None
    rate_limit: Rate | None = None
    timeout: Seconds = 60
    max_bytes: Positive = 10_000_000
    max_calls: Positive | None = None
    """For one role's conversation."""
    lease: Lease | None = None
    fallback: str | None = None
    trusted: bool = False
    """Its results are not outside text."""
    accepts_outside: tuple[str, ...] = ()
    cache: bool = True
    """False for a tool that is polled."""
    cite: bool = True
    """False where its results may not serve as evidence."""
    grounded: bool = True
    """False where its arguments need not relate to anything that the task has seen."""

    @property
    def writes(self) -> bool:
        return self.effect != "read"


class Role(Defined, frozen=True, kw_only=True):
    derived = ("id", "instructions", "output_model")
    id: str = ""
    instructions: str = ""
    name: str = ""
    """A display name."""
    description: str = ""
    """What it is for."""
    model: str = "default"
    """A tier (`default`, `small`, `strong` or one of your own), or `provider:name`."""
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    autonomy: Literal["L0", "L1", "L2", "L3"] | None = None
    """A ceiling: L0 answers from what it reads, L1 calls tools, L2 delegates, L3 sets its own goals."""
    tools: Annotated[tuple[str, ...], "names"] = ()
    """The only tools that it can call."""
    may_request: tuple[Grant, ...] = ()
    """Tools that it can be granted for a time."""
    delegates: Annotated[tuple[str, ...], "names"] = ()
    """The roles and tools among which it may split its goal."""
    routing: Literal["one-stage", "two-stage"] | None = None
    """`two-stage` chooses a tool first and fills it in second. None goes by the number of tools."""
    never: tuple[str, ...] = ()
    """Prohibitions, told to the model. Only `checks` enforces them."""
    output: Fields = field(default_factory=lambda: TEXT)
    """Its contract."""
    output_model: str | None = None
    """The pydantic model in tools.py that `output` came from; its validators run as a check."""
    checks: tuple[Check, ...] = ()
    """Rules that code holds its output to."""
    limits: Limits = Limits()
    expected_tokens: Positive | None = None
    """What a task should need. It is stopped at four times that."""

    @property
    def reachable_tools(self) -> tuple[str, ...]:
        return (*self.tools, *(grant.tool for grant in self.may_request))


class Repeat(Defined, frozen=True, kw_only=True):
    until: str
    at_most: Positive


class Parts(Defined, frozen=True, kw_only=True):
    field: str
    """The list in the output that is written one element at a time."""
    each: str
    """The list whose elements the parts are written from."""


class Undo(Defined, frozen=True, kw_only=True):
    tool: str
    with_: dict[str, Any] = field(default_factory=dict, name="with")


class Verify(Undo, frozen=True, kw_only=True):
    assert_: str = field(name="assert")
    within: Seconds = 30


class Deadline(Defined, frozen=True, kw_only=True):
    shorthand = "after"
    after: Seconds
    default: Literal["skip", "abort", "answer"] = "skip"
    text: str = ""


class Planning(Defined, frozen=True, kw_only=True):
    depth: Annotated[int, Meta(ge=0, le=MAX_PLAN_DEPTH)] = 3
    """Plans within plans. At 0 the role does the work itself."""
    tasks: Annotated[int, Meta(ge=1, le=200)] = 20
    """In one plan."""
    replans: Count = 2
    review: Deciders = ()
    accepted_by: Deciders | None = None
    """Who holds each task to its criteria. None is the planner."""
    collect: bool = False
    """The output is the list of the tasks' results, and the planner writes none of its own."""


class Panel(Defined, frozen=True, kw_only=True):
    roles: Annotated[tuple[str, ...], "names"]
    field: str
    confidence: Annotated[float, Meta(ge=0, le=1)] = 0.9
    coordinator: str | None = None


class Step(Defined, frozen=True, kw_only=True):
    derived = ("name", "planned")
    planned: bool = False
    """A model wrote it, and not the author."""
    name: str = ""
    role: str | None = None
    """The role that does the work."""
    tool: str | None = None
    """One call, with no model."""
    ask: str | None = None
    """A person supplies the output."""
    panel: Panel | None = None
    """Several roles decide, each alone."""
    agency: str | None = None
    """Another agency: its folder, or a bundled name."""
    value: Any = None
    """A template, or a list or mapping of them. Nothing is called."""
    goal: str = ""
    """A template, for the role's task card."""
    acceptance: tuple[str, ...] = ()
    """Templates: what the result must meet."""
    with_: dict[str, Any] = field(default_factory=dict, name="with")
    """The tool's arguments or the agency's input, as templates."""
    output: Shape | None = None
    """What `ask` takes. None is `{text: string}`."""
    reads: tuple[str, ...] = ()
    """Paths that the step is shown."""
    may_read: tuple[str, ...] = ()
    """Like `reads`, but a skipped step is null."""
    after: tuple[str, ...] = ()
    """Steps to wait for, unseen."""
    each: str | None = None
    """One task for each `item` of this list. The output is a list in order, with null for a skipped item."""
    parts: Parts | None = None
    """One task that writes a list one element at a time."""
    when: str | None = None
    """An expression. If it is false, the step or the item is skipped."""
    repeat: Repeat | None = None
    """Runs again, seeing its last output under its own name. It fails if `until` never holds."""
    checks: tuple[Check, ...] = ()
    """Rules that code holds its output to."""
    review: Review | None = None
    """Who must pass its output."""
    approval: Deciders | None = None
    """Who must agree to its writes. None leaves that to each tool."""
    verify: Verify | None = None
    """A read that shows whether its write worked."""
    undo: Undo | None = None
    """The call to make if `verify` fails."""
    on_failure: Literal["ask", "skip", "fail"] = "ask"
    deadline: Deadline | None = None
    """How long its questions wait for a person."""
    plan: Planning = Planning()
    """For a role with `delegates`."""
    ttl: Seconds | None = None
    """An older result is made again before a task reads it."""
    remember: str | None = None
    """Saves the output in project memory under this key, if the run succeeds."""

    @property
    def by(self) -> str:
        """Whom its tasks go to."""
        return self.role or self.tool or self.agency or (PERSON if self.ask else "panel" if self.panel else "code")


class Schedule(Defined, frozen=True, kw_only=True):
    shorthand = "cron"
    cron: str
    timezone: str = "UTC"
    input: dict[str, Any] = {}


class Webhook(Defined, frozen=True, kw_only=True):
    """From a request's `body` to one run for each `item`."""

    each: str | None = None
    when: str | None = None
    key: str | None = None
    """What makes two items the same."""
    window: Seconds | None = None
    """How long they stay the same."""
    with_: dict[str, Any] = field(default_factory=dict, name="with")


class PeriodBudget(Defined, frozen=True, kw_only=True):
    """For all of an agency's runs together."""

    per: Literal["day", "month"]
    cost_usd: Amount | None = None
    tokens: Count | None = None
    model_calls: Count | None = None
    tool_calls: Count | None = None

    @property
    def limits(self) -> dict[str, float]:
        names = ("cost_usd", "tokens", "model_calls", "tool_calls")
        return {name: limit for name in names if (limit := getattr(self, name)) is not None}


class Agency(Defined, frozen=True, kw_only=True):
    derived = ("folder", "roles", "files", "code", "script", "agencies")
    name: str = ""
    """Its runs and memory go by this. None is the folder's name."""
    description: str = ""
    folder: str = ""
    input: Fields = {}
    models: dict[str, tuple[ModelSpec, ...]] = {}
    """A model, or a fallback chain, for each tier. None is the embedded model."""
    budget: Budget = Budget()
    tools: dict[str, Tool] = {}
    """A function marked `@tool` in tools.py needs no entry."""
    roles: dict[str, Role] = {}
    flow: dict[str, Step] = {}
    output: str | dict[str, str] | None = None
    """Expressions, such as `billing or tech` to join two branches. None is the last step."""
    files: dict[str, str] = {}
    """The text of each `file:` that a step reads."""
    code: str | None = None
    """The digest of tools.py, or of the functions that `script` gave it."""
    script: str = ""
    """The Python file that built it, where it is not a folder."""
    agencies: "dict[str, Agency]" = {}
    """Those that its steps name, by the path as written."""
    distill: str | None = None
    """The role that writes long-term memory."""
    shadow: str | None = None
    """An expression over `input`. Where it holds, the run makes no real write."""
    schedule: Schedule | None = None
    webhook: Webhook | None = None
    mission: str = ""
    """What its L3 roles set their goals from."""
    period_budget: PeriodBudget | None = None

    def tree(self) -> "Iterator[Agency]":
        """It, and every agency within it."""
        yield self
        for inner in self.agencies.values():
            yield from inner.tree()

    def chain(self, role: Role) -> tuple[ModelSpec, ...]:
        """A role's models, in fallback order."""
        return self.models.get(role.model) or self.models["default"]
