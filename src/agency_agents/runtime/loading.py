"""From a folder to an Agency that can run: tools described, models priced, everything checked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import code, load, uses
from agency_agents.definition.agency import TIERS, Agency, ModelSpec, Place, Tool
from agency_agents.definition.check import check
from agency_agents.definition.check_paths import option_problems
from agency_agents.errors import (
    AgencyError,
    DefinitionError,
    Problem,
    SetupError,
    UsageError,
    suggest,
)
from agency_agents.models import EMBEDDED
from agency_agents.runtime.world import World
from agency_agents.tools import kind_of
from agency_agents.tools.base import Signature

ModelChoice = str | Mapping[str, str] | None
"""One model for every role, or a model for each named tier."""
_COMMAND_LINE = Place("--model")


async def load_agency(
    world: World, folder: Path, registry: Mapping[str, Any], model: ModelChoice = None
) -> tuple[Agency, list[Problem]]:
    """The agency with every problem in it, warnings included."""
    problems: list[Problem] = []
    agency = load.load(folder, problems, registry)
    if any(problem.code == "bad-code" for problem in problems):
        raise DefinitionError(problems)  # every function would be reported as missing too
    tools: dict[str, Tool] = {}
    for tool in agency.tools.values():
        tools |= await described(world, agency, tool, problems)
    agency = replace(agency, tools=tools, models=_chosen(world, agency, model))
    agency = replace(agency, models=_priced(world, agency, problems))
    functions = [name for name, value in code.load_code(folder).items() if callable(value)]
    return agency, [*problems, *check(agency, functions)]


@contextmanager
def _reported(at: Place, key: str, problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        problems += error.problems
    except AgencyError as error:
        fix = error.fix or "check its settings"
        problems.append(
            at.problem(key, error.code, error.cause, fix, isinstance(error, SetupError))
        )


async def described(
    world: World, agency: Agency, tool: Tool, problems: list[Problem]
) -> dict[str, Tool]:
    """A tool with what its kind knows of it filled in; for a server, one for each tool on it."""
    own = kind_of(tool.use).own_templates
    options = {key: value for key, value in tool.options.items() if key not in own}
    problems += option_problems(agency, tool, options | {"pinned": tool.pinned})
    with _reported(tool.at, "use", problems):
        kind = world.kind(agency, tool)
        try:
            kind.check()
        except SetupError as error:  # it can still say what it takes and returns
            problems.append(
                tool.at.problem("use", error.code, error.cause, error.fix, warning=True)
            )
        found = await kind.describe()
        if isinstance(found, Signature):
            return {tool.name: _with_signature(tool, found)}
        served = (
            _with_signature(replace(tool, name=f"{tool.name}.{n}"), s) for n, s in found.items()
        )
        return {one.name: one for one in served}
    return {
        tool.name: replace(tool, effect=tool.effect or "read", trusted=True)
    }  # to report it once


def _with_signature(tool: Tool, signature: Signature) -> Tool:
    return replace(
        tool,
        description=tool.description or signature.description,
        input_schema=tool.input_schema or signature.input_schema,
        output_schema=tool.output_schema or signature.output_schema,
        effect=tool.effect or signature.effect,
        accepts_outside=tool.accepts_outside or signature.accepts_outside,
    )


def _chosen(world: World, agency: Agency, model: ModelChoice) -> dict[str, tuple[ModelSpec, ...]]:
    def chain(name: str) -> tuple[ModelSpec, ...]:
        return agency.models.get(name) or (ModelSpec(use=name, at=_COMMAND_LINE),)

    direct = {
        r.model: (ModelSpec(use=r.model, at=Place(r.at.file, {"": r.at.line("model")})),)
        for r in agency.roles.values()
        if ":" in r.model
    }
    models = direct | agency.models
    if world.only_model or isinstance(model, str):
        one = (world.only_model.spec,) if world.only_model else chain(str(model))
        return dict.fromkeys(("default", *models), one)
    for tier, name in (model or {}).items():
        if tier not in (known := dict.fromkeys((*TIERS, *models))):
            raise UsageError(
                "unknown-model", f"there is no tier '{tier}'", suggest(tier, known, "tiers")
            )
        models[tier] = chain(name)
    # With tiers but no default, the strongest one given serves the rest.
    given = (models[tier] for tier in ("default", "strong", "small") if models.get(tier))
    return models | {"default": next(given, (EMBEDDED,))}


def tiers_in_use(agency: Agency) -> set[str]:
    names = {step.role for step in agency.flow.values()}
    names |= {d.by for step in agency.flow.values() for d in uses.deciders_of(agency, step)}
    models = (role.model for role in agency.roles.values() if role.id in names)
    return {tier if agency.models.get(tier) else "default" for tier in models}


def _priced(
    world: World, agency: Agency, problems: list[Problem]
) -> dict[str, tuple[ModelSpec, ...]]:
    """Prices are pinned here, so that a run's accounts do not change with an upgrade."""
    models = dict(agency.models)
    for tier in tiers_in_use(agency):
        models[tier] = tuple(_with_price(world, agency, spec, problems) for spec in models[tier])
    return models


def _with_price(
    world: World, agency: Agency, spec: ModelSpec, problems: list[Problem]
) -> ModelSpec:
    with _reported(spec.at, "use", problems):
        model = world.model(spec)
        spec = replace(spec, price=spec.price or model.price())
        if spec.price is None and agency.budget.cost_usd is not None:
            cause = f"the price of '{spec.use}' is unknown, so the money budget could not be kept"
            fix = "give the model `price: {input: …, output: …}` in USD per million tokens"
            problems.append(spec.at.problem("", "unknown-price", cause, fix))
        model.check()
    return spec
