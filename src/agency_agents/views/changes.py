"""What a fork changed: which steps it did again, how the output differs, and what each run cost."""

from collections import Counter

from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Task
from agency_agents.values import counted
from agency_agents.views.result import Spend, money, spend
from agency_agents.views.revisions import diff

_DIFF_LINES = 60


class Changes(Struct, frozen=True):
    origin: str
    steps: dict[str, dict[str, int]]
    """For each step, its tasks by what became of them: `reused`, `edited`, `redone`, or their state."""
    diff: list[str] | None
    """From the origin's output to the fork's. None until the fork has one."""
    origin_usage: Spend
    usage: Spend


def changes(fork: RunState) -> Changes | None:
    """None for a run that is no fork."""
    if (origin := fork.fork) is None:
        return None
    edited = {decision.task for decision in fork.decisions.values() if decision.kind == "edited"}

    def fate(task: Task) -> str:
        if task.reused or task.id in edited:
            return "reused" if task.reused else "edited"
        return "redone" if task.state == "done" else task.state

    steps = {
        name: dict(Counter(fate(fork.tasks[id]) for id in fork.steps[name].round.tasks))
        for name in fork.agency.flow
        if name in fork.steps
    }
    lines = diff(origin.output, fork.move.output.value) if fork.move.output else None
    return Changes(fork.start.origin, steps, lines, spend(origin.usage), spend(fork.spent))


def in_words(fork: RunState) -> list[str]:
    if (found := changes(fork)) is None:
        return []
    lines = [f"A fork of {found.origin}:"]
    for step, fates in found.steps.items():
        listed = (fate if sum(fates.values()) == 1 else f"{n} {fate}" for fate, n in fates.items())
        lines.append(f"  {step}: {', '.join(listed) or 'no tasks'}")
    if found.diff is not None:
        lines += ["The output changed:" if found.diff else "The output is the same.", *found.diff[:_DIFF_LINES]]
        lines += [f"  … {len(found.diff) - _DIFF_LINES} more lines, with --json"] * (len(found.diff) > _DIFF_LINES)
    return [*lines, f"It cost {_cost(found.usage)}, against {_cost(found.origin_usage)}."]


def _cost(usage: Spend) -> str:
    amount = "an unknown amount" if usage.cost_usd is None else money(usage.cost_usd)
    return f"{amount} ({counted(usage.model_calls, 'model call')}, {usage.tokens:,} tokens)"
