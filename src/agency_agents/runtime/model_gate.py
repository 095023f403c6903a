"""A model call's way through the gate."""

import hashlib

import msgspec

from agency_agents.core import events as ev
from agency_agents.core.bounds import MODEL_RETRIES
from agency_agents.core.messages import Frame, Message, Reply, Request, estimate_tokens
from agency_agents.core.state import Call
from agency_agents.core.usage import charge
from agency_agents.errors import SetupError
from agency_agents.runtime import gate, ledger
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure

_PROVIDER_TOKENS = 400
"""What a provider may add around a request: its chat template and tool instructions."""


async def call_model(job: Job, frame: Frame, messages: tuple[Message, ...], follows: str, known: int) -> Reply:
    """The first `known` messages are in the journal already, under the call that this follows."""
    run, spec, role = job.run, job.attempt.model, job.attempt.role
    assert spec and role
    model = run.model(spec)
    encoded = msgspec.json.encode((spec.use, frame, messages))
    hash = hashlib.sha256(encoded).hexdigest()[:16]
    earlier = run.state.calls.get(job.key)
    notes = earlier.started.notes if earlier else len(run.state.notes)
    cap = role.limits.output_tokens
    if role.limits.tokens or role.expected_tokens:
        prompt = estimate_tokens(frame.system + "".join(message.text for message in messages))
        cap = min(cap, ledger.tokens_left(job, prompt + 1) or cap)

    async def send(here: Job) -> Call:
        try:
            await run.world.ready(model)
        except SetupError as error:
            raise Failure(error.code, str(error), fallback=True) from None
        async with run.world.slot(model):
            limiter = run.world.limiters[model.endpoint]
            await limiter.wait(spec.rate_limit)
            # No tokeniser makes more than a token of a byte, so this bound always holds.
            bound = len(encoded) + _PROVIDER_TOKENS
            reserved = await ledger.reserve(run, lambda: ledger.model_call(run, bound, cap, spec.price))

            async def perform() -> gate.Outcome:
                reply = await model.reply(Request(frame, messages, reserved.output_tokens, here.key))
                used = charge(reply.usage, spec.price) if reply.usage else reserved
                if reply.cut_short and reserved.output_tokens < cap:  # not the model's fault
                    return ev.Fault("budget", "the budget cut its reply short", True), used
                return msgspec.structs.replace(reply, usage=None), used

            new = ev.Payload(messages[known:])
            intent = ev.CallStarted(
                here.key, job.task.id, "model", spec.use, hash, new, ev.Payload(frame), follows, reserved, notes=notes
            )
            call = await gate.send(here, intent, spec.timeout or model.timeout, perform)
        return gate.heed_retry_after(limiter, call)

    call = (await gate.with_retries(job, hash, MODEL_RETRIES, send))[-1]
    if fault := call.fault:
        raise Failure(fault.code, f"{spec.use} failed: {fault.cause}", fallback=True)
    job.attempt.usage += call.usage
    ledger.tokens_left(job)
    reply = call.result
    return reply if isinstance(reply, Reply) else msgspec.convert(reply, Reply)
