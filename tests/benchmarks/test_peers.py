"""Our side of the benchmark against other frameworks, on the rows that count things and time nothing."""

import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).parents[2] / "benchmarks" / "peers"


def test_we_meet_the_goals_that_need_no_clock():
    rows = [f"--row={row}" for row in ("chain", "turns", "revise", "research", "faults")]
    command = [sys.executable, PEERS, "--peer=ours", "--scale=0.2", *rows]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    table = [line.strip("| ").split(" | ") for line in done.stdout.partition("\n\n")[0].splitlines()[2:]]
    ours = {row[0]: float(row[2].replace(",", "")) for row in table}

    assert "**no**" not in done.stdout and done.stdout.count("| yes |") == 5
    assert ours["1,500 words, revised twice: output tokens"] < 3 * 1650 / 2  # the article is 1,650 tokens
    assert ours["Ten long pages: input tokens"] < 10 * 3300 / 2  # and a page 3,300
