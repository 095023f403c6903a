import re
import sys
from collections import Counter
from contextlib import suppress

import click

from agency_agents.cli.options import Moment, json_option
from agency_agents.cli.output import local_time, out, out_json, say, table
from agency_agents.cli.stores import store_if_any
from agency_agents.store import retention
from agency_agents.store.retention import Plan
from agency_agents.store.store import Store
from agency_agents.values import counted

_LISTED = 20


@click.command("prune")
@click.option(
    "--older-than", "before", type=Moment(), required=True, help="Runs that ended before then: 90d, or 2026-03-01."
)
@click.option("--agency", metavar="NAME", help="Only this agency's runs.")
@click.option("--stopped", is_flag=True, help="Also stopped runs, which could still be resumed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@json_option
def command(before: float, agency: str | None, stopped: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Remove finished runs by age. It shows what it will do, and then asks.

    \b
      agency prune --older-than 90d
    """
    plan, removed, payloads, erased, goes_ahead = retention.Plan([], {}), [], 0, False, False
    with store_if_any() as store:
        if store:
            plan = retention.plan(store.db, before, agency, stopped)
            (say if as_json else out)(_in_words(plan))
            if goes_ahead := not dry_run and (yes or _confirmed(plan)):
                removed, payloads = retention.remove(store.db, plan.remove), retention.sweep(store.db)
                _remove_logs(store, set(removed))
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


def _remove_logs(store: Store, removed: set[str]) -> None:
    """That of a detached run or batch repeats its questions and its errors."""
    for log in (store.folder / "logs").glob("*.log"):
        with suppress(OSError):
            named = re.findall(r"^(?:Run|line \d+:) (\S+) ", log.read_text("utf-8", "replace"), re.MULTILINE)
            if not removed.isdisjoint(named):
                log.unlink()


def _confirmed(plan: Plan) -> bool:
    return bool(plan.remove) and sys.stdin.isatty() and click.confirm("This cannot be undone. Go on?", err=True)


def _in_words(plan: Plan) -> str:
    lines = [f"{counted(len(plan.remove), 'run')} to remove"]
    if plan.remove:
        rows = (["", one.run, one.agency, one.status, local_time(one.ended)] for one in plan.remove[:_LISTED])
        lines += [table(rows), *([f"  and {len(plan.remove) - _LISTED:,} older ones"] if plan.remove[_LISTED:] else [])]
    lines += (f"{counted(n, 'old run')} to keep: {why}" for why, n in Counter(plan.keep.values()).items())
    return "\n".join(lines)
