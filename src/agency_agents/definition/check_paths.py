"""Static checks on paths: each one exists, and has the type that its place needs."""

import re
from collections import ChainMap
from collections.abc import Collection, Iterator

from agency_agents.definition import schemas
from agency_agents.definition.agency import MEMORY, Agency, Place, Schedule, Step, Tool, Undo, Webhook
from agency_agents.definition.deliverables import RUN, all_roots, roots_at_start, schema_of, task_schema
from agency_agents.definition.expressions import DOTTED, FILE, STRING, ExpressionError, code_in, templates_in
from agency_agents.definition.schemas import PathError, schema_at, types_of
from agency_agents.definition.uses import Use, output_uses, root_of, templates, uses_of
from agency_agents.errors import Problem, nearest, suggest
from agency_agents.patterns import regex
from agency_agents.values import PATH, Schema, shorten, split_path

_FOR_ROOT = {
    "item": "`item` is an element of the step's `each`; add `each` to the step",
    "output": "`output` exists only in checks, review, repeat and verify; name a step instead",
    "env": "a tool takes a secret through `auth`; pass anything else as input",
}
_LITERAL = rf"{STRING}|-?\d+(?:\.\d+)?|[Tt]rue\b|[Ff]alse\b"
_COMPARISON = regex(
    rf"(?:^|\(|\b(?:and|or|not|if)\s)\s*({DOTTED}|{_LITERAL})\s*(==|!=|<=|>=|<|>)\s*"
    rf"({DOTTED}|{_LITERAL})\s*(?=$|\)|(?:and|or|else)\b)"
)


def option_problems(agency: Agency, tool: Tool, options: dict[str, object]) -> Iterator[Problem]:
    """A tool's options are filled in once a run, so they see only `input` and `run`."""
    for key, value in options.items():
        for use in templates(tool.at, key, value):
            yield from _Scope(roots_at_start(agency), f"tool '{tool.name}'").problems(use)


def path_problems(agency: Agency, given: Collection[str] = ()) -> Iterator[Problem]:
    """`given` are further names that a plan's steps may use."""
    shared: dict[str, Schema] = all_roots(agency) | {name: {} for name in given}
    if agency.shadow:
        condition = Use(agency.at, "shadow", agency.shadow, "expression")
        yield from _Scope(roots_at_start(agency), "`shadow`").problems(condition)
    if agency.schedule:
        yield from _scheduled_problems(agency, agency.schedule)
    if agency.webhook:
        yield from _webhook_problems(agency, agency.webhook)
    for step in agency.flow.values():
        yield from _step_problems(agency, step, shared)
    if not agency.flow:  # which is reported
        return
    by_step: Schema = {"properties": {name: {} for name in agency.flow}}
    shared["run"] = {"properties": RUN["properties"] | {"skipped": by_step, "writes": by_step}}
    for use in output_uses(agency):
        yield from _Scope(shared, "the output").problems(use)


def _scheduled_problems(agency: Agency, schedule: Schedule) -> Iterator[Problem]:
    """What is left out may come from `agency serve --input`, so the server reports that."""
    fields = schemas.properties_of(schemas.inline(agency.input))
    for name, value in schedule.input.items() if "input" not in agency.at.unread else ():
        if name not in fields:
            yield _no_input(schedule.at, f"input.{name}", name, fields)
        elif faults := _literal_faults(value, fields[name]):
            cause = f"the input '{name}' does not fit: {faults[0]}"
            yield schedule.at.problem(f"input.{name}", "type-mismatch", cause, "correct the value")


def _webhook_problems(agency: Agency, hook: Webhook) -> Iterator[Problem]:
    at, fields = hook.at, schemas.properties_of(schemas.inline(agency.input))
    whole, one = _Scope({"body": {}}, "the webhook"), _Scope({"body": {}, "item": {}}, "the webhook")
    for key, text, scope in (("each", hook.each, whole), ("when", hook.when, one), ("key", hook.key, one)):
        yield from scope.problems(Use(at, key, text, "expression")) if text else ()
    for name, value in hook.with_.items():
        for use in templates(at, f"with.{name}", value):
            yield from one.problems(use)
        if name not in fields and "input" not in agency.at.unread:
            yield _no_input(at, f"with.{name}", name, fields)


def _no_input(at: Place, key: str, name: str, fields: Collection[str]) -> Problem:
    return at.problem(key, "unknown-field", f"the agency has no input '{name}'", suggest(name, fields, "inputs"))


def _step_problems(agency: Agency, step: Step, shared: dict[str, Schema]) -> Iterator[Problem]:
    who, own = f"step '{step.name}'", schemas.inline(task_schema(agency, step))
    outer = _Scope(shared, who)
    has_item = step.each or "each" in step.at.unread
    local = {"item": schemas.items_of(outer.schema(step.each or ""))} if has_item else {}
    before = _Scope(shared, who, local | {step.name: own} if step.repeat else local)
    for use in uses_of(agency, step):
        if use.at is step.at and use.key == "each":
            yield from outer.problems(use)
            continue
        if not use.sees_output:
            yield from before.problems(use)
            continue
        made = schemas.inline(use.delegate.output) if use.delegate else own
        if step.verify and use.at is step.verify.at and use.key == "assert":
            verifier = agency.tools.get(step.verify.tool)
            made = schemas.inline(verifier.output_schema or {}) if verifier else {}
        yield from _Scope(shared, who, local | {"output": made, step.name: own}).problems(use)
    for holder in (step, step.parts):
        if holder and holder.each and (kinds := types_of(before.schema(holder.each))) and "array" not in kinds:
            cause = f"{who} runs for each element of '{holder.each}', which is {_a(kinds)}, not a list"
            yield holder.at.problem("each", "type-mismatch", cause, "name a field that is a list")
    for call in (step, step.verify, step.undo):
        if call and call.tool in agency.tools and "with" not in call.at.unread:
            yield from _argument_problems(call, agency.tools[call.tool], before)
    if step.agency in agency.agencies and "with" not in step.at.unread:
        takes = agency.agencies[step.agency].input | {"additionalProperties": False}
        yield from _argument_problems(step, Tool(name=step.agency, input_schema=takes), before)


def _argument_problems(call: Step | Undo, tool: Tool, scope: "_Scope") -> Iterator[Problem]:
    schema = schemas.inline(tool.input_schema or {})
    wanted = schemas.properties_of(schema)
    misspelt = [nearest(name, wanted) for name in call.with_ if name not in wanted]
    for name in schema.get("required", ()):
        if name not in (*call.with_, *tool.pinned, *misspelt):
            cause = f"{scope.who} calls '{tool.name}' without its argument '{name}'"
            yield call.at.problem("with", "missing-argument", cause, f"add `{name}: …` under `with`")
    for name, value in call.with_.items():
        key = f"with.{name}"
        if name in tool.pinned:
            cause = f"'{name}' is pinned on tool '{tool.name}'"
            yield call.at.problem(key, "pinned-argument", cause, "remove it from one of the two")
        elif name not in wanted and schema.get("additionalProperties") is False:
            cause = f"tool '{tool.name}' has no argument '{name}'"
            yield call.at.problem(key, "unknown-argument", cause, suggest(name, wanted, "arguments"))
        elif (want := types_of(wanted.get(name, {}))) and (got := scope.types(value)) and not want & got:
            cause = f"'{name}' of tool '{tool.name}' takes {_a(want)}, but is given {_a(got)}"
            yield call.at.problem(key, "type-mismatch", cause, f"pass {_a(want)}")
        elif faults := _literal_faults(value, wanted.get(name, {})):
            cause = f"'{name}' of tool '{tool.name}' does not fit: {faults[0]}"
            yield call.at.problem(key, "type-mismatch", cause, "correct the value")


def _literal_faults(value: object, schema: Schema) -> list[str]:
    if any(map(code_in, templates_in(value))) or schemas.schema_fault(schema):
        return []
    faults = schemas.violations(schemas.validator(schema), value)
    return [fault.removeprefix("the whole: ") for fault in faults]


def _a(kinds: set[str]) -> str:
    words = {"array": "a list", "object": "a mapping", "string": "text"}
    return " or ".join(words.get(kind, f"a {kind}") for kind in sorted(kinds))


class _Scope:
    """The schema of each name that a path may start with."""

    def __init__(self, shared: dict[str, Schema], who: str, local: dict[str, Schema] | None = None) -> None:
        self.roots, self.who = ChainMap(local or {}, shared), who

    def schema(self, text: str) -> Schema:
        return schema_of(text, self.roots)

    def types(self, value: object) -> set[str]:
        if isinstance(value, str) and (lone := re.fullmatch(r"\s*\{\{([^{}]*)\}\}\s*", value)):
            return types_of(self.schema(lone[1]))
        return {schemas.type_of(value)} - {"null"}

    def problems(self, use: Use) -> Iterator[Problem]:
        try:
            paths = use.paths()
        except ExpressionError as error:
            cause = f"in '{shorten(use.text, 120)}', {error.cause}"
            yield use.at.problem(use.key, error.code, cause, _as_words(use) or error.fix)
            return
        code = code_in(use.text) if use.form == "template" else use.text
        if split := self.hyphenated(code, paths):
            cause = f"inside an expression, the - in '{split}' is a minus sign"
            yield use.at.problem(use.key, "bad-name", cause, "rename it, with _ in place of -")
            return
        for path in paths:
            if not path.startswith(FILE) and (fault := self.path_fault(path, use)):
                yield use.at.problem(use.key, *fault)
        for left, operator, right in _COMPARISON.findall(code.strip()) if use.form != "path" else ():
            if fault := self.comparison_fault(left, operator, right):
                yield use.at.problem(use.key, *fault)

    def hyphenated(self, code: str, paths: tuple[str, ...]) -> str | None:
        written = PATH.findall(re.sub(STRING, "", code)) if not code.startswith(FILE) else ()
        split = (path for path in written if "-" in path and path not in paths)
        return next((p for p in split if self.schema(p) or self.is_hyphenated_step(p)), None)

    def is_hyphenated_step(self, path: str) -> bool:
        return "-" in (root := root_of(path)) and root in self.roots

    def path_fault(self, path: str, use: Use) -> tuple[str, str, str] | None:
        root, uses = root_of(path), f"{self.who} uses '{shorten(path, 120)}'"
        if not PATH.fullmatch(path):
            fix = "write one path per entry, without braces: [brief, input.request]"
            return "bad-path", f"{uses}, which is not a path", fix
        try:
            schema_at(self.roots[root], split_path(path)[1:])
        except PathError as error:
            return "unknown-field", f"{uses}, but {error.args[0]}", error.args[1]
        except KeyError:
            fix = self.habit(path, use) or suggest(root, self.roots, "names here")
            return "unknown-step", f"{uses}, but nothing here is named '{root}'", fix
        keys = schemas.properties_of(self.roots[MEMORY]) if root == MEMORY else {}
        if (key := str((*split_path(path), "")[1])) not in keys and nearest(key, keys):
            return "unknown-field", f"{uses}, but no step remembers '{key}'", suggest(key, keys, "keys")
        return None

    def habit(self, path: str, use: Use) -> str | None:
        """The fix, where a path's start is no slip of the pen."""
        root, _, rest = path.partition(".")
        if root in schemas.properties_of(self.roots.get("output", {})):
            return f"write 'output.{path}'"
        if root in schemas.properties_of(self.roots.get("input", {})):
            return f"write 'input.{path}'"
        if root in ("steps", "needs", "tasks") and rest:
            return f"write '{re.sub(r'[.]outputs?(?![^.])', '', rest)}'"
        if not rest and re.search(rf"[=!]=\s*{re.escape(root)}\b", use.text):
            return f"if it is text, put it in quotes: '{root}'"
        return _FOR_ROOT.get(root) or (None if rest else _as_words(use))

    def comparison_fault(self, left: str, operator: str, right: str) -> tuple[str, str, str] | None:
        """MiniJinja compares mixed types without complaint: "0.9" > 3 is true."""
        a, b = (
            {"enum": [_literal(side)]} if re.fullmatch(_LITERAL, side) else self.schema(side) for side in (left, right)
        )
        cause = f"{self.who} compares {left} with {right}"
        if types_of(a) and types_of(b) and not types_of(a) & types_of(b):
            cause += f": {_a(types_of(a))} with {_a(types_of(b))}"
            return "type-mismatch", cause, "compare values of the same type"
        disjoint = "enum" in a and "enum" in b and not any(v in b["enum"] for v in a["enum"])
        if operator in ("==", "!=") and disjoint:
            fix = suggest(right.strip("'\""), map(str, max(a["enum"], b["enum"], key=len)), "values")
            return "type-mismatch", f"{cause}, which can never be equal", fix
        return None


def _literal(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return text[1:-1] if text[0] in "'\"" else float(text)


def _as_words(use: Use) -> str | None:
    if use.key in ("keeps", "forbids"):
        return f"a string is a path; for the words themselves, write [{shorten(use.text, 60)}]"
    return None
