"""`agency check`."""

import click

from agency_agents.cli import previewing
from agency_agents.cli.common import json_option, model_choice, model_option, out, out_json, say, table


@click.command()
@click.argument("agency")
@click.option("--graph", is_flag=True, help="Print the flow as Mermaid.")
@click.option("--prompts", is_flag=True, help="Show what each role will be sent.")
@click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of the input, for --prompts.")
@model_option
@json_option
def check(
    agency: str, graph: bool, prompts: bool, inputs: tuple[str, ...], models: tuple[str, ...], as_json: bool
) -> None:
    """Report every mistake in an agency, or what it may do and spend.

    \b
      agency check ./my-team
    """
    from agency_agents.cli.following import looking
    from agency_agents.views import overview
    from agency_agents.views.graph import mermaid

    loaded, warnings = looking(lambda runner: runner.check(agency), model=model_choice(models))
    for warning in warnings:
        say(f"{'note' if warning.note else 'warning'}: {warning}")
    described = overview.overview(loaded)
    if prompts:
        described["prompts"] = previewing.prompts_of(loaded, inputs)
    if as_json:
        out_json(described | {"problems": warnings} | ({"graph": mermaid(loaded)} if graph else {}))
        return
    if prompts:
        out(previewing.in_words(described["prompts"]))
        return
    if graph:
        out(mermaid(loaded))
        return
    columns = ("step", "by", "model", "sees", "calls", "decided_by")
    cells = ([step[key] for key in columns] for step in described["steps"])
    rows = [[", ".join(cell) if isinstance(cell, list) else cell for cell in row] for row in cells]
    out(f"{loaded.name} has no mistakes.\n")
    out(table([[name.replace("_", " ").upper() for name in columns], *rows]))
    out("\n" + overview.bound_in_words(described["at_most"]))


COMMANDS = (check,)
