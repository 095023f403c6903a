from contextlib import closing
from pathlib import Path
from typing import Any

import click

from agency_agents.cli.follow import follow
from agency_agents.cli.options import FILE, json_option, pairs
from agency_agents.cli.output import out, out_json, out_list, say
from agency_agents.cli.runners import using_runner
from agency_agents.cli.stores import store_if_any
from agency_agents.definition.yaml_tree import parse, read_text
from agency_agents.errors import Problem
from agency_agents.services import trying
from agency_agents.store import registry
from agency_agents.store.store import Store
from agency_agents.values import dumps, pretty


@click.group("tools")
def command() -> None:
    """Keep tools that every agency on this store can name.

    \b
      agency tools add shop '{use: sql.query, path: ~/shop.db}'
      agency tools call shop query='SELECT count(*) AS n FROM orders'
    """


def _stored() -> dict[str, Any]:
    with store_if_any() as store:
        return registry.definitions(store.db) if store else {}


@command.command()
@click.argument("name")
@click.argument("definition", required=False)
@click.option("--file", type=FILE, help="Read DEFINITION from a file.")
@json_option
def add(name: str, definition: str | None, file: Path | None, as_json: bool) -> None:
    """Check a tool and store it, in place of any with that name.

    DEFINITION is YAML or JSON, as it would stand under `tools:` in agency.yaml.
    """
    if (definition is None) == (file is None):
        raise click.UsageError("give either DEFINITION or --file")
    source = str(file or "DEFINITION")
    node = parse(read_text(file, source) if file else str(definition), source)
    replaced = name in _stored()
    warnings = using_runner(lambda runner: trying.add(runner, name, node))
    for warning in warnings:
        say(f"warning: {warning}")
    say(f"{'Replaced' if replaced else 'Added'} '{name}'.")
    if as_json:
        out_json({"name": name, "definition": node.value, "replaced": replaced, "problems": warnings})


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the stored tools."""
    rows = []
    for name, written in _stored().items():
        keys = written if isinstance(written, dict) else {"use": written}
        use, about = keys.get("use") or name, keys.get("description") or ""
        rows.append({"name": name, "use": use, "description": about})
    out_list(rows, as_json, rows, "There are no stored tools.")


@command.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a tool's definition, and what it takes; for an MCP server, each tool on it."""
    definition = registry.find(_stored(), name.partition(".")[0])
    problems: list[Problem] = []
    found = using_runner(lambda runner: trying.offered(runner, name, problems))
    for problem in problems:
        say(f"warning: {problem}")
    if as_json:
        keys = ("name", "description", "effect", "input_schema", "output_schema")
        shown = [{key: getattr(tool, key) for key in keys} for tool in found]
        out_json({"name": name, "definition": definition, "tools": shown, "problems": problems})
        return
    out(pretty(definition))
    for tool in found:
        out(f"\n{tool.name} ({tool.effect}): {tool.description}\ntakes {dumps(tool.input_schema)}")


@command.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a stored tool. Runs that have begun keep their copy."""
    definition = registry.find(_stored(), name)
    with closing(Store()) as store:
        registry.remove(store.db, name)
    say(f"Removed '{name}'.")
    if as_json:
        out_json({"name": name, "definition": definition})


@command.command()
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--input", "inputs", multiple=True, metavar="KEY=VALUE",
    help="A value for {{ input.KEY }} in the tool's definition.",
)  # fmt: skip
@click.option("--shadow", is_flag=True, help="Record a write instead of making it.")
@json_option
def call(name: str, arguments: tuple[str, ...], inputs: tuple[str, ...], shadow: bool, as_json: bool) -> None:
    """Call a stored tool, as a run of one step. A write waits for its approval.

    A VALUE is JSON, unless the argument is text.
    """
    given, input = pairs(arguments, "KEY=VALUE"), pairs(inputs, "--input")
    follow(lambda runner: trying.call(runner, name, given, input, shadow), as_json, None)
