"""Teams of LLM agents whose job descriptions are enforced by the runtime."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agency_agents.api.agency import Agency
    from agency_agents.api.parts import Quote, Role, Source, Step
    from agency_agents.core.events import Question
    from agency_agents.definition.code import tool
    from agency_agents.errors import AgencyError, CallError, DefinitionError
    from agency_agents.models.script import Call, Script
    from agency_agents.runtime.runner import Runner
    from agency_agents.services.watching import Event
    from agency_agents.views.result import Result

__all__ = [
    "Agency", "AgencyError", "Call", "CallError", "DefinitionError", "Event", "Question", "Quote", "Result", "Role",
    "Runner", "Script", "Source", "Step", "tool",
]  # fmt: skip

# Imported on first use, so that `agency --help` does not load the runtime.
_MODULES = {
    "api.agency": ("Agency",),
    "api.parts": ("Quote", "Role", "Source", "Step"),
    "core.events": ("Question",),
    "definition.code": ("tool",),
    "errors": ("AgencyError", "CallError", "DefinitionError"),
    "models.script": ("Call", "Script"),
    "runtime.runner": ("Runner",),
    "services.watching": ("Event",),
    "views.result": ("Result",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
