from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import local_time, out, out_json, say, table, write_file
from agency_agents.cli.progress import task_row
from agency_agents.cli.report import closing_lines, described
from agency_agents.cli.stores import require_store
from agency_agents.core.state import AT_WORK, RunState
from agency_agents.store.store import Store
from agency_agents.values import counted, pretty, shorten
from agency_agents.views import history
from agency_agents.views.artifacts import artifact_files
from agency_agents.views.decisions import decision_log
from agency_agents.views.document import document
from agency_agents.views.handovers import Handover, handovers
from agency_agents.views.marks import marks
from agency_agents.views.result import Result, spent, stored_result
from agency_agents.views.revisions import revisions
from agency_agents.views.self_check import GUARDS, self_check


@click.command("show")
@click.argument("run")
@click.argument("task", required=False)
@click.option("--artifacts", type=Path, metavar="DIR", help="Write each version of each artifact there.")
@click.option("--handovers", "lists_handovers", is_flag=True, help="List what each role handed to which.")
@click.option("--as-flow", is_flag=True, help="Print the flow with its plans written out, for agency.yaml.")
@click.option("--html", type=Path, metavar="FILE", help="Write the whole run as one page to share.")
@json_option
def command(
    run: str, task: str | None, artifacts: Path | None, lists_handovers: bool, as_flow: bool, html: Path | None,
    as_json: bool,
) -> None:  # fmt: skip
    """Show a run's tasks and result, or everything that one task did.

    \b
      agency show r-5f2c81d09a3e
      agency show r-5f2c81d09a3e draft
    """
    if as_flow and (task or lists_handovers):
        raise click.UsageError("--as-flow takes no TASK and no --handovers")
    require_store("run", run)
    with closing(Store()) as store:
        state, result = stored_result(store, run)
    more: dict[str, Any] = {"artifacts": _save(state, artifacts)} if artifacts else {}
    if html:
        more["html"] = _share(run, html)
    if as_flow:
        from agency_agents.views.as_flow import as_flow as written

        more["flow"] = written(state)
    if lists_handovers:
        more["handovers"] = handovers(state, task)
    if as_json:
        out_json(_data(state, result, task) | more)
    elif as_flow:
        out(more["flow"].rstrip())
    elif lists_handovers:
        out(_handover_table(more["handovers"]))
    elif not html:
        out("\n".join(_task(state, task) if task else _run(state, result)))


def _save(state: RunState, folder: Path) -> list[str]:
    paths = {folder / name: text for name, text in artifact_files(state).items()}
    for path, text in paths.items():
        write_file(path, text)
    say(f"Saved {counted(len(paths), 'artifact')} in {folder}")
    return list(map(str, paths))


def _share(run: str, file: Path) -> str:
    from agency_agents.server.console.run_page import shared_page

    with closing(Store()) as store:
        write_file(file, shared_page(store, run))
    say(f"Saved {file}. It holds every prompt, reply and tool result of the run.")
    return str(file)


def _handover_table(found: list[Handover]) -> str:
    rows = [["TIME", "SENDER", "RECEIVER", "TASK", "PAYLOAD", "TYPE", "TTL"]]
    for one in found:
        when, ttl = local_time(one.at, "%H:%M:%S"), f"{one.ttl:g}s" if one.ttl else ""
        rows.append([when, one.sender, one.receiver, one.task, one.payload, one.payload_type, ttl])
    return table(rows)


def _data(state: RunState, result: Result, task: str | None) -> dict[str, Any]:
    data = described(state, result) | {"tasks": history.cards(state), "revisions": revisions(state, task)}
    data |= {"forked_from": state.start.origin or None, "feedback": marks(state)}
    if task:
        data |= {"history": history.history(state, task), "decision_log": decision_log(state, task)}
    return data


def _run(state: RunState, result: Result) -> Iterator[str]:
    if state.start.origin:
        yield f"A fork of {state.start.origin}"
    at_work = () if result.status == "running" else AT_WORK
    rows = [(len(state.lineage(task)) - 1, task_row(task, state.worked)) for task in history.tree(state)]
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


def _task(state: RunState, name: str) -> Iterator[str]:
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


def _log(state: RunState, name: str) -> Iterator[str]:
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


def _revisions(state: RunState, name: str | None) -> Iterator[str]:
    for one in revisions(state, name):
        yield f"\nREVISION {one.key}, at {one.where}"
        yield from (indent(f"{one.by}: {fix}", "  ") for fix in one.asked)
        yield from (f"    {line}" for line in one.diff or ["(nothing changed)"])


def _facts(**facts: str | None) -> Iterator[str]:
    for name, text in facts.items():
        if text:
            yield f"  {name.replace('_', ' '):14}" + indent(text, " " * 16).lstrip()
