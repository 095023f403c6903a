"""A small agency that talks, and the part of a server that tells people of its runs."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from agency_agents import Runner, Script
from agency_agents.server.telling import telling

PUBLIC = "https://agency.example.com"
DESK = {
    "agency": """
        input: {request: string}
        flow:
          brief: {role: planner, reads: [input.request]}
          draft: {role: writer, reads: [brief], review: editor}
          posted: {tool: publish, with: {text: "{{ draft.text }}"}}
        """,
    "tools": "@tool\ndef publish(text: str) -> str:\n    return 'live'\n",
    "planner": "---\noutput: {angle: string, points: [string]}\n---\nPlan.",
    "writer": "---\nname: Staff writer\n---\nWrite.",
    "editor": "Edit.",
}


def desk_models(text="Tea is good."):
    return Script(
        planner=lambda request: {"angle": "Health", "points": ["warm", "cheap"]},
        writer=lambda request: {"text": text},
        editor=lambda request: {"verdict": "pass", "score": 9, "changes": []},
    )


@contextmanager
def told(twin=False):
    """In a thread, with a Runner of its own and a hundredth of the usual waits. Yields its warnings."""
    warnings, ready = [], Future()

    async def main():
        async with (
            Runner(model=desk_models()) as runner,
            telling(runner, ["team"], PUBLIC, twin=twin, say=warnings.append, pace=0.01),
        ):
            ready.set_result((asyncio.get_running_loop(), done := asyncio.Event()))
            await done.wait()

    def run():
        try:
            asyncio.run(main())
        except Exception as error:
            ready.set_exception(error)

    (thread := threading.Thread(target=run)).start()
    loop, done = ready.result()
    try:
        yield warnings
    finally:
        loop.call_soon_threadsafe(done.set)
        thread.join()


def many(agency, count, model=None):
    async def work(runner):
        loaded = await runner.load(agency.folder)
        return await asyncio.gather(*(runner.run(loaded) for _ in range(count)))

    return agency.using(work, model)
