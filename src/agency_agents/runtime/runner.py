"""The Runner: what the command line and Python programs use to start and continue runs."""

import getpass
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from agency_agents.core import events as ev
from agency_agents.core.answers import read_answer
from agency_agents.definition import load
from agency_agents.definition.agency import Agency
from agency_agents.definition.code import Blueprint
from agency_agents.definition.twins import load_rules
from agency_agents.errors import DefinitionError, Problem, StoreError, UsageError, suggest
from agency_agents.runtime.loading import ModelChoice, load_agency
from agency_agents.runtime.owner import Owner
from agency_agents.runtime.pool import Pool
from agency_agents.runtime.starting import Input, Options, Source
from agency_agents.store import registry
from agency_agents.views.result import Result


class Runner(Owner):
    """Runs agencies on one store. Use it with `async with`; it may have many runs going at once.

    `model` replaces the agencies' models: a name, names by tier, or a Model such as a Script.
    `on_event` sees every event as it happens, and `say` gets lines about downloads.
    `faults` are injected into the calls of its runs on twins.
    With AGENCY_TEMPORAL, the workers do the work of its runs, unless they could not have its store, Model or faults.
    """

    async def check(self, agency: str | Path | Blueprint, *, model: ModelChoice = None) -> tuple[Agency, list[Problem]]:
        """An agency and its warnings. Raises DefinitionError with every mistake."""
        shared = registry.definitions(self.store.db)
        source = agency if isinstance(agency, Blueprint) else load.find(agency)
        loaded, problems = await load_agency(self.world, source, shared, model or self._model)
        for one in loaded.tree():
            load_rules(one, problems)
        if not all(problem.warning for problem in problems):
            raise DefinitionError(problems)
        return loaded, problems

    async def load(self, agency: str | Path | Blueprint, *, twin: bool = False, model: ModelChoice = None) -> Agency:
        """As `check`, but what this machine lacks is an error too, unless twins will stand in."""
        loaded, warnings = await self.check(agency, model=model)
        if not twin and (lacking := [warning for warning in warnings if not warning.note]):
            raise DefinitionError(lacking)
        for note in (warning for warning in warnings if warning.note):
            self._say(f"note: {note.file}: {note.cause}")
        return loaded

    async def _loaded(self, agency: Source, options: Options) -> Agency:
        return agency if isinstance(agency, Agency) else await self.load(agency, twin=options.get("twin", False))

    async def run(self, agency: Source, input: Input = None, **options: Unpack[Options]) -> Result:
        """Run until it ends or waits for a person. A run with this `name` is continued."""
        if (name := options.get("name")) and (earlier := self.store.run_named(name)):
            return await self.resume(earlier, budget=options.get("budget"), pool=options.get("pool"))
        return await self._drive(await self._begin(await self._loaded(agency, options), input, options))

    async def start(self, agency: Source, input: Input = None, **options: Unpack[Options]) -> str:
        """The id of a run that is on disk, and goes on in the background. A `name` starts one run only."""
        if (name := options.get("name")) and (earlier := self.store.run_named(name)):
            return earlier
        driver = await self._begin(await self._loaded(agency, options), input, options)
        try:
            await (self._work(driver) if driver.run.journal.tail.ticket else driver.run.journal.commit())
        except StoreError:
            if name and (earlier := self.store.run_named(name)):
                return earlier
            raise
        self.in_background(self._drive(driver))
        return driver.state.id

    async def resume(
        self, run: str, *, budget: Mapping[str, Any] | None = None, force: bool = False, pool: Pool | None = None
    ) -> Result:
        """Continue a run. `force` takes it from a process that is alive but stuck."""
        if (tail := self.store.claim(run, force and run not in self._active)) is None:
            fix = f"wait for it, or use `agency stop {run}`; if that process is frozen, add --force"
            raise StoreError("owned", f"another process is running {run}", fix)
        return await self._continue(tail, budget, pool=pool)

    def wake(self, run: str, *, budget: Mapping[str, Any] | None = None, even_if_stopped: bool = False) -> bool:
        """Continue a run in the background. False if a live process has it, or it has stopped or ended."""
        if (tail := self.store.claim(run)) is None:
            return False
        if self.store.status(run) not in ("running", "waiting", "stopped" if even_if_stopped else ""):
            self.store.abandon(run)
            return False
        self.in_background(self._continue(tail, budget))
        return True

    async def answer(self, question: str, choice: str, value: Any = None, *, by: str = "") -> Result:
        """Answer a question, and continue its run."""
        return await self._follow_up(self.send_answer(question, choice, value, by=by))

    def send_answer(self, question: str, choice: str, value: Any = None, *, by: str = "") -> str:
        """Put an answer on disk, without continuing its run. Returns the run's id."""
        asked = self.store.question(question)
        if asked.deadline and asked.deadline <= time.time():
            fix = f"`agency resume {asked.run}` applies its default"
            raise UsageError("too-late", f"the deadline of question {question} has passed", fix)
        answer = read_answer(asked, choice, value, by or user())
        if value:
            self.world.learn_secrets(self.store.state(asked.run).agency)
            self.world.secrets.refuse(value, "the answer")
        self.store.send(asked.run, answer)
        return asked.run

    async def stop(self, run: str, *, by: str = "") -> Result:
        """Halt a run, wherever it is running. It can be resumed."""
        if self.store.status(run) not in ("running", "waiting"):
            return self.result(run)
        self.store.send(run, ev.RunMoved("stopped", "stopped", f"{by or user()} stopped it"))
        return await self._follow_up(run, stopping=True)

    async def note(self, run: str, task: str, text: str, *, by: str = "") -> None:
        """Give a role further instructions. It sees them in every turn that starts after this returns."""
        state = self.store.state(run)
        if task not in (open_tasks := state.open_to_notes()):
            fix = suggest(task, open_tasks, "unfinished tasks")
            raise UsageError("unknown-task", f"run {run} has no role's task '{task}' still to finish", fix)
        self.world.learn_secrets(state.agency)
        self.world.secrets.refuse(text, "the note")
        self.store.send(run, ev.NoteAdded(task, text, by or user()))
        await self._heard(run)


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "a person"
