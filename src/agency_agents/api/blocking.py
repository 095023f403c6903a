"""Sync calls, served by one event loop in a thread, so that they also work where a loop is running."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from agency_agents.definition.code import IMPORTING
from agency_agents.errors import UsageError

T = TypeVar("T")
_LOOPS: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
"""By process: a fork does not copy threads."""
_LOCK = threading.Lock()
_TIDYING: set[asyncio.Future[None]] = set()


def _loop() -> asyncio.AbstractEventLoop:
    if IMPORTING.get():
        fix = 'put the call under `if __name__ == "__main__":`'
        raise UsageError("would-block", "a tools.py cannot run an agency while it is being loaded", fix)
    with _LOCK:
        if os.getpid() not in _LOOPS:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="agency", daemon=True)
            thread.start()
            _LOOPS[os.getpid()] = loop, thread
        loop, thread = _LOOPS[os.getpid()]
    if thread is threading.current_thread():
        cause = "a sync call inside an async tool or an on_event callback would wait for itself"
        raise UsageError("would-block", cause, "await the _async method instead")
    return loop


def wait(work: Callable[[], Awaitable[T]]) -> T:
    """On Ctrl-C the work is cancelled and waited for, so that its run is released and can be resumed."""
    loop = _loop()
    started: Future[asyncio.Task[T]] = Future()
    ended = threading.Event()

    async def main() -> T:
        return await work()

    def start() -> None:
        started.set_result(task := loop.create_task(main()))
        task.add_done_callback(lambda _: ended.set())

    def cancel() -> None:
        if started.done():
            started.result().cancel()
        else:  # Ctrl-C came before the work was handed over
            ended.set()

    try:
        loop.call_soon_threadsafe(start)
        while not ended.wait(0.2):  # on Windows, a wait with no timeout ignores Ctrl-C
            pass
    except BaseException:
        loop.call_soon_threadsafe(cancel)
        ended.wait()
        raise
    return started.result().result()


def soon(tidy: Callable[[], Awaitable[None]]) -> None:
    """As `wait`, for a finaliser: that may be called on the loop's own thread, or once it has been frozen."""
    if sys.is_finalizing():
        return
    if threading.current_thread() is _LOOPS[os.getpid()][1]:
        _TIDYING.add(task := asyncio.ensure_future(tidy()))
        task.add_done_callback(_TIDYING.discard)
    else:
        wait(tidy)
