"""The commands as a person sees them: on a pseudo-terminal."""

import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import AGENCY, cli

termios = pytest.importorskip("termios")
WRITER = "---\noutput: {title: string, body: string}\n---\nWrite."
# A terminal sends Ctrl-C only to a process that it controls.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, fd, process):
        self.fd, self.process, self.unread = fd, process, b""

    def said(self, text, seconds):
        deadline = time.monotonic() + seconds
        while text.encode() not in self.unread and time.monotonic() < deadline:
            if select.select([self.fd], [], [], 0.05)[0]:
                with suppress(OSError):
                    self.unread += os.read(self.fd, 65536)
        return text.encode() in self.unread

    def expect(self, text):
        assert self.said(text, seconds=30), self.unread.decode()
        self.unread = self.unread.partition(text.encode())[2]

    def type(self, text):
        os.write(self.fd, text.encode())

    def choose(self, key):
        """Keys typed before the menu listens are dropped, so this waits until it does."""
        self.expect("] later")
        while termios.tcgetattr(self.fd)[3] & termios.ICANON and self.process.poll() is None:
            time.sleep(0.01)
        self.type(key)

    def interrupt(self):
        """Python misses a Ctrl-C that comes between printing a prompt and starting to read, so press it again."""
        self.type("\x03")
        if not self.said("Interrupted", seconds=10):
            self.type("\x03")

    def exit_code(self, last_words):
        self.expect(last_words)
        return self.process.wait(30)


@contextmanager
def terminal(agency, **env):
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", LOGIN, *AGENCY, "run", agency.folder, "--twin"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"} | env
    with subprocess.Popen(command, stdin=theirs, env=env) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def last_run():
    return cli("runs", "--json").json[0]


def test_the_live_view_shows_a_task_at_work_and_ctrl_c_leaves_it_resumable(team):
    agency = team("flow:\n  draft: {role: writer}", writer=WRITER)
    agency.write("twins.yaml", "latency: 1m")
    with terminal(agency) as screen:
        screen.expect("0 of 1 tasks finished")
        screen.type("\x03")
        assert screen.exit_code("Continue: agency resume r-") == 130
    agency.write("twins.yaml", "")
    assert cli("resume", last_run()["run"]).returncode == 0


def test_enter_accepts_a_guess_but_never_a_review(team):
    agency = team("flow:\n  draft: {role: writer, review: person}", writer=WRITER)
    agency.write("twins.yaml", "roles:\n  writer: {reply: {_status: ask, _note: 哪一种灯？}}")
    with terminal(agency) as screen:
        screen.expect("哪一种灯？")
        screen.choose("\r")
        screen.expect("Review the output")
        screen.choose("\r")
        screen.choose("5")  # the menu comes again
        assert screen.exit_code("waiting on twins") == 3


def test_a_mistake_in_an_edit_does_not_lose_it(team):
    agency = team("flow:\n  draft: {role: writer, review: person}", writer=WRITER)
    agency.write("twins.yaml", "roles:\n  writer: {reply: {title: Old, body: Text}}")
    Path("editor.py").write_text(
        "import pathlib, sys\n"
        "text = (path := pathlib.Path(sys.argv[1])).read_text('utf-8')\n"
        "new = text.replace('!', '') if '!' in text else text.replace('Old\"', '新标题\"!')\n"
        "path.write_text(new, 'utf-8')",
        "utf-8",
    )
    with terminal(agency, VISUAL=f"{sys.executable} editor.py") as screen:
        screen.choose("4")
        screen.expect("That is not JSON")
        screen.choose("4")
        assert screen.exit_code("succeeded on twins") == 0
    assert last_run()["output"] == {"title": "新标题", "body": "Text"}


def test_a_form_is_asked_field_by_field_and_ctrl_c_leaves_the_prompt(team):
    agency = team(
        """
        flow:
          order: {ask: "What to order?", output: {item: string, count: integer}}
          more: {ask: "Anything else?", after: [order]}
        """
    )
    with terminal(agency) as screen:
        for label, typed in (("item: ", "台灯\r"), ("count: ", "3\r")):
            screen.expect(label)
            screen.type(typed)
        screen.expect("Your answer: ")
        screen.interrupt()
        assert screen.exit_code("Interrupted") == 130
    assert last_run()["partial"] == {"order": {"item": "台灯", "count": 3}}
