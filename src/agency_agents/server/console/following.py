"""The runs that pages have lately shown. An open page asks again and again, so only new entries are folded."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import StoreError
from agency_agents.store import journals
from agency_agents.store.store import Store
from agency_agents.values import all_text, shorten
from agency_agents.views.conversation import Line, conversation

_KEPT, _SUBJECT = 32, 140


def subject(input: dict[str, Any]) -> str:
    """What a run is about: the start of its first input."""
    return shorten(" ".join(all_text(next(iter(input.values()), ""))[: 4 * _SUBJECT].split()), _SUBJECT)


@dataclass
class Seen:
    """A run as of one commit."""

    state: RunState
    events: list[ev.AnyEvent]
    seq: int
    owned: bool
    _lines: dict[str, list[Line]] = field(default_factory=dict)

    def lines(self, language: str) -> list[Line]:
        if language not in self._lines:
            self._lines[language] = conversation(self.state, self.events, language)
        return self._lines[language]


class Following:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[str, Seen] = {}
        self.subject = lru_cache(maxsize=4096)(self._subject)

    def _subject(self, run: str) -> str:
        with suppress(StoreError):  # a damaged run is listed by its id, and its own page says what is wrong
            if start := journals.start_of(self._store.db, run):
                return subject(start.input.value)
        return ""

    def __call__(self, run: str) -> Seen:
        """Use it before the next `await`: a later call moves its state on."""
        owned, last = self._store.is_owned(run), self._seen.pop(run, None)
        entries = journals.events_after(self._store.db, run, last.seq if last else 0)
        new = [event for _, listed in entries for event in listed]
        if last is None:
            last = Seen(RunState.fold(run, new), new, entries[-1][0], owned)
        elif new:
            for event in new:
                last.state.apply(event)
            last = Seen(last.state, last.events + new, entries[-1][0], owned)
        last.owned, self._seen[run] = owned, last
        if len(self._seen) > _KEPT:
            del self._seen[next(iter(self._seen))]
        return last
