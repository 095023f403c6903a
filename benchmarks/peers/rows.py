"""Each row of the table: how it is measured, and its goals. Every figure is better when lower."""

from contextlib import suppress
from statistics import median
from typing import NamedTuple

import work
from harness import OURS, PEERS, Unfinished

SLOW = ("pydantic_dbos", "crewai")
"""They would take minutes over 1,000 chains, and their adapters would run a graph in a line."""


class Goal(NamedTuple):
    work: str
    words: str
    ratio: float | None = None
    """At most this share of the best peer's figure."""
    most: float | None = None
    """Or at most this, whatever the peers do."""


GOALS = {
    "step_cpu": Goal("Five-role chain: CPU ms a step", "a third", ratio=1 / 3),
    "request_bytes": Goal("Five-role chain: request bytes", "within 30%", ratio=1.3),
    "disk": Goal("Five-role chain: bytes on disk", "half", ratio=1 / 2),
    "many_cpu": Goal("1,000 chains at once: CPU s", "a sixth", ratio=1 / 6),
    "many_wall": Goal("1,000 chains at once: wall s", "a fifth", ratio=1 / 5),
    "many_memory": Goal("1,000 chains at once: peak MB", "two thirds", ratio=2 / 3),
    "many_first_memory": Goal("… the first time, with no store and no cache", "two thirds", ratio=2 / 3),
    "many_failures": Goal("1,000 chains at once: failures", "none", most=0),
    "cold": Goal("Cold start to a finished chain: CPU s", "a third", ratio=1 / 3),
    "first": Goal("… the first time, with no store and no cache", "a third", ratio=1 / 3),
    "turns_disk": Goal("40 tool turns: bytes on disk", "half", ratio=1 / 2),
    "turns_growth": Goal("Bytes a turn at 40 turns, over those at 10", "linear: 1.1", most=1.1),
    "revise": Goal("1,500 words, revised twice: output tokens", "half", ratio=1 / 2),
    "research": Goal("Ten long pages: input tokens", "half", ratio=1 / 2),
    "graph": Goal("Uneven graph of 20: time over its critical path", "1.05", most=1.05),
    "repeats": Goal("Killed in a writing tool: repeated effects", "none", most=0),
    "loop": Goal("The same tool call for ever: model calls", "4", most=4),
    "wander": Goal("New tool calls for ever: model calls", "no goal"),
    "invalid": Goal("Invalid JSON for ever: model calls", "2", most=2),
    "false_successes": Goal("False successes in those three", "none", most=0),
    "real": Goal("A small real model: failures", "half", ratio=1 / 2),
    "real_call": Goal("… where a tool fits", "no goal"),
    "real_no_call": Goal("… where no tool fits", "no goal"),
    "real_question": Goal("… on questions", "no goal"),
}


def chain(bench):
    count = bench.scaled(15 if bench.peer in SLOW else 100)
    trials = [bench.trial("note", "chains", count, False) for _ in range(bench.scaled(3))]
    figures = {
        "step_cpu": median(trial["cpu"] for trial in trials) * 1000 / count / len(work.CHAIN),
        "request_bytes": trials[0]["request_bytes"] / (count + 1),
    }
    return figures | ({"disk": trials[0]["disk"]} if PEERS[bench.peer].durable else {})


def many(bench):
    if bench.peer in SLOW:
        return {}
    with bench.folder() as folder:
        first, later = (bench.trial_in(folder, "slow", "chains", bench.scaled(1000), True) for _ in range(2))
    return {
        "many_cpu": later["cpu"],
        "many_wall": later["wall"],
        "many_memory": later["megabytes"],
        "many_first_memory": first["megabytes"],
        "many_failures": first["failures"] + later["failures"],
    }


def cold(bench):
    def two_starts():
        with bench.folder() as folder:
            return [bench.trial_in(folder, "note", "cold")["process_cpu"] for _ in range(2)]

    # Of three, the median leaves out a start that had to compile bytecode.
    first, later = zip(*(two_starts() for _ in range(bench.scaled(3))), strict=True)
    return {"first": median(first), "cold": median(later)}


def turns(bench):
    if not PEERS[bench.peer].durable:
        return {}
    short, long = (bench.trial("consult", "turns", runs, length)["disk"] for runs, length in ((8, 10), (2, 40)))
    return {"turns_disk": long, "turns_growth": (long / 40) / (short / 10)}


def revise(bench):
    # DBOS adds nothing to what Pydantic AI sends, and a process can launch it for only one flow.
    return {} if bench.peer == "pydantic_dbos" else {"revise": bench.trial("revise", "revise")["output_tokens"]}


def research(bench):
    return {"research": bench.trial("research", "research")["input_tokens"]}


def graph(bench):
    return {} if bench.peer in SLOW else {"graph": bench.trial("graph", "graph")["wall"] / work.CRITICAL_SECONDS}


def faults(bench):
    with bench.folder() as folder:
        with suppress(Unfinished):  # the tool kills it
            bench.trial_in(folder, "publish", "fault", "PUBLISH", False)
        if not (folder / work.EFFECTS).exists():
            raise Unfinished("failed: it never called the tool")
        bench.trial_in(folder, "publish", "fault", "PUBLISH", True)
        repeats = len((folder / work.EFFECTS).read_text().splitlines()) - 1
    trials = {policy: bench.trial(policy, "fault", "CONSULT", False) for policy in ("loop", "wander", "invalid")}
    calls = {policy: trial["calls"] for policy, trial in trials.items()}
    return calls | {"repeats": repeats, "false_successes": sum(trial["succeeded"] for trial in trials.values())}


ROWS = {row.__name__: row for row in (chain, many, cold, turns, revise, research, graph, faults)}


def against_the_best(figures):
    """`figures` has each framework's figure for each goal."""
    yield from ("| Work | Goal | Ours | Best peer | Ratio | Met |", "|---|---|--:|--:|--:|---|")
    for name, goal in GOALS.items():
        peers = {peer: own[name] for peer, own in figures.items() if name in own}
        if (ours := peers.pop(OURS, None)) is None:
            continue
        best = min(peers.values(), default=None)
        holders = [PEERS[peer].title for peer in peers if peers[peer] == best]
        theirs = f"{shown(best)} ({holders[0] if len(holders) == 1 else f'{len(holders)} peers'})" if peers else ""
        limit = goal.ratio * best if goal.ratio and peers else goal.most
        met = "" if limit is None else "yes" if ours <= limit else "**no**"
        ratio = f"{ours / best:.2f}" if best else ""
        yield f"| {goal.work} | {goal.words} | {shown(ours)} | {theirs} | {ratio} | {met} |"


def side_by_side(figures):
    yield from (f"| Work | {' | '.join(PEERS[peer].title for peer in figures)} |", "|---|" + "--:|" * len(figures))
    for name, goal in GOALS.items():
        if any(name in own for own in figures.values()):
            yield f"| {goal.work} | {' | '.join(shown(own.get(name)) for own in figures.values())} |"


def shown(figure):
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
