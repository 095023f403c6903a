"""Following a run from a terminal or a pipe: progress, questions in place, then the result."""

import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from msgspec.structs import asdict

from agency_agents.cli import asking
from agency_agents.cli.common import out, out_json, say, writing_to
from agency_agents.cli.progress import Progress, spent
from agency_agents.core.state import RunState
from agency_agents.errors import UsageError
from agency_agents.store.store import Store
from agency_agents.values import pretty
from agency_agents.views import changes
from agency_agents.views.document import citations, deliverable, document
from agency_agents.views.page import page
from agency_agents.views.result import Result, mode_of
from agency_agents.views.self_check import self_check, summed_up

if TYPE_CHECKING:  # `agency show` uses this module, and must not wait for the runtime to load
    from agency_agents.runtime.loading import ModelChoice
    from agency_agents.runtime.runner import Runner

T = TypeVar("T")
EXIT_CODES = {"succeeded": 0, "waiting": 3}


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What tools.py prints, or a program that it starts, must not end up in the result."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def _opened(**options: Any) -> Iterator[tuple["Runner", Callable[[Any], Any]]]:
    """A Runner, and a way to wait for it. Between waits, Ctrl-C interrupts a prompt as usual."""
    import asyncio

    from agency_agents.runtime.runner import Runner

    with _stdout_to_stderr(), asyncio.Runner() as loop:
        runner = Runner(say=say, **options)
        try:
            yield runner, loop.run
        finally:
            loop.run(runner.__aexit__())


def using_runner(work: Callable[["Runner"], Awaitable[T]], **options: Any) -> T:
    with _opened(**options) as (runner, wait):
        done: T = wait(work(runner))
        return done


def looking(work: Callable[["Runner"], Awaitable[T]], **options: Any) -> T:
    """As `using_runner`, but it leaves no store behind where there was none."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return using_runner(work, store=None if Store.exists() else scratch, **options)


def follow(
    start: Callable[["Runner"], Awaitable[Result]], as_json: bool, out_dir: Path | None, model: "ModelChoice" = None
) -> None:
    """Prints the result, and exits with its code."""
    progress = Progress()
    in_person = not as_json and sys.stdin.isatty() and sys.stderr.isatty()
    if out_dir:  # find out now, not after the run has been paid for
        with writing_to(out_dir / "-"):
            tempfile.TemporaryFile(dir=out_dir).close()
    try:
        with _opened(model=model, on_event=progress.see) as (runner, wait):
            with progress:
                result = wait(start(runner))
            while in_person and result.status == "waiting" and result.questions:
                if (answer := asking.ask(result.questions[0])) is None:
                    break
                with progress:
                    result = wait(_answer(runner, result, *answer))
            state = runner.store.state(result.run)
    except KeyboardInterrupt:
        say(f"\nInterrupted. Continue: agency resume {progress.run}" if progress.run else "\nInterrupted.")
        raise
    if as_json:
        out_json(described(state, result))
    elif result.status == "succeeded":
        out(document(state).rstrip())
    say(closing_lines(state, result))
    save(out_dir, state, result)
    click.get_current_context().exit(EXIT_CODES.get(result.status, 1))


async def _answer(runner: "Runner", result: Result, choice: str, value: Any) -> Result:
    try:
        return await runner.answer(result.questions[0].id, choice, value)
    except UsageError as error:  # someone else, or its deadline, came first
        say(error.cause)
        return await runner.resume(result.run)


def save(folder: Path | None, state: RunState, result: Result, quiet: bool = False) -> None:
    if folder is None or result.status != "succeeded":
        return
    stem = "-".join([Path(result.agency).name, *mode_of(result.twin, result.shadow), result.run])
    made = deliverable(state)
    for suffix, text in {"md": made.markdown(), "html": page(made), "json": pretty(result.output) + "\n"}.items():
        with writing_to(path := folder / f"{stem}.{suffix}"):
            path.write_text(text, "utf-8")
        if not quiet:
            say(f"Saved {path}")


def described(state: RunState, result: Result) -> dict[str, Any]:
    """What --json prints of a run."""
    cited = citations(state) if result.status == "succeeded" and state.sources else []
    forked = {"fork": found} if (found := changes.changes(state)) else {}
    return asdict(result) | {"citations": cited, "self_check": self_check(state)} | forked


def closing_lines(state: RunState, result: Result) -> str:
    marks = (" on twins" if result.twin else "") + (" in shadow" if result.shadow else "")
    ran = f" ({', '.join(result.models)})" if result.models not in ([], ["twin"]) else ""
    lines = [f"note: {caveat}" for caveat in result.caveats]
    write = "twin write" if result.twin else "write"
    lines += [f"{write}: {e.tool} in '{e.task}': {e.outcome}" for e in result.effects]
    lines += map(asking.describe, result.questions)
    lines += changes.in_words(state)
    lines.append(summed_up(self_check(state)))
    lines.append(f"{result.run} {result.status}{marks}: {result.seconds:.1f}s, {spent(result.usage)}{ran}")
    return "\n".join([*lines, *filter(None, [result.reason])])
