"""The declarative checks: `keeps`, `forbids` and `assert`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agency_agents.definition.agency import Check
from agency_agents.definition.expressions import evaluate
from agency_agents.values import join_path, leaves, shorten


def failures(check: Check, output: Any, scope: Mapping[str, Any]) -> Iterator[str]:
    """What is wrong with an output, in words for its author. `scope` holds it as `output`."""
    texts = [(join_path(at), str(leaf)) for at, leaf in leaves(output) if leaf is not None]
    for name, pattern in _patterns(check.keeps, scope):
        if not any(pattern.search(text) for _, text in texts):
            yield check.message or f"it must contain {name}"
    for _, pattern in _patterns(check.forbids, scope):
        for at, text in texts:
            if found := pattern.search(text):
                yield f"{at}: " + (
                    check.message or f"it must not contain '{shorten(found[0], 80)}'"
                )
    if check.assert_ and not evaluate(check.assert_, scope):
        yield check.message or f"this must hold: {check.assert_}"


def criteria(check: Check, scope: Mapping[str, Any]) -> Iterator[str]:
    """What can be said of a check beforehand, to save its author a failed try.

    What is forbidden is not said: the list may be a secret that the step does not read.
    """
    if check.message:
        yield check.message
    elif isinstance(check.keeps, list):
        yield "It contains " + ", ".join(name for name, _ in _patterns(check.keeps, scope)) + "."


def _patterns(wanted: Any, scope: Mapping[str, Any]) -> Iterator[tuple[str, re.Pattern[str]]]:
    if isinstance(wanted, dict):
        yield f"text that matches /{wanted['pattern']}/", re.compile(wanted["pattern"])
        return
    for _, leaf in leaves(evaluate(wanted, scope) if isinstance(wanted, str) else wanted):
        if leaf is not None and (words := str(leaf).split()):
            # "AI" is not in "said". Chinese has no word boundaries, and a plural still counts.
            start = "(?<![A-Za-z0-9])" if words[0][0].isascii() and words[0][0].isalnum() else ""
            yield f"'{leaf}'", re.compile(start + r"\s+".join(map(re.escape, words)), re.IGNORECASE)
