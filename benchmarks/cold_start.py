"""CPU from a cold interpreter to one finished five-role chain, beside other frameworks.

Usage: cold_start.py PEERS VENVS [PEER ...]

The arguments are those of chain.py. Bytecode is cached first, as it is after an install.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from chain import NO_TELEMETRY, OURS, PEERS

ROUNDS = 3


def cpu_seconds(command, env):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "cold", "1"], cwd=folder, env=env | {"HOME": folder}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(scripts, venvs, peers):
    commands = {OURS: [sys.executable, Path(__file__).resolve().with_name("cold_start_peer.py")]}
    commands |= {peer: [venvs / peer / "bin/python", scripts / f"peer_{peer}.py"] for peer in peers}
    samples = {name: [] for name in commands}
    serve = [sys.executable, "-B", scripts / "server.py"]
    with tempfile.TemporaryDirectory() as cache, subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            env = {
                "STAND_IN_URL": url,
                "OPENAI_BASE_URL": url,
                "PYTHONPATH": str(scripts),
                "PYTHONPYCACHEPREFIX": cache,
            }
            for name in [*commands] * (1 + ROUNDS):
                samples[name].append(cpu_seconds(commands[name], NO_TELEMETRY | env))
        finally:
            server.terminate()
    medians = {name: statistics.median(values[1:]) for name, values in samples.items()}
    for name, median in medians.items():
        print(f"{name:15} {median:5.2f} s of CPU  {median / medians[OURS]:5.1f}x")
    print(f"load average    {os.getloadavg()[0]:5.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:] or PEERS)
