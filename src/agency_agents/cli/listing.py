"""The commands that list: runs, and the inbox."""

import time
from contextlib import closing

import click

from agency_agents.cli.common import json_option, out, out_json, say, table


@click.command()
@click.option("--limit", default=100, type=click.IntRange(1, 10**9), show_default=True, help="How many to list.")
@click.option("--agency", metavar="NAME", help="Only this agency's.")
@click.option("--status", type=click.Choice(["running", "waiting", "succeeded", "failed", "stopped"]))
@json_option
def runs(limit: int, agency: str | None, status: str | None, as_json: bool) -> None:
    """List runs, the newest first."""
    from agency_agents.cli.progress import money
    from agency_agents.core.events import outcome_of
    from agency_agents.core.state import RunState
    from agency_agents.store import listing
    from agency_agents.store.store import Store
    from agency_agents.views.result import mode_of, result_of, spend

    found, results = [], []
    if Store.exists():
        with closing(Store()) as store:
            found = listing.runs(store.db, limit, agency=agency, status=status)
            for id in (row.run for row in found if as_json):
                owned = store.is_owned(id)
                results.append(result_of(RunState.fold(id, store.events(id, defer=True)), owned))
    if as_json:
        out_json(results)
    elif found:
        rows = [
            [
                r.run,
                " ".join([r.agency, *(f"({word})" for word in mode_of(r.twin, r.shadow))]),
                r.status if outcome_of(r.status, r.code) == r.status else f"{r.status} (outcome: {r.code})",
                time.strftime("%Y-%m-%d %H:%M", time.localtime(r.started)),
                f"{r.seconds:.1f}s",
                money(spend(r.usage).cost_usd),
            ]
            for r in found
        ]
        out(table([["RUN", "AGENCY", "STATUS", "STARTED", "TIME", "COST"], *rows]))
    else:
        say("No run matches." if agency or status else "There are no runs yet.")


@click.command()
@json_option
def inbox(as_json: bool) -> None:
    """List the questions that wait for a person."""
    from agency_agents.cli.asking import describe
    from agency_agents.store.store import Store

    questions = []
    if Store.exists():
        with closing(Store()) as store:
            questions = store.inbox()
    if as_json:
        out_json(questions)
    elif questions:
        out("\n\n".join(map(describe, questions)))
    else:
        say("Nothing is waiting.")


COMMANDS = (runs, inbox)
