import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out, out_json, say
from agency_agents.cli.report import question_in_words
from agency_agents.cli.stores import store_if_any


@click.command("inbox")
@json_option
def command(as_json: bool) -> None:
    """List the questions that wait for a person."""
    with store_if_any() as store:
        questions = store.inbox() if store else []
    if as_json:
        out_json(questions)
    elif questions:
        out("\n\n".join(map(question_in_words, questions)))
    else:
        say("Nothing is waiting.")
