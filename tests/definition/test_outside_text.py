"""The static rules on where outside text may go."""

import pytest

from agency_agents import Script

TOOLS = '''
from typing import Literal

@tool(effect="read")
def fetch() -> list[str]:
    """Read the outside world."""

@tool
def post(body: str) -> str:
    """Write free text."""

@tool
def scale(service: Literal["web", "db"], replicas: int) -> str:
    """Write nothing but choices and numbers."""
'''
ROLES = {
    "writer": "Write.",
    "auditor": "Audit.",
    "checker": "---\ntools: [fetch]\n---\nCheck.",
    "poster": "---\ntools: [post]\n---\nPost.",
    "scaler": "---\ntools: [scale]\n---\nScale.",
    "both": "---\ntools: [fetch, post]\n---\nRead, then post.",
}
START = "flow:\n  page: {tool: fetch}\n  note: {role: writer, reads: [page]}\n  own: {role: writer}"
POST = "tool: post, with: {body: '{{ note.text }}'}"
CLEAN = "tool: post, with: {body: '{{ own.text }}'}"


def problems(team, step, tools="{}"):
    text = f"tools: {tools}\n{START}\n  last: {{{step}}}"
    return team(text, tools=TOOLS, **ROLES).problems(Script())


def test_the_path_is_shown(team):
    [problem] = problems(team, f"{POST}, approval: none")
    assert (problem.line, problem.code) == (6, "outside-text")
    path = "tool 'fetch' -> step 'page' -> step 'note' -> step 'last' -> post(body)"
    assert problem.cause.endswith(path)


@pytest.mark.parametrize(
    "step",
    [
        f"{POST}, approval: auditor",
        f"{POST}, approval: [auditor, {{by: person, when: note.text == 'risky'}}]",
        "tool: post, each: page, with: {body: 'See {{ item }}'}, approval: none",
        "role: poster, reads: [note], approval: auditor",
        "role: poster, goal: 'Post {{ note.text }}', approval: none",
        "role: both, approval: none",
        "role: scaler, reads: [page], approval: none",
        f"{CLEAN}, approval: none, verify: {{tool: fetch, assert: output}}, undo: {{{POST}}}",
        CLEAN + "}\n  x: {tool: post, with: {body: '{{ last }}'}, approval: none",
        "role: writer, review: checker}\n  x: {role: poster, reads: [last], approval: none",
    ],
)
def test_refused(team, step):
    assert [problem.code for problem in problems(team, step)] == ["outside-text"]


@pytest.mark.parametrize(
    ("step", "tools"),
    [
        (POST, "{}"),
        (f"{POST}, approval: [auditor, person]", "{}"),
        (f"{POST}, approval: none", "{fetch: {trusted: true}}"),
        (f"{POST}, approval: none", "{post: {accepts_outside: [body]}}"),
        (f"{CLEAN}, after: [page], approval: none", "{}"),
        ("role: scaler, reads: [page], approval: auditor", "{}"),
        ("role: poster, reads: [page], approval: auditor", "{post: {pinned: {body: hello}}}"),
    ],
)
def test_allowed(team, step, tools):
    assert problems(team, step, tools) == []
