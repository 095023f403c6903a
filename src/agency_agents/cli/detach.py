"""`run --detach`: the same command in a process that outlives this one, or a run that is left to the workers."""

import secrets
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import closing

import click

from agency_agents.cli.output import out, out_json, say
from agency_agents.cli.runners import using_runner
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.store.store import Store
from agency_agents.views.result import Result, stored_result

_POLL_SECONDS = 0.05


def detach(name: str | None, is_batch: bool, as_json: bool) -> None:
    """Returns once the run is in the store. A batch is left to itself at once."""
    token = f"detached-{secrets.token_hex(6)}"
    words = sys.argv[1:]
    words.remove("--detach")
    if not (name or is_batch):
        words.insert(words.index("run") + 1, f"--name={(name := token)}")
    with closing(Store()) as store:
        log = store.folder / "logs" / f"{token}.log"
        log.parent.mkdir(exist_ok=True)
        with log.open("wb") as file:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "agency_agents", *words],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=file,
                start_new_session=True, creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )  # fmt: skip
        say(f"Running as process {child.pid}. Its progress goes to {log}")
        if is_batch or not name:
            return out_json({"process": child.pid, "log": str(log)}) if as_json else None
        while child.poll() is None and not store.run_named(name):
            time.sleep(_POLL_SECONDS)
        if (run := store.run_named(name)) is None:
            say(log.read_text("utf-8").rstrip())
            click.get_current_context().exit(child.returncode)
        return _tell(stored_result(store, run)[1], as_json)


def submit(start: Callable[[Runner], Awaitable[str]], model: ModelChoice, as_json: bool) -> None:
    async def started(runner: Runner) -> Result:
        return runner.result(await start(runner))

    _tell(using_runner(started, model=model), as_json)


def _tell(result: Result, as_json: bool) -> None:
    say(f"See it with `agency show {result.run}`; halt it with `agency stop {result.run}`.")
    return out_json(result) if as_json else out(result.run)
