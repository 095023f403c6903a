"""The documents of a knowledge folder, as titled passages."""

import re
from collections.abc import Iterator
from pathlib import Path

from agency_agents.core.sources import Source
from agency_agents.errors import CallError
from agency_agents.tools import formats
from agency_agents.tools.base import need

_LIBRARIES = {".pdf": ("pypdfium2",), ".docx": ("docx",), ".html": ("bs4", "lxml"), ".htm": ("bs4", "lxml")}
SUFFIXES = (".md", ".markdown", ".txt", ".csv", ".tsv", *_LIBRARIES)
_FRONT_MATTER = re.compile(r"\A--- *\n.*?\n--- *\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6}[ \t]+(.*)$", re.MULTILINE)
_CODE = re.compile(r"^(```|~~~)[^`\n]*\n.*?(?:^\1|\Z)", re.MULTILINE | re.DOTALL)


def check(path: Path) -> None:
    """Raises SetupError where this machine could not read such a file."""
    for module in _LIBRARIES.get(path.suffix.lower(), ()):
        need(module, "documents", f"reading {path}")


def read(path: Path) -> str:
    """A document as Markdown-like text."""
    check(path)
    try:
        if path.stat().st_size > (limit := formats.MAX_DOCUMENT_BYTES):
            raise CallError("too-large", f"{path} is over the limit of {limit:,} bytes; split it")
        return _text(path)
    except UnicodeDecodeError:
        cause = f"{path} is not UTF-8; save it with the UTF-8 encoding (in Excel, as CSV UTF-8)"
        raise CallError("encoding", cause) from None
    except formats.Unreadable as error:
        raise CallError("unreadable", f"{path} {error}, or move it out of the folder") from None
    except OSError as error:
        raise CallError("unreadable", f"{path} cannot be opened: {error.strerror}") from None


def _text(path: Path) -> str:
    match path.suffix.lower():
        case ".pdf":
            pages = enumerate(formats.pdf(path.read_bytes())[0], 1)
            return "\n".join(f"# p. {n}\n{formats.literal(text)}" for n, text in pages)
        case ".docx":
            return formats.docx_text(path.read_bytes())
        case ".html" | ".htm":
            return formats.html_text(formats.decoded(path.read_bytes()), headings=True)
        case ".csv" | ".tsv":
            return formats.csv_text(path.read_text("utf-8-sig"))
    text = _FRONT_MATTER.sub("", path.read_text("utf-8-sig"))
    return _CODE.sub(lambda code: formats.literal(code[0]), text)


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
