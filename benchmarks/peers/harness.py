"""The frameworks, their environments, and running a trial in a fresh process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

HERE = Path(__file__).resolve().parent
OURS = "ours"
SECONDS_A_TRIAL = 60


class Peer(NamedTuple):
    title: str
    pins: str = ""
    durable: bool = True
    """It keeps each step of a run on disk."""


PEERS = {
    OURS: Peer("agency-agents"),
    "agno": Peer("Agno", "agno[sqlite,openai]==3.1.10 openai==3.77.0"),
    "langgraph": Peer(
        "LangGraph",
        "langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 langchain==1.7.1 langchain-openai==1.8.11 openai==3.77.0",
    ),
    "openai_agents": Peer("OpenAI Agents", "openai-agents==0.30.0 openai==3.77.0", durable=False),
    "pydantic_ai": Peer("Pydantic AI", "pydantic-ai-slim[openai]==2.85.0 openai==3.77.0", durable=False),
    "pydantic_dbos": Peer("Pydantic AI + DBOS", "pydantic-ai-slim[openai,dbos]==2.85.0 dbos==3.9.0 openai==3.77.0"),
    "crewai": Peer("CrewAI", "crewai==1.15.44 openai==2.54.0"),
}
NO_TELEMETRY = {
    **dict.fromkeys(("AGNO_TELEMETRY", "CREWAI_TRACING_ENABLED", "LANGSMITH_TRACING"), "false"),
    **dict.fromkeys(("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_VERSION_CHECK", "OTEL_SDK_DISABLED"), "true"),
    **dict.fromkeys(("OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_BANNER", "PYDANTIC_AI_NO_VERSION_CHECK"), "1"),
}


class Unfinished(Exception):
    """A trial that gave no result."""


def python_of(peer, envs):
    if peer == OURS:
        return sys.executable
    folder = envs / peer
    if not folder.exists():
        print(f"Installing {PEERS[peer].pins}", file=sys.stderr)
        try:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *PEERS[peer].pins.split()], check=True)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return folder / "bin/python"


@contextmanager
def serving(script, *arguments):
    """The address of a server of ours, which prints its port."""
    with subprocess.Popen([sys.executable, HERE / script, *arguments], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@dataclass
class Bench:
    """One framework, in front of the stand-in."""

    peer: str
    python: Path
    stand_in: str
    scale: float

    def scaled(self, count):
        return max(round(count * self.scale), 1)

    @contextmanager
    def folder(self):
        with tempfile.TemporaryDirectory(prefix="peers-") as folder:
            yield Path(folder)

    def trial(self, policy, *trial):
        with self.folder() as folder:
            return self.trial_in(folder, policy, *trial)

    def trial_in(self, folder, policy, *trial):
        """Its result, with what the stand-in counted."""
        self._counts()
        return self.process(folder, "gpt-4o-mini", f"{self.stand_in}/{policy}/v1", *trial) | self._counts()

    def process(self, folder, model, url, trial, *arguments, seconds=SECONDS_A_TRIAL):
        env = NO_TELEMETRY | {"HOME": str(folder), "BENCH_MODEL": model, "BENCH_URL": url, "OPENAI_BASE_URL": url}
        command = [self.python, HERE / "trial.py", self.peer, trial, *map(json.dumps, arguments)]
        (folder / "result.json").unlink(missing_ok=True)
        start = time.perf_counter()
        with (folder / "output.log").open("w") as log:
            child = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        timer = threading.Timer(seconds, child.kill)
        timer.start()
        try:
            _, child.returncode, used = os.wait4(child.pid, 0)
        finally:
            timer.cancel()
            child.kill()
        wall = time.perf_counter() - start
        if not (folder / "result.json").exists():
            last = (folder / "output.log").read_text().strip().rpartition("\n")[2][:300]
            raise Unfinished(f"over {seconds} s" if wall >= seconds else f"failed: {last}")
        megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        whole = {"process_cpu": used.ru_utime + used.ru_stime, "megabytes": megabytes}
        return whole | json.loads((folder / "result.json").read_text())

    def _counts(self):
        with build_opener(ProxyHandler({})).open(f"{self.stand_in}/counts") as reply:
            return json.load(reply)
