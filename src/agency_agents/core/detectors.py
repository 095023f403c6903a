"""Signs that a model has lost its way, found with no model call."""

from collections.abc import Sequence
from typing import Any

from agency_agents.definition.agency import Tool

MAX_SAME_CALLS = 2
"""A third identical call, or a third refused one, ends the attempt."""
ALIKE_OUTPUTS = 5
THRASH_TASKS = 10
"""Tasks started by reopening, with nothing newly accepted, before a person is asked."""


def all_alike(outputs: Sequence[str]) -> bool:
    """Whether the last ALIKE_OUTPUTS outputs are nearly the same text."""
    last = [_shingles(text) for text in outputs[-ALIKE_OUTPUTS:]]
    return len(last) == ALIKE_OUTPUTS and all(
        len(other & last[-1]) >= 0.9 * len(other | last[-1]) for other in last
    )


def ungrounded(arguments: dict[str, Any], seen: str, tool: Tool) -> bool:
    """Whether a call's arguments have nothing to do with the text that its task has seen."""
    words = _shingles(" ".join(value for value in arguments.values() if isinstance(value, str)))
    return len(words) > 20 and not words & _shingles(f"{seen} {tool.description}")


def _shingles(text: str) -> set[str]:
    text = " ".join(text.casefold().split())
    return {text[i : i + 3] for i in range(max(len(text) - 2, 1))}
