"""The commands that only look: at an agency, at runs, and at the inbox."""

import time
from collections import Counter
from contextlib import closing

import click

from agency_agents.cli.common import json_option, model_choice, model_option, out, out_json, say, table
from agency_agents.cli.simulating import simulate


@click.command()
@click.argument("agency")
@model_option
@json_option
def check(agency: str, models: tuple[str, ...], as_json: bool) -> None:
    """Report every mistake in an agency, or what it may do and spend.

    \b
      agency check ./my-team
    """
    from agency_agents.cli.following import looking
    from agency_agents.views import overview

    loaded, warnings = looking(lambda runner: runner.check(agency), model=model_choice(models))
    for warning in warnings:
        say(f"warning: {warning}")
    described = overview.overview(loaded)
    if as_json:
        out_json(described | {"problems": warnings})
        return
    columns = ("step", "by", "model", "sees", "calls", "decided_by")
    cells = ([step[key] for key in columns] for step in described["steps"])
    rows = [[", ".join(cell) if isinstance(cell, list) else cell for cell in row] for row in cells]
    out(f"{loaded.name} has no mistakes.\n")
    out(table([[name.replace("_", " ").upper() for name in columns], *rows]))
    out("\n" + overview.bound_in_words(described["at_most"]))


@click.command()
@click.option("--limit", default=100, type=click.IntRange(1), show_default=True, help="How many to list.")
@json_option
def runs(limit: int, as_json: bool) -> None:
    """List runs, the newest first."""
    from agency_agents.cli.progress import money
    from agency_agents.store.store import Store
    from agency_agents.views.result import mode_of, result_of

    results = []
    if Store.exists():
        with closing(Store()) as store:
            for id in store.runs(limit):
                owned = store.is_owned(id)
                results.append(result_of(store.state(id), owned))
    if as_json:
        out_json(results)
    elif results:
        rows = [
            [
                r.run,
                " ".join([r.agency, *(f"({word})" for word in mode_of(r.twin, r.shadow))]),
                r.status,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(r.started)),
                f"{r.seconds:.1f}s",
                money(r.usage.cost_usd),
            ]
            for r in results
        ]
        out(table([["RUN", "AGENCY", "STATUS", "STARTED", "TIME", "COST"], *rows]))
    else:
        say("There are no runs yet.")


@click.command()
@click.argument("run")
@click.argument("task", required=False)
@json_option
def show(run: str, task: str | None, as_json: bool) -> None:
    """Show a run's tasks and result, or everything that one task did.

    \b
      agency show r-5f2c81d09a3e
      agency show r-5f2c81d09a3e draft
    """
    from agency_agents.cli.following import closing_lines, described, rendered
    from agency_agents.cli.progress import task_row
    from agency_agents.store.store import Store
    from agency_agents.values import shorten
    from agency_agents.views import history
    from agency_agents.views.result import result_of
    from agency_agents.views.self_check import GUARDS, self_check

    with closing(Store()) as store:
        owned, state = store.is_owned(run), store.state(run)
    result = result_of(state, owned)
    if as_json:
        detail = {"history": history.history(state, task)} if task else {}
        out_json(described(state, result) | {"tasks": history.cards(state)} | detail)
    elif task:
        out(history.in_words(history.history(state, task)))
    else:
        rows = [task_row(one, state.last_at) for one in history.tree(state)]
        at_work = () if result.status == "running" else ("running", "reviewing", "revising")
        out(table(["stopped" if now in at_work else now, *rest] for now, *rest in rows))
        checked = self_check(state)
        marks = ([c.task, *("TRIPPED" if t else "-" for t in c.guards.values())] for c in checked)
        out("\n" + table([["SELF-CHECK", *GUARDS], *marks]))
        for one in checked:
            for cause, times in Counter(one.causes).items():
                out(f"{one.task}, {shorten(cause)}" + (f" ({times} times)" if times > 1 else ""))
        out("\n" + rendered(state) if result.status == "succeeded" else "")
        out(closing_lines(state, result))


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


COMMANDS = (check, runs, show, inbox, simulate)
