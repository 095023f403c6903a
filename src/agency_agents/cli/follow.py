"""Following a run from a terminal or a pipe: progress, questions in place, then the result."""

import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from agency_agents.cli.ask import ask
from agency_agents.cli.output import out, out_json, say, writing_to
from agency_agents.cli.progress import Progress
from agency_agents.cli.report import closing_lines, described, save
from agency_agents.cli.runners import opened_runner
from agency_agents.errors import UsageError
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.views.document import document
from agency_agents.views.result import Result

_EXIT_CODES = {"succeeded": 0, "waiting": 3}


def follow(
    start: Callable[[Runner], Awaitable[Result]], as_json: bool, out_dir: Path | None, model: ModelChoice = None
) -> None:
    """Prints the result, and exits with its code."""
    progress = Progress()
    in_person = not as_json and sys.stdin.isatty() and sys.stderr.isatty()
    if out_dir:  # find out now, not after the run has been paid for
        with writing_to(out_dir / "-"):
            tempfile.TemporaryFile(dir=out_dir).close()
    try:
        with opened_runner(model=model, on_event=progress.see) as (runner, wait):
            with progress:
                result = wait(start(runner))
            while in_person and result.status == "waiting" and result.questions:
                if (answer := ask(result.questions[0])) is None:
                    break
                with progress:
                    result = wait(_answer(runner, result, *answer))
            state = runner.store.state(result.run)
    except (KeyboardInterrupt, click.Abort):
        say(f"\nInterrupted. Continue: agency resume {progress.run}" if progress.run else "\nInterrupted.")
        raise
    try:
        if as_json:
            out_json(described(state, result))
        elif result.status == "succeeded":
            out(document(state).rstrip())
    finally:  # even if whatever reads stdout has gone
        say(closing_lines(state, result))
        for path in save(out_dir, state, result):
            say(f"Saved {path}")
    click.get_current_context().exit(_EXIT_CODES.get(result.status, 1))


async def _answer(runner: Runner, result: Result, choice: str, value: Any) -> Result:
    try:
        return await runner.answer(result.questions[0].id, choice, value)
    except UsageError as error:  # someone else, or its deadline, came first
        say(error.cause)
        return await runner.resume(result.run)
