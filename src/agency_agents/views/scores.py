"""An evaluation's results, summed up."""

from collections import Counter
from collections.abc import Iterable
from math import ceil, sqrt

from msgspec import Struct

from agency_agents.views.result import total_cost

_Z = 1.959964


class Trial(Struct, frozen=True):
    """One run of one case."""

    case: str
    run: str
    status: str
    faults: list[str]
    """With none, it passed."""
    blamed: list[str]
    """The roles or tools at which it stopped, or that made what failed a check."""
    seconds: float
    cost_usd: float | None
    tokens: int
    judge_cost_usd: float | None = 0


class Score(Struct, frozen=True):
    agency: str
    models: list[str]
    cases: int
    runs: int
    passed: int
    pass_rate: float
    interval: tuple[float, float]
    cost_usd: float | None
    judge_cost_usd: float | None
    tokens: int
    latency_seconds: dict[str, float]
    failed_by_role: dict[str, int]
    """The most first."""
    trials: list[Trial]


def score(agency: str, models: list[str], trials: list[Trial]) -> Score:
    cases, passed = len({trial.case for trial in trials}), sum(not trial.faults for trial in trials)
    return Score(
        agency=agency,
        models=models,
        cases=cases,
        runs=len(trials),
        passed=passed,
        pass_rate=passed / len(trials),
        interval=wilson(passed / len(trials), cases),  # repeats of a case are not independent, so they do not narrow it
        cost_usd=total_cost(trial.cost_usd for trial in trials),
        judge_cost_usd=total_cost(trial.judge_cost_usd for trial in trials),
        tokens=sum(trial.tokens for trial in trials),
        latency_seconds=percentiles([trial.seconds for trial in trials], p50=0.5, p95=0.95),
        failed_by_role=dict(Counter(role for trial in trials for role in trial.blamed).most_common()),
        trials=trials,
    )


def percentiles(seconds: Iterable[float], **shares: float) -> dict[str, float]:
    """By nearest rank, so each is a time that something really took."""
    ranked = sorted(seconds)
    return {name: round(ranked[ceil(share * len(ranked)) - 1], 3) for name, share in shares.items()}


def wilson(rate: float, n: int) -> tuple[float, float]:
    """The 95% score interval."""
    centre, half = rate + _Z**2 / (2 * n), _Z * sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    return abs(round((centre - half) / scale, 4)), round((centre + half) / scale, 4)
