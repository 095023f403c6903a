import sys

import click

from agency_agents.cli.options import Moment, json_option
from agency_agents.cli.output import out_list
from agency_agents.cli.progress import counting
from agency_agents.cli.stores import store_if_any
from agency_agents.store import listing
from agency_agents.views.result import money
from agency_agents.views.stats import Period, Stat, stats


@click.command("stats")
@click.argument("agency", required=False)
@click.option("--since", type=Moment(), default="30d", show_default=True, help="Runs that started from then on.")
@click.option("--until", type=Moment(end=True), help="And up to then. A date includes its day.")
@click.option("--per", type=click.Choice(["day", "week", "month", "all"]), default="week", show_default=True)
@json_option
def command(agency: str | None, since: float, until: float | None, per: Period, as_json: bool) -> None:
    """Show how each role, model and tool has fared over time.

    \b
      agency stats content --since 7d --per day
    """
    with store_if_any() as store:
        runs = listing.runs(store.db, sys.maxsize, agency=agency, since=since, until=until) if store else []
        found = stats(store, counting(runs, "runs"), per) if store else []
    out_list(found, as_json, map(_cells, found), "No work was finished in that time. Try an earlier --since.")


def _cells(stat: Stat) -> dict[str, object]:
    return {
        **{key: getattr(stat, key) for key in ("agency", "kind", "name", "period")},
        "count": f"{stat.count:,}",
        "first_pass": f"{stat.first_pass_rate:.0%}",
        **{key: getattr(stat, key) for key in ("revisions", "retries", "escalations")},
        "median": f"{stat.median_seconds:.2f}s",
        "p95": f"{stat.p95_seconds:.2f}s",
        "tokens": f"{stat.usage.tokens:,}",
        "cost": money(stat.usage.cost_usd),
    }
