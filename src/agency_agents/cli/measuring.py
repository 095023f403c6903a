"""`agency stats`."""

import sys
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agency_agents.cli.common import json_option, out, out_json, say, table
from agency_agents.cli.times import Moment

if TYPE_CHECKING:
    from agency_agents.views.stats import Period

_HEADS = ("PERIOD", "COUNT", "FIRST PASS", "REVISIONS", "RETRIES", "ESCALATIONS", "MEDIAN", "P95", "TOKENS", "COST")


@click.command()
@click.argument("agency", required=False)
@click.option("--since", type=Moment(), default="30d", show_default=True, help="Runs that started from then on.")
@click.option("--until", type=Moment(end=True), help="And up to then. A date includes its day.")
@click.option("--per", type=click.Choice(["day", "week", "month", "all"]), default="week", show_default=True)
@json_option
def stats(agency: str | None, since: float, until: float | None, per: "Period", as_json: bool) -> None:
    """Show how each role, model and tool has fared over time.

    \b
      agency stats content --since 7d --per day
    """
    from agency_agents.cli.progress import counting, money
    from agency_agents.store import listing
    from agency_agents.store.store import Store
    from agency_agents.views import stats as measured

    found = []
    if Store.exists():
        with closing(Store()) as store:
            runs = listing.runs(store.db, sys.maxsize, agency=agency, since=since, until=until)
            found = measured.stats(store, counting(runs, "runs"), per)
    if as_json:
        out_json(found)
    elif found:
        rows = (
            [
                *(s.agency, s.kind, s.name, s.period, f"{s.count:,}", f"{s.first_pass_rate:.0%}"),
                *(s.revisions, s.retries, s.escalations, f"{s.median_seconds:.2f}s", f"{s.p95_seconds:.2f}s"),
                *(f"{s.usage.input_tokens + s.usage.output_tokens:,}", money(s.usage.cost_usd)),
            ]
            for s in found
        )
        out(table([["AGENCY", "KIND", "NAME", *_HEADS], *rows]))
    else:
        say("No work was finished in that time. Try an earlier --since.")


COMMANDS = (stats,)
