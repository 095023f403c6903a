from pathlib import Path

import click

from agency_agents.cli.follow import follow
from agency_agents.cli.options import budget_of, budget_option, json_option, out_option
from agency_agents.cli.stores import require_store


@click.command("resume")
@click.argument("run")
@budget_option
@click.option("--force", is_flag=True, help="Take the run from a process that is frozen.")
@out_option
@json_option
def command(run: str, budgets: tuple[str, ...], force: bool, out_dir: Path | None, as_json: bool) -> None:
    """Continue a run that was stopped or killed.

    \b
      agency resume r-5f2c81d09a3e --budget cost_usd=5
    """
    require_store("run", run)
    follow(lambda runner: runner.resume(run, budget=budget_of(budgets), force=force), as_json, out_dir)
