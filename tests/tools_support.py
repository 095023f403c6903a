"""Calling one tool through the gate, as the only step of an agency."""

import json
import os
import time
from pathlib import Path

from support import Team


def one_step(folder, tool, arguments=(), name="it", code=None, **step):
    """`tool` is its definition. The arguments come from the input, so none is a template."""
    agency = {
        "input": dict.fromkeys(arguments, "any") or None,
        "tools": {name.partition(".")[0]: tool},
        "flow": {
            "step": {
                "tool": name,
                "with": {key: f"{{{{ input.{key} }}}}" for key in arguments},
                "approval": "none",
                "on_failure": "fail",
            }
            | step
        },
    }
    return Team(folder, json.dumps(agency, indent=1, ensure_ascii=False), tools=code)


def call(folder, tool, name="it", code=None, **arguments):
    return one_step(folder, tool, arguments, name, code).run(arguments)


def output(result):
    assert result.status == "succeeded", (result.reason, result.questions)
    return result.output


def reason(result):
    assert result.status == "failed", (result.output, result.questions)
    return result.reason


def timed_out(attempt, got_far_enough):
    """The result of `attempt(seconds)`. A busy machine may need longer to get to where the call hangs."""
    for seconds in (0.5, 3, 20):
        result = attempt(seconds)
        if got_far_enough():
            return result
    raise AssertionError("the call never got there")


def has_ended(pid, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            os.kill(pid, 0)
            stat = Path(f"/proc/{pid}/stat")  # a container may have nobody to reap an orphan
            if stat.exists() and stat.read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except (ProcessLookupError, FileNotFoundError):
            return True
        time.sleep(0.02)
    return False
