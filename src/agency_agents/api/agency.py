"""The Agency that programs hold. It keeps a Runner open for as long as any call or `with` block needs one."""

from __future__ import annotations

import asyncio
import copy
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing, closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, cast

from msgspec import Struct, field
from msgspec.structs import replace

from agency_agents.api.blocking import soon, wait
from agency_agents.api.blueprint import Written, as_input, blueprint, home
from agency_agents.api.outputs import typed_output
from agency_agents.api.parts import Function, Keys, Line, Role, Step
from agency_agents.core.events import Question
from agency_agents.definition import agency as defined
from agency_agents.definition import uses
from agency_agents.definition.code import Blueprint, Code
from agency_agents.definition.load import MAIN, find
from agency_agents.errors import DefinitionError, Problem, UsageError
from agency_agents.models.base import Model
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.services.watching import Event, watched
from agency_agents.store.store import Store
from agency_agents.views.result import Result, stored_result

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)

    class ResultOf(Result, Generic[T], frozen=True):
        """To a type checker. At run time it is a Result."""

        output: T | None
else:
    from typing import TypeVar

    T, ResultOf = TypeVar("T"), Result

_LOG = logging.getLogger("agency_agents")
OnEvent = Callable[[Event], object] | None
Run = Result | str
"""A run, by its result or its id."""


class AgencyKeys(TypedDict, total=False):
    name: str
    description: str
    input: type | Keys
    output: str | Mapping[str, str]
    tools: Mapping[str, Any] | Sequence[Function]
    roles: Sequence[Role]
    """Those that the flow names only as text."""
    models: Keys
    budget: Keys
    distill: Role | str
    shadow: str


class RunOptions(TypedDict, total=False):
    budget: Keys | None
    twin: bool
    seed: int
    shadow: bool
    pause_before: Iterable[str]
    name: str | None
    """A run with this name is continued, or started."""
    outside: bool
    """The input comes from someone whom you do not trust."""
    by: str


class ForkOptions(TypedDict, total=False):
    from_step: str
    edits: Keys
    """Outputs to put in place of the run's own, by step."""
    input: Keys
    """The fields that change."""
    by: str


class _Open(Struct):
    runner: Runner
    users: int = 0
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)
    checked: tuple[defined.Agency, list[Problem]] | None = None


def _id(run: Run) -> str:
    return run if isinstance(run, str) else run.run


def _has_memory(agency: defined.Agency) -> bool:
    return any(
        uses.memory_paths(one)
        or any(step.remember for step in one.flow.values())
        or any(tool.use == defined.RECALL for tool in one.tools.values())
        or one.distill
        for one in agency.tree()
    )


class Agency(Generic[T]):
    """A flow with its roles and tools. The keys are those of agency.yaml.

    `returns` is the type of the output. `model` replaces every model, `store` is where runs
    are kept, and relative paths start at `folder`, which is by default that of the calling file.
    """

    def __init__(
        self,
        flow: Mapping[str, Step | Keys],
        *,
        returns: type[T] | None = None,
        model: ModelChoice | Model = None,
        store: str | Path | None = None,
        folder: str | Path | None = None,
        **keys: Unpack[AgencyKeys],
    ) -> None:
        self._line = line = Line.of_caller()
        self.source: Written | Path = Written({**keys, "flow": flow}, line, Path(folder or home(line)).resolve())
        self._returns, self._model, self._store = returns, model, store
        self._open: dict[asyncio.AbstractEventLoop, _Open] = {}

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        returns: type[T] | None = None,
        model: ModelChoice | Model = None,
        store: str | Path | None = None,
    ) -> Agency[T]:
        """A folder, or a bundled agency by name."""
        agency = cls({}, returns=returns, model=model, store=store)
        agency.source = find(folder)
        return agency

    def using(self, *, model: ModelChoice | Model = None, store: str | Path | None = None) -> Self:
        """A copy with another model or store, as a test wants."""
        other = copy.copy(self)
        other._model, other._store, other._open = model or self._model, store or self._store, {}
        other._line = Line.of_caller() if model else self._line
        return other

    def check(self) -> list[Problem]:
        """Its warnings. Raises DefinitionError with every mistake."""

        async def warnings() -> list[Problem]:
            async with self:
                return (await self._checked(self._here))[1]

        return wait(warnings)

    async def run_async(
        self, input: Any = None, *, on_event: OnEvent = None, **options: Unpack[RunOptions]
    ) -> ResultOf[T]:
        """Run until it ends or waits for a person. Text fills the first field of the input."""
        return await self._follow(lambda here: self._run(here, input, options), on_event)

    async def stream_async(self, input: Any = None, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """As `run_async`, event by event. The last has the Result as its `data`."""
        async with self, aclosing(watched(self._here.runner, lambda: self._run(self._here, input, options))) as events:
            async for event in events:
                yield event

    async def answer_async(
        self, question: Question | str, choice: str, value: Any = None, *, by: str = "", on_event: OnEvent = None
    ) -> ResultOf[T]:
        """Answer a question, and continue its run."""
        id = question if isinstance(question, str) else question.id

        async def work(here: _Open) -> ResultOf[T]:
            agency = self._own(here.runner.store, here.runner.store.question(id).run)
            return self._typed(await here.runner.answer(id, choice, as_input(value), by=by), agency)

        return await self._follow(work, on_event)

    async def resume_async(self, run: Run, *, budget: Keys | None = None, on_event: OnEvent = None) -> ResultOf[T]:
        """Continue a run that this or another process began."""

        async def work(here: _Open) -> ResultOf[T]:
            agency = self._own(here.runner.store, _id(run))
            return self._typed(await here.runner.resume(_id(run), budget=budget), agency)

        return await self._follow(work, on_event)

    async def fork_async(self, run: Run, *, on_event: OnEvent = None, **changes: Unpack[ForkOptions]) -> ResultOf[T]:
        """Start a new run on the agency as it is now, reusing what still holds of an earlier one."""
        from agency_agents.services import forking

        async def work(here: _Open) -> ResultOf[T]:
            self._own(here.runner.store, _id(run))
            await self._checked(here)
            built = None if isinstance(self._definition, Path) else self._definition
            given = as_input(changes) | {"model": None if isinstance(self._model, Model) else self._model}
            agency, input, options = await forking.prepare(here.runner, _id(run), blueprint=built, **given)
            return self._typed(await here.runner.run(agency, input, **options), agency)

        return await self._follow(work, on_event)

    def run(self, input: Any = None, *, on_event: OnEvent = None, **options: Unpack[RunOptions]) -> ResultOf[T]:
        """Run until it ends or waits for a person. Text fills the first field of the input."""
        return wait(lambda: self.run_async(input, on_event=on_event, **options))

    def stream(self, input: Any = None, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """As `run`, event by event. The last has the Result as its `data`. Leaving early stops the run."""
        events = self.stream_async(input, **options)
        try:
            while event := wait(lambda: anext(events, None)):
                yield event
        finally:
            soon(events.aclose)

    def answer(
        self, question: Question | str, choice: str, value: Any = None, *, by: str = "", on_event: OnEvent = None
    ) -> ResultOf[T]:
        """Answer a question, and continue its run."""
        return wait(lambda: self.answer_async(question, choice, value, by=by, on_event=on_event))

    def resume(self, run: Run, *, budget: Keys | None = None, on_event: OnEvent = None) -> ResultOf[T]:
        """Continue a run that this or another process began."""
        return wait(lambda: self.resume_async(run, budget=budget, on_event=on_event))

    def fork(self, run: Run, *, on_event: OnEvent = None, **changes: Unpack[ForkOptions]) -> ResultOf[T]:
        """Start a new run on the agency as it is now, reusing what still holds of an earlier one."""
        return wait(lambda: self.fork_async(run, on_event=on_event, **changes))

    def result(self, run: Run) -> ResultOf[T]:
        """How a run stands."""
        with closing(Store(self._store)) as store:
            state, result = stored_result(store, _id(run))
        return self._typed(result, self._if_own(state.id, state.agency))

    def inbox(self) -> list[Question]:
        """The open questions of this agency's runs."""
        with closing(Store(self._store)) as store:
            questions = store.inbox()
            own = {run for run in {q.run for q in questions} if self._is_own(store.state(run).agency)}
        return [question for question in questions if question.run in own]

    async def __aenter__(self) -> Self:
        if (loop := asyncio.get_running_loop()) not in self._open:
            code, runner = self._code, Runner(self._store, model=self._model, say=_LOG.warning)
            if code:
                if runner.workers:
                    _LOG.warning("no worker has an agency that is built in Python, so this process runs it")
                runner.world.code, runner.workers = code, None
            self._open[loop] = _Open(runner)
        self._open[loop].users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        here = self._open[loop := asyncio.get_running_loop()]
        here.users -= 1
        if not here.users:
            del self._open[loop]
            await here.runner.__aexit__()

    def __enter__(self) -> Self:
        return wait(self.__aenter__)

    def __exit__(self, *_: object) -> None:
        wait(self.__aexit__)

    @property
    def _here(self) -> _Open:
        """Inside `async with self`."""
        return self._open[asyncio.get_running_loop()]

    @cached_property
    def _definition(self) -> Blueprint | Path:
        return self.source if isinstance(self.source, Path) else blueprint(self.source)

    @property
    def _code(self) -> Code | None:
        return None if isinstance(self._definition, Path) else self._definition.code

    async def _checked(self, here: _Open) -> tuple[defined.Agency, list[Problem]]:
        async with here.loading:
            if here.checked is None:
                try:
                    agency, warnings = await here.runner.check(self._definition)
                except DefinitionError as error:
                    raise DefinitionError(map(self._placed, error.problems)) from error.__cause__
                if self._is_unnamed and _has_memory(agency):
                    cause = "an agency with memory needs a name, or it would share that of every other in this file"
                    raise DefinitionError([agency.at.problem("", "missing-key", cause, 'add `name="…"`')])
                here.checked = agency, list(map(self._placed, warnings))
                for note in (problem for problem in here.checked[1] if problem.note):
                    _LOG.warning("%s: %s", note.file, note.cause)
        return here.checked

    def _placed(self, problem: Problem) -> Problem:
        """The Runner knows `model` as an option of the command, and the default model as part of agency.yaml."""
        is_here = problem.file == "--model" or (problem.file == MAIN and isinstance(self.source, Written))
        return replace(problem, file=self._line.file, line=self._line.number) if is_here else problem

    async def _run(self, here: _Open, input: Any, options: RunOptions) -> ResultOf[T]:
        agency, warnings = await self._checked(here)
        if not options.get("twin") and (lacking := [warning for warning in warnings if not warning.note]):
            raise DefinitionError(lacking)
        if (name := options.get("name")) and (earlier := here.runner.store.run_named(name)):
            agency = self._own(here.runner.store, earlier)
        if isinstance(step := options.get("pause_before"), str):
            options["pause_before"] = [step]
        if not isinstance(given := as_input(input), str | dict | None):
            cause = f"the input cannot be a {type(input).__name__}"
            raise UsageError("bad-input", cause, "give text, a dict of fields, a pydantic model or a dataclass")
        try:
            return self._typed(await here.runner.run(agency, given, **options), agency)
        except UsageError as error:
            fix = re.sub(r"^add --input (.+?)=…", r'give the input as a dict: {"\1": …}', error.fix)
            raise UsageError(error.code, error.cause, fix) from None

    async def _follow(self, work: Callable[[_Open], Awaitable[ResultOf[T]]], on_event: OnEvent) -> ResultOf[T]:
        async with self:
            here = self._here
            if on_event is None:
                return await work(here)
            async with aclosing(watched(here.runner, lambda: work(here))) as events:
                async for event in events:
                    if isinstance(returned := on_event(event), Awaitable):
                        await returned
            result: ResultOf[T] = event.data
            return result

    def _is_own(self, agency: defined.Agency) -> bool:
        if isinstance(self._definition, Path):
            return agency.folder == str(self._definition) and not agency.script
        keys = self._definition.root.value
        is_alike = (set(agency.flow), set(agency.roles)) == (set(keys["flow"]), set(self._definition.roles))
        # Every unnamed agency in a file has the file's name.
        return bool(agency.script) and agency.name == keys["name"] and (is_alike or not self._is_unnamed)

    @property
    def _is_unnamed(self) -> bool:
        return isinstance(self.source, Written) and "name" not in self.source.keys

    def _own(self, store: Store, run: str) -> defined.Agency:
        return self._if_own(run, store.state(run).agency)

    def _if_own(self, run: str, agency: defined.Agency) -> defined.Agency:
        """Another agency's run must not be given these functions."""
        if not self._is_own(agency):
            cause = f"run {run} belongs to another agency, '{agency.name}' of {agency.script or agency.folder}"
            raise UsageError("other-agency", cause, f"use that one; if this is it, give it name={agency.name!r}")
        return agency

    def _typed(self, result: Result, agency: defined.Agency) -> ResultOf[T]:
        return cast("ResultOf[T]", replace(result, output=typed_output(result, agency, self._code, self._returns)))
