"""What calls cost, and whether one more fits the budget."""

from operator import add, sub

from msgspec import Struct
from msgspec.structs import astuple

from agency_agents.definition.agency import DEFAULT_COST_USD, Budget, Price

MIN_OUTPUT_TOKENS = 64
"""A reply cap below this would only buy a reply that is cut short."""


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    """The whole prompt, cached or not."""
    output_tokens: int = 0
    """The whole reply, reasoning included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0.0
    """Of the calls whose price is known."""
    unpriced_calls: int = 0
    estimated_calls: int = 0
    """Calls that reported no usage, and are charged at their worst case."""

    def __add__(self, other: "Usage") -> "Usage":
        if self is NOTHING:
            return other
        return Usage(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        if self is other:
            return NOTHING
        return Usage(*map(sub, astuple(self), astuple(other)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


NOTHING = Usage()
TOOL_CALL = Usage(tool_calls=1)
NO_LIMIT = Budget(cost_usd=1e18, tokens=10**18, model_calls=10**18, tool_calls=10**18)


def charge(used: Usage, price: Price | None) -> Usage:
    """One model call that used these tokens."""
    if price is None:
        return used + Usage(model_calls=1, unpriced_calls=1)
    cached = price.input if price.cached_input is None else price.cached_input
    written = price.input if price.cache_write is None else price.cache_write
    micro_usd = (
        (used.input_tokens - used.cached_tokens - used.cache_write_tokens) * price.input
        + used.cached_tokens * cached
        + used.cache_write_tokens * written
        + used.output_tokens * price.output
    )
    return used + Usage(model_calls=1, cost_usd=micro_usd / 1e6)


def worst_case(input_tokens: int, output_tokens: int, price: Price | None) -> Usage:
    dearer = price is not None and (price.cache_write or 0) > price.input
    written = input_tokens if dearer else 0
    worst = Usage(0, 0, input_tokens, output_tokens, cache_write_tokens=written, estimated_calls=1)
    return charge(worst, price)


def cost_limit(budget: Budget) -> float:
    return DEFAULT_COST_USD if budget.cost_usd is None else budget.cost_usd


def shortfall(budget: Budget, spent: Usage, wanted: Usage) -> tuple[str, str, float]:
    """For a call that does not fit: the limit's name, the words for it, and a limit that it would fit."""
    name = exceeded(budget, spent + wanted) or ""
    limit = cost_limit(budget) if name == "cost_usd" else getattr(budget, name)
    used, needed = getattr(spent, name), getattr(wanted, name)
    how = "is spent" if used else "is too small"
    amounts = f"{round(used, 6):,.10g} used, and the next call may need {round(needed, 6):,.10g}"
    return name, f"budget of {limit:,.10g} {name} {how}: {amounts}", used + needed


def exceeded(budget: Budget, usage: Usage) -> str | None:
    """The name of a limit that this usage is over."""
    if usage.model_calls > budget.model_calls:
        return "model_calls"
    if usage.tool_calls > budget.tool_calls:
        return "tool_calls"
    if usage.tokens > budget.tokens:
        return "tokens"
    return "cost_usd" if usage.cost_usd > cost_limit(budget) + 1e-12 else None


def affordable_output(budget: Budget, spent: Usage, input_tokens: int, price: Price | None) -> int:
    """The longest reply that what is left of the budget pays for."""
    after = spent + worst_case(input_tokens, 0, price)
    tokens = budget.tokens - after.tokens
    if price and price.output:
        return min(tokens, int((cost_limit(budget) - after.cost_usd) * 1e6 / price.output))
    return tokens
