"""The declarative checks: `keeps`, `forbids` and `assert`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from unicodedata import normalize

from agency_agents.core.evidence import own_words
from agency_agents.definition.agency import Check
from agency_agents.definition.expressions import evaluate
from agency_agents.values import Schema, as_text, join_path, leaves, shorten


def failures(
    check: Check, output: Any, scope: Mapping[str, Any], shape: Schema | None = None, seen: Any = None
) -> Iterator[str]:
    """What is wrong with an output, in words for its author. `scope` holds it as `output`.

    With the output's `shape`, a word in a quote or in a source's address is not kept. With what
    its author has `seen`, a missing word that comes from elsewhere is not given away.
    """
    if check.keeps:
        texts = _texts(own_words(output, shape or {}), check.keeps)
        for name, pattern in _patterns(check.keeps, scope):
            if _occurs(pattern, texts):
                continue
            if seen is not None and isinstance(check.keeps, str) and not _occurs(pattern, _texts(seen, check.keeps)):
                name = f"a word from `{check.keeps}`, which is not in the step's reads"
            yield check.message or f"it must contain {name}"
    texts = _texts(output, check.forbids) if check.forbids else []
    for _, pattern in _patterns(check.forbids, scope):
        for at, text in texts:
            if found := pattern.search(text):
                fault = check.message or f"it must not contain '{shorten(found[0], 80)}'"
                yield f"{at}: {fault}" if at else fault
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


def _occurs(pattern: re.Pattern[str], texts: list[tuple[str, str]]) -> bool:
    return any(pattern.search(text) for _, text in texts)


def _patterns(wanted: Any, scope: Mapping[str, Any]) -> Iterator[tuple[str, re.Pattern[str]]]:
    if isinstance(wanted, dict):
        yield f"text that matches /{wanted['pattern']}/", re.compile(wanted["pattern"])
        return
    for _, leaf in leaves(evaluate(wanted, scope) if isinstance(wanted, str) else wanted):
        if leaf is not None and (words := normalize("NFKC", as_text(leaf)).split()):
            yield f"'{leaf}'", _whole_words(words)


def _whole_words(words: list[str]) -> re.Pattern[str]:
    """AI is not in "said" or "air", nor 30 in 300, but "lamp" is in "lamps" and 灯 in 台灯."""
    first, last = words[0][0], words[-1][-1]
    start = end = ""
    if first.isascii() and first.isalnum():
        start = r"(?<!\d)(?<!\d[.,])" if first.isdigit() else "(?<![a-z])"
    if last.isdigit():
        end = r"(?![.,]?\d)"
    elif last.isascii() and last.isalpha():
        end = "(?:e?[sdr]|e?st|ing|ly)?(?![a-z])" if len(words[-1]) > 3 else "s?(?![a-z])"
    return re.compile(start + r"\s+".join(map(re.escape, words)) + end, re.IGNORECASE)


def _texts(value: Any, wanted: Any) -> list[tuple[str, str]]:
    """Words match in either width, as ％ and %. A pattern sees the text as it is."""
    texts = [(join_path(at), as_text(leaf)) for at, leaf in leaves(value) if leaf is not None]
    return texts if isinstance(wanted, dict) else [(at, normalize("NFKC", t)) for at, t in texts]
