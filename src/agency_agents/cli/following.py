"""Following a run from a terminal or a pipe: progress, questions in place, then the result."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agency_agents.cli import asking
from agency_agents.cli.common import out, out_json, say
from agency_agents.cli.progress import Progress, spent
from agency_agents.errors import UsageError
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.values import pretty
from agency_agents.views.document import document
from agency_agents.views.result import Result

T = TypeVar("T")
EXIT_CODES = {"succeeded": 0, "waiting": 3}


def using_runner(work: Callable[[Runner], Awaitable[T]], **options: Any) -> T:
    async def main() -> T:
        async with Runner(say=say, **options) as runner:
            return await work(runner)

    return asyncio.run(main())


def follow(
    start: Callable[[Runner], Awaitable[Result]],
    as_json: bool,
    out_dir: Path | None,
    model: ModelChoice = None,
) -> None:
    """Prints the result, and exits with its code."""
    progress = Progress()
    in_person = not as_json and sys.stdin.isatty() and sys.stderr.isatty()
    if out_dir:  # find out now, not after the run has been paid for
        _save(out_dir, {})

    async def work(runner: Runner) -> tuple[Result, str]:
        with progress:
            result = await start(runner)
        while (
            in_person and result.status == "waiting" and (answer := asking.ask(result.questions[0]))
        ):
            with progress:
                result = await runner.answer(result.questions[0].id, *answer)
        return result, document(
            runner.store.state(result.run)
        ) if result.status == "succeeded" else ""

    try:
        result, text = using_runner(work, model=model, on_event=progress.see)
    except KeyboardInterrupt:
        say(
            f"Interrupted. Continue: agency resume {progress.run}"
            if progress.run
            else "Interrupted."
        )
        raise
    if as_json:
        out_json(result)
    elif text:
        out(text.rstrip())
    say(closing_lines(result))
    if out_dir and text:
        stem = f"{Path(result.agency).name}-{result.run}"
        _save(out_dir, {f"{stem}.md": text, f"{stem}.json": pretty(result.output) + "\n"})
    click.get_current_context().exit(EXIT_CODES.get(result.status, 1))


def _save(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
            say(f"Saved {folder / name}")
    except OSError as error:
        raise UsageError(
            "bad-folder", f"cannot write to {folder}: {error.strerror}", "choose another --out"
        ) from None


def closing_lines(result: Result) -> str:
    marks = " on twins" * result.twin + " in shadow" * result.shadow
    ran = f" ({', '.join(result.models)})" if result.models else ""
    lines = [f"note: {caveat}" for caveat in result.caveats]
    lines += [
        f"write: {effect.tool} in '{effect.task}': {effect.outcome}" for effect in result.effects
    ]
    lines += map(asking.describe, result.questions)
    lines.append(
        f"{result.run} {result.status}{marks}: {result.seconds:.1f}s, {spent(result.usage)}{ran}"
    )
    return "\n".join([*lines, *filter(None, [result.reason])])
