"""Blocking work, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")


class Lane:
    """One daemon thread, for short work that takes turns anyway: a thread each would cost more than the work."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while run := self.queue.get():
            run()

    def close(self) -> None:
        self.queue.put(None)


async def in_thread(work: Callable[[], T], hurry: Callable[[], None] = lambda: None, on: Lane | None = None) -> T:
    """Run `work` in a daemon thread, so that a call which hangs cannot keep the process alive.

    A thread cannot be interrupted. When cancelled, this calls `hurry` and waits all the same,
    so that what the caller holds, such as a lease, is held until the work has really ended. A
    second cancellation abandons the thread.
    """
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        except BaseException as error:  # sys.exit() in a tool must not end the whole process
            result.set_exception(RuntimeError(repr(error)))

    if on:
        on.queue.put(run)
    else:
        threading.Thread(target=run, daemon=True).start()
    ended = asyncio.wrap_future(result)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        hurry()
        await asyncio.gather(ended, return_exceptions=True)
        raise
