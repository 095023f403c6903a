"""twins.yaml: what the stand-ins for an agency's roles and tools answer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from agency_agents.definition.agency import Agency, Defined, ModelSpec, Seconds
from agency_agents.definition.build import build
from agency_agents.definition.expressions import ExpressionError, paths_in, paths_in_template, templates_in
from agency_agents.definition.schemas import PathError, schema_at
from agency_agents.definition.yaml_tree import parse, read_text
from agency_agents.errors import DefinitionError, Problem, suggest
from agency_agents.values import split_path

FILE = "twins.yaml"
TWIN = ModelSpec(use="twin:")
FaultName = Literal["timeout", "rate-limit", "server-error", "broken-json", "violation", "loop"]
_ROOTS = {"role": ("input", "task", "prompt"), "tool": ("input", "task", "arguments")}


class Rule(Defined, frozen=True, kw_only=True):
    """An answer. With none of `reply`, `call`, `fault`, `sequence` and `one_of`, the default."""

    shorthand = "use"
    use: Literal["real"] | None = None
    when: str | None = None
    latency: Seconds | None = None
    weight: Annotated[float, Meta(gt=0)] = 1
    """Its share, as one of `one_of`."""
    reply: Any = None
    call: str | None = None
    with_: dict[str, Any] = field(default_factory=dict, name="with")
    fault: FaultName | None = None
    sequence: tuple["Rule", ...] = ()
    """For a task's first call, its second, and so on. The last one then repeats."""
    one_of: tuple["Rule", ...] = ()


class Rules(Defined, frozen=True, kw_only=True):
    """The first rule whose `when` holds is the one that answers."""

    latency: Seconds | None = None
    roles: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    tools: dict[str, tuple[Rule, ...]] = field(default_factory=dict)


def load_rules(agency: Agency, problems: list[Problem]) -> Rules:
    if not (path := Path(agency.folder, FILE)).exists():
        return Rules()
    try:
        rules = build(Rules, parse(read_text(path, FILE), FILE), problems) or Rules()
    except DefinitionError as error:
        problems += error.problems
        return Rules()
    for kind, given, known in (("role", rules.roles, agency.roles), ("tool", rules.tools, agency.tools)):
        for name, listed in given.items():
            problems += rules.at.unknown(f"{kind}s.{name}", kind, name, known)
            for rule in listed:
                problems += _problems(agency, kind, rule, nested=False)
    return rules


def _problems(agency: Agency, kind: str, rule: Rule, nested: bool) -> Iterator[Problem]:
    keys = ("use", "reply", "call", "fault", "sequence", "one_of")
    if len(given := [key for key in keys if getattr(rule, key) not in (None, ())]) > 1:
        cause = f"the rule has both '{given[0]}' and '{given[1]}'"
        yield rule.at.problem(given[1], "duplicate-key", cause, "keep one, or use a `sequence`")
    misplaced = {
        "use": (kind == "role" or nested or rule.when, "only a whole tool can be `real`"),
        "when": (nested, "`when` belongs on a top-level rule"),
        "call": (kind == "tool", "only a role can call a tool"),
    }
    for key, (wrong, cause) in misplaced.items():
        if wrong and getattr(rule, key):
            yield rule.at.problem(key, "misplaced-key", cause, "remove it")
    yield from rule.at.unknown("call", "tool", rule.call, agency.tools)
    for key, value in (("when", rule.when), ("reply", rule.reply), ("with", rule.with_)):
        try:
            for text in templates_in(value):
                for path in paths_in(text) if key == "when" else paths_in_template(text):
                    _follow(agency, _ROOTS[kind], path)
        except ExpressionError as error:
            yield rule.at.problem(key, error.code, error.cause, error.fix)
    for inner in (*rule.sequence, *rule.one_of):
        yield from _problems(agency, kind, inner, nested=True)


def _follow(agency: Agency, roots: tuple[str, ...], path: str) -> None:
    root, *steps = split_path(path)
    if root not in roots:
        fix = suggest(str(root), roots, "names here")
        raise ExpressionError("unknown-path", f"a twin cannot see '{root}'", fix)
    try:
        schema_at(agency.input if root == "input" else {}, tuple(steps))
    except PathError as error:
        raise ExpressionError("unknown-path", f"'{path}': {error.args[0]}", error.args[1]) from None
