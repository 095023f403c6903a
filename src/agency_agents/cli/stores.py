"""The store, for the commands that must not leave a new one behind."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from agency_agents.errors import UsageError
from agency_agents.store.store import Store, located


@contextmanager
def store_if_any() -> Iterator[Store | None]:
    with closing(Store()) if Store.exists() else nullcontext() as store:
        yield store


def require_store(kind: str, id: str) -> None:
    """For a command about a run, a question or an operation."""
    if not Store.exists():
        cause = f"there is no {kind} '{id}', and no store in {located(None)}"
        raise UsageError(f"unknown-{kind}", cause, "go to the folder where the run was started, or set AGENCY_STORE")
