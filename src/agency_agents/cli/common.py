"""What the commands share: options, output, and how an error ends a command."""

import gc
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option(
    "--model", "models", multiple=True, metavar="[TIER=]MODEL",
    help="Use this model for every role, or for one tier: openai:NAME, small=local:.",
)  # fmt: skip


def safe(text: str) -> str:
    """Text from a model or a tool must not drive the terminal."""
    from agency_agents.values import visible

    return visible(text)


def out(text: str) -> None:
    """Results go to stdout."""
    click.echo(safe(text))


def say(text: str) -> None:
    """Progress goes to stderr."""
    print(safe(text), file=sys.stderr, flush=True)


def out_json(value: Any) -> None:
    from agency_agents.values import pretty

    out(pretty(value))


def table(rows: Iterable[Iterable[Any]]) -> str:
    from rich.cells import cell_len

    cells = [[safe(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells
    )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    from agency_agents.errors import UsageError

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = f"cannot write to {error.filename or path}: {error.strerror}"
        raise UsageError("bad-file", cause, "choose another place, or close the file") from None


def pairs(written: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for pair in written:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"write KEY=VALUE, not '{safe(pair)}'", param_hint=option)
        found[key.strip()] = value
    return found


def model_choice(models: tuple[str, ...]) -> str | dict[str, str] | None:
    by_tier = [model for model in models if re.match(r"\w+=", model)]
    general = [model for model in models if model not in by_tier]
    if not by_tier:
        return general[-1] if general else None
    return pairs(by_tier, "--model") | ({"default": general[-1]} if general else {})


@contextmanager
def _names_as_text() -> Iterator[None]:
    """A file's name that the locale could not decode fails only when it is stored."""
    from agency_agents.errors import UsageError

    try:
        yield
    except UnicodeEncodeError as error:
        cause = f"{error.object[:200]!r} is not text in this locale's encoding"
        raise UsageError("bad-text", cause, "set LC_ALL=C.UTF-8, or rename the file or folder") from None


class Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows click would expand *, ? and %NAME% in a run's text.
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        from agency_agents.errors import AgencyError, DefinitionError, StoreError, UsageError

        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a pipe is UTF-8 whatever the locale
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        gc.set_threshold(100_000)  # at Python's 700, many runs at once spend a sixth of their time on it
        as_json = "--json" in ctx.args
        try:
            if re.search("[\ud800-\udfff]", "".join(ctx.args)):
                cause = "an argument is not text in this locale's encoding"
                raise UsageError("bad-text", cause, "set LC_ALL=C.UTF-8, or use --input-file")
            with _names_as_text():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except AgencyError as error:
            problems = error.problems if isinstance(error, DefinitionError) else []
            say(str(error) if problems else f"error: {error}")
            if as_json:
                facts = {"code": error.code, "cause": error.cause, "fix": error.fix}
                out_json({"error": facts, "problems": problems})
            ctx.exit(1 if isinstance(error, StoreError) else 2)
