"""The files in an agency's evals/: an input each, and what must hold of its run."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import field

from agency_agents.definition.agency import Agency, Check, Defined
from agency_agents.definition.build import build
from agency_agents.definition.expressions import ExpressionError, paths_in
from agency_agents.definition.inputs import prepare_input
from agency_agents.definition.uses import root_of
from agency_agents.definition.yaml_tree import parse, read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest

FOLDER = "evals"
KINDS = "approval grant review plan ask question failure panel depth thrash repeat stale"


class Expectation(Check, frozen=True, kw_only=True):
    step: str | None = None
    """Its artifact is `output`, and not the run's."""


class Judge(Defined, frozen=True, kw_only=True):
    shorthand = "criteria"
    criteria: str
    role: str | None = None
    reference: Any = None
    """An output that a person approved of."""


class Answer(Defined, frozen=True, kw_only=True):
    shorthand = "choice"
    choice: str
    value: Any = None


class Case(Defined, frozen=True, kw_only=True):
    derived = ("name",)
    name: str = ""
    description: str = ""
    input: Any = None
    twin: bool = False
    """It always runs on twins."""
    status: Literal["succeeded", "waiting", "failed"] = "succeeded"
    answers: dict[str, Answer] = field(default_factory=dict)
    """By step, or by kind of question."""
    checks: tuple[Expectation, ...] = ()
    judge: Judge | None = None


def load_cases(folder: Path, agency: Agency, functions: Collection[str]) -> list[Case]:
    """Raises DefinitionError with every mistake."""
    paths = sorted(path for path in folder.glob("[!.]*") if path.suffix in (".yaml", ".yml"))
    if not paths:
        fix = "write one, such as `input: TEXT` with `checks`, or use `agency feedback RUN good --case`"
        raise UsageError("no-cases", f"there is no .yaml file in {folder}", fix)
    cases, problems = list[Case](), list[Problem]()
    for path in paths:
        file = f"{folder.name}/{path.name}"
        try:
            case = build(Case, parse(read_text(path, file), file), problems, name=path.stem)
        except DefinitionError as error:
            problems += error.problems
            continue
        if case:
            cases.append(case)
            problems += _problems(case, agency, functions)
    if problems:
        raise DefinitionError(problems)
    return cases


def _problems(case: Case, agency: Agency, functions: Collection[str]) -> Iterator[Problem]:
    try:
        if not isinstance(case.input, str | dict | None):
            raise UsageError("bad-input", "the input is neither text nor a mapping", "write `input: {field: value}`")
        prepare_input(agency, case.input, agency.folder)
    except UsageError as error:
        yield case.at.problem(
            "input", error.code, error.cause, error.fix.replace("add --input ", "under `input`, add ")
        )
    for key in case.answers:
        if key not in (known := (*agency.flow, *KINDS.split())):
            cause = f"'{key}' is neither a step nor a kind of question"
            yield case.at.problem(f"answers.{key}", "unknown-step", cause, suggest(key, known, "names here"))
    tools = [name for one in agency.tree() for name in one.tools]
    for check in case.checks:
        yield from _unknown(check, "step", check.step, agency.flow, "step")
        yield from _unknown(check, "call", check.call, functions, "function")
        yield from _unknown(check, "called", check.called, tools, "tool")
        yield from _check_problems(check, agency)
    if case.judge:
        yield from _unknown(case.judge, "role", case.judge.role, agency.roles, "role")


def _unknown(where: Defined, key: str, name: str | None, known: Collection[str], what: str) -> Iterator[Problem]:
    if name and name not in known:
        yield where.at.problem(key, f"unknown-{what}", f"there is no {what} '{name}'", suggest(name, known, f"{what}s"))


def _check_problems(check: Expectation, agency: Agency) -> Iterator[Problem]:
    if not (check.keeps or check.forbids or check.assert_ or check.call or check.called or check.at.unread):
        yield check.at.problem(
            "", "empty-check", "this check tests nothing", "add keeps, forbids, assert, call or called"
        )
    for key, written in (("assert", check.assert_), ("keeps", check.keeps), ("forbids", check.forbids)):
        try:
            if isinstance(written, dict):
                re.compile(written["pattern"])
            for path in paths_in(written) if isinstance(written, str) else ():
                yield from _unknown(check, key, root_of(path), ("output", "input", *agency.flow), "path")
        except ExpressionError as error:
            yield check.at.problem(key, error.code, error.cause, error.fix)
        except re.error as error:
            yield check.at.problem(key, "bad-pattern", f"the pattern is wrong: {error}", "correct it")
