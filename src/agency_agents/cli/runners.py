"""A Runner, for a command that is not async itself."""

import asyncio
import os
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

from agency_agents.cli.output import say
from agency_agents.runtime.runner import Runner
from agency_agents.store.store import Store

T = TypeVar("T")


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
def opened_runner(**options: Any) -> Iterator[tuple[Runner, Callable[[Any], Any]]]:
    """A Runner, and a way to wait for it. Between waits, Ctrl-C interrupts a prompt as usual."""
    with _stdout_to_stderr(), asyncio.Runner() as loop:
        runner = Runner(say=say, **options)
        try:
            yield runner, loop.run
        finally:
            loop.run(runner.__aexit__())


def using_runner(work: Callable[[Runner], Awaitable[T]], **options: Any) -> T:
    with opened_runner(**options) as (runner, wait):
        done: T = wait(work(runner))
        return done


def looking(work: Callable[[Runner], Awaitable[T]], **options: Any) -> T:
    """As `using_runner`, but it leaves no store behind where there was none."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return using_runner(work, store=None if Store.exists() else scratch, **options)


def set_on_signal(ending: asyncio.Event) -> None:
    """On Ctrl-C or SIGTERM. A second one ends the process at once, which loses nothing either."""
    loop = asyncio.get_running_loop()

    def take(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(ending.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, take)
