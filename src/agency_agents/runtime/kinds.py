"""The kinds of tool that a process has open. Runs that give a tool the same options share one."""

import asyncio
from collections.abc import Callable
from typing import Any

from agency_agents.tools.base import Kind

_IDLE_KEPT = 32
"""Options that hold a run's input make a kind for each value, and each may keep a connection or a process."""


class OpenKinds:
    def __init__(self) -> None:
        self._kinds: dict[str, Kind[Any]] = {}
        """The one that was last used comes last."""
        self._held: dict[str, set[str]] = {}
        """By run: the keys of those that it has used."""
        self._closing: set[asyncio.Task[None]] = set()

    def get(self, key: str, run: str, make: Callable[[], Kind[Any]]) -> Kind[Any]:
        """It stays open until the run is released, since a server may keep state between calls."""
        kind = self._kinds[key] = self._kinds.pop(key) if key in self._kinds else make()
        self._held.setdefault(run, set()).add(key)
        return kind

    def release(self, run: str) -> None:
        if self._held.pop(run, None) and len(self._kinds) > _IDLE_KEPT:
            held = set[str]().union(*self._held.values())
            for key in [key for key in self._kinds if key not in held][:-_IDLE_KEPT]:
                self._closing.add(task := asyncio.create_task(self._kinds.pop(key).close()))
                task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, return_exceptions=True)
        for kind in self._kinds.values():
            await kind.close()
