"""Many runs on twins, and then a check of their journals."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from msgspec.structs import replace

from agency_agents.core.events import outcome_of
from agency_agents.core.samples import sample
from agency_agents.definition.agency import Agency
from agency_agents.definition.schemas import inline, properties_of
from agency_agents.errors import AgencyError
from agency_agents.runtime.inventing import words_in
from agency_agents.runtime.program import Program
from agency_agents.runtime.runner import Runner
from agency_agents.services.batch import for_each
from agency_agents.views import invariants
from agency_agents.views.result import Result
from agency_agents.views.scores import percentiles

YES = {"approval": "approve", "grant": "approve", "plan": "approve", "review": "accept"}
"""By kind of question: the choice of a person who agrees."""
_LISTED = 20


@dataclass
class Report:
    runs: int
    outcomes: Counter[str] = field(default_factory=Counter)
    """By status, but a run that reached its end and not its aim is `failed` or `escalated`."""
    reasons: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each way of not succeeding: how many runs, and the lowest seed with its words."""
    broken: list[dict[str, Any]] = field(default_factory=list)
    """The first few broken invariants, each with its seed."""
    broken_runs: int = 0
    calls: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    runs_per_second: float = 0
    latency_seconds: dict[str, float] = field(default_factory=dict)
    latencies: list[float] = field(default_factory=list)
    """Each run's, in seconds."""

    def count(self, seed: int, result: Result) -> None:
        self.outcomes[outcome := outcome_of(result.status, result.reason_code or "")] += 1
        self.calls += result.usage.model_calls + result.usage.tool_calls
        if outcome != "succeeded":
            asked = result.questions[0] if result.questions else None
            code = result.reason_code or (asked and asked.kind)
            why = outcome if code == outcome else f"{outcome}: {code}"
            entry = self.reasons.setdefault(why, {"runs": 0, "seed": seed})
            entry["runs"] += 1
            if seed <= entry["seed"]:
                entry |= {"seed": seed, "text": result.reason or (asked and asked.text)}

    def breaks(self, seed: int, faults: list[str]) -> None:
        self.broken_runs += bool(faults)
        self.broken += [{"seed": seed, "invariant": f} for f in faults][: _LISTED - len(self.broken)]

    def add(self, other: "Report") -> None:
        """Runs that another process made meanwhile."""
        self.outcomes += other.outcomes
        for why, theirs in other.reasons.items():
            ours = self.reasons.get(why, theirs | {"runs": 0})
            self.reasons[why] = min(ours, theirs, key=lambda one: one["seed"]) | {"runs": ours["runs"] + theirs["runs"]}
        self.broken = (self.broken + other.broken)[:_LISTED]
        for name in ("runs", "broken_runs", "calls", "cpu_seconds", "latencies"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.timed(max(self.seconds, other.seconds))

    def timed(self, seconds: float) -> None:
        self.seconds, self.runs_per_second = seconds, self.runs / seconds
        if self.latencies:
            self.latency_seconds = percentiles(self.latencies, p50=0.5, p95=0.95, p99=0.99, max=1)


async def simulate(
    runner: Runner,
    agency: Agency,
    seeds: range,
    given: Mapping[str, Any],
    at_once: int,
    approve: bool = False,
    budget: Mapping[str, Any] | None = None,
    on_run: Callable[[], None] = lambda: None,
) -> Report:
    """One run for each seed. With `approve`, a person's approvals and reviews say yes at once."""
    agency, report = _unthrottled(agency), Report(len(seeds))
    finished: list[tuple[int, str]] = []

    async def one(seed: int) -> None:
        began, input = time.perf_counter(), _invented(agency, given, Random(seed))
        try:
            result = await runner.run(agency, input, twin=True, seed=seed, budget=budget)
            while approve and (asked := [q for q in result.questions if q.kind in YES]):
                result = await runner.answer(asked[0].id, YES[asked[0].kind], by="a twin")
        except AgencyError:
            raise
        except Exception as error:
            report.outcomes["crashed"] += 1
            report.breaks(seed, [f"ended: the runtime raised {error!r}"])
        else:
            finished.append((seed, result.run))
            report.latencies.append(time.perf_counter() - began)
            report.count(seed, result)
        on_run()

    began, cpu = time.perf_counter(), time.process_time()
    await for_each(seeds, min(at_once, len(seeds)), one)
    report.cpu_seconds = time.process_time() - cpu
    report.timed(time.perf_counter() - began)
    outputs = Program(agency).outputs
    for seed, run in sorted(finished):
        report.breaks(seed, invariants.broken(run, runner.store.events(run, defer=True), outputs))
    return report


def _unthrottled(agency: Agency) -> Agency:
    """Rate limits spare outside services, and none is called. A period's budget would make a run depend on others."""
    return replace(
        agency,
        period_budget=None,
        agencies={path: _unthrottled(inner) for path, inner in agency.agencies.items()},
        tools={name: replace(tool, rate_limit=None) for name, tool in agency.tools.items()},
        models={tier: tuple(replace(spec, rate_limit=None) for spec in chain) for tier, chain in agency.models.items()},
    )


def _invented(agency: Agency, given: Mapping[str, Any], random: Random) -> dict[str, Any]:
    fields, words = properties_of(inline(agency.input)), words_in(agency.description)
    return {
        name: agency.folder
        if schema.get("format") == "folder"
        else sample({"enum": schema["examples"]} if schema.get("examples") else schema, random, words)
        for name, schema in fields.items()
        if name in agency.input.get("required", ()) and "default" not in schema
    } | dict(given)
