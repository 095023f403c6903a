"""A run's output as the user's own types."""

from collections.abc import Mapping
from typing import Any

from agency_agents.definition.agency import Agency
from agency_agents.definition.code import Code, functions_of
from agency_agents.errors import UsageError
from agency_agents.values import dumps
from agency_agents.views.result import Result


def typed_output(result: Result, agency: Agency, code: Code | None, returns: Any) -> Any:
    """As `returns`; without it, each step's output as its role's pydantic model, where it has one."""
    if result.output is None:
        return None
    if returns is str and isinstance(result.output, dict) and result.output.keys() == {"text"}:
        return result.output["text"]
    try:
        return _as(returns, result.output) if returns else _of_agency(agency, code, result.output)
    except ValueError as error:
        cause = f"run {result.run} succeeded, but its output is not of the type wanted: {error}"
        raise UsageError("wrong-output", cause, f"change the type; `agency show {result.run}` has the output") from None


def _as(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(dumps(value))  # a strict model takes a date only from JSON
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_json(dumps(value))


def _of_agency(agency: Agency, code: Code | None, value: Any) -> Any:
    wanted = agency.output or next(reversed(agency.flow))
    if isinstance(wanted, Mapping):
        return {key: _of_steps(agency, code, expression, value[key]) for key, expression in wanted.items()}
    return _of_steps(agency, code, wanted, value)


def _of_steps(agency: Agency, code: Code | None, expression: str, value: Any) -> Any:
    """Of `billing or tech`, only where both have the same model."""
    steps = [agency.flow.get(name.strip()) for name in expression.split(" or ")]
    if value is None or (step := steps[0]) is None:
        return value
    if len(steps) == 1 and not step.each and step.agency:
        return _of_agency(agency.agencies[step.agency], code, value)
    roles = [None if not s or s.output or s.plan.collect else agency.roles.get(s.role or "") for s in steps]
    models = {(role and role.output_model, bool(s and s.each)) for role, s in zip(roles, steps, strict=True)}
    name, is_list = models.pop()
    if models or not name or not (model := functions_of(agency, code).get(str(name))):
        return value
    return [None if item is None else _as(model, item) for item in value] if is_list else _as(model, value)
