"""An agency's Python: its tools.py or the program that built it, and the `@tool` mark."""

import hashlib
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, update_wrapper
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from msgspec import Struct

from agency_agents.definition.agency import Agency
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import DefinitionError, Problem

F = TypeVar("F", bound=Callable[..., Any])
FILE = "tools.py"
_LOADING = threading.RLock()
IMPORTING: ContextVar[bool] = ContextVar("importing", default=False)
"""Whether this thread is running a tools.py, which keeps any other thread from loading one."""
_BESIDE: dict[str, Path] = {}
"""The folder of each module that a tools.py has imported from beside itself."""


class Code(Struct, frozen=True):
    """The functions and pydantic models that a program hands over in place of a tools.py."""

    names: Mapping[str, Any]
    digest: str | None


class Blueprint(Struct, frozen=True):
    """What a folder would hold, for an agency that is built in Python."""

    folder: Path
    root: Node
    roles: dict[str, Path | tuple[Node, str]]
    """A file, or front matter and instructions."""
    code: Code
    agencies: "dict[str, Blueprint]" = {}


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(**settings: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **settings: Any) -> Any:
    """Mark a function as a tool. Settings are a tool's keys, such as `effect`."""

    def mark(marked: Any) -> Any:
        if not callable(marked):
            raise TypeError(f'`tool` takes a function, or keywords such as effect="read", and not {marked!r}')
        if inspect.ismethod(marked) or inspect.isbuiltin(marked):  # these take no attribute
            marked = update_wrapper(partial(marked), marked)
        marked.tool_settings = settings
        return marked

    return mark(function) if function else mark


def functions_of(agency: Agency, given: Code | None) -> Mapping[str, Any]:
    if agency.script:
        return given.names if given else {}
    try:
        return load_code(Path(agency.folder))
    except DefinitionError:  # a server goes on with the version that it has, while the file is broken
        return load_code(Path(agency.folder), agency.code)


def code_digest(folder: Path) -> str | None:
    path = folder / FILE
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else None


def load_code(folder: Path, loaded: str | None = None) -> dict[str, Any]:
    """The public names of tools.py. It runs once for each version of the file.

    `loaded` is a version to use in its place, if this process has run that one.
    """
    if (version := code_digest(folder)) is None:
        return {}
    path = folder / FILE
    name = _module(path, loaded) if _module(path, loaded) in sys.modules else _module(path, version)
    with _LOADING:
        if name not in sys.modules:
            _execute(name, path)
    return {key: value for key, value in vars(sys.modules[name]).items() if key[0] != "_"}


def _execute(name: str, path: Path) -> None:
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    try:
        with _importing_from(path.parent):
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, KeyboardInterrupt):
            raise
        cause = f"it failed to load: {type(error).__name__}: {error}"
        raise DefinitionError([Problem(FILE, _line(error, path), "bad-code", cause, "correct the Python")]) from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets tools.py import the modules beside it, and not those of the same name beside another agency's."""
    beside = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}
    taken = {name for name in beside if _BESIDE.get(name, folder) != folder}
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in taken]:
        del sys.modules[name]
    new = beside - sys.modules.keys()
    sys.path.insert(0, str(folder))
    before = IMPORTING.set(True)
    try:
        yield
    finally:
        IMPORTING.reset(before)
        _BESIDE.update({name: folder for name in new if _lies_in(folder, sys.modules.get(name))})
        sys.path.remove(str(folder))


def _lies_in(folder: Path, module: ModuleType | None) -> bool:
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return any(Path(place).parent == folder for place in places)


def _module(path: Path, version: str | None) -> str:
    return "agency_tools_" + hashlib.sha256(f"{path}{version}".encode(errors="replace")).hexdigest()[:12]


def _line(error: BaseException, path: Path) -> int:
    frames = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return (frames[-1] if frames else getattr(error, "lineno", 0)) or 0
