"""A small agency that talks, and the part of a server that tells people of its runs."""

import asyncio
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from server_support import PATIENCE, served_here

from agency_agents import Script
from agency_agents.server import chat
from agency_agents.server.chat import audience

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
def told(shutdown_seconds=PATIENCE, **settings):
    """A server of the test's `team` that only tells, with a hundredth of the usual waits. Yields its warnings."""
    parts = [partial(chat.attach, pace=0.01)]
    with (
        patch.object(audience, "SHUTDOWN_SECONDS", shutdown_seconds),
        served_here(Path.cwd() / "team", model=desk_models(), parts=parts, url=PUBLIC, **settings) as client,
    ):
        yield client.said


def many(agency, count, model=None):
    async def work(runner):
        loaded = await runner.load(agency.folder)
        return await asyncio.gather(*(runner.run(loaded) for _ in range(count)))

    return agency.using(work, model)
