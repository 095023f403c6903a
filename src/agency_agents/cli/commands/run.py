from pathlib import Path
from typing import Any

import click

from agency_agents.cli import detach
from agency_agents.cli.follow import follow
from agency_agents.cli.options import (
    FILE,
    NEW_FILE,
    budget_of,
    budget_option,
    input_of,
    input_option,
    json_option,
    model_choice,
    model_option,
    out_option,
    shadow_option,
    twin_option,
)
from agency_agents.cli.runners import using_runner
from agency_agents.definition.agency import Agency
from agency_agents.definition.inputs import read_input
from agency_agents.definition.rows import JSON_LINES, TABLES, read_rows
from agency_agents.runtime import workers
from agency_agents.runtime.runner import Runner
from agency_agents.views.result import Result


@click.command("run")
@click.argument("agency")
@click.argument("text", required=False)
@input_option
@click.option(
    "--input-file", type=FILE,
    help="The input as JSON, or a batch with one run for each row: .jsonl or .csv.",
)  # fmt: skip
@model_option
@budget_option
@twin_option
@click.option("--seed", default=0, help="With --twin: another seed gives other answers.")
@shadow_option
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
    "--results", type=NEW_FILE,
    help="In a batch: the results file, .csv or .jsonl. By default it is beside the input.",
)  # fmt: skip
@out_option
@json_option
def command(agency: str, text: str | None, input_file: Path | None, **given: Any) -> None:
    """Run an agency: a folder, or a bundled one by name.

    TEXT fills the first field of its input.

    \b
      agency run content "a guide to smart lighting" --input docs=./notes
      agency run content --input-file requests.csv --total-budget cost_usd=5
    """
    batch = input_file if input_file and input_file.suffix.lower() in TABLES + JSON_LINES else None
    if not batch and (given["totals"] or given["results"]):
        raise click.UsageError("--total-budget and --results need an --input-file with rows")
    from_file = read_input(input_file) if input_file and not batch else {}
    options = {key: given[key] for key in ("twin", "seed", "shadow", "pause_before", "name")}
    options["budget"], model = budget_of(given["budgets"]), model_choice(given["models"])

    async def load(runner: Runner) -> tuple[Agency, Any]:
        loaded = await runner.load(agency, twin=given["twin"])
        input = from_file | input_of(loaded, text, given["inputs"])
        return loaded, read_rows(batch, loaded, input) if batch else input

    async def start(runner: Runner) -> Result:
        return await runner.run(*await load(runner), typed=True, **options)

    async def submit(runner: Runner) -> str:
        return await runner.start(*await load(runner), typed=True, **options)

    if given["detach"] and workers.are_named() and not (batch or given["out_dir"] or given["name"]):
        detach.submit(submit, model, given["as_json"])
    elif given["detach"]:
        using_runner(load, model=model)  # mistakes are reported here, not in a log
        detach.detach(given["name"], bool(batch), given["as_json"])
    elif batch:
        from agency_agents.cli.batch import follow_batch

        shown = {key: given[key] for key in ("concurrency", "results", "out_dir", "as_json")}
        total = budget_of(given["totals"])
        follow_batch(load, batch, total=total, model=model, **shown, **options)
    else:
        follow(start, given["as_json"], given["out_dir"], model)
