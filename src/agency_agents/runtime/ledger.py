"""Holding calls to the run's budget and to their task's limits."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from agency_agents.core import usage
from agency_agents.core.usage import MIN_OUTPUT_TOKENS, Usage
from agency_agents.definition.agency import Agency, Budget, Price
from agency_agents.definition.build import build
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import Problem, UsageError
from agency_agents.runtime.allowance import Spent
from agency_agents.runtime.job import Job
from agency_agents.runtime.loading import tiers_in_use
from agency_agents.runtime.run import Failure, Halted, Run

EXPECTED_TOKENS_FACTOR = 4
_BYTES_PER_TOKEN = 3
_POLL_SECONDS = 0.05


def changed_budget(agency: Agency, budget: Budget, changes: Mapping[str, Any]) -> Budget:
    problems: list[Problem] = []
    given = build(Budget, Node.of(dict(changes), "--budget"), problems)
    if problems or given is None:
        raise UsageError("bad-budget", problems[0].cause, problems[0].fix)
    chains = (one.models[tier] for one in agency.tree() for tier in tiers_in_use(one))
    if "cost_usd" in changes and (unpriced := [s.use for c in chains for s in c if s.price is None]):
        cause = f"the price of '{unpriced[0]}' is unknown, so a money budget could not be kept"
        raise UsageError("unknown-price", cause, "give the model a `price`, or set a budget in tokens")
    return replace(budget, **{key: getattr(given, key) for key in changes})


async def reserve(run: Run, worst_case: Callable[[], Usage | None], verifying: bool = False) -> Usage:
    """Wait until a call's worst case fits beside those in flight; halt the run if it never will.

    The caller journals its intent with no `await` in between: that is the reservation.
    """
    state = run.state
    while not run.halted or (verifying and run.halted.status == "failed"):
        if (wanted := worst_case()) is None:  # its planner's calls in flight are in the way
            pass
        elif not usage.exceeded(state.budget, state.spent + state.reserved + wanted):
            if _fits_overall(run, wanted):
                if _fits_period(run, wanted):
                    return wanted
                await asyncio.sleep(_POLL_SECONDS)  # the calls in the way may be another process's
                continue
        elif not state.busy:
            name, cause, needed = usage.shortfall(state.budget, state.spent, wanted)
            raise out_of_budget(run, name, cause, needed)
        run.settled.clear()
        await run.settled.wait()
    raise Halted


def _fits_overall(run: Run, wanted: Usage) -> bool:
    """False while other runs' calls in flight take up the room. Raises Halted when there will be none."""
    if (pool := run.pool) is None:
        return True
    if usage.exceeded(pool.budget, (used := pool.used) + wanted):
        pool.over, cause, _ = usage.shortfall(pool.budget, used, wanted)
        raise run.halt("stopped", "budget", f"the overall {cause}. Raise it, and run again")
    return not usage.exceeded(pool.budget, used + pool.reserved + wanted)


def _fits_period(run: Run, wanted: Usage) -> bool:
    try:
        return run.allowance is None or run.allowance.take(wanted)
    except Spent as spent:
        raise run.halt("stopped", "budget", f"{spent}: {run.way_on()}") from None


def model_call(run: Run, input_tokens: int, output_cap: int, price: Price | None) -> Usage:
    """A model call's worst case. Near the end of a budget, the reply's cap is what is left."""
    left = usage.affordable_output(run.state.budget, run.state.spent, input_tokens, price)
    if run.pool:
        left = min(left, usage.affordable_output(run.pool.budget, run.pool.used, input_tokens, price))
    if run.allowance:
        left = min(left, usage.affordable_output(run.allowance.budget, run.allowance.spent, input_tokens, price))
    return usage.worst_case(input_tokens, min(output_cap, max(left, MIN_OUTPUT_TOKENS)), price)


def out_of_budget(run: Run, name: str, cause: str, needed: float) -> Halted:
    more = f"{2 * needed:.0f}" if needed >= 1 else f"{max(2 * needed, 0.01):.2f}"
    return run.halt("stopped", "budget", f"the {cause}. Continue: {run.way_on(name, more)}")


def tokens_left(job: Job, about_to_use: int = 0) -> int | None:
    """What the task's limit leaves after this many more. Raises Failure when that is nothing."""
    if (role := job.attempt.role) is None:
        return None
    caps = []
    if role.limits.tokens:
        caps.append((role.limits.tokens, "limits.tokens"))
    if role.expected_tokens:
        caps.append((role.expected_tokens * EXPECTED_TOKENS_FACTOR, "expected_tokens"))
    if not caps:
        return None
    (cap, key), used = min(caps), job.attempt.usage.tokens
    left = cap - used - about_to_use
    if left < 0 or (left == 0 and about_to_use):  # a prompt needs room for a reply
        needs = f", and its next prompt needs about {about_to_use:,}" if about_to_use else ""
        cause = f"it used {used:,} of {cap:,} tokens{needs}; raise {key} at {role.at.of(key)}"
        raise Failure("token-limit", cause, fallback=True)
    return left


def planners_room(job: Job, prompt_bytes: int, cap: int) -> int | None:
    """A delegated task spends from the `limits.tokens` of each planner above it.

    Returns the longest reply that they leave, or None until their calls in flight have settled.
    """
    state = job.run.state
    for task in state.lineage(job.task)[1:] if job.flow.start else ():
        planner = state.flow_of(task).agency.roles.get(task.card.to)
        if not (planner and planner.delegates and (limit := planner.limits.tokens)):
            continue
        calls = [call for key, call in (task.calls | task.calls_below).items() if key.startswith(f"{task.id}/")]
        used, flying = sum(call.usage.tokens for call in calls), any(call.in_flight for call in calls)
        room = limit - used - prompt_bytes // _BYTES_PER_TOKEN
        if room < cap and flying:
            return None
        if room < MIN_OUTPUT_TOKENS:
            fix = f"raise limits.tokens at {planner.at.of('limits.tokens')}"
            raise Failure("token-limit", f"its planner has used {used:,} of {limit:,} tokens; {fix}")
        cap = min(cap, room)
    return cap


def seconds_left(job: Job) -> float:
    role = job.attempt.role
    if role is None or role.limits.time is None:
        return float("inf")
    if (left := role.limits.time - job.attempt.seconds) <= 0:
        place = role.at.of("limits.time")
        cause = f"it passed its time limit of {role.limits.time:g}s; raise limits.time at {place}"
        raise Failure("time-limit", cause, fallback=True)
    return left
