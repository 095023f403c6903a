from pathlib import Path

import click

from agency_agents.cli.follow import follow
from agency_agents.cli.options import FILE, json_option, out_option
from agency_agents.cli.stores import require_store
from agency_agents.definition.yaml_tree import read_text


@click.command("answer")
@click.argument("question")
@click.argument("choice")
@click.argument("text", required=False)
@click.option("--file", type=FILE, help="Read TEXT from a file.")
@out_option
@json_option
def command(
    question: str, choice: str, text: str | None, file: Path | None, out_dir: Path | None, as_json: bool
) -> None:
    """Answer a question, and continue its run.

    TEXT is a reply, a reason, or JSON with the places to edit.

    \b
      agency answer q-41c07d9b2e approve
      agency answer q-41c07d9b2e accept '{"title": "A better title"}'
    """
    if file and text is not None:
        raise click.UsageError("give either TEXT or --file")
    require_store("question", question)
    value = read_text(file, str(file)).strip() if file else text
    follow(lambda runner: runner.answer(question, choice, value), as_json, out_dir)
