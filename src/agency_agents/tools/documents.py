"""The documents of a knowledge folder, as titled passages."""

import re
from collections.abc import Iterator
from pathlib import Path

from agency_agents.core.sources import Source
from agency_agents.errors import CallError

SUFFIXES = (".md", ".markdown", ".txt")
MAX_DOCUMENT_BYTES = 100_000_000
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6}[ \t]+(.*)$", re.MULTILINE)


def read(path: Path) -> str:
    """A document as Markdown-like text."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise CallError(
            "too-large", f"{path} is over the limit of {MAX_DOCUMENT_BYTES:,} bytes; split it"
        )
    try:
        return _FRONT_MATTER.sub("", path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise CallError(
            "encoding", f"{path} is not UTF-8; save it with the UTF-8 encoding"
        ) from None


def passages(text: str, title: str, size: int) -> Iterator[tuple[str, str]]:
    """Each passage's heading and text: whole sentences of one section, up to `size` bytes."""
    before, *sections = _HEADING.split(text)
    for heading, body in [(title, before), *zip(sections[::2], sections[1::2], strict=True)]:
        start = used = 0
        for begin, end in Source("", "", body).spans:
            length = len(body[begin:end].encode())
            new_paragraph = body[max(begin - 2, 0) : begin] == "\n\n" and used > size // 4
            if used and (used + length > size or new_paragraph):
                yield heading.strip(), body[start:begin].strip()
                start, used = begin, 0
            used += length
        if used:
            yield heading.strip(), body[start:].strip()
