"""Errors, told apart by who must act."""

import difflib
import re
import sys
from collections.abc import Iterable

from msgspec import Struct


class Problem(Struct, frozen=True):
    """One mistake in an agency's files."""

    file: str
    line: int
    code: str
    cause: str
    fix: str
    warning: bool = False
    """Something missing on this machine: `check` passes, and `run` refuses."""
    note: bool = False
    """A warning that does not stop `run` either."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause} [{self.code}]\n  fix: {self.fix}"


class AgencyError(Exception):
    """An expected failure, with a stable code. It prints without a traceback."""

    def __init__(self, code: str, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n  fix: {fix}" if fix else cause)
        self.code, self.cause, self.fix = code, cause, fix


class DefinitionError(AgencyError):
    """The author must edit the agency's files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems), key=lambda p: (p.file, p.line, p.cause))
        super().__init__("definition", "\n".join(map(str, self.problems)))


class UsageError(AgencyError):
    """The caller must change the command, the input or the answer."""


class SetupError(AgencyError):
    """This machine lacks something: an extra, a key, a download."""

    @classmethod
    def missing_extra(cls, extra: str, needed_by: str) -> "SetupError":
        return cls("missing-extra", f"{needed_by} needs the '{extra}' extra", f"run: {_install_command(extra)}")


def _install_command(extra: str) -> str:
    """It names what the extra holds: the wheel or clone may be gone, and our name on PyPI is someone else's."""
    from importlib.metadata import distributions
    from importlib.util import find_spec
    from shutil import which

    listed = (line for ours in distributions(name="agency-agents") for line in ours.requires or ())
    needed = {line.partition(";")[0]: 0 for line in listed if re.search(f"extra == ['\"]{extra}['\"]", line)}
    words = " ".join(f'"{name}"' for name in needed or [f".[{extra}]"])
    python = f'"{sys.executable}"' if re.search(r"[^\w/\\:.-]", sys.executable) else sys.executable
    if find_spec("pip"):
        return f"{python} -m pip install {words}"
    return f"uv pip install --python {python} {words}" if which("uv") else f"pip --python {python} install {words}"


class StoreError(AgencyError):
    """The store cannot be used, or another process has the run."""


class CallError(AgencyError):
    """A model or a tool failed. The gate decides what follows from these facts."""

    def __init__(
        self,
        code: str,
        cause: str,
        *,
        transient: bool = False,
        unknown: bool = False,
        unsent: bool = False,
        retry_after: float = 0,
    ) -> None:
        super().__init__(code, cause)
        self.transient = transient
        """The same call may succeed later."""
        self.unknown = unknown
        """No reply came, so the call may have had its effect and its cost."""
        self.unsent = unsent
        """The call certainly had no effect."""
        self.retry_after = retry_after
        """Seconds that the service asked us to wait."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this could be a slip for."""
    return next(iter(difflib.get_close_matches(name[:100], list(known), 1)), None)


def suggest(name: str, known: Iterable[str], what: str) -> str:
    """A fix for an unknown name: the nearest one, and the valid ones."""
    names = list(known)
    listed = ", ".join(names[:24]) + (", …" if len(names) > 24 else "")
    if near := nearest(name, names) or nearest(name.lower(), names):
        return f"change it to '{near}' ({what}: {listed})"
    return f"use one of the {what}: {listed}" if names else f"remove it; there are no {what}"
