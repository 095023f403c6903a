"""The `agency` command: parse, call, render.

Commands import the runtime inside their bodies, so that `--help` stays quick.
"""

import click

from agency_agents.cli import (
    creating,
    deploying,
    doctor,
    dotenv,
    editing,
    evaluating,
    inspecting,
    mcp,
    memory,
    redoing,
    running,
    serving,
    tools,
)
from agency_agents.cli.common import Commands, say


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agency-agents")
@click.pass_context
def main(context: click.Context) -> None:
    """Run teams of LLM agents whose job descriptions are enforced.

    \b
    Example:
      agency run content "a trend article on smart homes"

    Runs are kept in .agency/, or in the folder or PostgreSQL database that AGENCY_STORE names.
    Settings come from the environment, and then from .env in the working folder.

    Exit codes: 0 succeeded, 1 failed or stopped, 2 bad usage or definition,
    3 waiting for a person, 130 interrupted.
    """
    context.meta[dotenv.TAKEN] = dotenv.load(say)


for _command in (
    *creating.COMMANDS,
    *running.COMMANDS,
    *redoing.COMMANDS,
    evaluating.evaluate,
    *inspecting.COMMANDS,
    *serving.COMMANDS,
    *deploying.COMMANDS,
    *tools.COMMANDS,
    *memory.COMMANDS,
    *mcp.COMMANDS,
    *doctor.COMMANDS,
    *editing.COMMANDS,
):
    main.add_command(_command)
editing.complete_names(main)
