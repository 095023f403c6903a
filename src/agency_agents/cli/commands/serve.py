import asyncio
import os
from typing import Any

import click

from agency_agents.cli.options import json_option, model_choice, model_option, pairs, shadow_option, twin_option
from agency_agents.cli.output import out, say
from agency_agents.cli.runners import set_on_signal
from agency_agents.runtime.runner import Runner
from agency_agents.server.app import serving
from agency_agents.server.service import Settings
from agency_agents.store.tokens import new_secret
from agency_agents.tools.addresses import web_address
from agency_agents.values import dumps

_SHORTEST_TOKEN = 16


@click.command("serve")
@click.argument("agencies", metavar="AGENCY...", nargs=-1, required=True)
@click.option("--port", default=8750, type=click.IntRange(0, 65535), show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--url", default="", envvar="AGENCY_URL", help="Where people reach it, for links: https://NAME.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Another name that it is called by.")
@click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of every run's input.")
@model_option
@twin_option
@shadow_option
@click.option(
    "--queue", default=2000, type=click.IntRange(1), show_default=True,
    help="Runs under way at which new ones get 503.",
)  # fmt: skip
@click.option(
    "--drain", "drain_seconds", default=20.0, type=click.FloatRange(0), show_default=True, metavar="SECONDS",
    help="On shutdown, how long the calls under way may take.",
)  # fmt: skip
@json_option
def command(
    agencies: tuple[str, ...], inputs: tuple[str, ...], models: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Serve agencies: a console, an HTTP API, webhooks and schedules.

    Every request needs a token: AGENCY_TOKEN, one from `agency tokens add`, or the one that this prints.

    \b
      agency serve ./monitor ./ops --port 8750
    """
    if given["url"] and not web_address(given["url"]):
        raise click.BadParameter("write an address such as https://agency.example.com", param_hint="--url")
    own = os.environ.get("AGENCY_TOKEN", "").strip()
    given["allowed_hosts"] = tuple(name.lower() for name in given["allowed_hosts"])
    settings = Settings(token=own or new_secret(), input=pairs(inputs, "--input"), **given)
    made = None if own else settings.token

    async def main() -> None:
        async with (
            Runner(model=model_choice(models), say=say) as runner,
            serving(runner, agencies, settings, say) as service,
        ):
            set_on_signal(ending := asyncio.Event())
            say(f"Serving {', '.join(service.agencies)} at {service.address}")
            if made:
                say(f"Token: {made}\nIt lasts until the server stops. Set AGENCY_TOKEN to choose your own.")
            elif len(own) < _SHORTEST_TOKEN:
                say(f"warning: AGENCY_TOKEN is easy to guess; use {_SHORTEST_TOKEN} or more random characters")
            if as_json:
                out(dumps({"url": service.address, "agencies": list(service.agencies), "token": made}))
            await ending.wait()
            say("Draining; unfinished runs go on when a server next starts.")

    asyncio.run(main())
