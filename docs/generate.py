"""Writes docs/reference/ from the code. Run it after changing a key, an option or an error's wording:

.venv/bin/python docs/generate.py
"""

import ast
import inspect
import re
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import click
import msgspec

import agency_agents
from agency_agents.cli import main
from agency_agents.core.events import UNMET
from agency_agents.definition.agency import Agency, Defined, Role
from agency_agents.definition.build import keys_of
from agency_agents.definition.cases import Case
from agency_agents.definition.editor_schema import docstrings, for_users
from agency_agents.definition.twins import Rules
from agency_agents.tools import KINDS, kind_of

FOLDER = Path(__file__).parent / "reference"
SOURCE = Path(agency_agents.__file__).parent


def pages() -> dict[str, str]:
    note = "<!-- Written by docs/generate.py. Edit the code, and run that. -->"
    written = {"files.md": files(), "commands.md": commands(), "errors.md": errors()}
    return {name: "\n\n".join([note, *filter(None, parts)]) + "\n" for name, parts in written.items()}


def table(head: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(head) + " |", "|---" * len(head) + "|", *lines]) if lines else ""


# Files

TITLES = {Agency: "agency.yaml", Role: "A role's front matter", Rules: "twins.yaml", Case: "A case in evals"}
PAGES = {
    "files.md": "Agency Role Step Repeat Parts Deadline",
    "models.md": "ModelSpec Price",
    "budgets.md": "Budget Limits",
    "tools.md": "Tool",
    "checks.md": "Check Review",
    "effects.md": "Decider Lease Grant Verify Undo",
    "delegating.md": "Panel Planning",
    "search.md": "EmbeddingsSpec",
    "server.md": "Schedule Webhook PeriodBudget",
    "twins.md": "Rules Rule",
    "evaluation.md": "Case Answer Expectation Judge",
}
WORDS = {
    str: "text", int: "integer", float: "number", bool: "boolean", Any: "any",
    "duration": "duration", "rate": "rate", "names": "list of text", "words": "words, a path or `{pattern}`",
    "fields": "[fields](../files.md#types)", "shape": "[type](../files.md#types)",
}  # fmt: skip


def files() -> Iterator[str]:
    yield "# Keys of the files"
    yield (
        "[An agency's files](../files.md) explains the notation. Where a list is expected, a single value stands for "
        "a list of one. A duration is written `90` (seconds), `30s`, `5m`, `1h30m` or `1d`, and a rate `5/minute` or "
        "`10/30s`."
    )
    classes: list[type[Defined]] = list(TITLES)
    kinds = {use: keys(kind_of(use).options_class, classes) for use in KINDS}
    for cls in classes:  # it grows, as each names others
        yield f"## {title(cls)}"
        about = [for_users(cls.__doc__ or "")]
        about += [f"A bare value stands for `{cls.shorthand}`."] * bool(cls.shorthand)
        about += [f"See [{page}](../{page})." for page, names in PAGES.items() if cls.__name__ in names.split()]
        yield " ".join(about).strip()
        yield keys(cls, classes)
    yield "## The keys of each kind of tool"
    yield "These go beside those of any [tool](#tool). See [tools](../tools.md) and [web tools](../web-tools.md)."
    for use, rows in kinds.items():
        yield f"### {use}\n\n{rows}"


def title(cls: type[Defined]) -> str:
    return TITLES.get(cls) or re.sub(r"(?<=.)[A-Z]", lambda capital: f" {capital[0].lower()}", cls.__name__)


def keys(cls: type[Defined], classes: list[type[Defined]]) -> str:
    said = docstrings(cls)
    rows = [
        (f"`{key}`", takes(field.type, classes), default(field), said.get(field.name, ""))
        for key, field in keys_of(cls).items()
    ]
    if cls is Role:
        rows.append(("`output_schema`", "schema", "", "Instead of `output`: a JSON Schema, or a model in tools.py."))
    return table(["Key", "Takes", "Default", "Notes"], rows)


def takes(kind: Any, classes: list[type[Defined]]) -> str:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return " or ".join(takes(arg, classes) for arg in args if arg is not type(None))
    if origin is Annotated and isinstance(args[1], msgspec.Meta):
        bounds = {"from": args[1].ge, "above": args[1].gt, "up to": args[1].le}
        return " ".join([takes(args[0], classes), *(f"{word} {n}" for word, n in bounds.items() if n is not None)])
    if origin is Annotated:
        return WORDS.get(args[1]) or takes(args[0], classes)
    if origin in (tuple, list):
        return f"list of {takes(args[0], classes)}"
    if origin is dict:
        return "mapping" if args[1] is Any else f"{takes(args[1], classes)} by name"
    if origin is Literal:
        return ", ".join(f"`{arg}`" for arg in args)
    if kind in WORDS:
        return WORDS[kind]
    classes += [kind] * (kind not in classes)
    return f"[{title(kind).lower()}](#{title(kind).lower().replace(' ', '-')})"


def default(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if value is None or value in ("", (), {}, []) or isinstance(value, Defined):
        return ""
    if isinstance(value, dict) and "properties" in value:
        return "`{" + ", ".join(f"{name}: {one['type']}" for name, one in value["properties"].items()) + "}`"
    if "duration" in str(field.type):
        return f"`{value}s`"
    values = value if isinstance(value, tuple) else [value]
    values = [getattr(one, one.shorthand) if isinstance(one, Defined) else one for one in values]
    return ", ".join(f"`{str(one).lower() if isinstance(one, bool) else one}`" for one in values)


# Commands


def commands() -> Iterator[str]:
    found = list(below(click.Context(main, info_name="agency")))
    yield "# Commands and options"
    yield "[Commands](../commands.md) explains output, exit codes and batches. Each takes `--help`."
    links = [f"[`{one.command_path}`](#{one.command_path.replace(' ', '-')})" for one in found]
    yield table(["Command", "Does"], zip(links, (one.command.get_short_help_str(999) for one in found), strict=True))
    for context in found:
        command = context.command
        yield f"## {context.command_path}"
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        text = inspect.cleandoc(command.help or "").replace("\b\n", "")
        yield f"```text\n{usage}\n\n{text}\n```"
        records = (one.get_help_record(context) for one in command.params if isinstance(one, click.Option))
        yield table(["Option", "Meaning"], ((f"`{name}`", meaning) for name, meaning in filter(None, records)))


def below(context: click.Context) -> Iterator[click.Context]:
    for name, command in sorted(getattr(context.command, "commands", {}).items()):
        if not command.hidden:
            yield (inner := click.Context(command, context, name))
            yield from below(inner)


# Errors

PLACES = {
    "check": "A mistake in the files, with its file and line. Python raises `DefinitionError`; the exit code is 2.",
    "usage": "The command, input or answer must change. Python raises `UsageError`; the exit code is 2.",
    "setup": "This machine lacks something. `check` warns, and `run` refuses with exit code 2.",
    "store": "The store cannot be used, or the run is taken. Python raises `StoreError`; the exit code is 1.",
    "call": "A model or a tool failed. [Retries and fallbacks](../budgets.md#fallbacks) follow, and then `on_failure`.",
    "run": "Why a task or a run ended as it did. Nothing is raised: see `status` and `reason_code`.",
}
RAISED_AS = {
    "check": "Problem problem refuse report _report _note ExpressionError",
    "usage": "UsageError AgencyError Cause",
    "setup": "SetupError",
    "store": "StoreError",
    "call": "CallError Refused Rejection",
    "run": "Failure RunMoved halt interrupt",
}
UNREAD = {
    "definition": ("check", "one or more mistakes, which are listed under `problems`"),
    "unknown-function": ("check", "there is no function '…'"),
    "exit-code": ("call", "a `command` ended with a code that is not in its `exit_codes`"),
    "not-delivered": ("call", "a `notify` service refused the message"),
    "server-error": ("call", "a tool's server failed"),
    "tool-error": ("call", "a tool reported an error of its own"),
    "check-error": ("run", "a check raised an unexpected exception, or took too long"),
    "error": ("run", "something unexpected went wrong"),
    "skipped": ("run", "it succeeded, but part of its output is null, since a step was skipped"),
    **{outcome: ("run", f"it succeeded, but its output has `outcome: {outcome}`") for outcome in UNMET},
}
"""Codes whose words, or whose name, the source puts together at run time."""


class Message(NamedTuple):
    place: str
    cause: str
    fix: str


def errors() -> Iterator[str]:
    yield "# Error codes"
    yield (
        "A code is stable, and its wording is not. It is `code` on an exception or a problem, `error.code` in JSON, "
        "and `reason_code` on a result. Each row has one of the code's messages, with `…` for the particulars. A usage "
        "or setup error that is met while an agency loads is listed with its other mistakes."
    )
    yield table(["Where", "Meaning"], PLACES.items())
    rows = []
    for code, found in sorted(messages().items()):
        found = {one for one in found if re.search(r"\w", one.cause)} or found
        for place in (place for place in PLACES if any(one.place == place for one in found)):
            best = min((one for one in found if one.place == place), key=vagueness)
            rows.append((f"`{code}`", place, *(text.replace("<", "&lt;") for text in (best.cause, best.fix))))
    yield table(["Code", "Where", "For example", "Its fix"], rows)


def vagueness(one: Message) -> tuple[Any, ...]:
    return one.cause.count(" ") < 3, not one.fix, one.cause.count("…") > 2, len(one.cause), one


def messages() -> dict[str, set[Message]]:
    """In every call that reports something, the code is followed by the cause and then the fix."""
    place_of = {name: place for place, names in RAISED_AS.items() for name in names.split()}
    found = defaultdict(set, {code: {Message(*words, "")} for code, words in UNREAD.items()})
    for path in (path for path in SOURCE.rglob("*.py") if not path.is_relative_to(SOURCE / "bundled")):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        for call, name in calls(nodes):
            if name in place_of:
                for code, cause, fix in reported(call, name, nodes):
                    has_fix = place_of[name] not in ("call", "run")
                    found[code].add(Message(place_of[name], cause, fix if has_fix else ""))
    return found


def calls(nodes: list[ast.AST]) -> Iterator[tuple[ast.Call, str]]:
    """An error that fills in its own code counts as the class that it comes from."""
    own = {}
    for cls in (node for node in nodes if isinstance(node, ast.ClassDef) and node.bases):
        for call in (node for node in ast.walk(cls) if isinstance(node, ast.Call)):
            own[call] = {"cls": cls.name, "super().__init__": ast.unparse(cls.bases[0])}.get(ast.unparse(call.func))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        yield call, own.get(call) or ast.unparse(call.func).rpartition(".")[2]


def reported(call: ast.Call, name: str, nodes: list[ast.AST]) -> Iterator[tuple[str, str, str]]:
    is_second = name in ("halt", "RunMoved") or (name == "problem" and len(call.args) > 3)  # after a status or a key
    arguments = call.args[2 if name == "_note" else int(is_second) :]
    texts = [texts_of(argument, call.lineno, nodes) for argument in arguments]
    for index, codes in enumerate(texts):
        if is_code := [code for code in codes if re.fullmatch(r"[a-z]+(-[a-z]+)*", code)]:
            cause, fix = [*(options[0] for options in texts[index + 1 :]), "", ""][:2]
            yield from ((code, cause, fix.strip("…") and fix) for code in is_code if cause)  # else nobody sees it
            return


def texts_of(node: ast.AST | None, line: int, nodes: list[ast.AST]) -> list[str]:
    """What an expression may say. A name stands for what it was last given above this line."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr(parts):
            return ["".join(part.value if isinstance(part, ast.Constant) else "…" for part in parts)]
        case ast.IfExp(_, one, other):
            return texts_of(one, line, nodes) + texts_of(other, line, nodes)
        case ast.BinOp(left, ast.Add(), right):
            return [texts_of(left, line, nodes)[0] + texts_of(right, line, nodes)[0]]
        case ast.Name(name) if given := assigned(name, line, nodes):
            return texts_of(given, given.lineno - 1, nodes)
    return ["…"]


def assigned(name: str, line: int, nodes: list[ast.AST]) -> ast.expr | None:
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    start = max((function.lineno for function in functions if function.lineno <= line), default=0)
    given = []
    for node in (node for node in nodes if isinstance(node, ast.Assign) and start <= node.lineno <= line):
        targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
        given += [value for target, value in zip(targets, values, strict=False) if getattr(target, "id", "") == name]
    return max(given, key=lambda value: value.lineno, default=None)


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8", newline="\n")
