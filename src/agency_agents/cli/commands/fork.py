from pathlib import Path
from typing import Any

import click

from agency_agents.cli.follow import follow
from agency_agents.cli.options import (
    budget_of,
    budget_option,
    input_option,
    json_option,
    model_choice,
    model_option,
    out_option,
    pairs,
    shadow_option,
    value_in,
)
from agency_agents.cli.stores import require_store
from agency_agents.runtime.runner import Runner
from agency_agents.services import forking
from agency_agents.views.result import Result


@click.command("fork")
@click.argument("run")
@click.option("--from", "from_step", metavar="STEP", help="Do this step again, and all that follows from it.")
@click.option(
    "--edit", "edits", multiple=True, metavar="STEP=FILE",
    help="Take this file as the step's output: JSON, or text where the output is one field.",
)  # fmt: skip
@input_option
@model_option
@budget_option
@shadow_option
@out_option
@json_option
def command(run: str, from_step: str | None, edits: tuple[str, ...], inputs: tuple[str, ...], **given: Any) -> None:
    """Start a new run on the agency's current files, reusing what still holds.

    With neither --from nor --edit, only the steps whose definition or inputs changed are done again.

    \b
      agency fork r-5f2c81d09a3e
      agency fork r-5f2c81d09a3e --from draft --model openai:gpt-4.1
      agency fork r-5f2c81d09a3e --edit brief=brief.json
    """
    require_store("run", run)
    values = {step: value_in(Path(file).expanduser()) for step, file in pairs(edits, "--edit").items()}
    input, model, budget = pairs(inputs, "--input"), model_choice(given["models"]), budget_of(given["budgets"])

    async def start(runner: Runner) -> Result:
        agency, whole, options = await forking.prepare(
            runner, run, from_step=from_step, edits=values, input=input, model=model, typed=True
        )
        options["shadow"] |= given["shadow"]
        options["budget"] = budget
        return await runner.run(agency, whole, **options)

    follow(start, given["as_json"], given["out_dir"])
