import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import local_time, out_list, say
from agency_agents.cli.stores import store_if_any
from agency_agents.store import listing
from agency_agents.views.result import labelled, money, spend, stored_result


@click.command("runs")
@click.option("--limit", default=100, type=click.IntRange(1, 10**9), show_default=True, help="How many to list.")
@click.option("--agency", metavar="NAME", help="Only this agency's.")
@click.option("--status", type=click.Choice(["running", "waiting", "succeeded", "failed", "stopped"]))
@json_option
def command(limit: int, agency: str | None, status: str | None, as_json: bool) -> None:
    """List runs, the newest first."""
    with store_if_any() as store:
        found = listing.runs(store.db, limit + 1, agency=agency, status=status) if store else []
        results = [stored_result(store, row.run, defer=True)[1] for row in found[:limit]] if store and as_json else []
    out_list(
        results,
        as_json,
        map(_cells, found[:limit]),
        "No run matches." if agency or status else "There are no runs yet.",
    )
    if found[limit:]:
        say(f"There are older ones: raise --limit from {limit}.")


def _cells(row: listing.Row) -> dict[str, str]:
    return {
        "run": row.run,
        "agency": labelled(row.agency, row.twin, row.shadow),
        "status": row.status if row.outcome == row.status else f"{row.status} (outcome: {row.outcome})",
        "started": local_time(row.started),
        "time": f"{row.seconds:.1f}s",
        "cost": money(spend(row.usage).cost_usd),
    }
