"""`files.read` and `files.write`: text files inside one folder."""

import secrets
import shutil
import threading
from os import fsync
from pathlib import Path
from typing import Any

from agency_agents.definition.agency import Defined
from agency_agents.definition.load import MAIN
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.base import TEXT, Caller, Kind, Signature
from agency_agents.values import shorten

_PATH = TEXT | {"description": "relative to the folder"}


class Options(Defined, frozen=True, kw_only=True):
    folder: str


class WriteOptions(Options, frozen=True, kw_only=True):
    overwrite: bool = False


def _refusal(name: str, why: str) -> CallError:
    return CallError("bad-path", f"'{shorten(name)}' {why}", unsent=True)


def _inside(root: Path, name: str) -> Path:
    """Where a name leads once links are followed, if a tool may go there."""
    try:
        path = (root / name).resolve()
        # At a loop of links `resolve` gives up, and leaves the links after it unfollowed.
        settled = path == path.resolve()
    except (OSError, ValueError, RuntimeError):
        raise _refusal(name, "is not a usable path") from None
    if not (settled and path.is_relative_to(root)):
        raise _refusal(name, "is outside the folder")
    if any(part.startswith(".") for part in path.relative_to(root).parts):
        raise _refusal(name, "is hidden")  # .env, .git and the store
    return path


class FilesRead(Kind[Options]):
    options_class = Options

    async def describe(self) -> Signature:
        about = "Read a text file. For a folder, such as '.', list what is in it."
        result = closed({"source": TEXT, "text": TEXT})
        return Signature(about, closed({"path": _PATH}), result, "read")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        return await in_thread(lambda: self._read(arguments["path"], caller.tool.max_bytes))

    def _read(self, name: str, limit: int) -> dict[str, str]:
        root = self.setting.path(self.options.folder)
        path = _inside(root, name)
        try:
            if path.is_dir():
                shown = (p for p in sorted(path.iterdir()) if not p.name.startswith("."))
                text = "\n".join(f"{p.name}/" if p.is_dir() else p.name for p in shown)
            elif not path.is_file():  # a pipe would never end
                raise _refusal(name, "is not a file" if root.is_dir() else f"needs {root} to exist")
            elif path.stat().st_size > limit:
                raise _refusal(name, f"is over max_bytes ({limit:,})")
            else:
                text = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise _refusal(name, "is not text in UTF-8") from None
        except OSError as error:
            raise _refusal(name, f"cannot be read: {error.strerror}") from None
        return {"source": path.relative_to(root).as_posix(), "text": text}


class FilesWrite(Kind[WriteOptions]):
    options_class = WriteOptions
    _placing = threading.Lock()

    def check(self) -> None:
        agency, root = self.setting.folder, self.setting.path(self.options.folder)
        if (agency / MAIN).exists() and (agency.is_relative_to(root) or root == agency / "roles"):
            cause = f"the folder '{self.options.folder}' holds the agency's own files"
            raise UsageError("bad-option", cause, "write to another, such as `folder: out`")

    async def describe(self) -> Signature:
        result = closed({"path": TEXT, "bytes": {"type": "integer"}})
        arguments = closed({"path": _PATH, "text": TEXT})
        return Signature("Write a text file.", arguments, result, "idempotent")

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        self.check()  # the folder may come from the input
        name, data, limit = arguments["path"], arguments["text"].encode(), caller.tool.max_bytes
        if len(data) > limit:
            raise _refusal(name, f"would be over max_bytes ({limit:,})")
        root = self.setting.path(self.options.folder)
        if (path := _inside(root, name)) == root:
            raise _refusal(name, "is the folder itself")
        try:
            await in_thread(lambda: self._write(name, path, data))
        except OSError as error:
            raise _refusal(name, f"cannot be written: {error.strerror}") from None
        return {"path": path.relative_to(root).as_posix(), "bytes": len(data)}

    def _write(self, name: str, path: Path, data: bytes) -> None:
        """A reader, or a crash, finds the old file or the new one, and never a part."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with draft.open("xb") as file:
                if path.is_file():
                    shutil.copymode(path, draft)
                file.write(data)
                file.flush()
                fsync(file.fileno())
            with self._placing:
                if path.exists() and not (self.options.overwrite or _holds(path, data)):
                    raise _refusal(name, "exists, and the tool does not have `overwrite: true`")
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
