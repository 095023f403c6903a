from collections.abc import Iterator

import click

from agency_agents.cli.options import json_option, model_choice, model_option, pairs
from agency_agents.cli.output import out, out_json, say, table
from agency_agents.cli.runners import looking
from agency_agents.services.previewing import Preview, previews
from agency_agents.values import dumps
from agency_agents.views import overview
from agency_agents.views.graph import mermaid


@click.command("check")
@click.argument("agency")
@click.option("--graph", is_flag=True, help="Print the flow as Mermaid.")
@click.option("--prompts", is_flag=True, help="Show what each role will be sent.")
@click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of the input, for --prompts.")
@model_option
@json_option
def command(
    agency: str, graph: bool, prompts: bool, inputs: tuple[str, ...], models: tuple[str, ...], as_json: bool
) -> None:
    """Report every mistake in an agency, or what it may do and spend.

    \b
      agency check ./my-team
    """
    loaded, warnings = looking(lambda runner: runner.check(agency), model=model_choice(models))
    for warning in warnings:
        say(f"{'note' if warning.note else 'warning'}: {warning}")
    described = overview.overview(loaded)
    if prompts:
        described["prompts"] = looking(lambda _: previews(loaded, pairs(inputs, "--input")))
    if as_json:
        out_json(described | {"problems": warnings} | ({"graph": mermaid(loaded)} if graph else {}))
    elif prompts:
        out(_prompts(described["prompts"]))
    elif graph:
        out(mermaid(loaded))
    else:
        out(f"{loaded.name} has no mistakes.\n")
        rows = ([c if isinstance(c, str) else ", ".join(c) for c in step.values()] for step in described["steps"])
        out(table([["STEP", "BY", "MODEL", "SEES", "CALLS", "DECIDED BY"], *rows]))
        out("\n" + overview.bound_in_words(described["at_most"]))


def _prompts(found: list[Preview]) -> str:
    lead = "What is between tags comes from a trial on twins. The rest is what each model is sent first."
    return "\n\n".join([lead, *("\n".join(_lines(one)) for one in found)])


def _lines(one: Preview) -> Iterator[str]:
    yield f"== {one.role} on {one.model}: {one.key or 'no trial reached it, so these are only its instructions'}"
    yield f"[system] {one.system}"
    yield from (f"[{message['role']}] {message['text']}" for message in one.messages)
    yield from (f"[tool] {tool['name']}: {tool['description']} {dumps(tool['schema'])}" for tool in one.tools)
    if one.schema:
        yield f"[contract] {dumps(one.schema)}"
