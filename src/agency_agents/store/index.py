"""What is kept beside the journals so that nobody need fold them. It is written in the same transaction."""

from operator import attrgetter
from typing import Any

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.usage import Usage, cost_limit
from agency_agents.store import memory
from agency_agents.store.database import Database

USAGE = Usage.__struct_fields__
PROGRESS = ", ".join(f"{column} = ?" for column in ("changed", "seconds", "budget_usd", *USAGE))
_amounts = attrgetter(*USAGE)


def progress(state: RunState) -> tuple[Any, ...]:
    """The values for PROGRESS."""
    changed = state.last_at if state.status == "running" else state.move.at  # feedback is no change to the run
    return changed, state.worked, cost_limit(state.budget), *_amounts(state.spent)


def modes(start: ev.RunStarted) -> tuple[int, int]:
    return int(start.twin is not None), int(start.shadow)


def add(db: Database, run: str, event: ev.AnyEvent) -> None:
    if isinstance(event, ev.CallStarted):
        if event.operation:
            db.change("INSERT INTO operations VALUES (?, ?) ON CONFLICT DO NOTHING", event.operation, run)
    elif isinstance(event, ev.Asked):
        question = msgspec.json.decode(data := msgspec.json.encode(event.question.value), type=ev.Question)
        db.change("INSERT INTO questions VALUES (?, ?, ?, ?, ?)", question.id, run, event.at, data, question.deadline)
    elif isinstance(event, ev.Answered):
        db.change("DELETE FROM questions WHERE id = ? AND run = ?", event.question, run)
    elif isinstance(event, ev.Remembered):
        db.lock("memory")
        memory.save(db, run, event)
    elif isinstance(event, ev.RunMoved):
        db.change("UPDATE runs SET status = ?, code = ? WHERE id = ?", event.status, event.code, run)
        if event.status in ev.ENDED:
            db.change("DELETE FROM questions WHERE run = ?", run)
            db.change("DELETE FROM signals WHERE run = ?", run)
