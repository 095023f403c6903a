from pathlib import Path

import click

from agency_agents.cli.options import NEW_FILE, json_option
from agency_agents.cli.output import out_json, say, write_file
from agency_agents.definition.editor_schema import editor_schema
from agency_agents.tools import KINDS, kind_of
from agency_agents.values import pretty


@click.command("schema")
@click.argument("file", default="agency", type=click.Choice(["agency", "role", "twins", "case"]))
@click.option("--out", "path", type=NEW_FILE, help="Save it in this file.")
@json_option
def command(file: str, path: Path | None, as_json: bool) -> None:
    """Print the JSON Schema of a kind of file, for an editor.

    \b
      agency schema --out my-team/agency.schema.json

    \b
    Then begin agency.yaml with:
      # yaml-language-server: $schema=agency.schema.json
    """
    made = editor_schema(file, {use: kind_of(use).options_class for use in KINDS})
    if path:
        write_file(path, pretty(made) + "\n")
        say(f"Saved {path}")
    if as_json or not path:
        out_json(made)
