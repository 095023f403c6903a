"""What the store asks of a database. Its SQL is written once, in the part that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from agency_agents.errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")
RUN_TABLES = ("entries", "questions", "signals", "operations")
"""Their rows belong to the run that their `run` column names."""
_TRIES = 5


class Undone(StoreError):
    """A transaction was cut off, and certainly changed nothing."""

    def __init__(self, place: str) -> None:
        super().__init__("store", f"the connection to {place} was lost, and nothing was changed", "try again")


def retried(transact: Callable[P, T]) -> Callable[P, T]:
    """For a function that is one transaction."""

    @wraps(transact)
    def again(*arguments: P.args, **options: P.kwargs) -> T:
        for _ in range(_TRIES - 1):
            try:
                return transact(*arguments, **options)
            except Undone:
                continue
        return transact(*arguments, **options)

    return again


class Database(ABC):
    folder: Path
    """For this machine's logs and search indexes."""
    place: str
    """Where it is, for messages. It holds no password."""
    shared = False
    """Other machines may be using it."""
    absence_seconds: float = 0
    """How long a live owner may seem dead."""

    @abstractmethod
    def query(self, sql: str, *values: Any) -> list[Any]: ...

    @abstractmethod
    def stream(self, sql: str) -> Iterator[Any]:
        """For more rows than fit in memory. Call it inside a transaction."""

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
    def size(self) -> int:
        """In bytes."""

    @abstractmethod
    def reclaim(self) -> bool:
        """Give back the space of deleted rows. False if another process is in the way."""

    @abstractmethod
    def close(self) -> None: ...


def make_private(folder: Path) -> None:
    """Prompts and results are nobody else's business."""
    with suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
        (folder / ".gitignore").write_bytes(b"*\n")
