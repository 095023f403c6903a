"""What an agency has spent in a day or a month, over all its runs and processes.

A call's worst case is held under the name of its process before the call is made, and what is
settled is under no name. What a dead process held stays charged, as it does in the journal.
"""

from collections.abc import Callable

import msgspec

from agency_agents.core.usage import NOTHING, Usage
from agency_agents.store import marks
from agency_agents.store.database import Database

_Book = dict[str, Usage]


def account(agency: str, period: str) -> str:
    return f"spent/{period}/{agency}"


def spent(db: Database, account: str) -> Usage:
    return _balance(db, _read(marks.get(db, account)))[0]


def hold(db: Database, account: str, worst: Usage, fits: Callable[[Usage, Usage], bool]) -> bool:
    """`fits` is given what is spent, and what calls in flight may yet spend."""
    return _post(db, account, {db.owner: worst}, lambda book: fits(*_balance(db, book)))


def settle(db: Database, account: str, worst: Usage, used: Usage) -> None:
    _post(db, account, {db.owner: NOTHING - worst, "": used}, lambda book: True)


def _read(stored: str | None) -> _Book:
    return msgspec.json.decode(stored or "{}", type=_Book)


def _balance(db: Database, book: _Book) -> tuple[Usage, Usage]:
    held = sum((usage for owner, usage in book.items() if owner and db.is_alive(owner)), NOTHING)
    return sum(book.values(), NOTHING) - held, held


def _post(db: Database, account: str, changes: _Book, allowed: Callable[[_Book], bool]) -> bool:
    while allowed(book := _read(stored := marks.get(db, account))):
        book |= {owner: book.get(owner, NOTHING) + usage for owner, usage in changes.items()}
        kept = {owner: usage for owner, usage in book.items() if usage.model_calls or usage.tool_calls}
        if marks.swap(db, account, stored, msgspec.json.encode(kept).decode()):
            return True
    return False
