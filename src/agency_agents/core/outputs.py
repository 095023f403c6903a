"""What a flow delivers once all its steps have ended."""

from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.workbench import Flow
from agency_agents.definition.expressions import ExpressionError, evaluate
from agency_agents.definition.uses import output_uses


def output_of(flow: Flow) -> Any:
    """Raises ExpressionError."""
    scope = flow.scope | {name: flow.artifact(name).value for name in flow.steps}
    if (wanted := flow.agency.output) and any("run" in use.roots() for use in output_uses(flow.agency)):
        scope["run"] = scope["run"] | _skips_and_writes(flow)
    wanted = wanted or list(flow.agency.flow)[-1]
    if isinstance(wanted, dict):
        return {name: evaluate(expression, scope) for name, expression in wanted.items()}
    return evaluate(wanted, scope)


def ending(flow: Flow) -> ev.RunMoved:
    """The last event of a run whose own flow this is."""
    try:
        output = output_of(flow)
    except ExpressionError as error:
        return ev.RunMoved("failed", error.code, f"the output {error.cause}")
    if isinstance(output, dict) and (outcome := output.get("outcome")) in ev.UNMET:
        return ev.RunMoved("succeeded", outcome, f"its outcome is '{outcome}'", ev.Payload(output))
    missing = output is None or (isinstance(flow.agency.output, dict) and None in output.values())
    skipped = ((name, flow.artifact(name).skipped) for name in flow.agency.flow if missing)
    skips = [f"'{name}' was skipped: {why}" for name, why in skipped if why]
    return ev.RunMoved("succeeded", "skipped" if skips else "", "; ".join(skips[:3]), ev.Payload(output))


def _skips_and_writes(flow: Flow) -> dict[str, Any]:
    """By step: why it was skipped, and the first write that it tried."""
    artifacts = {name: flow.artifact(name) for name in flow.steps}
    tried = {name: [write for task in a.tasks if (write := task.first_write)] for name, a in artifacts.items()}
    writes = {name: found[0] for name, found in tried.items() if found}
    return {"skipped": {name: a.skipped for name, a in artifacts.items() if a.skipped}, "writes": writes}
