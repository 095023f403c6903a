import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out_json, say
from agency_agents.cli.runners import using_runner
from agency_agents.cli.stores import require_store


@click.command("note")
@click.argument("run")
@click.argument("task")
@click.argument("text")
@json_option
def command(run: str, task: str, text: str, as_json: bool) -> None:
    """Give further instructions to a task that has not finished.

    \b
      agency note r-5f2c81d09a3e draft "Leave out prices."
    """
    require_store("run", run)
    using_runner(lambda runner: runner.note(run, task, text))
    say(f"'{task}' will see the note from its next turn on.")
    if as_json:
        out_json({"run": run, "task": task, "note": text})
