import os
import tempfile
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from agency_agents.cli import dotenv
from agency_agents.cli.options import input_option, json_option, model_choice, model_option, pairs
from agency_agents.cli.output import out, out_json
from agency_agents.cli.runners import using_runner
from agency_agents.definition.agency import Agency, ModelSpec, Place
from agency_agents.errors import SetupError
from agency_agents.models import EMBEDDED
from agency_agents.runtime import workers
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.program import Program
from agency_agents.runtime.runner import Runner
from agency_agents.services.probing import Finding, finding, probe_model, probe_tool
from agency_agents.store import registry
from agency_agents.store.store import Store, located
from agency_agents.tools.base import need
from agency_agents.values import digest


@click.command("doctor")
@click.argument("agency", required=False)
@model_option
@input_option
@json_option
def command(agency: str | None, models: tuple[str, ...], inputs: tuple[str, ...], as_json: bool) -> None:
    """Test the store, and each model and tool of an agency.

    It makes no write and downloads nothing. Each model is sent one short request, at its usual price.
    It exits with 1 if anything failed.

    \b
      agency doctor ./my-team
      agency doctor --model openai:gpt-4.1-mini
    """
    os.environ["HF_HUB_OFFLINE"] = "1"
    context, model, given = click.get_current_context(), model_choice(models), pairs(inputs, "--input")
    agency = agency or ("." if Path("agency.yaml").is_file() else None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        taken = context.meta.get(dotenv.TAKEN, ())
        found = using_runner(lambda runner: _examine(runner, agency, model, given, taken), store=scratch)
    if as_json:
        out_json(found)
    for one in () if as_json else found:
        out(f"{one.status:<9} {one.what}: {one.said}" + (f"\n{'':<9} fix: {one.fix}" if one.fix else ""))
    context.exit(int(any(one.status == "failed" for one in found)))


async def _examine(
    runner: Runner, name: str | None, model: ModelChoice, given: dict[str, str], taken: list[str]
) -> list[Finding]:
    """`runner` has a scratch store, so that the trials are not among the user's runs."""
    found = [Finding(dotenv.FILE, "ok", f"it set {', '.join(taken)}")] if taken else []
    found.append(await finding(runner, "store", _store(runner)))
    if workers.are_named():
        found.append(await finding(runner, "Temporal", _temporal()))
    if name is None:
        for use in dict.fromkeys(model.values() if isinstance(model, Mapping) else [model or EMBEDDED.use]):
            spec = ModelSpec(use=use, at=Place("--model"))
            found.append(await finding(runner, f"model {use}", probe_model(runner, Agency(), spec)))
        return found
    agency, warnings = await runner.check(name, model=model)
    found += [await finding(runner, what, probe) for what, probe in _probes(runner, agency, given)]
    said = {one.said for one in found}
    missed = (warning for warning in warnings if warning.cause not in said and not warning.note)
    return found + [Finding(f"{one.file}:{one.line}", "failed", one.cause, one.fix) for one in missed]


def _probes(runner: Runner, agency: Agency, given: dict[str, str]) -> Iterator[tuple[str, Awaitable[Any]]]:
    specs = {digest(replace(spec, at=Place())): spec for chain in Program(agency).chains for spec in chain}
    for spec in sorted(specs.values(), key=lambda spec: spec.use):
        yield f"model {spec.use}", probe_model(runner, agency, spec)
    for one in agency.tree():
        # An MCP server is tried once, however many of its tools are named.
        tools = {name.partition(".")[0] if tool.use == "mcp" else name: tool for name, tool in one.tools.items()}
        for name, tool in tools.items():
            own = one is agency
            yield (
                f"tool {name}" + ("" if own else f" of {one.name}"),
                probe_tool(runner, one, tool, given if own else {}),
            )


async def _store(runner: Runner) -> tuple[str, str]:
    """It lends `runner` the stored tools."""
    place = located(None)
    if isinstance(place, Path):
        there = next(path for path in (place, *place.parents) if os.path.exists(path))  # noqa: PTH110, ASYNC240
        if not (there.is_dir() and os.access(there, os.W_OK)):
            raise SetupError("store", f"nothing can be written in {there}", "set AGENCY_STORE to another folder")
        if there != place:
            return "ok", f"the first run makes {place}"
    with closing(Store()) as store:
        for name, definition in registry.definitions(store.db).items():
            registry.save(runner.store.db, name, definition)
        return "ok", f"{store.db.place} opens"


async def _temporal() -> tuple[str, str]:
    need("temporalio", "temporal", "AGENCY_TEMPORAL")
    from agency_agents.runtime.temporal import connect

    await connect()
    return "ok", "it takes connections"
