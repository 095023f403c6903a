"""Three workers make writes while they are killed and frozen, and while PostgreSQL and Temporal crash."""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from store_servers import until
from support import Team

from agency_agents import Runner
from agency_agents.core import events as ev
from agency_agents.store import codec, journals, listing
from agency_agents.store.store import Store

FLOW = """
name: chaos
input: {n: integer}
flow:
  first: {tool: look}
  order: {tool: send, with: {what: "order-{{ input.n }}"}, after: [first]}
  second: {tool: look_again, after: [order]}
  pay:
    tool: send
    with: {what: "pay-{{ input.n }}"}
    after: [second]
    approval: {by: person, when: "input.n % 4 == 0"}
"""
TOOLS = """
import asyncio, os, random, time

@tool(effect="read", trusted=True, timeout=600)
async def look() -> str:
    try:
        os.rename("bait", hooked := f"hooked-{os.getpid()}")
    except FileNotFoundError:
        hooked = ""
    while os.path.exists(hooked):
        await asyncio.sleep(0.05)
    await asyncio.sleep(random.random())
    return "seen"

@tool(effect="read", trusted=True, timeout=600)
async def look_again() -> str:
    return await look()

@tool(approval="none", timeout=600)
def send(what: str) -> str:
    time.sleep(random.random() / 5)
    with open("effects", "a") as file:
        file.write(what + "\\n")
    time.sleep(random.random() / 5)
    return what
"""
FROZEN_SECONDS = 12


def effects():
    return Counter(Path("effects").read_text().split()) if Path("effects").exists() else Counter()


class Chaos:
    """It works in the current folder, on the store and the Temporal that the environment names."""

    def __init__(self, crew, postgres, temporal, runs, rounds):
        self._crew, self._postgres, self._temporal, self._runs = crew, postgres, temporal, runs
        self._agency = Team(Path("chaos").resolve(), FLOW, tools=TOOLS)
        self._blows = ["freeze", "kill"] * rounds
        self._blows[1:1] = ["postgres_restart"]
        self._blows.insert(-1, "temporal_restart")  # after a freeze: a worker that is starting needs Temporal
        self._started, self._answers, self._frozen = {}, {}, {}
        self._workers = self._hire(3)

    def _hire(self, count):
        return self._crew.workers(count, self._agency.folder, "--concurrency", 40)

    def run(self):
        """Returns counts of what happened, once every promise has been checked."""
        asyncio.run(self._use())
        with closing(Store()) as store:
            self._check(store)
            unknown = store.inbox()
            assert {question.kind for question in unknown} <= {"outcome"}
            if unknown:
                asyncio.run(self._settle(store))
            self._check(store)
            assert listing.totals(store.db).runs == {"succeeded": self._runs}
            assert effects() == {f"{kind}-{n}": 1 for kind in ("order", "pay") for n in range(self._runs)}
            lost = sum(len(store.state(run).lost) for run in self._started.values())
        return dict(Counter(self._blows), runs=self._runs, reads_made_again=lost, outcome_questions=len(unknown))

    async def _use(self):
        """Runs come in a wave before each blow, and approvals are given as they are asked for."""
        async with Runner() as runner:
            agency, approving = await runner.load(self._agency.folder), asyncio.create_task(self._approve(runner))
            for wave, blow in enumerate(self._blows):
                numbers = range(wave, self._runs, len(self._blows))
                enough = effects().total() + len(numbers) // 3
                if blow in ("freeze", "kill"):
                    await asyncio.to_thread(until, lambda: len(self._frozen) < 2)  # one is always left at work
                    await asyncio.to_thread(Path("bait").touch)
                ids = await asyncio.gather(*(runner.start(agency, {"n": n}) for n in numbers))
                self._started |= zip(numbers, ids, strict=True)
                await asyncio.to_thread(until, lambda enough=enough: effects().total() > enough)
                await asyncio.to_thread(getattr(self, f"_{blow}"))
            while self._frozen or _is_busy(runner.store):
                assert not approving.done(), approving.exception()
                await asyncio.sleep(0.2)
            approving.cancel()

    async def _approve(self, runner):
        deadline = time.monotonic() + 400 + self._runs
        while time.monotonic() < deadline:
            for question in (question for question in runner.store.inbox() if question.kind == "approval"):
                self._answers[question.id] = runner.send_answer(question.id, "approve")
                runner.wake(question.run)
            for worker in [worker for worker, thaw in self._frozen.copy().items() if thaw < time.monotonic()]:
                worker.send_signal(signal.SIGCONT)
                del self._frozen[worker]
            await asyncio.sleep(0.2)
        raise TimeoutError("some runs neither ended nor waited")

    def _strike(self, number):
        """Signals the worker that took the bait, and so has a call in flight."""
        hooked = until(lambda: next(Path().glob("hooked-*"), None))
        (victim,) = (worker for worker in self._workers if hooked.name == f"hooked-{worker.pid}")
        victim.send_signal(number)
        os.waitid(os.P_PID, victim.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        hooked.unlink()
        return victim

    def _freeze(self):
        victim = self._strike(signal.SIGSTOP)
        self._frozen[victim] = time.monotonic() + FROZEN_SECONDS / (2 if self._crew.is_hurried else 1)

    def _kill(self):
        self._workers.remove(self._strike(signal.SIGKILL))
        self._workers += self._hire(1)

    def _postgres_restart(self):
        self._postgres.crash()
        self._postgres.start()

    def _temporal_restart(self):
        self._temporal.crash()
        self._temporal.start()

    async def _settle(self, store):
        """Says truthfully whether each write happened, once no worker is left whose write could still land."""
        for worker in self._workers:
            worker.kill()
            worker.wait()
        self._workers = self._hire(1)
        async with Runner() as runner:
            while questions := store.inbox():
                for question in questions:
                    n = store.state(question.run).input["n"]
                    happened = "happened" if effects()[f"{question.task}-{n}"] else "retry"
                    runner.send_answer(question.id, happened if question.kind == "outcome" else "approve")
                    runner.wake(question.run)
                await asyncio.to_thread(self._until_quiet)

    def _until_quiet(self):
        with closing(Store()) as store:
            until(lambda: not _is_busy(store, approvals=False))

    def _check(self, store):
        made = effects()
        assert max(made.values()) == 1, made.most_common(3)
        assert all(worker.poll() is None for worker in self._workers)
        for n, run in self._started.items():
            hash, state = b"", store.state(run)
            for entry in journals.entries(store.db, run):
                assert entry.hash == (hash := codec.chain(hash, entry.data))
            assert state.status == "succeeded" or (state.status == "waiting" and state.open_questions()), state.move
            writes = [event for event in store.events(run) if isinstance(event, ev.CallStarted) and event.operation]
            intents = {event.input.value["what"] for event in writes}
            assert {what for what in (f"order-{n}", f"pay-{n}") if made[what]} <= intents
        assert all(id in store.state(run).answers for id, run in self._answers.items())


def _is_busy(store, approvals=True):
    sql = """SELECT 1 FROM runs WHERE queued > 0 OR status = 'running' UNION SELECT 1 FROM signals
        UNION SELECT 1 FROM questions WHERE ? = 1 AND POSITION('"kind":"approval"' IN question) > 0"""
    return bool(store.db.query(sql, int(approvals)))
