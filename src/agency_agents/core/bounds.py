"""The most that one run can spend, unless a person asks for more."""

from typing import Any

from agency_agents.core.usage import cost_limit
from agency_agents.definition.agency import Agency


def upper_bound(agency: Agency) -> dict[str, Any]:
    budget = agency.budget
    return {
        "model_calls": budget.model_calls,
        "tool_calls": budget.tool_calls,
        "tokens": budget.tokens,
        "cost_usd": cost_limit(budget),
    }
