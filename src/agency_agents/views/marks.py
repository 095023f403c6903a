"""A run's feedback."""

from typing import Any

from agency_agents.core.state import RunState
from agency_agents.views.document import document
from agency_agents.views.revisions import diff


def marks(state: RunState) -> list[dict[str, Any]]:
    """The oldest first. The last one stands."""
    return [
        {"mark": one.mark, "by": one.by, "at": one.at, "note": one.note}
        | {"corrected": one.corrected and one.corrected.value}
        | {"diff": _difference(state, one.corrected.value) if one.corrected else []}
        for one in state.marks
    ]


def _difference(state: RunState, corrected: Any) -> list[str]:
    """Text is compared with the deliverable as a person read it."""
    output = state.move.output and state.move.output.value
    as_read = isinstance(corrected, str) and isinstance(output, dict | list)
    return diff(document(state) if as_read else output, corrected)
