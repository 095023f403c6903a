"""What the store asks of a database. Its SQL is written once, in the part that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any


class Database(ABC):
    folder: Path
    """For this machine's logs and search indexes."""
    place: str
    """Where it is, for messages. It holds no password."""

    @abstractmethod
    def query(self, sql: str, *values: Any) -> list[Any]: ...

    @abstractmethod
    def change(self, sql: str, *values: Any) -> int:
        """The number of rows changed. Call it inside a transaction."""

    @abstractmethod
    def change_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def transaction(self, alone: bool = True) -> AbstractContextManager[None]:
        """No other runs beside it. One that is not `alone` must `lock`, or first update, what it relies on."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Transactions that lock one name take turns from here on."""

    @property
    @abstractmethod
    def owner(self) -> str:
        """This user's name for what it holds."""

    @abstractmethod
    def is_alive(self, owner: str | None) -> bool: ...

    @abstractmethod
    def format(self) -> int:
        """0 while it is empty."""

    @abstractmethod
    def upgrading(self, format: int) -> AbstractContextManager[None]:
        """A transaction that leaves the database in this format."""

    @abstractmethod
    def define(self, statement: str) -> None:
        """Make a table or an index. The types are SQLite's."""

    @abstractmethod
    def close(self) -> None: ...


def make_private(folder: Path) -> None:
    """Prompts and results are nobody else's business."""
    with suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
        (folder / ".gitignore").write_bytes(b"*\n")
