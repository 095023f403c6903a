"""Holding calls to the run's budget and to their task's limits."""

from collections.abc import Callable

from agency_agents.core import usage
from agency_agents.core.usage import MIN_OUTPUT_TOKENS, Usage
from agency_agents.definition.agency import Price
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Halted, Run

EXPECTED_TOKENS_FACTOR = 4


async def reserve(run: Run, worst_case: Callable[[], Usage]) -> Usage:
    """Wait until a call's worst case fits beside those in flight; halt the run if it never will.

    The caller journals its intent with no `await` in between: that is the reservation.
    """
    state = run.state
    while not run.halted:
        wanted = worst_case()
        if not usage.exceeded(state.budget, state.spent + state.reserved + wanted):
            if run.pool_has_room(wanted):
                return wanted
        elif not (state.reserved.model_calls or state.reserved.tool_calls):
            raise _spent(run, wanted)
        run.settled.clear()
        await run.settled.wait()
    raise Halted


def model_call(run: Run, input_tokens: int, output_cap: int, price: Price | None) -> Usage:
    """A model call's worst case. Near the end of the budget, the reply's cap is what is left."""
    left = usage.affordable_output(run.state.budget, run.state.spent, input_tokens, price)
    return usage.worst_case(input_tokens, min(output_cap, max(left, MIN_OUTPUT_TOKENS)), price)


def _spent(run: Run, wanted: Usage) -> Halted:
    budget, spent = run.state.budget, run.state.spent
    name = usage.exceeded(budget, spent + wanted) or ""
    limit = usage.cost_limit(budget) if name == "cost_usd" else getattr(budget, name)
    used, needed = getattr(spent, name), getattr(wanted, name)
    cause = f"{round(used, 6):,.10g} used, and the next call may need {round(needed, 6):,.10g}"
    return out_of_budget(run, name, limit, cause, max(limit, used + needed))


def out_of_budget(run: Run, name: str, limit: float, cause: str, needed: float) -> Halted:
    more = f"{2 * needed:.0f}" if needed >= 1 else f"{max(2 * needed, 0.01):.2f}"
    way_on = f"agency resume {run.state.id} --budget {name}={more}"
    return run.halt("stopped", "budget", f"the budget of {limit:,.10g} {name} is spent: {cause}. Continue: {way_on}")


def tokens_left(job: Job, about_to_use: int = 0) -> int | None:
    """What the task's limit leaves after this many more. Raises Failure when that is nothing."""
    if (role := job.attempt.role) is None:
        return None
    limits = {"limits.tokens": role.limits.tokens}
    limits["expected_tokens"] = role.expected_tokens and role.expected_tokens * EXPECTED_TOKENS_FACTOR
    if not (caps := [(cap, key) for key, cap in limits.items() if cap]):
        return None
    (cap, key), used = min(caps), job.attempt.usage.tokens
    if used + about_to_use + bool(about_to_use) > cap:
        needs = f", and its next prompt needs about {about_to_use:,}" if about_to_use else ""
        cause = f"it used {used:,} of {cap:,} tokens{needs}; raise {key} at {role.at.of(key)}"
        raise Failure("token-limit", cause, fallback=True)
    return cap - used - about_to_use


def seconds_left(job: Job) -> float:
    role = job.attempt.role
    if role is None or role.limits.time is None:
        return float("inf")
    if (left := role.limits.time - job.attempt.seconds) <= 0:
        place = role.at.of("limits.time")
        cause = f"it passed its time limit of {role.limits.time:g}s; raise limits.time at {place}"
        raise Failure("time-limit", cause, fallback=True)
    return left
