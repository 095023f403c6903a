"""What must hold of any run, whatever its models and tools did, checked from its journal."""

from collections.abc import Iterator, Mapping, Sequence

from agency_agents.core import events as ev
from agency_agents.core.contracts import Contract
from agency_agents.core.evidence import Evidence
from agency_agents.core.state import RunState
from agency_agents.core.usage import exceeded
from agency_agents.definition.deliverables import own_contract
from agency_agents.values import all_text


def broken(run: str, events: Sequence[ev.AnyEvent], outputs: Mapping[str, Contract]) -> list[str]:
    """Each as `invariant: how`. `outputs` has the steps' contracts."""
    state, over = RunState.fold(run, events[:1]), None
    for event in events[1:]:
        state.apply(event)
        if isinstance(event, ev.CallStarted | ev.CallEnded) and not over:
            over = exceeded(state.budget, state.spent + state.reserved)
    overspent = [f"no overspend: it went over its budget of {over}"] if over else []
    return [*_unended(state), *overspent, *_invalid(state, outputs), *_repeated(state)]


def _unended(state: RunState) -> Iterator[str]:
    explained = state.open_questions() if state.status == "waiting" else state.move.code
    if state.status != "succeeded" and not explained:
        yield f"ended: it is {state.status}, with no reason and no question"


def _invalid(state: RunState, outputs: Mapping[str, Contract]) -> Iterator[str]:
    handed_on = {
        t.id: t for flow in state.flows.values() for p in flow.steps.values() for a in p.versions for t in a.tasks
    }
    for task in (task for task in handed_on.values() if task.state == "done"):
        flow, step = state.flow_of(task), state.step_of(task)
        contract = Contract(own_contract(flow.agency, step)) if flow.start else outputs[step.name]
        faults = contract.violations(task.output)
        if contract.cites and not faults:
            sources = [state.sources[id] for id in task.sources]
            faults = Evidence(task.output, contract.shape, sources, all_text(flow.given["input"].value)).problems
        if faults:
            yield f"no invalid hand-over: '{task.id}' handed on {faults[0]}"


def _repeated(state: RunState) -> Iterator[str]:
    """An idempotent call may be repeated, and so may a write when a person says so."""
    allowed = sum(answer.choice in ("repeat", "retry") for answer in state.answers.values())
    for keys in state.writes.values():
        sent = [
            call.started
            for call in (state.calls[key] for key in keys)
            if call.started.kind == "write" and not call.started.instead
            if not (call.ended and call.ended.fault and call.ended.fault.unsent)
        ]
        if len(sent) > 1 + allowed:
            yield f"no repeated effect: '{sent[0].target}' was sent again at {sent[-1].key}"
