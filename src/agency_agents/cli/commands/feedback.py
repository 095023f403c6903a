from pathlib import Path
from typing import Any, Literal

import click
from ruamel.yaml import YAML

from agency_agents.cli.options import FILE, FOLDER, json_option, value_in
from agency_agents.cli.output import local_time, out, out_json, say, writing_to
from agency_agents.cli.runners import using_runner
from agency_agents.cli.stores import require_store
from agency_agents.core.state import RunState
from agency_agents.definition import cases, load
from agency_agents.errors import UsageError
from agency_agents.runtime.runner import Runner
from agency_agents.services import feedback
from agency_agents.views.marks import marks


@click.command("feedback")
@click.argument("run")
@click.argument("mark", required=False, type=click.Choice(["good", "bad"]))
@click.argument("text", required=False)
@click.option("--note", help="What is right or wrong with it. TEXT says the same.")
@click.option("--corrected", type=FILE, help="The output as it should have been: a .json file, or text.")
@click.option("--case", "to_case", is_flag=True, help="Save the marked run as a case for `agency eval`.")
@click.option(
    "--evals", type=FOLDER, metavar="DIR",
    help="With --case: the folder for it, instead of the agency's evals/.",
)  # fmt: skip
@json_option
def command(run: str, mark: Literal["good", "bad"] | None, text: str | None, **given: Any) -> None:
    """Mark a run good or bad, or list its marks.

    \b
      agency feedback r-5f2c81d09a3e bad "It names no prices."
      agency feedback r-5f2c81d09a3e bad --corrected article.md --case
    """
    note, corrected = given["note"] or text or "", value_in(given["corrected"]) if given["corrected"] else None
    if text and given["note"]:
        raise click.UsageError("give either TEXT or --note")
    if mark is None and (note or given["corrected"]):
        raise click.UsageError("say whether the run is good or bad")

    async def marked(runner: Runner) -> RunState:
        return feedback.mark(runner, run, mark, note=note, corrected=corrected) if mark else runner.store.state(run)

    require_store("run", run)
    found = marks(state := using_runner(marked))
    for one in [] if given["as_json"] else found[-1:] if mark else found:
        when = local_time(one["at"])
        out("\n".join([f"{when}  {one['by']} marked it {one['mark']}: {one['note']}".rstrip(": "), *one["diff"]]))
    saved = _save(feedback.as_case(state), state, given["evals"]) if given["to_case"] or given["evals"] else None
    if given["as_json"]:
        out_json({"run": run, "feedback": found, "case": saved and str(saved)})
    elif not found:
        say(f"{run} has no feedback. Give some: agency feedback {run} good")


def _save(case: dict[str, Any], state: RunState, folder: Path | None) -> Path:
    home = Path(state.agency.folder)
    again = f"agency feedback {state.id} " + (f"--evals {folder}" if folder else "--case")
    if folder is None and home.is_relative_to(load.BUNDLED.resolve()):
        cause = f"'{home.name}' is bundled, so its cases are not yours to add to"
        raise UsageError("bundled", cause, f"agency feedback {state.id} --evals DIR")
    path = (folder or home / cases.FOLDER) / f"{state.id}.yaml"
    if path.exists():  # a person may have edited it
        raise UsageError("exists", f"{path} is there already", f"move or delete it, then: {again}")
    with writing_to(path):
        YAML().dump(case, path)
    say(f"Saved {path}. Run it: agency eval {home}" + (f" --evals {folder}" if folder else ""))
    return path
