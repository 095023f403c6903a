"""`command`: a program and a list of arguments, with no shell between them."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from agency_agents.definition.agency import Defined, Tool
from agency_agents.definition.expressions import render
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.tools.base import (
    TEXT,
    Caller,
    Kind,
    Signature,
    names_in,
    refuse_domains,
    refuse_shell_variables,
    refuse_undeclared,
    text_or_json,
    variable,
)
from agency_agents.values import as_text, shorten

_INHERITED = (
    "PATH", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR",
    "SYSTEMROOT", "PATHEXT", "TEMP", "TMP", "USERPROFILE", "APPDATA", "LOCALAPPDATA",
)  # fmt: skip
_FLAG = ("-", "/") if sys.platform == "win32" else ("-",)
_SHELL = re.compile(r"(ba|da|z|k|fi|a|t?c)?sh(\.exe)?")
_REPARSES = re.compile(r"(cmd|powershell|pwsh)(\.exe)?|.*\.(bat|cmd)")
"""These read their arguments as code, wherever they stand."""
ERROR_BYTES = 1500


class ProgramOptions(Defined, frozen=True, kw_only=True):
    """How to start a program. An MCP server over stdio is started the same way."""

    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    """More of `command`, as the settings of MCP clients write it."""
    env: str | tuple[str, ...] | dict[str, str | int] = ()
    """`NAME` passes a variable on, as a secret; `NAME=value`, or a mapping, sets one."""
    cwd: str = "."

    @property
    def words(self) -> tuple[str, ...]:
        return (*self.command, *self.args)

    @property
    def _variables(self) -> tuple[str, ...]:
        if isinstance(self.env, dict):
            return tuple(f"{name}={value}" for name, value in self.env.items())
        return (self.env,) if isinstance(self.env, str) else self.env

    def program(self, folder: Path) -> str:
        if not self.command:
            raise UsageError("missing-key", "'command' is missing", "add `command: [program, …]`")
        name = self.command[0]
        path = str(folder / self.cwd / Path(name).expanduser()) if re.search(r"[/\\]", name) else name
        if found := shutil.which(path):
            return found
        if " " in name and not self.words[1:]:
            cause = f"there is no program '{name}', and no shell splits it into words"
            raise UsageError("bad-option", cause, "write a list: [program, argument, …]")
        fix = "install it, or give its path and make it executable"
        raise SetupError("no-program", f"there is no program '{name}'", fix)

    def environment(self) -> dict[str, str]:
        refuse_shell_variables("env", self.env, "pass the variable on by its name: `env: [NAME]`")
        found = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        for name, equals, value in (entry.partition("=") for entry in self._variables):
            found[name] = value if equals else variable(name)
        return found

    def secrets(self) -> list[str]:
        return [os.environ.get(name, "") for name in self._variables if "=" not in name]


class Options(ProgramOptions, frozen=True, kw_only=True):
    stdin: str = ""
    exit_codes: tuple[int, ...] = (0,)
    """Those that mean success."""


class Command(Kind[Options]):
    options_class = Options
    own_templates = ("command", "args", "stdin")

    def _arguments(self) -> list[str]:
        return names_in([*self.options.words, self.options.stdin])

    def secrets(self) -> list[str]:
        return self.options.secrets()

    def check(self) -> None:
        words = self.options.words
        for n, word in enumerate(words):
            if names_in(word) and (fault := _danger(words[:n], word)):
                raise UsageError("bad-option", f"in '{word}', {fault[0]}", fault[1])
        if "{{" not in self.options.cwd:
            self.options.program(self.setting.folder)
        self.options.environment()

    def check_tool(self, tool: Tool) -> None:
        refuse_domains(tool)
        if tool.auth:
            raise UsageError("misplaced-key", "a program takes no `auth`", "write `env: [NAME]`")
        refuse_undeclared(self._arguments(), tool)

    async def describe(self) -> Signature:
        arguments = closed({name: {"type": ["string", "number"]} for name in self._arguments()})
        return Signature(f"Run: {' '.join(self.options.words)}", arguments, TEXT)

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        options, folder = self.options, self.setting.folder
        words = [word for one in options.words[1:] for word in _words(one, arguments)]
        given = render(options.stdin, arguments)
        data = b"" if given is None else as_text(given).encode()
        try:
            transport, child = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Child(caller.tool.max_bytes),
                options.program(folder),
                *words,
                cwd=folder / options.cwd,
                env=options.environment() | {"IDEMPOTENCY_KEY": caller.operation},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise CallError("no-start", f"it could not be started: {error}", unsent=True) from None
        code = await child.finish(transport, data)
        if code not in options.exit_codes:
            said = (child.errors or child.output[-ERROR_BYTES:]).decode(errors="replace").strip()
            how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
            raise CallError("exit-code", f"it {how}: {said}".rstrip(": "), unknown=code < 0)
        return text_or_json(child.output.decode(errors="replace"), caller.tool)


def _danger(before: tuple[str, ...], template: str) -> tuple[str, str] | None:
    """Why no value may be put in this place, and the fix."""
    programs = [PureWindowsPath(word).name.lower() for word in before]
    if not before:
        return "a value would choose the program", "write the program's name"
    if any(map(_REPARSES.fullmatch, programs)):
        return "a Windows shell would read the value as code", "pass it with `stdin`"
    if any(map(_SHELL.fullmatch, programs)) and re.fullmatch(r"-[a-z]*c[a-z]*", before[-1]):
        fix = """pass it after the script: [sh, -c, 'echo "$1"', sh, "{{ text }}"]"""
        return "the shell would read the value as code", fix
    if template.startswith(_FLAG) and "=" not in template.partition("{")[0]:
        return "a value would choose the flag", "write --flag={{ value }}, or two elements"
    return None


def _words(template: str, arguments: dict[str, Any]) -> Iterator[str]:
    """A list gives a word for each element, and null gives none, also after `--flag=`."""
    if not (names := names_in(template)):
        yield as_text(render(template, {}))
        return
    value = render(template, arguments)
    # True and false only choose among the author's own words, as in {{ '-v' if verbose }}.
    authors = all(isinstance(arguments.get(name), bool | None) for name in names)
    for part in value if isinstance(value, list) else [value]:
        if part is None or (authors and re.fullmatch(r"(-[\w-]+=)?", as_text(part))):
            continue
        if (word := as_text(part)).startswith(_FLAG) and not (authors or template[0] in _FLAG):
            cause = f"'{shorten(word, 80)}' would be read as a flag, so it cannot be an argument"
            raise CallError("arguments", cause, unsent=True)
        yield word


class _Child(asyncio.SubprocessProtocol):
    """Keeps a running program's output, up to a limit, and the end of its error output."""

    def __init__(self, limit: int) -> None:
        self.output, self.errors, self._limit = bytearray(), b"", limit
        self._over, self._exited = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors = (self.errors + data)[-ERROR_BYTES:]
        elif not self._over.is_set():
            self.output += data
            if len(self.output) > self._limit:
                self._over.set()

    def process_exited(self) -> None:
        self._exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._over.set()

    async def finish(self, transport: asyncio.SubprocessTransport, data: bytes) -> int:
        """Its exit code. If it is cancelled or says too much, it is killed with its children."""
        stdin: Any = transport.get_pipe_transport(0)
        try:
            stdin.write(data)
            stdin.close()
            await self._over.wait()
            if len(self.output) > self._limit:
                cause = f"it was ended for printing over max_bytes ({self._limit:,})"
                raise CallError("bad-result", cause, unknown=True)
            return transport.get_returncode() or 0
        except BaseException:
            _kill(transport.get_pid())
            await self._exited.wait()
            raise
        finally:
            transport.close()


def _kill(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
