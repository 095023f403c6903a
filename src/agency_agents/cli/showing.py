"""`agency show`."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from agency_agents.cli.common import json_option, out, out_json, say, table, writing_to

if TYPE_CHECKING:
    from agency_agents.core.state import RunState
    from agency_agents.views.result import Result


@click.command()
@click.argument("run")
@click.argument("task", required=False)
@click.option("--artifacts", type=Path, metavar="DIR", help="Write each version of each artifact there.")
@click.option("--handovers", is_flag=True, help="List what each role handed to which.")
@click.option("--as-flow", is_flag=True, help="Print the flow with its plans written out, for agency.yaml.")
@click.option("--html", type=Path, metavar="FILE", help="Write the whole run as one page to share.")
@json_option
def show(
    run: str, task: str | None, artifacts: Path | None, handovers: bool, as_flow: bool, html: Path | None, as_json: bool
) -> None:
    """Show a run's tasks and result, or everything that one task did.

    \b
      agency show r-5f2c81d09a3e
      agency show r-5f2c81d09a3e draft
    """
    from agency_agents.store.store import Store
    from agency_agents.views.result import result_of

    if as_flow and (task or handovers):
        raise click.UsageError("--as-flow takes no TASK and no --handovers")
    with closing(Store()) as store:
        owned, state = store.is_owned(run), store.state(run)
    result = result_of(state, owned)
    more: dict[str, Any] = {"artifacts": _save(state, artifacts)} if artifacts else {}
    if html:
        more["html"] = _share(run, html)
    if as_flow:
        from agency_agents.views.as_flow import as_flow as written

        more["flow"] = written(state)
    if handovers:
        more["handovers"] = _handovers(state, task)
    if as_json:
        out_json(_data(state, result, task) | more)
    elif as_flow:
        out(more["flow"].rstrip())
    elif handovers:
        out(_handover_table(more["handovers"]))
    elif not html:
        out("\n".join(_task(state, task) if task else _run(state, result)))


def _save(state: "RunState", folder: Path) -> list[str]:
    from agency_agents.values import counted
    from agency_agents.views.artifacts import artifact_files

    paths = {folder / name: text for name, text in artifact_files(state).items()}
    for path, text in paths.items():
        with writing_to(path):
            path.write_text(text, "utf-8")
    say(f"Saved {counted(len(paths), 'artifact')} in {folder}")
    return list(map(str, paths))


def _share(run: str, file: Path) -> str:
    from agency_agents.server.console.run_page import shared_page
    from agency_agents.store.store import Store

    with closing(Store()) as store, writing_to(file):
        file.write_text(shared_page(store, run), "utf-8")
    say(f"Saved {file}. It holds every prompt, reply and tool result of the run.")
    return str(file)


def _handovers(state: "RunState", name: str | None) -> list[Any]:
    from agency_agents.views.handovers import handovers
    from agency_agents.views.history import tasks_named

    ids = {task.id for task in tasks_named(state, name)} if name else state.tasks.keys()
    return [one for one in handovers(state) if one.task in ids or any(id in ids for id in one.made_by)]


def _handover_table(handovers: list[Any]) -> str:
    heads = ["TIME", "SENDER", "RECEIVER", "TASK", "PAYLOAD", "TYPE", "TTL"]
    rows = (
        [time.strftime("%H:%M:%S", time.localtime(h.at)), h.sender, h.receiver, h.task, h.payload, h.payload_type, ttl]
        for h in handovers
        for ttl in [f"{h.ttl:g}s" if h.ttl else ""]
    )
    return table([heads, *rows])


def _data(state: "RunState", result: "Result", task: str | None) -> dict[str, Any]:
    from agency_agents.cli.following import described
    from agency_agents.views import decisions, history, marks, revisions

    data = described(state, result) | {"tasks": history.cards(state), "revisions": revisions.revisions(state, task)}
    data |= {"forked_from": state.start.origin or None, "feedback": marks.marks(state)}
    if task:
        data |= {"history": history.history(state, task), "decision_log": decisions.decision_log(state, task)}
    return data


def _run(state: "RunState", result: "Result") -> Iterator[str]:
    from agency_agents.cli.following import closing_lines
    from agency_agents.cli.progress import task_row
    from agency_agents.values import shorten
    from agency_agents.views.document import document
    from agency_agents.views.history import tree
    from agency_agents.views.marks import marks
    from agency_agents.views.self_check import GUARDS, self_check

    if state.start.origin:
        yield f"A fork of {state.start.origin}"
    at_work = () if result.status == "running" else ("running", "reviewing", "revising")
    rows = [(len(state.lineage(task)) - 1, task_row(task, state.last_at)) for task in tree(state)]
    yield table(["stopped" if now in at_work else now, "  " * depth + id, *rest] for depth, (now, id, *rest) in rows)
    checked = self_check(state)
    guards = ([c.task, *("TRIPPED" if t else "-" for t in c.guards.values())] for c in checked)
    yield "\n" + table([["SELF-CHECK", *GUARDS], *guards])
    for one in checked:
        for cause, times in Counter(one.causes).items():
            yield f"{one.task}, {shorten(cause)}" + (f" ({times} times)" if times > 1 else "")
    yield from _revisions(state, None)
    for mark in marks(state):
        yield f"\nFEEDBACK from {mark['by']}: {mark['mark']}. {mark['note']}".rstrip()
        yield from (f"    {line}" for line in mark["diff"])
    yield "\n" + document(state) if result.status == "succeeded" else ""
    yield closing_lines(state, result)


def _task(state: "RunState", name: str) -> Iterator[str]:
    from agency_agents.cli.progress import spent
    from agency_agents.values import pretty
    from agency_agents.views import history

    for card in history.cards(state, name):
        yield f"TASK {card['id']}: {card['state']}, from {card['from']} to {card['to']}"
        yield from _facts(
            goal=card["goal"],
            accepted_when="; ".join(card["acceptance"]),
            read=", ".join(f"{step}@{version}" for step, version in card["read"].items()),
            reason=card["reason"],
            reused_from=card["reused_from"],
            used=spent(card["usage"]),
            output=pretty(card["output"]) if card["state"] == "done" else "",
        )
    yield from _log(state, name)
    yield from _revisions(state, name)
    if entries := history.history(state, name):
        yield "\nPROMPTS, REPLIES AND CALLS\n" + history.in_words(entries)


def _log(state: "RunState", name: str) -> Iterator[str]:
    from agency_agents.views.decisions import decision_log

    log = decision_log(state, name)
    if log.choices or log.retries:
        yield "\nDECISION LOG"
    for one in log.choices:
        yield one.key
        yield from _facts(
            intent=one.intent,
            candidates=", ".join(one.candidates),
            choice=one.choice,
            input=one.input,
            output=one.output,
            evaluation=one.evaluation,
            retries="\n".join(one.retries),
        )
    for retry in log.retries:
        yield retry.key
        yield from _facts(did_not_pass=retry.why)


def _revisions(state: "RunState", name: str | None) -> Iterator[str]:
    from agency_agents.views.revisions import revisions

    for one in revisions(state, name):
        yield f"\nREVISION {one.key}, at {one.where}"
        yield from (indent(f"{one.by}: {fix}", "  ") for fix in one.asked)
        yield from (f"    {line}" for line in one.diff or ["(nothing changed)"])


def _facts(**facts: str | None) -> Iterator[str]:
    for name, text in facts.items():
        if text:
            yield f"  {name.replace('_', ' '):14}" + indent(text, " " * 16).lstrip()


COMMANDS = (show,)
