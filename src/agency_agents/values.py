"""Plain JSON values: the one serialiser, digests, and paths into a value."""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from agency_agents.patterns import regex

Schema = dict[str, Any]
Steps = tuple[str | int, ...]

_NAME = r"[^\W\d][\w-]*"
PATH = regex(rf"{_NAME}(?:\.[\w-]+|\[\d+\])*")
_CONTROL = regex(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def dumps(value: Any) -> str:
    """Compact JSON that keeps every character as it is: escapes cost tokens and garble names."""
    return msgspec.json.encode(value).decode()


def pretty(value: Any) -> str:
    return msgspec.json.format(dumps(value), indent=2)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def plain(value: Any) -> Any:
    """A copy of `value` as it would come back from the journal."""
    return msgspec.json.decode(msgspec.json.encode(value))


def digest(value: Any, length: int = 16) -> str:
    """A short fingerprint that ignores the order of keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


@lru_cache(maxsize=4096)
def split_path(path: str) -> Steps:
    """`a.b[0].c` and `a.b.0.c` both give ("a", "b", 0, "c")."""
    return tuple(int(s) if s.isdecimal() else s for s in re.findall(r"[^.\[\]]+", path))


def join_path(steps: Steps) -> str:
    return ".".join(map(str, steps))


def lookup(value: Any, steps: Steps) -> Any:
    """The value at a path, or None where the path leads nowhere."""
    for step in steps:
        if isinstance(value, dict):
            value = value.get(str(step))
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def leaves(value: Any, at: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Every scalar in a value, with its path."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from leaves(part, (*at, key))
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from leaves(part, (*at, index))
    else:
        yield at, value


def all_text(value: Any) -> str:
    """The words and numbers of a value, a line each, without its keys."""
    return "\n".join(str(leaf) for _, leaf in leaves(value) if leaf is not None)


def visible(text: str) -> str:
    """With control characters written out, so that they neither drive a terminal nor reorder a line."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def shorten(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
