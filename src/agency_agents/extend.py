"""What a package needs in order to add a model provider or a kind of tool."""

from agency_agents.core.messages import Reply, Request, ToolCall
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import Defined as Options
from agency_agents.definition.agency import Price
from agency_agents.errors import CallError, SetupError
from agency_agents.models.base import Model
from agency_agents.tools.base import Caller, Kind, Signature

__all__ = [
    "CallError", "Caller", "Kind", "Model", "Options", "Price", "Reply", "Request", "SetupError", "Signature",
    "ToolCall", "Usage",
]  # fmt: skip
