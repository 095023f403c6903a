"""Results go to stdout and progress to stderr. No text from a model or a tool can drive the terminal."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from agency_agents.errors import AgencyError, DefinitionError, UsageError
from agency_agents.values import pretty, visible


def out(text: str) -> None:
    click.echo(visible(text))


def say(text: str) -> None:
    try:
        print(visible(text), file=sys.stderr, flush=True)
    except OSError:  # nobody reads the progress any more, which is no reason to stop the work
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def out_json(value: Any) -> None:
    out(pretty(value))


def out_error(error: AgencyError) -> None:
    problems = error.problems if isinstance(error, DefinitionError) else []
    out_json({"error": {"code": error.code, "cause": error.cause, "fix": error.fix}, "problems": problems})


def out_list(found: Any, as_json: bool, rows: Iterable[dict[str, Any]], if_none: str) -> None:
    """`found` as JSON, or `rows`, each by heading, as a table."""
    if as_json:
        out_json(found)
    elif listed := list(rows):
        out(table([[head.replace("_", " ").upper() for head in listed[0]], *(row.values() for row in listed)]))
    else:
        say(if_none)


def local_time(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at))


def table(rows: Iterable[Iterable[Any]]) -> str:
    from rich.cells import cell_len

    cells = [[visible(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells
    )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = f"cannot write to {error.filename or path}: {error.strerror}"
        raise UsageError("bad-file", cause, "choose another place, or close the file") from None


def write_file(path: Path, text: str) -> None:
    with writing_to(path):
        path.write_text(text, "utf-8")
