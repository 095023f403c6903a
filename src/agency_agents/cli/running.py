"""The commands that start or continue a run."""

from pathlib import Path
from typing import Any

import click

from agency_agents.cli.common import json_option, model_choice, model_option, pairs, say

out_option = click.option(
    "--out", "out_dir", type=click.Path(file_okay=False, path_type=Path),
    help="Also save the deliverable in this folder, as Markdown and JSON.",
)  # fmt: skip
budget_option = click.option(
    "--budget", "budgets", multiple=True, metavar="KEY=VALUE",
    help="Set a limit for the whole run: cost_usd, tokens, model_calls, tool_calls or time.",
)  # fmt: skip


def budget_of(written: tuple[str, ...]) -> dict[str, Any]:
    from agency_agents.definition.inputs import typed

    entries = (entry for group in written for entry in group.split(","))
    return {key: typed(value, {}) for key, value in pairs(entries, "--budget").items()}


@click.command()
@click.argument("agency")
@click.argument("text", required=False)
@click.option(
    "--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of the input."
)
@click.option(
    "--input-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The input, as JSON.",
)
@model_option
@budget_option
@click.option("--shadow", is_flag=True, help="Record writes instead of making them.")
@click.option(
    "--pause-before", multiple=True, metavar="STEP", help="Wait for a person before this step."
)
@out_option
@json_option
def run(
    agency: str,
    text: str | None,
    inputs: tuple[str, ...],
    input_file: Path | None,
    models: tuple[str, ...],
    budgets: tuple[str, ...],
    shadow: bool,
    pause_before: tuple[str, ...],
    out_dir: Path | None,
    as_json: bool,
) -> None:
    """Run an agency: a folder, or a bundled one by name.

    TEXT fills the first field of its input.

    \b
      agency run content "a guide to smart lighting" --input docs=./notes
    """
    from agency_agents.cli.following import follow
    from agency_agents.definition.inputs import first_field, read_input
    from agency_agents.runtime.runner import Runner
    from agency_agents.views.result import Result

    given = (read_input(input_file) if input_file else {}) | pairs(inputs, "--input")

    async def start(runner: Runner) -> Result:
        loaded = await runner.load(agency)
        typed_text = {} if text is None else {first_field(loaded): text}
        return await runner.run(
            loaded,
            given | typed_text,
            budget=budget_of(budgets),
            shadow=shadow,
            pause_before=pause_before,
        )

    follow(start, as_json, out_dir, model_choice(models))


@click.command()
@click.argument("run")
@budget_option
@click.option("--force", is_flag=True, help="Take the run from a process that is frozen.")
@out_option
@json_option
def resume(
    run: str, budgets: tuple[str, ...], force: bool, out_dir: Path | None, as_json: bool
) -> None:
    """Continue a run that was stopped or killed.

    \b
      agency resume r-5f2c81d09a3e --budget cost_usd=5
    """
    from agency_agents.cli.following import follow

    follow(
        lambda runner: runner.resume(run, budget=budget_of(budgets), force=force), as_json, out_dir
    )


@click.command()
@click.argument("question")
@click.argument("choice")
@click.argument("text", required=False)
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read TEXT from a file.",
)
@out_option
@json_option
def answer(
    question: str,
    choice: str,
    text: str | None,
    file: Path | None,
    out_dir: Path | None,
    as_json: bool,
) -> None:
    """Answer a question, and continue its run.

    TEXT is a reply, a reason, or JSON with the places to edit.

    \b
      agency answer q-41c07d9b2e approve
      agency answer q-41c07d9b2e accept '{"title": "A better title"}'
    """
    from agency_agents.cli.following import follow
    from agency_agents.definition.yaml_tree import read_text

    value = read_text(file, str(file)).strip() if file else text
    follow(lambda runner: runner.answer(question, choice, value), as_json, out_dir)


@click.command()
@click.argument("run")
@json_option
def stop(run: str, as_json: bool) -> None:
    """Halt a run, wherever it is running. It can be resumed."""
    from agency_agents.cli.common import out_json
    from agency_agents.cli.following import closing_lines, using_runner

    result = using_runner(lambda runner: runner.stop(run))
    say(closing_lines(result))
    if as_json:
        out_json(result)


@click.command()
@click.argument("run")
@click.argument("task")
@click.argument("text")
@json_option
def note(run: str, task: str, text: str, as_json: bool) -> None:
    """Give further instructions to a task that has not finished.

    \b
      agency note r-5f2c81d09a3e draft "Leave out prices."
    """
    from agency_agents.cli.common import out_json
    from agency_agents.cli.following import using_runner

    using_runner(lambda runner: runner.note(run, task, text))
    say(f"'{task}' will see the note from its next turn on.")
    if as_json:
        out_json({"run": run, "task": task, "note": text})


COMMANDS = (run, resume, answer, stop, note)
