"""The pages that an auditor reads. They load nothing and run nothing, and every value in them is escaped."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from agency_agents.core.state import RunState
from agency_agents.values import digest, pretty, visible
from agency_agents.views import page
from agency_agents.views.audit.changes import Decision, Operation, utc
from agency_agents.views.audit.package import SUMMARY, Head
from agency_agents.views.document import deliverable
from agency_agents.views.history import remark, tree
from agency_agents.views.marks import marks
from agency_agents.views.result import Result, labelled, spent
from agency_agents.views.self_check import self_check, summed_up

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem }
table { border-collapse: collapse; margin: .5em 0 1.5em }
th, td { border: 1px solid #8887; padding: .3em .6em; text-align: start; vertical-align: top }
th { background: #8882 }
td { overflow-wrap: anywhere; white-space: pre-wrap; min-width: 5.5em }
h2 { border-bottom: 1px solid #8887; margin-top: 1.6em }
.deliverable { border: 1px solid #8887; padding: 0 1em }
"""
_FOOT = "<p>Times are UTC. Check this package with <code>agency audit verify</code> before relying on it.</p>\n"
_INDEX = ("Run", "Agency", "Started", "Status", "Decisions by people", "Operations")


def run_page(state: RunState, result: Result, head: Head, said: list[Decision], made: list[Operation]) -> bytes:
    return _page(f"Audit of run {state.id}", _sections(state, result, head, said, made))


def index_row(result: Result, said: list[Decision], made: list[Operation]) -> str:
    people = sum(decision.by_kind == "person" and bool(decision.by) for decision in said)
    writes = ", ".join(f"{operation.tool}: {operation.status}" for operation in made)
    agency = labelled(result.agency, result.twin, result.shadow)
    cells = "".join(map(_cell, (agency, utc(result.started), result.status, str(people), writes)))
    return f'<tr><td><a href="runs/{escape(result.run)}/{SUMMARY}">{escape(result.run)}</a></td>{cells}</tr>\n'


def index_page(selection: str, rows: Sequence[str]) -> bytes:
    return _page(f"Audit of {selection}", [f"<table>\n{_heads(_INDEX)}", *rows, "</table>"])


def _sections(
    state: RunState, result: Result, head: Head, said: list[Decision], made: list[Operation]
) -> Iterator[str]:
    yield _facts(
        Agency=labelled(result.agency, result.twin, result.shadow),
        Note="Twins stood in for its models and tools: nothing here really happened." * result.twin
        or "It ran in shadow: no write was really made." * result.shadow,
        Status=": ".join(filter(None, (result.status, result.reason))),
        Started=f"{utc(result.started)} by {state.start.by or 'the user of the machine'}",
        Last_event=utc(state.last_at),
        Forked_from=state.start.origin,
        Input=state.input,
        Models=", ".join(result.models),
        Used=spent(result.usage),
        Definition=f"definition.json, fingerprint {digest(state.start.agency.value)}",
        Journal=f"{head.entries} entries, ending in SHA-256 {head.hash}",
        Checks=summed_up(self_check(state)),
        Caveats="\n".join(result.caveats),
    )
    yield "<h2>Operations</h2>" + ("" if made else "<p>No write was proposed or made.</p>")
    for one in made:
        yield f"<h3>{_text(one.tool or 'A call')}: {one.status}</h3>"
        yield _facts(Operation=one.id, Task=one.task, Arguments=one.arguments, Result=one.result)
        yield _table(("When", "What happened"), ((moment.time, moment.what) for moment in one.life))
    yield "<h2>Approvals, reviews and answers</h2>"
    rows = ((d.time, d.task, f"{d.by} ({d.by_kind})", d.choice, d.question or d.kind, d.detail) for d in said)
    yield _table(("When", "Task", "Who", "Chose", "Asked", "Said"), rows) if said else "<p>None.</p>"
    yield "<h2>Tasks</h2>"
    tasks = (
        (t.id, t.card.to, t.state, t.started and utc(t.started), t.ended and utc(t.ended), remark(t))
        for t in tree(state)
    )
    yield _table(("Task", "Done by", "State", "Started", "Ended", "Reason"), tasks)
    if feedback := marks(state):
        notes = ((utc(m["at"]), m["by"], m["mark"], m["note"], "\n".join(m["diff"])) for m in feedback)
        yield "<h2>Feedback</h2>" + _table(("When", "Who", "Mark", "Note", "Correction"), notes)
    if result.status == "succeeded":
        yield "<h2>Deliverable</h2>" + visible(page.fragment(deliverable(state)))


def _page(title: str, parts: Iterable[str]) -> bytes:
    body = "\n".join([f"<h1>{_text(title)}</h1>", *parts, _FOOT])
    return page.standalone(visible(title), body, style=_STYLE).encode()


def _facts(**facts: Any) -> str:
    given = ((name, value) for name, value in facts.items() if value not in (None, ""))
    return "<table>\n" + "".join(f"<tr><th>{n.replace('_', ' ')}</th>{_cell(v)}</tr>\n" for n, v in given) + "</table>"


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return f"<table>\n{_heads(heads)}" + "".join(f"<tr>{''.join(map(_cell, row))}</tr>\n" for row in rows) + "</table>"


def _heads(names: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<th>{name}</th>" for name in names) + "</tr>\n"


def _cell(value: Any) -> str:
    return f"<td>{_text(value)}</td>"


def _text(value: Any) -> str:
    return escape(visible("" if value is None else value if isinstance(value, str) else pretty(value)))
