"""From a folder to an Agency that can run: tools described, models priced, everything checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agency_agents.definition import code, load, uses
from agency_agents.definition.agency import TIERS, Agency, ModelSpec, Place
from agency_agents.definition.check import check
from agency_agents.definition.distilling import with_distilling
from agency_agents.definition.triggers import with_mission
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest
from agency_agents.models import EMBEDDED
from agency_agents.runtime.describing import described, reported, without_unnamed
from agency_agents.runtime.world import World

ModelChoice = str | Mapping[str, str] | None
"""One model for every role, or a model for each named tier."""
_COMMAND_LINE = Place("--model")


async def load_agency(
    world: World,
    source: Path | code.Blueprint,
    registry: Mapping[str, Any],
    model: ModelChoice = None,
    above: tuple[Agency, ...] = (),
) -> tuple[Agency, list[Problem]]:
    """The agency with every problem in it, warnings included. It is a step of the last one `above`."""
    problems: list[Problem] = []
    agency = load.load(source, problems, registry)
    if any(problem.code == "bad-code" for problem in problems):
        raise DefinitionError(problems)  # every function would be reported as missing too
    agency = without_unnamed(agency, await described(world, agency, problems), problems)
    agency = with_mission(agency)
    if above:
        agency = _sharing(agency, above[-1])
    chain = (*above, agency)
    for path, step in {step.agency: step for step in agency.flow.values() if step.agency}.items():
        with reported(world, step.at, "agency", problems):
            built = None if isinstance(source, Path) else source.agencies.get(path)
            try:
                inner, found = await load_agency(world, built or _inner_folder(path, chain), registry, model, chain)
                agency = _with_inner(agency, path, inner)
            except DefinitionError as error:
                found = error.problems
            problems += found if built else (replace(problem, file=f"{path}/{problem.file}") for problem in found)
    agency = with_distilling(agency, problems)
    agency = replace(agency, models=_chosen(world, agency, model))
    agency = replace(agency, models=_priced(world, agency, problems))
    functions = [name for name, value in code.functions_of(agency, world.code).items() if callable(value)]
    return agency, [*problems, *check(agency, functions)]


def _inner_folder(path: str, above: tuple[Agency, ...]) -> Path:
    beside = Path(above[-1].folder, Path(path).expanduser())
    folder = load.find(beside if beside.exists() or not (load.BUNDLED / path).is_dir() else load.BUNDLED / path)
    if str(folder) in (agency.folder for agency in above):
        raise UsageError("cycle", f"'{path}' would be a step of itself", "name another agency")
    return folder


def _sharing(inner: Agency, outer: Agency) -> Agency:
    """An agency that is a step has the budget of the one above, and its models if that names any."""
    shared = {tier: tuple(_located(spec, Path(outer.folder)) for spec in specs) for tier, specs in outer.models.items()}
    models = dict.fromkeys(inner.models, ()) | shared if shared else inner.models
    return replace(inner, models=models, budget=outer.budget)


def _with_inner(agency: Agency, path: str, inner: Agency) -> Agency:
    """They share one memory, so the step reads whatever of it the inner agency does."""
    recalls = tuple(uses.memory_paths(inner))
    flow = {n: replace(s, may_read=s.may_read + recalls) if s.agency == path else s for n, s in agency.flow.items()}
    return replace(agency, flow=flow, agencies=agency.agencies | {path: inner})


def _located(spec: ModelSpec, folder: Path) -> ModelSpec:
    """A model file that an agency names is looked for from its folder, as its other files are."""
    if not spec.use.startswith("local:"):
        return spec
    name = spec.use.removeprefix("local:")
    path = folder / Path(name).expanduser()
    never_on_hub = name.startswith(".") or (name.endswith(".gguf") and name.count("/") < 2)
    return replace(spec, use=f"local:{path}") if never_on_hub or path.is_file() else spec


def _chosen(world: World, agency: Agency, model: ModelChoice) -> dict[str, tuple[ModelSpec, ...]]:
    def chain(name: str) -> tuple[ModelSpec, ...]:
        return (name in agency.models and written[name]) or (ModelSpec(use=name, at=_COMMAND_LINE),)

    direct = {
        r.model: (ModelSpec(use=r.model, at=Place(r.at.file, {"": r.at.line("model")})),)
        for r in agency.roles.values()
        if ":" in r.model
    }
    written = {
        tier: tuple(_located(spec, Path(agency.folder)) for spec in specs)
        for tier, specs in (direct | agency.models).items()
    }
    models = dict(written)
    if world.only_model or isinstance(model, str):
        one = (world.only_model.spec,) if world.only_model else chain(str(model))
        return dict.fromkeys(("default", *models), one)
    for tier, name in (model or {}).items():
        if tier not in (known := dict.fromkeys((*TIERS, *models))):
            raise UsageError("unknown-model", f"there is no tier '{tier}'", suggest(tier, known, "tiers"))
        models[tier] = chain(name)
    # With tiers but no default, the strongest one given serves the rest.
    given = (models[tier] for tier in ("default", "strong", "small") if models.get(tier))
    return models | {"default": next(given, (EMBEDDED,))}


def tiers_in_use(agency: Agency) -> set[str]:
    names = {role.id for step in agency.flow.values() for role in uses.roles_of(agency, step)}
    names |= {d.by for step in agency.flow.values() for d in uses.deciders_of(agency, step)}
    models = (role.model for role in agency.roles.values() if role.id in names)
    return {tier if agency.models.get(tier) else "default" for tier in models}


def _priced(world: World, agency: Agency, problems: list[Problem]) -> dict[str, tuple[ModelSpec, ...]]:
    """Prices are pinned here, so that a run's accounts do not change with an upgrade."""
    models = dict(agency.models)
    for tier in tiers_in_use(agency):
        models[tier] = tuple(_with_price(world, agency, spec, problems) for spec in models[tier])
    return models


def _with_price(world: World, agency: Agency, spec: ModelSpec, problems: list[Problem]) -> ModelSpec:
    with reported(world, spec.at, "use", problems):
        model = world.model(spec)
        spec = replace(spec, price=spec.price or model.price())
        budgets = (agency.budget, agency.period_budget)
        if spec.price is None and any(budget and budget.cost_usd is not None for budget in budgets):
            cause = f"the price of '{spec.use}' is unknown, so the money budget could not be kept"
            fix = "give the model `price: {input: …, output: …}` in USD per million tokens"
            problems.append(spec.at.problem("", "unknown-price", cause, fix))
        model.check()
    return spec
