"""`agency prune`."""

import sys
import time
from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING

import click

from agency_agents.cli.common import json_option, out, out_json, say, table
from agency_agents.cli.times import Moment

if TYPE_CHECKING:
    from agency_agents.store.retention import Plan

_LISTED = 20


@click.command()
@click.option(
    "--older-than", "before", type=Moment(), required=True, help="Runs that ended before then: 90d, or 2026-03-01."
)
@click.option("--agency", metavar="NAME", help="Only this agency's runs.")
@click.option("--stopped", is_flag=True, help="Also stopped runs, which could still be resumed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@json_option
def prune(before: float, agency: str | None, stopped: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Remove finished runs by age. It shows what it will do, and then asks.

    \b
      agency prune --older-than 90d
    """
    from agency_agents.store import retention
    from agency_agents.store.store import Store
    from agency_agents.values import counted

    plan, removed, payloads, erased, goes_ahead = retention.Plan([], {}), [], 0, False, False
    if Store.exists():
        with closing(Store()) as store:
            plan = retention.plan(store.db, before, agency, stopped)
            (say if as_json else out)(_in_words(plan))
            if goes_ahead := not dry_run and (yes or _confirmed(plan)):
                removed, payloads = retention.remove(store.db, plan.remove), retention.sweep(store.db)
                erased = retention.reclaim(store.db)
    if goes_ahead and not erased:
        say("The store is in use, so its files may still hold the removed bytes. Repeat with --yes when it is idle.")
    if as_json:
        planned = [one.run for one in plan.remove]
        out_json({"planned": planned, "kept": plan.keep, "removed": removed, "payloads": payloads, "erased": erased})
    elif goes_ahead:
        out(f"Removed {counted(len(removed), 'run')} and {counted(payloads, 'payload')}.")
    else:
        out("Nothing was removed." + (" Add --yes to go ahead." if plan.remove and not dry_run else ""))


def _confirmed(plan: "Plan") -> bool:
    return bool(plan.remove) and sys.stdin.isatty() and click.confirm("This cannot be undone. Go on?", err=True)


def _in_words(plan: "Plan") -> str:
    from agency_agents.values import counted

    lines = [f"{counted(len(plan.remove), 'run')} to remove"]
    if plan.remove:
        day = "%Y-%m-%d %H:%M"
        rows = (
            ["", r.run, r.agency, r.status, time.strftime(day, time.localtime(r.ended))] for r in plan.remove[:_LISTED]
        )
        lines += [table(rows), *([f"  and {len(plan.remove) - _LISTED:,} older ones"] if plan.remove[_LISTED:] else [])]
    lines += (f"{counted(n, 'old run')} to keep: {why}" for why, n in Counter(plan.keep.values()).items())
    return "\n".join(lines)


COMMANDS = (prune,)
