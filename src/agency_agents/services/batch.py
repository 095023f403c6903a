"""A batch: one run for each row. A row's run has a name, so a second pass finds it again."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from agency_agents.core.events import ENDED
from agency_agents.core.usage import NO_LIMIT
from agency_agents.definition.agency import Agency
from agency_agents.errors import StoreError, UsageError
from agency_agents.runtime.ledger import changed_budget
from agency_agents.runtime.pool import Pool
from agency_agents.runtime.runner import Runner
from agency_agents.values import digest
from agency_agents.views.result import Result, stored_result

T = TypeVar("T")


async def for_each(items: Iterable[T], at_once: int, work: Callable[[T], Awaitable[None]]) -> None:
    """An error ends all the work."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class Batch:
    """`rows` are inputs by line, and `options` are those of `Runner.run`.

    A row is known by its values, not its line, so the file may be sorted or added to.
    """

    def __init__(
        self,
        runner: Runner,
        agency: Agency,
        rows: Mapping[int, Mapping[str, Any]],
        name: str,
        total: Mapping[str, Any],
        **options: Any,
    ) -> None:
        if "time" in total:
            raise UsageError("bad-budget", "time is limited per run", "use --budget time=…")
        self._runner, self._agency, self.rows, self._options = runner, agency, rows, options
        self.pool = Pool(changed_budget(agency, NO_LIMIT, total))
        self._limited = bool(total)
        self._names: dict[int, str] = {}
        self.results: dict[int, Result] = {}
        """By line, for each row that has been started, now or earlier."""
        seen: Counter[str] = Counter()
        for line, row in rows.items():
            same = digest([name, agency.folder, options.get("twin"), options.get("shadow"), row], 32)
            seen[same] += 1
            self._names[line] = f"row-{same}-{seen[same]}"
            if run := runner.store.run_named(self._names[line]):
                try:
                    state, self.results[line] = stored_result(runner.store, run)
                except UsageError as error:  # going on would write the results file again, without this row's
                    cause = f"line {line} ran earlier, but {error.cause}"
                    fix = "put the rows that have not run in a file of their own; a new --name runs every row again"
                    raise UsageError(error.code, cause, fix) from None
                self.pool.spent += state.spent + state.reserved
        ended = {line for line, r in self.results.items() if r.status in ENDED}
        self.unfinished = [line for line in rows if line not in ended]
        for line in self.unfinished:  # now, and not when half the rows have run
            runner.world.secrets.refuse(rows[line], f"line {line}")

    async def run(self, at_once: int, on_row: Callable[[int, Result], None]) -> None:
        async def one(line: int) -> None:
            if not self.pool.over and (result := await self._row(line)):
                on_row(line, result)

        await for_each(self.unfinished, min(at_once, len(self.unfinished)), one)

    async def _row(self, line: int) -> Result | None:
        runner, name = self._runner, self._names[line]
        options: dict[str, Any] = self._options | {"seed": self._options.get("seed", 0) + line, "name": name}
        pool = self.pool if self._limited else None
        try:
            self.results[line] = await runner.run(self._agency, self.rows[line], pool=pool, **options)
        except (StoreError, asyncio.CancelledError) as error:
            if run := runner.store.run_named(name):
                self.results[line] = runner.result(run)
            if getattr(error, "code", "") not in ("owned", "taken"):  # by a second invocation
                raise
        return self.results.get(line)
