"""The server, and its tokens."""

import os
import time
from contextlib import closing
from typing import Any

import click

from agency_agents.cli.common import json_option, model_choice, model_option, out, out_json, pairs, say, table

_SHORTEST_TOKEN = 16


@click.command()
@click.argument("agencies", nargs=-1, required=True, metavar="AGENCY...")
@click.option("--port", default=8750, type=click.IntRange(0, 65535), show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--url", default="", envvar="AGENCY_URL", help="Where people reach it, for links: https://NAME.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Another name that it is called by.")
@click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of every run's input.")
@model_option
@click.option("--twin", is_flag=True, help="Use stand-ins for models and outside tools.")
@click.option("--shadow", is_flag=True, help="Record writes instead of making them.")
@click.option(
    "--queue", default=2000, type=click.IntRange(1), show_default=True,
    help="Runs under way at which new ones get 503.",
)  # fmt: skip
@click.option(
    "--drain", "drain_seconds", default=20.0, type=click.FloatRange(0), show_default=True, metavar="SECONDS",
    help="On shutdown, how long the calls under way may take.",
)  # fmt: skip
@json_option
def serve(
    agencies: tuple[str, ...], inputs: tuple[str, ...], models: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Serve agencies: a console, an HTTP API, webhooks and schedules.

    Every request needs a token: AGENCY_TOKEN, one from `agency tokens add`, or the one that this prints.

    \b
      agency serve ./monitor ./ops --port 8750
    """
    import asyncio
    import signal

    from agency_agents.runtime.runner import Runner
    from agency_agents.server.app import serving
    from agency_agents.server.service import Settings
    from agency_agents.store.tokens import new_secret
    from agency_agents.tools.addresses import web_address
    from agency_agents.values import dumps

    if given["url"] and not web_address(given["url"]):
        raise click.BadParameter("write an address such as https://agency.example.com", param_hint="--url")
    own = os.environ.get("AGENCY_TOKEN", "").strip()
    given["allowed_hosts"] = tuple(name.lower() for name in given["allowed_hosts"])
    settings = Settings(token=own or new_secret(), input=pairs(inputs, "--input"), **given)
    made = None if own else settings.token

    async def main() -> None:
        ending, loop = asyncio.Event(), asyncio.get_running_loop()

        def end(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which loses nothing either
            loop.call_soon_threadsafe(ending.set)

        async with (
            Runner(model=model_choice(models), say=say) as runner,
            serving(runner, agencies, settings, say) as service,
        ):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, end)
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


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def tokens(context: click.Context, as_json: bool) -> None:
    """List, add and remove the server's tokens."""
    from agency_agents.store import tokens
    from agency_agents.store.store import Store

    if context.invoked_subcommand:
        return
    found = []
    if Store.exists():
        with closing(Store()) as store:
            found = tokens.every(store.db)
    if as_json:
        out_json(found)
    elif found:
        rows = ((t.name, ",".join(t.scopes), time.strftime("%Y-%m-%d %H:%M", time.localtime(t.created))) for t in found)
        out(table([("NAME", "SCOPES", "CREATED"), *rows]))
    else:
        say("There are no tokens. Make one: agency tokens add NAME --scope start")


@tokens.command()
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, required=True, help="What it may do: start, read or answer.")
@json_option
def add(name: str, scopes: tuple[str, ...], as_json: bool) -> None:
    """Make a token, and print it this once. The journal shows NAME for what is done with it.

    \b
      agency tokens add alertmanager --scope start
      agency tokens add on-call --scope read,answer
    """
    from agency_agents.store import tokens
    from agency_agents.store.store import Store

    with closing(Store()) as store:
        secret = tokens.add(store.db, name, [scope.strip() for group in scopes for scope in group.split(",")])
    if as_json:
        out_json({"name": name, "token": secret})
    else:
        out(secret)


@tokens.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Revoke a token. Servers refuse it from their next request on."""
    from agency_agents.store import tokens
    from agency_agents.store.store import Store

    with closing(Store()) as store:
        tokens.remove(store.db, name)
    say(f"Token '{name}' is revoked.")
    if as_json:
        out_json({"name": name})


COMMANDS = (serve, tokens)
