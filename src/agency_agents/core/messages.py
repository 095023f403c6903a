"""What is sent to a model and what comes back, whatever the provider."""

from typing import Any, Literal

from msgspec import Struct

from agency_agents.core.usage import Usage
from agency_agents.values import Schema


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, which may be broken."""


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """The call that a tool message answers."""
    opaque: dict[str, Any] = {}
    """Provider fields, such as reasoning, to be sent back unchanged."""


class Offer(Struct, frozen=True):
    """A tool, as a model sees it."""

    name: str
    description: str
    schema: Schema


class Frame(Struct, frozen=True, omit_defaults=True):
    """The part of a request that seldom changes, and so is stored once."""

    role: str
    system: str
    schema: Schema | None
    """What the reply must fit: always an object. None when the model must call a tool."""
    tools: tuple[Offer, ...] = ()
    temperature: float | None = None


class Request(Struct, frozen=True):
    frame: Frame
    messages: tuple[Message, ...]
    max_output_tokens: int = 4096
    key: str = ""
    """The call's key in its run: a seed that is the same on every pass."""


class Reply(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    opaque: dict[str, Any] = {}
    cut_short: bool = False
    """The reply reached its cap."""
    refusal: str = ""
    model: str = ""
    """What really ran, where that is not the name asked for."""
    usage: Usage | None = None
    """Tokens only. None when the provider reported none."""


def estimate_tokens(text: str) -> int:
    """A guess for any tokeniser: four bytes of English, or one Chinese character, to a token."""
    wide = (len(text.encode()) - len(text)) // 2
    return wide + (len(text) - wide) // 4
