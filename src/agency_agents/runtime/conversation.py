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
from agency_agents.runtime.job import Job
from agency_agents.runtime.model_gate import call_model
from agency_agents.runtime.run import Failure
from agency_agents.runtime.toolbelt import Toolbelt
from agency_agents.values import Schema, all_text, as_text, pretty

MAX_CHECK_RETRIES = 2
Vet = Callable[[Job, Any], Awaitable[tuple[Any, list[str]]]]
"""Checks a value. Returns it, perhaps with its quotes widened, and what is wrong with it."""


@dataclass(slots=True)
class Assignment:
    """What a role is asked for."""

    shown: dict[str, Any]
    goal: str
    contract: Contract
    vet: Vet
    acceptance: Iterable[str] = ()
    cites: bool = False
    """Its quotes and figures will be held to the evidence rules."""
    used_quotes: Collection[str] = ()
    choices: Callable[[], Schema] | None = None
    """Its own schema for a decoder that takes choices."""
    may_ask: bool = True
    failed_checks: int = 0
    """How often this work has been sent back already."""


class Conversation:
    def __init__(self, job: Job, assignment: Assignment) -> None:
        attempt, program = job.attempt, job.run.program
        assert attempt.role and attempt.model
        self._job, self._assignment, self._role = job, assignment, attempt.role
        self._model = job.run.model(attempt.model)
        many = len(attempt.tools) > self._model.one_stage_tools
        self._belt = Toolbelt(
            job, self._role.routing == "two-stage" if self._role.routing else many
        )
        shown = assignment.shown
        if program.cites:
            attempt.receive(reached := attempt.reading.sources_behind(shown))
            if assignment.cites and (
                unnamed := [source.address for source in reached if source.whole]
            ):
                shown = shown | {"sources": unnamed}
        goal = "\n".join(
            filter(None, (assignment.goal, *map(prompts.from_person, attempt.amendments)))
        )
        self._messages = [Message("user", prompts.opening(shown, goal, assignment.acceptance))]
        self._last_key, self._journalled, self._notes = "", 0, 0
        self._broken, self._failed_checks = False, assignment.failed_checks

    async def deliver(self) -> Any:
        if self._assignment.cites and not self._can_look() and self._narrowed() is None:
            raise Failure("no-evidence", "no source that it could quote has reached it")
        turns = self._role.limits.turns
        for n in count(1):
            # Filling in a chosen tool is the second half of a turn.
            if (turns := turns - (self._belt.chosen is None)) < 0:
                break
            turn = self._job.at(f"turn-{n}")
            reply = await self._reply(turn, last=turns == 0 and not self._belt.chosen)
            self._messages.append(
                Message("assistant", reply.text, reply.calls, opaque=reply.opaque)
            )
            if reply.calls and not reply.cut_short:
                await self._use_tools(turn, reply, allowed=turns > 0)
            elif (delivery := self._read(turn, reply)) and (
                value := await self._passed(turn, delivery)
            ):
                return value[0]
        place = self._role.at.of("limits.turns")
        limit = f"{self._role.limits.turns} turns; raise limits.turns at {place}"
        raise Failure("turn-limit", f"it had not delivered after {limit}", fallback=True)

    async def _reply(self, turn: Job, last: bool) -> Reply:
        offers = self._belt.offers() if self._role.reachable_tools else ()
        if offers and last and self._belt.chosen is None:
            self._say(prompts.LAST_TURN)
        if last or self._broken:
            offers = ()
        self._add_notes(turn)
        system = self._job.run.program.systems[self._role.id]
        frame = Frame(self._role.id, system, self._schema(offers), offers, self._role.temperature)
        try:
            if (window := self._model.window) and estimate_tokens(self._seen()) > window:
                raise Failure(
                    "window", f"its prompt does not fit the window of {window:,} tokens", True
                )
            reply = await call_model(
                turn, frame, tuple(self._messages), self._last_key, self._journalled
            )
        except Failure as failure:
            if failure.code == "window" and (shown := self._assignment.shown):
                size, name = max(
                    (estimate_tokens(as_text(value)), name) for name, value in shown.items()
                )
                failure.cause += f"; the largest read is '{name}', at about {size:,} tokens"
            raise
        self._last_key, self._journalled = turn.key, len(self._messages) + 1
        if reply.refusal:
            raise Failure("refusal", f"the model refused: {reply.refusal}", fallback=True)
        return reply

    def _add_notes(self, turn: Job) -> None:
        state = self._job.run.state
        # A turn that was sent before a note came must look the same on a second pass.
        known = state.calls[turn.key].notes_seen if turn.key in state.calls else len(state.notes)
        for note in state.notes[self._notes : known]:
            if note.task in (turn.task.id, turn.step.name) and turn.task.card.to == turn.step.role:
                self._say(prompts.from_person(note.text))
        self._notes = known

    def _schema(self, offers: tuple[Offer, ...]) -> Schema | None:
        assignment = self._assignment
        if self._belt.chosen and offers:
            return None
        if not self._model.takes_choices:
            return assignment.contract.envelope
        if assignment.choices:
            return with_escapes(assignment.choices())
        body = self._narrowed() if assignment.cites else assignment.contract.body
        has_looked = self._belt.results or self._job.attempt.sources
        must_look = assignment.cites and offers and self._can_look() and not has_looked
        return None if must_look else with_escapes(body)

    def _can_look(self) -> bool:
        """Whether a tool of its own could bring it evidence."""
        return any(self._job.run.agency.tools[name].cite for name in self._role.reachable_tools)

    def _narrowed(self) -> Schema | None:
        sources, assignment = list(self._job.attempt.sources.values()), self._assignment
        visible = "\n".join((all_text(assignment.shown), *self._belt.results))
        quotes = [
            q
            for q in quotable(sources, visible)
            if not any(q[0] in used for used in assignment.used_quotes)
        ]
        return Choices(quotes, sources, self._job.run.input_text).narrow(assignment.contract)

    def _seen(self) -> str:
        return "\n".join(
            (self._role.instructions, *(m.text for m in self._messages if m.role != "assistant"))
        )

    def _say(self, text: str) -> None:
        self._messages.append(Message("user", text))

    async def _use_tools(self, turn: Job, reply: Reply, allowed: bool) -> None:
        if allowed:
            results = await self._belt.use(turn, reply.calls, self._seen())
            self._messages += [
                Message("tool", text, call_id=c.id)
                for c, text in zip(reply.calls, results, strict=True)
            ]
            self._broken = False

    def _read(self, turn: Job, reply: Reply) -> Delivery | None:
        self._belt.chosen = None
        try:
            if reply.cut_short:
                self._messages += [
                    Message("tool", "Not called.", call_id=call.id) for call in reply.calls
                ]
                raise Violation("it was cut off at its length limit, so make it shorter")
            delivery = self._assignment.contract.read(reply.text)
        except Violation as violation:
            turn.record("repair", f"the reply broke its contract: {violation}")
            if self._broken:
                more = f"; or raise limits.output_tokens in {self._role.at.file}" * reply.cut_short
                raise Failure(
                    "contract", f"two replies in a row broke the contract: {violation}{more}", True
                ) from None
            self._broken = True
            self._say(prompts.broken(str(violation)))
            return None
        self._broken = False
        if delivery.repairs:
            turn.record("tidy", "; ".join(delivery.repairs))
        if delivery.status == GIVE_UP:
            raise Failure("gave-up", f"it gave up: {delivery.note}")
        return delivery

    async def _passed(self, turn: Job, delivery: Delivery) -> tuple[Any] | None:
        """The value, in a tuple as it may be null, once its checks and question are settled."""
        value, problems = await self._assignment.vet(turn, delivery.value)
        if problems:
            turn.record("check", "; ".join(problems))
            self._failed_checks += 1
            if self._failed_checks > MAX_CHECK_RETRIES:
                raise Failure(
                    "checks", f"its work failed its checks three times: {'; '.join(problems)}", True
                )
            if self._model.takes_choices:
                # A small model that is shown its failed reply copies it, so it starts afresh.
                self._messages.pop()
                self._last_key, self._journalled = "", 0
            self._say(prompts.failed_checks(problems))
            return None
        if delivery.status != ASK:
            return (value,)
        if not self._assignment.may_ask:
            raise Failure("unsure", f"it is unsure: {delivery.note}")
        text = f"{self._role.id} asks: {delivery.note}\nIts best guess:\n{pretty(value)}"
        choices = ("accept", "answer", "skip", "abort")
        answer = turn.ask(
            "question",
            text,
            choices,
            takes={"answer": WORDS},
            needs_value=("answer",),
            proposal=value,
        )
        if answer.choice == "accept":
            return (value,)
        self._say(prompts.from_person(answer.value))
        return None
