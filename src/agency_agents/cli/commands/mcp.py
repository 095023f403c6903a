import asyncio
import sys
from contextlib import redirect_stdout

import click

from agency_agents.cli.options import (
    budget_of,
    budget_option,
    json_option,
    model_choice,
    model_option,
    pairs,
    shadow_option,
    twin_option,
)
from agency_agents.cli.output import say
from agency_agents.runtime.ledger import changed_budget
from agency_agents.runtime.runner import Runner
from agency_agents.runtime.starting import Options
from agency_agents.tools.base import need


@click.command("mcp")
@click.argument("agencies", metavar="AGENCY...", nargs=-1, required=True)
@click.option(
    "--input", "inputs", multiple=True, metavar="KEY=VALUE", help="Set an input, and hide it from the caller."
)
@model_option
@budget_option
@twin_option
@shadow_option
@json_option
def command(
    agencies: tuple[str, ...], inputs: tuple[str, ...], models: tuple[str, ...], budgets: tuple[str, ...],
    twin: bool, shadow: bool, as_json: bool,
) -> None:  # fmt: skip
    """Serve agencies as MCP tools, on stdin and stdout.

    \b
      agency mcp content ./my-team --input docs=./notes
    """
    need("mcp", "mcp", "agency mcp")
    from mcp.server.stdio import stdio_server

    from agency_agents.mcp_server import Served

    async def serve() -> None:
        async with Runner(model=model_choice(models), say=say) as runner:
            with redirect_stdout(sys.stderr):  # what tools.py prints must not reach the client
                loaded = [await runner.load(agency, twin=twin) for agency in agencies]
            budget = budget_of(budgets)
            for agency in loaded:  # a mistake is reported now, and not to the caller
                changed_budget(agency, agency.budget, budget)
            options = Options(twin=twin, shadow=shadow, budget=budget)
            server = Served(runner, loaded, pairs(inputs, "--input"), options).server()
            say(f"Serving {', '.join(agency.name for agency in loaded)} over MCP.")
            async with stdio_server() as (incoming, outgoing):
                with redirect_stdout(sys.stderr):
                    await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(serve())
