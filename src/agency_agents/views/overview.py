"""An agency at a glance: who sees and calls what, and the most that a run can spend."""

from typing import Any

from agency_agents.core.bounds import upper_bound
from agency_agents.definition import uses
from agency_agents.definition.agency import Agency, Step


def overview(agency: Agency) -> dict[str, Any]:
    steps = [_step(agency, step) for step in agency.flow.values()]
    return {"agency": agency.name, "steps": steps, "at_most": upper_bound(agency)}


def _step(agency: Agency, step: Step) -> dict[str, Any]:
    role = agency.roles.get(step.role or "")
    lists = [f"each of {path}" for path in (step.each, step.parts and step.parts.each) if path]
    given = [path for use in uses.templates(step.at, "", step.with_) for path in use.paths()]
    return {
        "step": step.name,
        "by": step.by,
        "model": [spec.use for spec in agency.chain(role)] if role else [],
        "sees": list(dict.fromkeys((*step.reads, *step.may_read, *given, *lists))),
        "calls": [f"{name} ({agency.tools[name].effect})" for name in uses.tools_of(agency, step)],
        "decided_by": list(dict.fromkeys(decider.by for decider in uses.deciders_of(agency, step))),
    }


def bound_in_words(bound: dict[str, Any]) -> str:
    cost = "an unknown cost, since a model has no price" if bound["cost_usd"] is None else f"${bound['cost_usd']:.2f}"
    return (
        f"Unless a person asks for more, a run makes at most {bound['model_calls']:,} model calls "
        f"and {bound['tool_calls']:,} tool calls, for {bound['tokens']:,} tokens and {cost}."
    )
