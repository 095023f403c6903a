"""One budget over many runs, on top of each run's own."""

import asyncio

from agency_agents.core.state import RunState
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.definition.agency import Budget


class Pool:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.spent = NOTHING
        """By the runs that are not under way."""
        self.over: str | None = None
        """The limit that has stopped a run."""
        self.settled = asyncio.Event()
        """Its runs share this, so that one's settled call wakes another that waits for room."""
        self._states: list[RunState] = []

    def join(self, state: RunState) -> None:
        """What the run has spent before must already be in `spent`."""
        self.spent -= state.spent
        self._states.append(state)

    def leave(self, state: RunState) -> None:
        self._states.remove(state)
        self.spent += state.spent + state.reserved
        self.settled.set()

    @property
    def used(self) -> Usage:
        return sum((state.spent for state in self._states), self.spent)

    @property
    def reserved(self) -> Usage:
        return sum((state.reserved for state in self._states), NOTHING)
