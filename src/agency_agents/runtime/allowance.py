"""Holding an agency's runs to its budget for a day or a month, whichever process has them."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from agency_agents.core import usage
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import Agency
from agency_agents.store import memory, spending
from agency_agents.store.database import Database


class Spent(Exception):
    """The call will not fit in this period."""


class Allowance:
    def __init__(self, db: Database, agency: Agency, twin: bool) -> None:
        assert agency.period_budget
        self._db, self._per, self._scope = db, agency.period_budget.per, memory.scope(agency.name, twin)
        self._zone = ZoneInfo(agency.schedule.timezone if agency.schedule else "UTC")
        self.budget = replace(usage.NO_LIMIT, **agency.period_budget.limits)
        self._last = self._account()

    def _account(self) -> str:
        today = datetime.fromtimestamp(time.time(), self._zone).date().isoformat()
        return spending.account(self._scope, today if self._per == "day" else today[:7])

    @property
    def spent(self) -> Usage:
        return spending.spent(self._db, self._account())

    def take(self, worst: Usage) -> bool:
        """False while calls in flight take up the room. Raises Spent when there will be none."""

        def fits(spent: Usage, held: Usage) -> bool:
            if usage.exceeded(self.budget, spent + worst):
                cause = usage.shortfall(self.budget, spent, worst)[1]
                raise Spent(f"the {self._per}'s {cause}. In the next {self._per}, continue")
            return not usage.exceeded(self.budget, spent + held + worst)

        self._last = self._account()
        return spending.hold(self._db, self._last, worst, fits)

    def receipt(self, worst: Usage) -> Callable[[Usage], None]:
        """Settles what was just taken, in the period that it was taken from."""
        return partial(spending.settle, self._db, self._last, worst)
