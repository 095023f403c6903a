"""How a run stands: what every command returns, and prints with --json."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.usage import Usage
from agency_agents.core.workbench import Call
from agency_agents.store.store import Store

_WORTH_KNOWING = ("fallback", "gap", "escalation", "replan", "dissent", "edited")


class Spend(Struct, frozen=True):
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    """None when the price of any call is unknown."""
    estimated_calls: int
    """Calls that were lost or reported no usage, and are counted at their worst case."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Citation(Struct, frozen=True):
    id: str
    address: str
    title: str
    date: str
    time: float
    """When a tool returned it, in Unix time."""


class Effect(Struct, frozen=True):
    """A write, as the journal has it, whatever a model says of it."""

    task: str
    tool: str
    arguments: Any
    outcome: str
    """`done`, `failed`, `unknown` or `shadowed`."""


class Result(Struct, frozen=True):
    run: str
    agency: str
    status: ev.Status
    reason: str | None
    reason_code: str | None
    output: Any
    usage: Spend
    questions: list[ev.Question]
    partial: dict[str, Any]
    """The finished steps' outputs, while there is no `output`."""
    caveats: list[str]
    """Every fallback, gap and refusal, so that a reader knows what to trust."""
    effects: list[Effect]
    sources: list[Citation]
    models: list[str]
    """Those that really ran."""
    started: float
    seconds: float
    """Working time."""
    twin: bool
    shadow: bool


def spend(usage: Usage) -> Spend:
    return Spend(
        usage.model_calls,
        usage.tool_calls,
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_tokens,
        usage.reasoning_tokens,
        None if usage.unpriced_calls else round(usage.cost_usd, 9),
        usage.estimated_calls,
    )


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    return None if None in (parts := list(costs)) else round(sum(filter(None, parts)), 9)


def money(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "cost unknown"
    return f"${cost_usd:.4f}" if 0 < cost_usd < 0.1 else f"${cost_usd:,.2f}"


def spent(usage: Spend) -> str:
    return (
        f"{usage.model_calls} model and {usage.tool_calls} tool calls, {usage.tokens:,} tokens, {money(usage.cost_usd)}"
    )


def result_of(state: RunState, owned: bool = True) -> Result:
    """`owned` is whether a live process has the run."""
    move = state.move
    if move.status == "running" and not owned:
        reason = f"its process ended before it did. Continue: agency resume {state.id}"
        move = ev.RunMoved("stopped", "interrupted", reason)
    artifacts = {name: p.versions[-1] for name, p in state.steps.items() if p.versions}
    cited = dict.fromkeys(id for a in artifacts.values() for id in a.sources)
    sources = [state.sources[id] for id in cited]
    calls = state.calls.values()
    return Result(
        run=state.id,
        agency=state.agency.name,
        status=move.status,
        reason=move.reason or None,
        reason_code=move.code or None,
        output=move.output.value if move.output else None,
        usage=spend(state.spent if owned else state.spent + state.reserved),
        questions=state.open_questions(),
        partial={} if move.status == "succeeded" else _partial(state),
        caveats=_caveats(state),
        effects=_effects(state),
        sources=[Citation(s.id, s.address, s.title, s.date, s.at) for s in sources],
        models=list(dict.fromkeys(model_of(c) for c in calls if c.started.kind == "model" and c.result)),
        started=state.start.at,
        seconds=round(state.worked, 3),
        twin=state.start.twin is not None,
        shadow=state.start.shadow,
    )


def stored_result(store: Store, run: str, defer: bool = False) -> tuple[RunState, Result]:
    owned = store.is_owned(run)  # first: a run that ends in between is then seen as ended
    state = RunState.fold(run, store.events(run, defer))
    return state, result_of(state, owned)


def mode_of(twin: bool, shadow: bool) -> list[str]:
    """Words for how a run differs from a real one."""
    return [word for word, holds in (("twin", twin), ("shadow", shadow)) if holds]


def labelled(agency: str, twin: bool, shadow: bool) -> str:
    """`content (twin)`."""
    return " ".join([agency, *(f"({word})" for word in mode_of(twin, shadow))])


def model_of(call: Call) -> str:
    reply = call.result
    named = reply.get("model") if isinstance(reply, dict) else getattr(reply, "model", "")
    return named or call.started.target


def _partial(state: RunState) -> dict[str, Any]:
    return {
        name: progress.versions[-1].value
        if progress.versions
        else [state.tasks[id].output for id in progress.round.tasks]
        for name, progress in state.steps.items()
        if name in state.agency.flow
        if progress.versions or (progress.round.each and progress.unfinished < len(progress.round.tasks))
    }


def caveats_in(state: RunState) -> list[ev.Decided]:
    decisions = state.decisions.values()
    return [d for d in decisions if d.kind in _WORTH_KNOWING or (d.kind == "refusal" and d.data["code"] == "rejected")]


def _caveats(state: RunState) -> list[str]:
    caveats = [f"{d.task}: {_first_line(d.text)}" for d in caveats_in(state)]
    caveats += [
        f"{state.questions[id].task}: {answer.by} chose to skip it"
        for id, answer in state.answers.items()
        if answer.choice == "skip"
    ]
    if state.status == "succeeded":
        caveats += [
            f"{note.task}: it had its last turn before this note came: {note.text}"
            for index, note in enumerate(state.notes)
            if not any(_saw(state, call, index) for call in state.calls.values())
        ]
    return caveats + [
        f"{name}: it was not made again after '{other}' changed, having run {progress.rounds} times"
        for name, progress in state.steps.items()
        for other, version in progress.round.read.items()
        if state.status == "succeeded" and version != (last := len(state.steps[other].versions))
        if any(state.tasks[id].read[other] != last for id in progress.round.tasks)
    ]


def _first_line(text: str) -> str:
    return text.partition("\n")[0].rstrip(":")


def _saw(state: RunState, call: Call, note: int) -> bool:
    card = (task := state.tasks[call.started.task]).card
    return (
        call.started.notes > note
        and state.notes[note].task in (card.task, card.step)
        and card.to == state.step_of(task).role
    )


def _effects(state: RunState) -> list[Effect]:
    """One for each write, however many tries it took."""
    writes: defaultdict[str, list[Call]] = defaultdict(list)
    for call in state.calls.values():
        if call.started.operation and call.started.instead in ("", "shadow", "answer"):
            writes[call.started.operation].append(call)
    sent = ((tries[-1].started, outcome_of_write(tries)) for tries in writes.values())
    return [Effect(last.task, last.target, last.input.value, outcome) for last, outcome in sent]


def outcome_of_write(tries: list[Call]) -> str:
    """`done`, `failed`, `unknown`, `shadowed`, or `reused` where an earlier write stood in for it."""
    started = tries[-1].started
    # Nobody said that an earlier try with the same key had no effect.
    faults = [call.fault for call in (tries if started.kind == "idempotent" else tries[-1:])]
    if not all(fault and fault.code != "bad-result" for fault in faults):
        return {"": "done", "answer": "done", "shadow": "shadowed"}.get(started.instead, "reused")
    return "unknown" if any(fault and fault.unknown for fault in faults) else "failed"
