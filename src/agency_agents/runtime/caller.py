"""What a tool is told of the run that calls it."""

import re
from functools import partial
from typing import Any

from agency_agents.definition.agency import Tool
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Run
from agency_agents.store import memory
from agency_agents.tools.base import Caller
from agency_agents.values import all_text, leaves


def caller(job: Job, tool: Tool, pinned: dict[str, Any], operation: str) -> Caller:
    run, state = job.run, job.run.state
    by_model = job.attempt.role or job.flow.start or job.step.name in job.program.after_a_role
    return Caller(
        tool,
        job.key,
        operation,
        partial(_has_seen, job, pinned) if by_model else None,
        epoch=f"{state.id} {state.epoch} {len(state.answers)}" if tool.cache else "",
        twin=state.start.twin is not None,
        typed=run.top.input_text if state.start.typed else "",
        memory=partial(_long_term, run),
    )


def _has_seen(job: Job, pinned: dict[str, Any], address: str) -> bool:
    """Whether an address came from the author, the input or a tool, and not from a model."""
    state = job.run.state
    # The whole of one: example.co is not in example.com.
    occurs_in = re.compile(re.escape(address) + r"(?![.,;:!?)\]]*[A-Za-z0-9/%=&_~#@+-])").search
    steps = map(state.step_of, state.lineage(job.task))
    written = (leaf for _, leaf in leaves([pinned, *(step.with_ for step in steps if not step.planned)]))
    return (
        address in written
        or bool(occurs_in(job.run.top.input_text))
        or bool(state.fork and occurs_in(state.fork.addresses))
        or any(
            occurs_in(call.text) and address not in all_text(call.started.input.value)
            for call in state.calls.values()
            if call.started.kind != "model" and call.result
        )
    )


def _long_term(run: Run) -> tuple[str, list[Any]]:
    scope = memory.scope_of(run.state)
    stamp = memory.stamp(run.store.db, scope)
    if not run.long_term or run.long_term[0] != stamp:
        run.long_term = stamp, memory.entries(run.store.db, scope)
    return scope, run.long_term[1]
