"""One piece of a role's work: turns with its model until it delivers something that passes."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from agency_agents.core import prompts
from agency_agents.core.answers import WORDS
from agency_agents.core.choices import Choices, quotable, with_escapes
from agency_agents.core.contracts import ASK, GIVE_UP, Contract, Delivery, Violation
from agency_agents.core.messages import Frame, Message, Offer, Reply, estimate_tokens
from agency_agents.core.plans import ByReference
from agency_agents.definition.uses import root_of
from agency_agents.runtime.job import Job
from agency_agents.runtime.model_gate import call_model
from agency_agents.runtime.run import Failure
from agency_agents.runtime.tasks.doubts import Doubts
from agency_agents.runtime.tasks.toolbelt import Toolbelt
from agency_agents.values import Schema, all_text, as_text, pretty

MAX_CHECK_RETRIES = 2
Vet = Callable[[Job, Any], Awaitable[tuple[Any, list[str]]]]
"""Checks a value. Returns it, perhaps with its quotes widened, and what is wrong with it."""


async def _as_it_is(job: Job, value: Any) -> tuple[Any, list[str]]:
    return value, []


@dataclass(slots=True)
class Assignment:
    """What a role is asked for."""

    shown: dict[str, Any]
    goal: str
    contract: Contract
    vet: Vet = _as_it_is
    acceptance: Iterable[str] = ()
    cites: bool = False
    """Its quotes and figures will be held to the evidence rules."""
    used_quotes: Collection[str] = ()
    choices: Callable[[], Schema] | None = None
    """Its own schema for a decoder that takes choices."""
    may_ask: bool = True
    failed_checks: int = 0
    """How often this work has been sent back already."""
    chances: str = "three times"
    results: Collection[str] = ()
    """Those of `shown` that its own tasks made."""


class Conversation:
    def __init__(self, job: Job, assignment: Assignment) -> None:
        role, spec = job.attempt.role, job.attempt.model
        assert role and spec
        self._job, self._assignment, self._role = job, assignment, role
        self._model = job.stage.model(spec)
        many = len(job.attempt.tools) > self._model.one_stage_tools
        self._belt = Toolbelt(job, role.routing == "two-stage" if role.routing else many)
        self._messages = [Message("user", self._opening())]
        if self._model.doubt_calls and not assignment.cites:  # evidence has to be looked for
            self._belt.doubts = Doubts(role, f"{all_text(self._shown)}\n{assignment.goal}".strip())
        self._last_key, self._journalled, self._notes = "", 0, 0
        self._broken, self._failed_checks = False, assignment.failed_checks
        self._turns_left = role.limits.turns
        self._delivered: Any = None
        self._choices: dict[int, Schema | None] = {}

    def _opening(self) -> str:
        attempt, assignment = self._job.attempt, self._assignment
        shown = self._shown = {name: self._handed_over(name, value) for name, value in assignment.shown.items()}
        if self._job.program.cites:
            attempt.receive(reached := attempt.reading.sources_behind(assignment.shown))
            unnamed = [source.address for source in reached if source.whole]
            shown = shown | {"sources": unnamed} if assignment.cites and unnamed else shown
        goal = "\n".join([assignment.goal, *map(prompts.from_person, attempt.amendments)])
        return prompts.opening(shown, goal.strip(), assignment.acceptance)

    def _handed_over(self, name: str, value: Any) -> Any:
        """What another step made comes by reference when it is large. Work to judge or revise never does."""
        root, flow = root_of(name), self._job.flow
        made = root != "input" and (root in flow.steps or root in flow.given or name in self._assignment.results)
        large = made and len(as_text(value)) > self._role.limits.inline
        return self._belt.by_reference(value) if large else value

    async def deliver(self) -> Any:
        if self._assignment.cites and not self._can_look() and self._narrowed() is None:
            raise Failure("no-evidence", "no source that it could quote has reached it")
        filling_in = False
        for n in count(1):
            # Filling in a chosen tool is the second half of a turn.
            filling_in = bool(self._belt.chosen) and not filling_in
            if not filling_in:
                if not self._turns_left:
                    break
                self._turns_left -= 1
            turn = self._job.at(f"turn-{n}")
            reply = await self._reply(turn)
            if reply.calls and not reply.cut_short:
                await self._use_tools(turn, reply)
            elif (delivery := self._read(turn, reply)) and await self._passes(turn, delivery):
                return self._delivered
        place = self._role.at.of("limits.turns")
        limit = f"{self._role.limits.turns} turns; raise limits.turns at {place}"
        raise Failure("turn-limit", f"it had not delivered after {limit}", fallback=True)

    async def _reply(self, turn: Job) -> Reply:
        offers = self._belt.offers()
        if offers and not self._turns_left:
            self._say(prompts.LAST_TURN)
        if self._broken or not self._turns_left:
            offers = ()
        # A turn that was sent before a note came must look the same on a second pass.
        sent = turn.run.state.calls.get(turn.key)
        self._take_notes(sent.notes_seen if sent else len(turn.run.state.notes))
        system = self._job.program.systems[self._role.id]
        frame = Frame(self._role.id, system, self._schema(offers), offers, self._role.temperature)
        reply = await self._send(turn, frame)
        self._messages.append(Message("assistant", reply.text, reply.calls, opaque=reply.opaque))
        self._last_key, self._journalled = turn.key, len(self._messages)
        if reply.refusal:
            raise Failure("refusal", f"the model refused: {reply.refusal}", fallback=True)
        return reply

    async def _send(self, turn: Job, frame: Frame) -> Reply:
        window, messages = self._model.window, tuple(self._messages)
        try:
            if window and estimate_tokens(self._seen()) > window:
                cause = f"its prompt does not fit the window of {window:,} tokens"
                raise Failure("window", cause, fallback=True)
            return await call_model(turn, frame, messages, self._last_key, self._journalled)
        except Failure as failure:
            if failure.code == "window" and (shown := self._shown):
                size, name = max((estimate_tokens(as_text(v)), name) for name, v in shown.items())
                failure.cause += f"; the largest read is '{name}', at about {size:,} tokens"
            raise

    def _take_notes(self, known: int) -> bool:
        """Pass on those of the run's first `known` notes that are new, and for this task."""
        task, step = self._job.task, self._job.step
        new, self._notes = self._job.run.state.notes[self._notes : known], known
        mine = [
            n for n in new if n.task in (task.id, "" if task.card.flow else step.name) and task.card.to == step.role
        ]
        for note in mine:
            self._say(prompts.from_person(note.text))
        return bool(mine)

    def _schema(self, offers: tuple[Offer, ...]) -> Schema | None:
        assignment = self._assignment
        if self._belt.chosen and offers:
            return None
        if not self._model.takes_choices:
            return assignment.contract.envelope
        if assignment.choices:
            return with_escapes(assignment.choices())
        body = self._narrowed() if assignment.cites else assignment.contract.body
        if isinstance(assignment.contract, ByReference):
            body = assignment.contract.choices(body)
        has_looked = self._belt.results or self._job.attempt.sources
        must_look = assignment.cites and offers and self._can_look() and not has_looked
        return None if must_look else with_escapes(body)

    def _can_look(self) -> bool:
        """Whether a tool of its own could bring it evidence."""
        return any(self._job.agency.tools[name].cite for name in self._role.reachable_tools)

    def _narrowed(self) -> Schema | None:
        """The contract with this task's real choices in it. Only a tool's result changes them."""
        assignment, results = self._assignment, self._belt.results
        if len(results) not in self._choices:
            sources = list(self._job.attempt.sources.values())
            found = quotable(sources, "\n".join((all_text(self._shown), *results)))
            quotes = [q for q in found if not any(q[0] in used for used in assignment.used_quotes)]
            contract = (
                assignment.contract.whole if isinstance(assignment.contract, ByReference) else assignment.contract
            )
            self._choices[len(results)] = Choices(quotes, sources, self._job.stage.input_text).narrow(contract)
        return self._choices[len(results)]

    def _seen(self) -> str:
        return "\n".join((self._role.instructions, *(m.text for m in self._messages if m.role != "assistant")))

    def _say(self, text: str) -> None:
        self._messages.append(Message("user", text))

    async def _use_tools(self, turn: Job, reply: Reply) -> None:
        if self._turns_left:
            results = await self._belt.use(turn, reply.calls, self._seen())
            for call, text in zip(reply.calls, results, strict=True):
                self._messages.append(Message("tool", text, call_id=call.id))
            self._broken = False

    def _read(self, turn: Job, reply: Reply) -> Delivery | None:
        self._belt.chosen = None
        try:
            if reply.cut_short:
                for call in reply.calls:
                    self._messages.append(Message("tool", "Not called.", call_id=call.id))
                raise Violation("it was cut off at its length limit, so make it shorter")
            delivery = self._assignment.contract.read(reply.text)
        except Violation as violation:
            turn.record("repair", f"the reply broke its contract: {violation}")
            if self._broken:
                more = f"; or raise limits.output_tokens in {self._role.at.file}" if reply.cut_short else ""
                cause = f"two replies in a row broke the contract: {violation}{more}"
                raise Failure("contract", cause, fallback=True) from None
            self._broken = True
            self._say(prompts.broken(str(violation)))
            return None
        self._broken = False
        if delivery.repairs:
            turn.record("tidy", "; ".join(delivery.repairs))
        if delivery.status == GIVE_UP:
            raise Failure("gave-up", f"it gave up: {delivery.note}")
        return delivery

    async def _passes(self, turn: Job, delivery: Delivery) -> bool:
        """Whether it has passed its checks, with no question or note left to deal with."""
        self._delivered, problems = await self._assignment.vet(turn, delivery.value)
        if problems:
            self._send_back(turn, problems)
            return False
        state = turn.run.state
        replied = state.calls[turn.key].ended
        in_time = sum(note.at <= replied.at for note in state.notes) if replied else 0
        if in_time > self._notes and self._take_notes(in_time):
            self._turns_left += 1  # a person's word does not use up the role's turns
            return False
        return delivery.status != ASK or self._guess_accepted(turn, delivery.note)

    def _send_back(self, turn: Job, problems: list[str]) -> None:
        listed = turn.record("check", "; ".join(problems)).text
        self._failed_checks += 1
        if self._failed_checks > MAX_CHECK_RETRIES:
            cause = f"its work failed its checks {self._assignment.chances}: {listed}"
            raise Failure("checks", cause, fallback=True)
        if self._model.takes_choices:
            # A small model that is shown its failed reply copies it, so it starts afresh.
            self._messages.pop()
            self._last_key, self._journalled = "", 0
        self._say(prompts.failed_checks(problems))

    def _guess_accepted(self, turn: Job, question: str) -> bool:
        if not self._assignment.may_ask:
            raise Failure("unsure", f"it is unsure: {question}")
        answer = turn.ask(
            "question",
            f"{self._role.id} asks: {question}\nIts best guess:\n{pretty(self._delivered)}",
            ("accept", "answer", "skip", "abort"),
            takes={"answer": WORDS},
            needs_value=("answer",),
            proposal=self._delivered,
        )
        if answer.choice == "answer":
            self._say(prompts.from_person(answer.value))
            self._turns_left += 1
        return answer.choice == "accept"
