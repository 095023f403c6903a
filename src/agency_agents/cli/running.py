"""The commands that start or continue a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agency_agents.cli.common import json_option, model_choice, model_option, out_json, pairs, say

if TYPE_CHECKING:
    from agency_agents.definition.agency import Agency

input_option = click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of the input.")
out_option = click.option(
    "--out", "out_dir", type=click.Path(file_okay=False, path_type=Path),
    help="Also save the deliverable in this folder, as .md, .html and .json.",
)  # fmt: skip
budget_option = click.option(
    "--budget", "budgets", multiple=True, metavar="KEY=VALUE",
    help="Set a limit for the whole run: cost_usd, tokens, model_calls, tool_calls or time.",
)  # fmt: skip


def budget_of(written: tuple[str, ...]) -> dict[str, Any]:
    from agency_agents.definition.inputs import typed

    entries = (entry for group in written for entry in group.split(","))
    return {key: typed(value, {}) for key, value in pairs(entries, "--budget").items()}


def input_of(agency: "Agency", text: str | None, inputs: tuple[str, ...]) -> dict[str, Any]:
    from agency_agents.definition.inputs import first_field

    return pairs(inputs, "--input") | ({} if text is None else {first_field(agency): text})


@click.command()
@click.argument("agency")
@click.argument("text", required=False)
@input_option
@click.option(
    "--input-file", type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The input as JSON, or a batch with one run for each row: .jsonl or .csv.",
)  # fmt: skip
@model_option
@budget_option
@click.option("--twin", is_flag=True, help="Use stand-ins for models and outside tools.")
@click.option("--seed", default=0, help="With --twin: another seed gives other answers.")
@click.option("--shadow", is_flag=True, help="Record writes instead of making them.")
@click.option("--pause-before", multiple=True, metavar="STEP", help="Wait for a person before this step.")
@click.option("--name", help="Continue the run or batch of this name, or start it.")
@click.option("--detach", is_flag=True, help="Print the run's id, and go on in the background.")
@click.option(
    "--concurrency", default=8, type=click.IntRange(1), show_default=True,
    help="In a batch: rows at once.",
)  # fmt: skip
@click.option(
    "--total-budget", "totals", multiple=True, metavar="KEY=VALUE",
    help="In a batch: a limit for all the rows together.",
)  # fmt: skip
@click.option(
    "--results", type=click.Path(dir_okay=False, path_type=Path),
    help="In a batch: the results file, .csv or .jsonl. By default it is beside the input.",
)  # fmt: skip
@out_option
@json_option
def run(agency: str, text: str | None, input_file: Path | None, **given: Any) -> None:
    """Run an agency: a folder, or a bundled one by name.

    TEXT fills the first field of its input.

    \b
      agency run content "a guide to smart lighting" --input docs=./notes
      agency run content --input-file requests.csv --total-budget cost_usd=5
    """
    from agency_agents.cli import batching, detaching, following
    from agency_agents.definition.inputs import read_input
    from agency_agents.definition.rows import JSON_LINES, TABLES, read_rows
    from agency_agents.runtime import workers
    from agency_agents.runtime.runner import Runner

    batch = input_file if input_file and input_file.suffix.lower() in TABLES + JSON_LINES else None
    if not batch and (given["totals"] or given["results"]):
        raise click.UsageError("--total-budget and --results need an --input-file with rows")
    from_file = read_input(input_file) if input_file and not batch else {}
    options = {key: given[key] for key in ("twin", "seed", "shadow", "pause_before", "name")}
    options["budget"], model = budget_of(given["budgets"]), model_choice(given["models"])

    async def load(runner: Runner) -> tuple["Agency", Any]:
        loaded = await runner.load(agency, twin=given["twin"])
        input = from_file | input_of(loaded, text, given["inputs"])
        return loaded, read_rows(batch, loaded, input) if batch else input

    async def start(runner: Runner) -> Any:
        return await runner.run(*await load(runner), typed=True, **options)

    async def submit(runner: Runner) -> str:
        return await runner.start(*await load(runner), typed=True, **options)

    if given["detach"] and workers.are_named() and not (batch or given["out_dir"] or given["name"]):
        detaching.submit(submit, model, given["as_json"])
    elif given["detach"]:
        following.using_runner(load, model=model)  # mistakes are reported here, not in a log
        detaching.detach(given["name"], bool(batch), given["as_json"])
    elif batch:
        shown = {key: given[key] for key in ("concurrency", "results", "out_dir", "as_json")}
        total = budget_of(given["totals"])
        batching.follow_batch(load, batch, total=total, model=model, **shown, **options)
    else:
        following.follow(start, given["as_json"], given["out_dir"], model)


@click.command()
@click.argument("run")
@budget_option
@click.option("--force", is_flag=True, help="Take the run from a process that is frozen.")
@out_option
@json_option
def resume(run: str, budgets: tuple[str, ...], force: bool, out_dir: Path | None, as_json: bool) -> None:
    """Continue a run that was stopped or killed.

    \b
      agency resume r-5f2c81d09a3e --budget cost_usd=5
    """
    from agency_agents.cli.following import follow

    follow(lambda runner: runner.resume(run, budget=budget_of(budgets), force=force), as_json, out_dir)


@click.command()
@click.argument("question")
@click.argument("choice")
@click.argument("text", required=False)
@click.option("--file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Read TEXT from a file.")
@out_option
@json_option
def answer(
    question: str, choice: str, text: str | None, file: Path | None, out_dir: Path | None, as_json: bool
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
    from agency_agents.cli.following import closing_lines, described, using_runner

    async def halt(runner: Any) -> Any:
        result = await runner.stop(run)
        return runner.store.state(run), result

    stopped = using_runner(halt)
    say(closing_lines(*stopped))
    if as_json:
        out_json(described(*stopped))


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
    from agency_agents.cli.following import using_runner

    using_runner(lambda runner: runner.note(run, task, text))
    say(f"'{task}' will see the note from its next turn on.")
    if as_json:
        out_json({"run": run, "task": task, "note": text})


COMMANDS = (run, resume, answer, stop, note)
