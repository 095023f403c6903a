"""Options that name a time: a date, a date and time, or how long ago."""

import re
import time
from datetime import date, datetime, timedelta
from typing import Any

import click


class Moment(click.ParamType[float]):
    """Unix time. A bare date is its start in this machine's zone, or with `end`, its end."""

    name = "when"

    def __init__(self, end: bool = False) -> None:
        self._end = end

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from agency_agents.definition.notation import duration

        text = str(value).strip()
        if re.fullmatch("0[smhd]?", text):
            return time.time()
        try:
            if "-" not in text and not text[-1:].isdigit():  # a bare 30 would mean seconds, which nobody means
                return max(time.time() - duration(text), 0)
            whole_day = len(text) <= len(str(date.max))
            return (datetime.fromisoformat(text) + timedelta(self._end and whole_day)).timestamp()
        except (ValueError, OverflowError, OSError):
            self.fail(f"{text!r} is not a time; write it like 2026-03-31, 2026-03-31T18:00, 30d or 12h", param, ctx)
