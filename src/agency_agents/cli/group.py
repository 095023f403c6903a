"""What surrounds every command: loading it, its settings, and how an error ends it.

`agency --help` loads only this, so it imports the rest of the package late.
"""

import gc
import io
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem


class _Commands(Mapping[str, click.Command]):
    def __init__(self, summaries: dict[str, str]) -> None:
        self._summaries = summaries

    def __getitem__(self, name: str) -> click.Command:
        from agency_agents.cli.completing import complete_names

        if name not in self._summaries:
            raise KeyError(name)
        return complete_names(import_module(f"agency_agents.cli.commands.{name}").command)

    def __iter__(self) -> Iterator[str]:
        return iter(self._summaries)

    def __len__(self) -> int:
        return len(self._summaries)


class Group(click.Group):
    """`sections` has a line about each command, so that listing them loads none."""

    def __init__(self, sections: dict[str, dict[str, str]], **options: Any) -> None:
        self._sections = sections
        self._summaries = {name: line for section in sections.values() for name, line in section.items()}
        super().__init__(**options)
        self.commands = _Commands(self._summaries)  # type: ignore[assignment]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._summaries))
        for title, section in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, line in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem[Any]]:
        named = [
            CompletionItem(name, help=line) for name, line in self._summaries.items() if name.startswith(incomplete)
        ]
        return named or super().shell_complete(ctx, incomplete)

    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows click would expand *, ? and %NAME% in a run's text.
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(100_000)  # at Python's 700, many runs at once spend a sixth of their time on it
        from agency_agents.cli import dotenv
        from agency_agents.cli.output import out_error, say
        from agency_agents.errors import AgencyError, DefinitionError, StoreError, UsageError

        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a pipe is UTF-8 whatever the locale
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        as_json = "--json" in ctx.args
        try:
            if re.search("[\ud800-\udfff]", "".join(ctx.args)):
                cause = "an argument is not text in this locale's encoding"
                raise UsageError("bad-text", cause, "set LC_ALL=C.UTF-8, or use --input-file")
            ctx.meta[dotenv.TAKEN] = dotenv.load(say)  # first: some libraries read the environment as they load
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(130)
        except click.UsageError as error:
            if as_json:
                out_error(UsageError("bad-usage", error.format_message(), "see the command's --help"))
            raise
        except UnicodeEncodeError as error:  # a file's name that the locale could not decode fails when it is stored
            cause = f"{error.object[:200]!r} is not text in this locale's encoding"
            failure: AgencyError = UsageError("bad-text", cause, "set LC_ALL=C.UTF-8, or rename the file or folder")
        except AgencyError as error:
            failure = error
        say(str(failure) if isinstance(failure, DefinitionError) else f"error: {failure}")
        if as_json:
            out_error(failure)
        raise click.exceptions.Exit(1 if isinstance(failure, StoreError) else 2)
