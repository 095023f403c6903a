"""The commands that go back to a run: replay, fork and feedback."""

from pathlib import Path
from typing import Any, Literal

import click

from agency_agents.cli import running
from agency_agents.cli.common import json_option, model_choice, model_option, out, out_json, pairs, say, writing_to

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("run")
@json_option
def replay(run: str, as_json: bool) -> None:
    """Run a run's code again against its journal, with no model or tool call.

    It exits with 1 at the first divergence, and says what differs.
    """
    from agency_agents.cli.following import described, looking
    from agency_agents.services import replay
    from agency_agents.values import counted
    from agency_agents.views.document import document

    async def again(runner: Any) -> Any:
        return await replay.replay(runner, run), runner.store.state(run), runner.result(run)

    replayed, state, result = looking(again)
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


@click.command()
@click.argument("run")
@click.option("--from", "from_step", metavar="STEP", help="Do this step again, and all that follows from it.")
@click.option(
    "--edit", "edits", multiple=True, metavar="STEP=FILE",
    help="Take this file as the step's output: JSON, or text where the output is one field.",
)  # fmt: skip
@running.input_option
@model_option
@running.budget_option
@click.option("--shadow", is_flag=True, help="Record writes instead of making them.")
@running.out_option
@json_option
def fork(run: str, from_step: str | None, edits: tuple[str, ...], inputs: tuple[str, ...], **given: Any) -> None:
    """Start a new run on the agency's current files, reusing what still holds.

    With neither --from nor --edit, only the steps whose definition or inputs changed are done again.

    \b
      agency fork r-5f2c81d09a3e
      agency fork r-5f2c81d09a3e --from draft --model openai:gpt-4.1
      agency fork r-5f2c81d09a3e --edit brief=brief.json
    """
    from agency_agents.cli.following import follow
    from agency_agents.services import forking

    values = {step: _value_in(Path(file).expanduser()) for step, file in pairs(edits, "--edit").items()}
    input, model, budget = pairs(inputs, "--input"), model_choice(given["models"]), running.budget_of(given["budgets"])

    async def start(runner: Any) -> Any:
        agency, whole, options = await forking.prepare(
            runner, run, from_step=from_step, edits=values, input=input, model=model
        )
        options["shadow"] |= given["shadow"]
        return await runner.run(agency, whole, budget=budget, **options)

    follow(start, given["as_json"], given["out_dir"])


def _value_in(path: Path) -> Any:
    import msgspec

    from agency_agents.definition.inputs import MAX_INPUT_BYTES, is_deeper
    from agency_agents.definition.yaml_tree import MAX_DEPTH, read_text
    from agency_agents.errors import UsageError

    text = read_text(path, str(path), MAX_INPUT_BYTES)
    try:
        value = msgspec.json.decode(text) if path.suffix.lower() == ".json" else text.strip()
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError("bad-file", f"{path} is not JSON: {error}", "correct it, or rename it if it is text") from None
    if is_deeper(value, MAX_DEPTH):
        raise UsageError("too-deep", f"{path} is nested over {MAX_DEPTH} deep", "flatten it")
    return value


@click.command()
@click.argument("run")
@click.argument("mark", required=False, type=click.Choice(["good", "bad"]))
@click.argument("text", required=False)
@click.option("--note", help="What is right or wrong with it. TEXT says the same.")
@click.option("--corrected", type=_FILE, help="The output as it should have been: a .json file, or text.")
@click.option("--case", "to_case", is_flag=True, help="Save the marked run as a case for `agency eval`.")
@click.option(
    "--evals", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
    help="With --case: the folder for it, instead of the agency's evals/.",
)  # fmt: skip
@json_option
def feedback(run: str, mark: Literal["good", "bad"] | None, text: str | None, **given: Any) -> None:
    """Mark a run good or bad, or list its marks.

    \b
      agency feedback r-5f2c81d09a3e bad "It names no prices."
      agency feedback r-5f2c81d09a3e bad --corrected article.md --case
    """
    from datetime import datetime

    from agency_agents.cli.following import looking
    from agency_agents.services import feedback
    from agency_agents.views.marks import marks

    note, corrected = given["note"] or text or "", _value_in(given["corrected"]) if given["corrected"] else None
    if mark is None and (note or given["corrected"]):
        raise click.UsageError("say whether the run is good or bad")

    async def marked(runner: Any) -> Any:
        return feedback.mark(runner, run, mark, note=note, corrected=corrected) if mark else runner.store.state(run)

    found = marks(state := looking(marked))
    for one in [] if given["as_json"] else found[-1:] if mark else found:
        when = datetime.fromtimestamp(one["at"]).strftime("%Y-%m-%d %H:%M")
        out("\n".join([f"{when}  {one['by']} marked it {one['mark']}: {one['note']}".rstrip(": "), *one["diff"]]))
    saved = _save(feedback.as_case(state), state, given["evals"]) if given["to_case"] or given["evals"] else None
    if given["as_json"]:
        out_json({"run": run, "feedback": found, "case": saved and str(saved)})
    elif not found:
        say(f"{run} has no feedback. Give some: agency feedback {run} good")


def _save(case: dict[str, Any], state: Any, folder: Path | None) -> Path:
    from ruamel.yaml import YAML

    from agency_agents.definition import cases, load
    from agency_agents.errors import UsageError

    home = Path(state.agency.folder)
    again = f"agency feedback {state.id} " + (f"--evals {folder}" if folder else "--case")
    if folder is None and home.is_relative_to(load.BUNDLED.resolve()):
        raise UsageError(
            "bundled",
            f"'{home.name}' is bundled, so its cases are not yours to add to",
            f"agency feedback {state.id} --evals DIR",
        )
    path = (folder or home / cases.FOLDER) / f"{state.id}.yaml"
    if path.exists():  # a person may have edited it
        raise UsageError("exists", f"{path} is there already", f"move or delete it, then: {again}")
    with writing_to(path):
        YAML().dump(case, path)
    say(f"Saved {path}. Run it: agency eval {home}" + (f" --evals {folder}" if folder else ""))
    return path


COMMANDS = (replay, fork, feedback)
