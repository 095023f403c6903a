"""A model call's way through the gate."""

import hashlib
from functools import lru_cache

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.bounds import MODEL_RETRIES
from agency_agents.core.messages import Frame, Message, Reply, Request, estimate_tokens
from agency_agents.core.usage import Usage, charge, exceeded
from agency_agents.core.workbench import Call
from agency_agents.errors import SetupError
from agency_agents.models.base import Model
from agency_agents.models.sketch import sketch
from agency_agents.runtime import gate, ledger
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure

_PROVIDER_TOKENS = 400
"""What a provider may add around a request: its chat template and tool instructions."""
_shared = lru_cache(maxsize=64)(msgspec.Raw)
"""A run's state keeps the frame of each call, and most are the same."""


async def call_model(
    job: Job, frame: Frame, messages: tuple[Message, ...], follows: str = "", known: int = 0, cap: int = 0
) -> Reply:
    """The first `known` messages are in the journal already, under the call that this follows. `cap` is in tokens."""
    run, spec = job.run, job.attempt.model
    assert spec
    model = job.stage.model(spec)
    stored = _shared(msgspec.json.encode(frame))  # it can be large, so it is encoded once
    encoded = msgspec.json.encode((spec.use, stored, messages))
    hash = hashlib.sha256(encoded).hexdigest()[:16]
    size = len(encoded)
    del encoded  # or it would be held for as long as the call takes
    notes = earlier.notes_seen if (earlier := run.state.calls.get(job.key)) else len(run.state.notes)
    cap = cap or _output_cap(job, frame, messages)

    def worst_case() -> Usage | None:
        if (room := ledger.planners_room(job, size, cap)) is None:
            return None
        # No tokeniser makes more than a token of a byte, so this bound always holds.
        worst = ledger.model_call(run, size + _PROVIDER_TOKENS, room, spec.price)
        if worst.output_tokens == room and not exceeded(run.state.budget, run.state.spent + worst):
            return worst
        bound = _closer_bound(model, frame, messages, run.state.calls.get(follows), known)
        return ledger.model_call(run, min(size, bound) + _PROVIDER_TOKENS, room, spec.price)

    async def send(here: Job) -> Call:
        try:
            await run.world.ready(model)
        except SetupError as error:
            raise Failure(error.code, str(error), fallback=True) from None
        async with run.world.slot(model):
            # Providers count by model, so one that is held up must not hold up its fallback.
            limiter = run.world.limiters[f"model {model.endpoint} {spec.use}"]
            await limiter.wait(spec.rate_limit)
            reserved = await ledger.reserve(run, worst_case)

            async def perform() -> gate.Outcome:
                reply = await model.reply(Request(frame, messages, reserved.output_tokens, here.key))
                return _outcome(job, reply, reserved, cap)

            new = ev.Payload(messages[known:])
            intent = ev.CallStarted(
                here.key, job.task.id, "model", spec.use, hash, new, ev.Payload(stored), follows, reserved, notes=notes
            )
            call = await gate.send(here, intent, spec.timeout or model.timeout, perform)
        return gate.heed_retry_after(limiter, call)

    call = (await gate.with_retries(job, hash, MODEL_RETRIES, send))[-1]
    if fault := call.fault:
        raise Failure(fault.code, f"{spec.use} failed: {fault.cause}", fallback=True)
    job.attempt.usage += call.usage
    ledger.tokens_left(job)
    return call.result if isinstance(call.result, Reply) else msgspec.convert(call.result, Reply)


def _outcome(job: Job, reply: Reply, reserved: Usage, cap: int) -> gate.Outcome:
    assert job.attempt.model
    used = charge(reply.usage, job.attempt.model.price) if reply.usage else reserved
    if reply.cut_short and reserved.output_tokens < cap:  # not the model's fault
        return ev.Fault("budget", "the budget cut its reply short", True), used
    reply, secrets = msgspec.structs.replace(reply, usage=None), job.run.world.secrets
    return secrets.redact(reply) if secrets.found_in(reply) else reply, used


def _output_cap(job: Job, frame: Frame, messages: tuple[Message, ...]) -> int:
    role = job.attempt.role
    assert role
    cap = role.limits.output_tokens
    if not (role.limits.tokens or role.expected_tokens):
        return cap
    prompt = estimate_tokens(frame.system + "".join(message.text for message in messages))
    return min(cap, ledger.tokens_left(job, prompt + 1) or cap)


def _closer_bound(model: Model, frame: Frame, messages: tuple[Message, ...], before: Call | None, known: int) -> int:
    """The most tokens in a prompt, for when the budget is tight enough to be worth the work."""
    shown = (frame.system, frame.tools, sketch(frame.schema) if model.takes_choices else frame.schema)
    counted = 0
    if before and not before.fault and before.usage.input_tokens and not before.usage.estimated_calls:
        counted, messages = before.usage.input_tokens, messages[known - 1 :]  # from its reply on
    return counted + len(msgspec.json.encode((shown, messages)))
