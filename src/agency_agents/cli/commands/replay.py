import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out, out_json, say
from agency_agents.cli.report import described
from agency_agents.cli.runners import using_runner
from agency_agents.cli.stores import require_store
from agency_agents.core.state import RunState
from agency_agents.runtime.runner import Runner
from agency_agents.services import replay
from agency_agents.values import counted
from agency_agents.views.document import document
from agency_agents.views.result import Result


@click.command("replay")
@click.argument("run")
@json_option
def command(run: str, as_json: bool) -> None:
    """Run a run's code again against its journal, with no model or tool call.

    It exits with 1 at the first divergence, and says what differs.
    """

    async def again(runner: Runner) -> tuple[replay.Replayed, RunState, Result]:
        return await replay.replay(runner, run), runner.store.state(run), runner.result(run)

    require_store("run", run)
    replayed, state, result = using_runner(again)
    found = replayed.divergence
    if as_json:
        ending = (
            {"status": "failed", "reason": f"{found.key}: {found.cause}", "reason_code": "diverged"} if found else {}
        )
        out_json(described(state, result) | ending | {"replay": replayed})
    elif found:
        out("\n".join([f"It diverges at {found.key}: {found.cause}.", *found.diff]))
    elif result.status == "succeeded":
        out(document(state).rstrip())
    if replayed.checks_as_recorded:
        say(f"note: its Python is not here, so {counted(replayed.checks_as_recorded, 'check')} were taken as recorded")
    how = "diverged after" if found else f"is reproduced ({result.status}):"
    say(f"{run} {how} {counted(replayed.tasks, 'task')} and {counted(replayed.calls, 'recorded call')}; none was made")
    click.get_current_context().exit(int(bool(found)))
