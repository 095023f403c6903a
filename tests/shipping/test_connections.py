"""A run reaches only what its user configured."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from stand_ins import chat, stand_in, writer

WATCHED = """
import json, sys
EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname",
          "socket.gethostbyaddr", "subprocess.Popen", "os.system", "os.posix_spawn")
log = open("reached", "w")
def watch(event, arguments):
    if event in EVENTS:
        where = arguments[1] if event == "socket.connect" else arguments[:2]
        print(json.dumps([event, where], default=str), file=log, flush=True)
sys.addaudithook(watch)
from agency_agents.cli import main
main()
"""


def reached(*arguments):
    """Every connection, name look-up and program of one command, as the interpreter itself reports them."""
    done = subprocess.run([sys.executable, "-c", WATCHED, *map(str, arguments)], capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in Path("reached").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("arguments", [("content", "lamps"), ("research", "lamps"), ("ops", "checkout is down")])
def test_a_run_on_twins_reaches_nothing(arguments):
    assert reached("run", *arguments, "--twin", "--out", "out") == []


def test_nor_does_a_check_that_looks_up_prices():
    assert reached("check", "content", "--model", "openai:gpt-4.1", "--prompts") == []


def test_a_real_run_reaches_its_model_and_nothing_else(team):
    with stand_in(chat('{"title": "Lamps"}')) as server:
        found = reached("run", writer(team, "openai:gpt-4.1", server.url, price=None).folder, "lamps")

    assert found == [["socket.connect", ["127.0.0.1", int(server.url.rpartition(":")[2])]]]
