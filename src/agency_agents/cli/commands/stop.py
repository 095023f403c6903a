import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out_json, say
from agency_agents.cli.report import closing_lines, described
from agency_agents.cli.runners import using_runner
from agency_agents.cli.stores import require_store
from agency_agents.core.state import RunState
from agency_agents.runtime.runner import Runner
from agency_agents.views.result import Result


@click.command("stop")
@click.argument("run")
@json_option
def command(run: str, as_json: bool) -> None:
    """Halt a run, wherever it is running. It can be resumed."""

    async def halt(runner: Runner) -> tuple[RunState, Result]:
        result = await runner.stop(run)
        return runner.store.state(run), result

    require_store("run", run)
    stopped = using_runner(halt)
    say(closing_lines(*stopped))
    if as_json:
        out_json(described(*stopped))
