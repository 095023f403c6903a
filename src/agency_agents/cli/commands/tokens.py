from contextlib import closing

import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import local_time, out, out_json, out_list, say
from agency_agents.cli.stores import store_if_any
from agency_agents.store import tokens
from agency_agents.store.store import Store


@click.group("tokens", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, add and remove the server's tokens."""
    if context.invoked_subcommand:
        return
    with store_if_any() as store:
        found = tokens.every(store.db) if store else []
    rows = ({"name": one.name, "scopes": ",".join(one.scopes), "created": local_time(one.created)} for one in found)
    out_list(found, as_json, rows, "There are no tokens. Make one: agency tokens add NAME --scope start")


@command.command()
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, required=True, help="What it may do: start, read or answer.")
@json_option
def add(name: str, scopes: tuple[str, ...], as_json: bool) -> None:
    """Make a token, and print it this once. The journal shows NAME for what is done with it.

    \b
      agency tokens add alertmanager --scope start
      agency tokens add on-call --scope read,answer
    """
    with closing(Store()) as store:
        secret = tokens.add(store.db, name, [scope.strip() for group in scopes for scope in group.split(",")])
    if as_json:
        out_json({"name": name, "token": secret})
    else:
        out(secret)


@command.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Revoke a token. Servers refuse it from their next request on."""
    with closing(Store()) as store:
        tokens.remove(store.db, name)
    say(f"Token '{name}' is revoked.")
    if as_json:
        out_json({"name": name})
