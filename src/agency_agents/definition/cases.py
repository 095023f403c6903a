"""The files in an agency's evals/: an input each, and what must hold of its run."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import field

from agency_agents.definition.agency import Agency, Check, Defined
from agency_agents.definition.build import build
from agency_agents.definition.check import rule_problems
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
        fix = error.fix.replace("add --input ", "under `input`, add ")
        yield case.at.problem("input", error.code, error.cause, fix)
    for key in case.answers:
        if key not in (known := (*agency.flow, *KINDS.split())):
            cause = f"'{key}' is neither a step nor a kind of question"
            yield case.at.problem(f"answers.{key}", "unknown-step", cause, suggest(key, known, "names here"))
    tools = [name for one in agency.tree() for name in one.tools]
    for check in case.checks:
        yield from check.at.unknown("step", "step", check.step, agency.flow)
        yield from check.at.unknown("called", "tool", check.called, tools)
        yield from rule_problems(check, functions)
        yield from _path_problems(check, agency)
    if case.judge:
        yield from case.judge.at.unknown("role", "role", case.judge.role, agency.roles)


def _path_problems(check: Expectation, agency: Agency) -> Iterator[Problem]:
    for key, written in (("assert", check.assert_), ("keeps", check.keeps), ("forbids", check.forbids)):
        try:
            for path in paths_in(written) if isinstance(written, str) else ():
                yield from check.at.unknown(key, "path", root_of(path), ("output", "input", *agency.flow))
        except ExpressionError as error:
            yield check.at.problem(key, error.code, error.cause, error.fix)
