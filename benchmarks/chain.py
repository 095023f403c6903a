"""CPU per step of a five-role chain, beside other frameworks, and the time of `agency --help`.

Usage: chain.py PEERS VENVS [PEER ...]

PEERS is the folder with the peers' scripts, their workload and the stand-in model server. VENVS
has an environment for each peer. Every measurement is a fresh process, and the frameworks take
turns, so that a busy moment falls on all alike.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHAINS, STEPS, ROUNDS = 200, 5, 3
OURS = "agency-agents"
PEERS = ("floor", "agno", "openai_agents", "langgraph", "pydantic_ai")
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def cpu_ms_per_step(command, scripts, url):
    env = NO_TELEMETRY | {"STAND_IN_URL": url, "OPENAI_BASE_URL": url, "PYTHONPATH": str(scripts)}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*command, "chain", str(CHAINS)], cwd=folder, env=env | {"HOME": folder}, check=True, capture_output=True
        )
        result = json.loads(Path(folder, "result.json").read_text())
    return result["cpu_s"] * 1000 / CHAINS / STEPS


def help_ms():
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("agency"), "--help"], check=True, capture_output=True)
    return (time.perf_counter() - start) * 1000


def main(scripts, venvs, peers):
    commands = {OURS: [sys.executable, "-B", Path(__file__).resolve().with_name("chain_peer.py")]}
    commands |= {p: [venvs / p / "bin/python", "-B", scripts / f"peer_{p}.py"] for p in peers}
    samples = {name: [] for name in commands}
    with subprocess.Popen([sys.executable, "-B", scripts / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            for name in [*commands] * ROUNDS:
                samples[name].append(cpu_ms_per_step(commands[name], scripts, url))
        finally:
            server.terminate()
    ours = statistics.median(samples[OURS])
    for name, values in samples.items():
        median = statistics.median(values)
        print(f"{name:15} {median:6.2f} ms of CPU a step  {median / ours:5.1f}x")
    print(f"agency --help   {statistics.median(help_ms() for _ in range(15)):6.0f} ms")
    print(f"load average    {os.getloadavg()[0]:6.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:] or PEERS)
