"""Teams of LLM agents whose job descriptions are enforced by the runtime."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agency_agents.definition.code import tool
    from agency_agents.errors import AgencyError, CallError, DefinitionError
    from agency_agents.models.script import Call, Script
    from agency_agents.runtime.runner import Runner
    from agency_agents.views.result import Result

__all__ = ["AgencyError", "Call", "CallError", "DefinitionError", "Result", "Runner", "Script", "tool"]

# Imported on first use, so that `agency --help` does not load the runtime.
_MODULES = ("errors", "definition.code", "models.script", "views.result", "runtime.runner")


def __getattr__(name: str) -> object:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
