"""An agency's tools.py: its functions, and the `@tool` mark on those that are tools."""

import hashlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from agency_agents.errors import DefinitionError, Problem

F = TypeVar("F", bound=Callable[..., Any])
FILE = "tools.py"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(**settings: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **settings: Any) -> Any:
    """Mark a function in tools.py as a tool. Settings are a tool's keys, such as `effect`."""

    def mark(marked: Any) -> Any:
        marked.tool_settings = settings
        return marked

    return mark(function) if function else mark


def code_digest(folder: Path) -> str | None:
    path = folder / FILE
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else None


def load_code(folder: Path) -> dict[str, Any]:
    """The public names of tools.py. It runs once for each version of the file."""
    if (version := code_digest(folder)) is None:
        return {}
    path = folder / FILE
    name = "agency_tools_" + hashlib.sha256(f"{path}{version}".encode(errors="replace")).hexdigest()[:12]
    if name not in sys.modules:
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = str(path)
        sys.path.insert(0, str(folder))  # so that it can import the modules beside it
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            cause = f"it failed to load: {type(error).__name__}: {error}"
            problem = Problem(FILE, _line(error, path), "bad-code", cause, "correct the Python")
            raise DefinitionError([problem]) from error
        finally:
            sys.path.remove(str(folder))
    return {key: value for key, value in vars(sys.modules[name]).items() if key[0] != "_"}


def _line(error: BaseException, path: Path) -> int:
    frames = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return (frames[-1] if frames else getattr(error, "lineno", 0)) or 0
