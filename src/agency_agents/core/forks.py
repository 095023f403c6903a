"""What a fork takes from the run that it was forked from. It is in the fork's own journal."""

from typing import Any

from msgspec import Struct

from agency_agents.core.usage import Usage


class Made(Struct, frozen=True, omit_defaults=True):
    """Where a reused output was really made."""

    run: str
    task: str
    at: float
    definition: str
    """The digest of its step, with the roles, tools and models behind it."""
    write: dict[str, Any] | None = None
    """The first write that it tried."""


class Offer(Struct, frozen=True, omit_defaults=True):
    """How an earlier task ended."""

    made: Made
    step: str
    index: int | None
    goal: str
    output: Any
    skipped: str | None
    sources: tuple[str, ...]
    outside: bool
    caveats: list[tuple[str, str]]
    added: "list[Offer]"
    """The tasks that its reviewer added to earlier steps."""


class Edit(Struct, frozen=True):
    """A person's own output for a step."""

    value: Any
    sources: tuple[str, ...]
    """Those that it may quote."""
    outside: bool


class Fork(Struct, frozen=True, omit_defaults=True):
    ancestors: tuple[str, ...]
    """The nearest first."""
    began: float
    """When the furthest of them started."""
    date: str
    by: str
    offers: dict[str, list[Offer]]
    """By the digest of a step's name and of what its task read."""
    edits: dict[str, Edit]
    sources: list[dict[str, Any]]
    addresses: str
    """Those that its ancestors' tools returned, which a model may therefore fetch."""
    memory: dict[str, Any] | None
    """Project memory, as its origin read it."""
    output: Any
    usage: Usage
    """Its origin's, for comparison."""
