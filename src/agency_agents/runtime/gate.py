"""The gate: the one door through which every model call and tool call goes.

In order: permission, arguments, approval, rate, lease, budget, journal the intent, call, validate,
journal the outcome. `model_gate` and `tool_gate` do the parts that differ; this is the part that
they share. A key that already has an outcome gets that outcome, and nothing is called.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.core.workbench import Call
from agency_agents.errors import AgencyError, CallError
from agency_agents.runtime import ledger
from agency_agents.runtime.job import Job
from agency_agents.runtime.limiter import Limiter
from agency_agents.runtime.run import Failure
from agency_agents.values import digest, shorten

MAX_RETRY_AFTER = 120
"""Seconds. A service that wants a longer wait is treated as down."""

Outcome = tuple[Any, Usage]
"""A result, or the Fault of a call that was paid for, and what it used."""


def nth_try(job: Job, n: int) -> Job:
    return job if n == 1 else job.at(f"try-{n}")


def recorded(job: Job, hash: str) -> Call | None:
    """The call made at this key on an earlier pass, whether or not it ended."""
    call = job.run.state.calls.get(job.key)
    if call and call.started.hash != hash:
        raise Failure("diverged", f"the request at {job.key} is not the one that was recorded")
    return call


async def with_retries(job: Job, hash: str, retries: int, send: Callable[[Job], Awaitable[Call]]) -> list[Call]:
    """For a call that is safe to repeat. Returns every try; the last may have failed too.

    A task's limits are measured from the journal, so they trip at the same place on every pass.
    """
    delay, attempt = 0.0, job.attempt
    tries: list[Call] = []
    while True:
        here = nth_try(job, n := len(tries) + 1)
        if not (call := recorded(here, hash)) or not call.ended:
            if delay:
                await asyncio.sleep(delay)
            call = await send(here)
        tries.append(call)
        attempt.seconds += call.seconds
        fault = call.fault
        if not fault or not fault.transient or n > retries or fault.retry_after > MAX_RETRY_AFTER:
            return tries
        jitter = 0.75 + int(digest([job.run.state.id, here.key], 2), 16) / 512
        delay = max(job.run.backoff * 2 ** (n - 1) * jitter, fault.retry_after)
        attempt.seconds += delay
        ledger.seconds_left(job)
        if _no_time_for(nth_try(job, n + 1), delay + sum(call.seconds for call in tries)):
            return tries


def _no_time_for(retry: Job, seconds_taken: float) -> bool:
    """Retries must leave the run time for a fallback: six timeouts could take all of it."""
    state = retry.run.state
    if retry.key not in state.calls and seconds_taken > state.budget.time - state.worked:
        retry.record("no-retry", "the call has taken longer than the run has left")
    return retry.recall("no-retry") is not None


def heed_retry_after(limiter: Limiter, call: Call) -> Call:
    if call.fault and 0 < call.fault.retry_after <= MAX_RETRY_AFTER:
        limiter.close_for(call.fault.retry_after)
    return call


async def send(
    job: Job,
    intent: ev.CallStarted,
    timeout_seconds: float,
    perform: Callable[[], Coroutine[Any, Any, Outcome]],
    afterwards: Callable[[], None] | None = None,
) -> Call:
    """Journal the intent, make the call, journal what came of it.

    `afterwards` runs when the call has really ended, which may be after it has timed out.
    """
    run, work = job.run, None
    settle = run.allowance.receipt(intent.reserved) if run.allowance else lambda used: None
    try:
        seconds = min(timeout_seconds, ledger.seconds_left(job))
        run.journal.add(intent)
        await run.journal.commit()
        work = run.world.spawn(perform())
        await asyncio.wait([work], timeout=seconds)
    except BaseException:
        settle(intent.reserved if work else NOTHING)
        raise
    finally:
        if work and afterwards:
            work.add_done_callback(lambda _: afterwards())
        elif afterwards:
            afterwards()
        late = work is not None and work.cancel()
    assert work
    run.journal.add(_outcome(job, intent, work, seconds if late else None))
    settle(run.state.calls[intent.key].usage)
    run.settled.set()
    if intent.kind in ("write", "idempotent"):
        await run.journal.commit()  # the shorter this gap, the fewer "did it happen?" questions
    return run.state.calls[intent.key]


def _outcome(job: Job, intent: ev.CallStarted, work: asyncio.Task[Outcome], waited: float | None) -> ev.CallEnded:
    error: BaseException | None
    if waited is not None or work.cancelled():
        error = CallError("timeout", f"no reply within {waited or 0:.3g}s", transient=True, unknown=True)
    elif (error := work.exception()) is None:
        result, usage = work.result()
        if isinstance(result, ev.Fault):
            return ev.CallEnded(intent.key, fault=result, usage=usage)
        return ev.CallEnded(intent.key, ev.Payload(result), usage=usage)
    if isinstance(error, AgencyError) and not isinstance(error, CallError):
        error = CallError(error.code, str(error), unsent=True)
    elif not isinstance(error, CallError):
        error = CallError("error", f"{type(error).__name__}: {error}", unknown=True)
    cause = shorten(job.run.world.redact(error.cause.encode(errors="replace").decode()), 2000)
    fault = ev.Fault(error.code, cause, error.transient, error.unknown, error.unsent, error.retry_after)
    counted = Usage(intent.reserved.model_calls, intent.reserved.tool_calls)
    return ev.CallEnded(intent.key, fault=fault, usage=intent.reserved if fault.unknown else counted)


def record_instead(job: Job, intent: ev.CallStarted, result: Any) -> Call:
    """A call whose result is known without making it. `intent.instead` says how."""
    job.run.journal.add(intent)
    job.run.journal.add(ev.CallEnded(intent.key, ev.Payload(result)))
    return job.run.state.calls[intent.key]
