"""How each role, model and tool has fared, period by period. It reads events, and no large payload but questions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.usage import NOTHING, Usage
from agency_agents.store import journals, listing
from agency_agents.store.store import Store
from agency_agents.views.decisions import first_try
from agency_agents.views.result import Spend, labelled, spend
from agency_agents.views.scores import percentiles

Period = Literal["day", "week", "month", "all"]
KINDS = ("role", "model", "tool")
_SENT_BACK = ("repair", "check", "failure")
_TROUBLE = ("failure", "question", "thrash", "depth", "outcome")
"""The kinds of question that mean that the work could not go on by itself."""


class Stat(Struct, frozen=True):
    period: str
    """Its first day."""
    agency: str
    kind: str
    name: str
    count: int
    """Finished tasks, or for a tool its calls."""
    first_pass_rate: float
    revisions: int
    retries: int
    escalations: int
    median_seconds: float
    p95_seconds: float
    usage: Spend


@dataclass(slots=True)
class _Work:
    """One task, one model's share of a task, or one tool call with all its tries."""

    revisions: int = 0
    retries: int = 0
    escalations: int = 0
    failed: bool = False
    seconds: float = 0
    usage: Usage = NOTHING


@dataclass(slots=True)
class _Tally:
    passed: int = 0
    total: _Work = field(default_factory=_Work)
    seconds: list[float] = field(default_factory=list)

    def add(self, work: _Work) -> None:
        self.passed += not (work.failed or work.revisions or work.retries or work.escalations)
        self.total.revisions += work.revisions
        self.total.retries += work.retries
        self.total.escalations += work.escalations
        self.total.usage += work.usage
        self.seconds.append(work.seconds)

    def stat(self, period: str, agency: str, kind: str, name: str) -> Stat:
        total, count = self.total, len(self.seconds)
        median, p95 = percentiles(self.seconds, p50=0.5, p95=0.95).values()
        counts = (count, round(self.passed / count, 4), total.revisions, total.retries, total.escalations)
        return Stat(period, agency, kind, name, *counts, median, p95, spend(total.usage))


def stats(store: Store, runs: Iterable[listing.Row], per: Period = "week") -> list[Stat]:
    """Runs on twins or in shadow get rows of their own."""
    tallies: defaultdict[tuple[str, str, str, str], _Tally] = defaultdict(_Tally)
    for row in runs:
        agency = labelled(row.agency, row.twin, row.shadow)
        period = _first_day(date.fromtimestamp(row.started), per)
        for kind, name, work in _Reader(journals.events(store.db, row.run, defer=True)).finished():
            tallies[period, agency, kind, name].add(work)
    order = sorted(tallies, key=lambda key: (key[1], KINDS.index(key[2]), key[3], key[0]))
    return [tallies[key].stat(*key) for key in order]


def _first_day(day: date, per: Period) -> str:
    firsts = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
    return str(firsts.get(per, "all"))


class _Reader:
    """One journal's units of work."""

    def __init__(self, events: Iterable[ev.AnyEvent]) -> None:
        self._cards: dict[str, ev.TaskCreated] = {}
        self._calls: dict[str, ev.CallStarted] = {}
        self._ended: set[str] = set()
        self._roles: defaultdict[str, _Work] = defaultdict(_Work)
        self._models: defaultdict[tuple[str, str], _Work] = defaultdict(_Work)
        self._tools: defaultdict[tuple[str, str], _Work] = defaultdict(_Work)
        self._model_of: dict[str, str] = {}
        """By task: the model that it called last."""
        for event in events:
            self._take(event)

    def finished(self) -> Iterator[tuple[str, str, _Work]]:
        yield from (("role", self._cards[id].to, work) for id, work in self._roles.items() if id in self._ended)
        yield from (("model", model, work) for (id, model), work in self._models.items() if id in self._ended)
        yield from (("tool", tool, work) for (_, tool), work in self._tools.items())

    def _of(self, task: str) -> list[_Work]:
        """A task that has called no model is not a role's."""
        model = self._model_of.get(task)
        return [self._roles[task], self._models[task, model]] if model else []

    def _take(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.TaskCreated):
            self._cards[event.task] = event
        elif isinstance(event, ev.CallStarted):
            self._calls[event.key] = event
        elif isinstance(event, ev.CallEnded):
            self._called(self._calls[event.key], event)
        elif isinstance(event, ev.TaskMoved):
            self._moved(event)
        elif isinstance(event, ev.Decided):
            self._decided(event)
        elif isinstance(event, ev.Asked) and (kind := event.key.rpartition("/")[2].partition("-")[0]) in _TROUBLE:
            self._escalated(event.question.value.get("task", ""), event.key, by_tool=kind == "outcome")

    def _called(self, started: ev.CallStarted, ended: ev.CallEnded) -> None:
        if started.instead:
            return
        if started.kind == "model":
            self._model_of[started.task] = started.target
            own = self._models[started.task, started.target]
        else:
            own = self._tools[first_try(started.key), started.target]
            own.failed = ended.fault is not None
        own.retries += started.key.rpartition("/")[2].startswith("try-")
        for work in (own, *self._of(started.task)[:1]):
            work.seconds += ended.at - started.at
            work.usage += ended.usage

    def _moved(self, move: ev.TaskMoved) -> None:
        if move.state in ("done", "skipped", "failed"):
            self._ended.add(move.task)
        for work in self._of(move.task):
            work.revisions += move.state == "revising"
            work.failed |= move.state in ("skipped", "failed")

    def _decided(self, decision: ev.Decided) -> None:
        if decision.kind in ("fallback", "escalation"):
            call = self._calls.get(decision.key.removesuffix("/fallback"))
            self._escalated(decision.task, decision.key, by_tool=call is not None)
        for work in self._of(decision.task) if decision.kind in _SENT_BACK else ():
            work.retries += decision.kind != "failure"
            work.failed |= decision.kind == "failure"

    def _escalated(self, task: str, key: str, by_tool: bool) -> None:
        call = self._calls.get(key.rpartition("/")[0])
        tool = self._tools.get((first_try(call.key), call.target)) if call else None
        for work in filter(None, [tool]) if by_tool else self._of(task):
            work.escalations += 1
