"""The documents of a knowledge folder, as titled passages."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agency_agents.core.sources import Source
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.tools import formats
from agency_agents.tools.base import need
from agency_agents.tools.index import Passage

_LIBRARIES = {".pdf": ("pypdfium2",), ".docx": ("docx",), ".html": ("bs4", "lxml"), ".htm": ("bs4", "lxml")}
SUFFIXES = (".md", ".markdown", ".txt", ".csv", ".tsv", *_LIBRARIES)
_FRONT_MATTER = re.compile(r"\A--- *\n(?=\s*+(?:#[^\n]*+\s*+)*+[\w\"' -]+:).*?\n--- *\n", re.DOTALL)
"""It starts with a key. Other text between two rules is part of the document."""
_DATE = re.compile(r"""^date: *["']?(\d{4}-\d\d-\d\d)""", re.MULTILINE)
_HEADING = re.compile(r"^#{1,6}[ \t]+(.*)$", re.MULTILINE)
_CODE = re.compile(r"^(```|~~~)[^`\n]*\n.*?(?:^\1|\Z)", re.MULTILINE | re.DOTALL)
_SOME_WORDS = re.compile(r".{0,100}(?:[\s，；]|\Z)|.{100}", re.DOTALL)
_LONGEST_SENTENCE = 4000
_JOINED = 3
"""The most headings in one title. Any more in a row are a list, and so are text."""


def within(folder: Path) -> dict[str, tuple[str, str]]:
    """By each document's name: its path, and a stamp that changes when it does."""
    if not folder.is_dir():
        raise UsageError("unknown-folder", f"there is no folder {folder}", "create it, or correct `path`")
    found, pending = {}, [("", str(folder))]
    for prefix, directory in pending:
        if not os.access(directory, os.R_OK | os.X_OK):
            raise SetupError("unreadable", f"{directory} cannot be opened", "change its permissions, or move it")
        with os.scandir(directory) as entries:
            for entry in entries:
                # Under a locale that is not UTF-8, a Chinese name arrives undecoded.
                name = prefix + entry.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
                if entry.name.startswith((".", "~$")) or (entry.is_symlink() and _leaves(entry.path, folder)):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append((f"{name}/", entry.path))
                elif name.lower().endswith(SUFFIXES) and entry.is_file():
                    stat = entry.stat()
                    found[name] = (entry.path, f"{stat.st_mtime_ns} {stat.st_size}")
    return found


def _leaves(link: str, folder: Path) -> bool:
    """A link may lead out of the folder, to something that the role was never given."""
    return not Path(link).resolve().is_relative_to(folder)


def check(path: Path) -> None:
    """Raises SetupError where this machine could not read such a file."""
    for module in _LIBRARIES.get(path.suffix.lower(), ()):
        need(module, "documents", f"reading {path}")


def read(path: Path) -> tuple[str, str]:
    """A document as Markdown-like text, and the date that it states, if any."""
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


def _text(path: Path) -> tuple[str, str]:
    match path.suffix.lower():
        case ".pdf":
            pages, _, made = formats.pdf(path.read_bytes())
            return "\n".join(f"# p. {n}\n{formats.literal(page)}" for n, page in enumerate(pages, 1)), made
        case ".docx":
            return formats.docx_text(path.read_bytes()), ""
        case ".html" | ".htm":
            return formats.html_text(formats.decoded(path.read_bytes()), headings=True), ""
        case ".csv" | ".tsv":
            return formats.csv_text(path.read_text("utf-8-sig")), ""
    whole = path.read_text("utf-8-sig")
    text = _FRONT_MATTER.sub("", whole)
    date = _DATE.search(whole.removesuffix(text))
    return _CODE.sub(lambda code: formats.literal(code[0]), text), date[1] if date else ""


def passages(text: str, date: str, title: str, size: int) -> Iterator[Passage]:
    """Each is whole sentences of one section, up to `size` bytes."""
    for heading, body in _sections(text, title):
        start = used = 0
        for begin, end in _sentences(body):
            length = len(body[begin:end].encode())
            new_paragraph = body[max(begin - 2, 0) : begin] == "\n\n" and used > size // 4
            if used and (used + length > size or new_paragraph):
                yield heading, body[start:begin].strip(), date
                start, used = begin, 0
            used += length
        if used:
            yield heading, body[start:].strip(), date


def _sections(text: str, title: str) -> Iterator[tuple[str, str]]:
    """A heading with no text of its own joins the next, as a plan's name does its price."""
    before, *sections = _HEADING.split(text)
    yield title, before
    waiting: list[str] = []
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        waiting += filter(None, [heading.strip()])
        if body.strip():
            yield title, "\n\n".join(waiting[:-_JOINED])
            yield ": ".join(waiting[-_JOINED:]), body
            waiting = []
    yield title, "\n\n".join(waiting)


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    """Where each lies. Text that runs on and on, such as a transcript, is cut between its words."""
    for begin, end in Source("", "", text).spans:
        if end - begin > _LONGEST_SENTENCE:
            yield from (words.span() for words in _SOME_WORDS.finditer(text, begin, end))
        else:
            yield begin, end
