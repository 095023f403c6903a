"""Replay: the journal is folded again, and at each result the code that made it is run again.

A task may run any number of times, so just before its end it is run from the top against the outcomes
recorded so far. It must ask for exactly those calls, and its next event must be the recorded one. The
scheduler is put to the same test at each step. Nothing can be called or stored, since the first event
that either would add is caught instead, and an intent comes before every call.
"""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agency_agents.core import events as ev
from agency_agents.core.outputs import output_of
from agency_agents.core.state import RunState
from agency_agents.core.usage import NO_LIMIT
from agency_agents.core.workbench import FINISHED, Call, Task
from agency_agents.definition.agency import ModelSpec
from agency_agents.definition.expressions import ExpressionError
from agency_agents.errors import AgencyError, DefinitionError
from agency_agents.models import open_model
from agency_agents.models.base import Model
from agency_agents.models.script import Script
from agency_agents.runtime.attempts import perform
from agency_agents.runtime.gate import MAX_RETRY_AFTER
from agency_agents.runtime.journal import Commits, Journal
from agency_agents.runtime.limiter import Limiter, Limiters
from agency_agents.runtime.owner import PROCEDURES
from agency_agents.runtime.program import Program
from agency_agents.runtime.rounds import Rounds
from agency_agents.runtime.run import Halted, Run, Waiting
from agency_agents.runtime.runner import Runner
from agency_agents.runtime.twins import Faults, TwinModel
from agency_agents.runtime.world import World
from agency_agents.store.store import Store, Tail
from agency_agents.views.revisions import diff

_OF_THE_MOMENT = (
    "lease", "time-limit", "check-error", "no-origin", "missing-key", "missing-extra", "no-model", "bad-model"
)  # fmt: skip
"""Failures that came from the machine or its clock and not from a call, so they are taken as recorded."""
_NO_LIMIT = replace(NO_LIMIT, time=1e18)


class Divergence(Struct, frozen=True):
    key: str
    cause: str
    diff: list[str] = []
    """Lines with - are as recorded, and those with + as replayed."""


class Replayed(Struct):
    tasks: int = 0
    calls: int = 0
    """Whose request was made again, and matched."""
    checks_as_recorded: int = 0
    """Calls of a Python check whose code is not here."""
    divergence: Divergence | None = None


class _Diverged(Exception):
    pass


async def replay(runner: Runner, run: str) -> Replayed:
    start, *events = runner.store.events(run)
    assert isinstance(start, ev.RunStarted)
    # A store of its own, since a task takes its lease before the intent that is caught.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, closing(Store(scratch)) as store:
        world = _IdleWorld(Path(scratch), runner.world, twin=start.twin is not None)
        try:
            return await _Replay(RunState(run, replace(start, twin=None)), world, store).through(events)
        finally:
            await world.close()


class _NoRateLimits(Limiters):
    def __missing__(self, name: str) -> Limiter:
        return Limiter(name, None)  # a new one has counted no calls


class _IdleWorld(World):
    """Its models are never prepared or called. They only say how a request to them is shaped."""

    def __init__(self, scratch: Path, real: World, twin: bool) -> None:
        super().__init__(scratch, real.only_model, lambda line: None)
        self.code, self._twin, self.limiters = real.code, twin, _NoRateLimits()
        self._shapes: dict[int, Model] = {}

    def model(self, spec: ModelSpec) -> Model:
        if self.only_model and self.only_model.spec.use == spec.use:
            return self.only_model
        if id(spec) not in self._shapes:
            self._shapes[id(spec)] = shape = Script()
            with suppress(AgencyError):  # it was a Script, or another model made in Python
                real = open_model(spec)
                like = TwinModel if self._twin else real
                shape.takes_choices, shape.one_stage_tools = like.takes_choices, like.one_stage_tools
                shape.window, shape.doubt_calls = like.window, like.doubt_calls
        return self._shapes[id(spec)]


class _Catcher(Journal):
    """It keeps the first event that is added, and halts the run instead of storing it."""

    made: ev.AnyEvent | None = None
    halt: Callable[[], Halted]

    def add(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.Decided) and event.kind == "revision":  # the first release did not record these
            return
        self.made = self.made or event
        raise self.halt()


class _Calls(dict[str, Call]):
    """Notes which recorded calls have not been asked for again."""

    def __init__(self) -> None:
        self.unasked: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """Their keys, by task."""
        self.last_asked = ""

    def get(self, key: str, default: Any = None) -> Any:
        if key in self:
            self.last_asked = key
            self.unasked[self[key].started.task].pop(key, None)
        return super().get(key, default)


class _NeverSettled(asyncio.Event):
    async def wait(self) -> Literal[True]:
        raise Halted  # the calls in flight will not end while a task is replayed


def _without_missing_checks(program: Program) -> None:
    """A run stores no Python. Where its checks cannot be imported, their recorded results serve."""
    functions: dict[str, Any] = {}
    with suppress(DefinitionError):
        functions |= program.functions
    program.functions = defaultdict(lambda: _gone, functions)


def _gone(output: Any) -> str:
    return "this check is no longer in tools.py"


class _Replay:
    def __init__(self, state: RunState, world: World, store: Store) -> None:
        self._state, self._report = state, Replayed()
        state.calls = self._calls = _Calls()
        self._journal = _Catcher(state, Tail(state.id), Commits(store), [])
        program = Program(state.agency, given=world.code)
        _without_missing_checks(program)
        self._run = run = Run(self._journal, program, world, store, PROCEDURES, 0, Faults(), settled=_NeverSettled())
        run.allowance = None
        self._journal.halt = lambda: run.halt("stopped", "replay", "")

    async def through(self, events: Sequence[ev.AnyEvent]) -> Replayed:
        state, report = self._state, self._report
        try:
            for event in events:
                state.budget = _NO_LIMIT  # where it ran out is on record
                await self._before(event)
                state.apply(_without_wait(event))
                if isinstance(event, ev.CallStarted):
                    self._calls.unasked[event.task][event.key] = None
                elif isinstance(event, ev.FlowStarted):
                    _without_missing_checks(self._run.stage(event.flow).program)
            await self._unfinished()
        except _Diverged as diverged:
            report.divergence = diverged.args[0]
        report.calls = len(self._calls) - sum(map(len, self._calls.unasked.values()))
        return report

    async def _before(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.TaskMoved) and event.state in FINISHED and event.code != "expired":
            await self._task(self._state.tasks[event.task], event)
            self._report.tasks += 1
        elif isinstance(event, ev.Decided) and (code := _code(event)):
            task = self._state.tasks[event.task]
            if code == "diverged":  # an upgrade cut this attempt short
                self._calls.unasked.pop(task.id, None)
            else:
                await self._task(task, None if code in _OF_THE_MOMENT else event)
        elif isinstance(event, ev.Decided) and event.kind == "called":
            task = self._state.tasks[event.task]
            if any(f is not _gone for f in self._run.stage(task.card.flow).program.functions.values()):
                await self._task(task, event)
            else:
                self._report.checks_as_recorded += 1
        elif isinstance(event, ev.StepStarted):
            self._step(event)
        elif isinstance(event, ev.RunMoved):
            self._ending(event)

    @contextmanager
    def _catching(self) -> Iterator[None]:
        """Afterwards, `_journal.made` is the first event that the work would have added."""
        self._journal.made = self._run.halted = None
        with suppress(Halted, Waiting):
            yield
        if self._run.crash:
            raise self._run.crash

    async def _again(self, task: Task) -> ev.AnyEvent | None:
        while task.card.parent:
            task = self._state.tasks[task.card.parent]
        with self._catching():
            await perform(self._run, task, PROCEDURES.work, self._state.step_of(task).on_failure)
        return self._journal.made

    async def _task(self, task: Task, recorded: ev.AnyEvent | None) -> None:
        """With nothing `recorded`, it only has to get as far as it did."""
        made = await self._again(task)
        if _code(made) == "diverged":
            call = self._calls.pop(self._calls.last_asked)  # so that the task shows what it would send instead
            sent = await self._again(task)
            lines = _diff(call.started, sent, ("target", "frame", "input")) if isinstance(sent, ev.CallStarted) else []
            raise _Diverged(Divergence(call.started.key, f"the request to {call.started.target} differs", lines))
        if key := next(iter(self._calls.unasked[task.id]), None):
            if isinstance(made, ev.Decided | ev.CallStarted | ev.Asked) and made.key != getattr(recorded, "key", ""):
                raise _Diverged(Divergence(made.key, f"the replay {_did(made)}; the run went on to {key}"))
            cause = f"the run called {self._calls[key].started.target} here, and the replay does not"
            raise _Diverged(Divergence(key, cause))
        if recorded and _code(made) != "no-origin":  # it came to a write, and its relatives are not in this store
            _compare(task.id, recorded, made)

    async def _unfinished(self) -> None:
        """Tasks that wait, or that a stop or a crash cut short."""
        tasks = [task for task in self._state.tasks.values() if task.state not in FINISHED]
        for task in tasks:
            task.state = "running"
        self._state.apply(ev.RunMoved("stopped"))  # no call is in flight
        for task in tasks:
            if self._calls.unasked[task.id] and not any(t.state in FINISHED for t in self._state.lineage(task)):
                await self._task(task, None)

    def _step(self, recorded: ev.StepStarted) -> None:
        stage = self._run.stage(recorded.flow)
        rounds, flow = Rounds(self._run, stage), stage.flow
        step = flow.agency.flow[recorded.step]
        with self._catching():
            if rounds.is_due(step):
                rounds.start(step)
        may_expire = step.ttl is not None and step.name in flow.steps and _facts(self._journal.made) != _facts(recorded)
        if may_expire and recorded.at - flow.artifact(step.name).at > (step.ttl or 0):
            with self._catching():
                rounds.start(step, afresh=True)
        _compare(f"{flow.id}/{step.name}".lstrip("/"), recorded, self._journal.made)

    def _ending(self, recorded: ev.RunMoved) -> None:
        state, top = self._state, self._run.top
        rounds = Rounds(self._run, top)
        if recorded.status == "succeeded":
            if not rounds.settled:
                raise _Diverged(Divergence("output", "the run ended here, and the replay has steps still to do"))
            try:
                output = ev.Payload(output_of(top.flow))
            except ExpressionError as error:
                raise _Diverged(Divergence("output", f"in the replay, the output {error.cause}")) from None
            _compare("output", recorded, replace(recorded, output=output))
        elif recorded.status == "waiting" and all(question.task for question in state.open_questions()):
            for name, step in state.agency.flow.items():
                if name not in state.steps and not top.program.perishables[name] and rounds.is_due(step):
                    raise _Diverged(Divergence(name, "the replay starts this step, where the run waited"))


def _without_wait(event: ev.AnyEvent) -> ev.AnyEvent:
    """A task that was stopped before its retry would wait out the Retry-After again."""
    if isinstance(event, ev.CallEnded) and event.fault and event.fault.retry_after <= MAX_RETRY_AFTER:
        return replace(event, fault=replace(event.fault, retry_after=0))
    return event


def _code(event: ev.AnyEvent | None) -> str:
    """Of the failure that it records, if any."""
    return event.data["failure"]["code"] if isinstance(event, ev.Decided) and event.kind == "failure" else ""


def _compare(key: str, recorded: ev.AnyEvent, made: ev.AnyEvent | None) -> None:
    if _facts(made) == _facts(recorded):
        return
    key = getattr(made, "key", "") or getattr(recorded, "key", "") or key
    if made and _did(made) == _did(recorded):
        raise _Diverged(Divergence(key, f"the replay {_did(made)} too, but differently", _diff(recorded, made)))
    cause = f"the journal {_did(recorded)}, and the replay {_did(made)}"
    raise _Diverged(Divergence(key, cause, _diff(recorded, made) if type(made) is type(recorded) else []))


def _facts(event: ev.AnyEvent | None) -> Any:
    return event and msgspec.json.decode(msgspec.json.encode(replace(event, at=0), enc_hook=lambda part: part.value))


def _diff(recorded: ev.AnyEvent, made: ev.AnyEvent, only: Sequence[str] = ()) -> list[str]:
    both = (_facts(recorded), _facts(made))
    return diff(*({k: v for k, v in facts.items() if k in only or not only} for facts in both))


def _did(event: ev.AnyEvent | None) -> str:
    match event:
        case ev.TaskMoved():
            return f"has '{event.task}' {event.state}"
        case ev.CallStarted():
            return f"calls {event.target}"
        case ev.Decided():
            return "runs a Python check" if event.kind == "called" else f"records '{event.kind}' ({event.text})"
        case ev.Asked():
            return "asks a person"
        case ev.StepStarted():
            return f"starts '{event.step}'"
        case ev.RunMoved():
            return "ends"
    return "goes no further" if event is None else f"adds a {type(event).__name__}"
