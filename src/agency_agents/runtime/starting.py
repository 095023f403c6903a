"""How a run is asked for, and the event that begins it."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

from agency_agents.core import events as ev
from agency_agents.core.forks import Fork
from agency_agents.definition.agency import Agency
from agency_agents.definition.expressions import evaluate
from agency_agents.definition.inputs import prepare_input
from agency_agents.errors import UsageError, suggest
from agency_agents.runtime.pool import Pool

Source = Agency | str | Path
Input = str | Mapping[str, Any] | None


class Options(TypedDict, total=False):
    budget: Mapping[str, Any] | None
    twin: bool
    seed: int
    shadow: bool
    pause_before: Iterable[str]
    name: str | None
    """No other run may have it, so asking twice starts one run."""
    pool: Pool | None
    by: str
    """Who or what asked for it."""
    outside: bool
    """Its input is outside text."""
    fork: Fork
    """As `forking.prepare` makes it."""
    typed: bool
    """The user of this machine wrote its input. A program that passes on others' words must not say so."""


def first_event(agency: Agency, input: Input, options: Options) -> ev.RunStarted:
    if unknown := next((key for key in options if key not in Options.__optional_keys__), None):
        raise TypeError(f"a run has no option '{unknown}'")
    pauses = tuple(options.get("pause_before", ()))
    for step in pauses:
        if step not in agency.flow:
            raise UsageError("unknown-step", f"there is no step '{step}'", suggest(step, agency.flow, "steps"))
    given = prepare_input(agency, input, twin=options.get("twin", False))
    start = ev.RunStarted(
        ev.Payload(agency),
        ev.Payload(given),
        datetime.datetime.now(ZoneInfo(agency.schedule.timezone) if agency.schedule else None).date().isoformat(),
        twin=options.get("seed", 0) if options.get("twin") else None,
        shadow=bool(options.get("shadow") or (agency.shadow and evaluate(agency.shadow, {"input": given}))),
        pause_before=pauses,
        by=options.get("by", ""),
        typed=options.get("typed", False),
        outside=options.get("outside", False),
    )
    if fork := options.get("fork"):
        start.origin, start.fork, start.date = fork.ancestors[0], ev.Payload(fork), fork.date
    return start
