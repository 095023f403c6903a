"""`agency simulate`: load and faults on twins."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from agency_agents.cli import running
from agency_agents.cli.common import json_option, out, out_json, table

if TYPE_CHECKING:
    from agency_agents.runtime.simulation import Report

_BACKOFF_SECONDS = 0.002
"""There is no service to spare, so retries hardly wait."""


@click.command()
@click.argument("agency")
@click.argument("text", required=False)
@running.input_option
@click.option("--runs", default=100, type=click.IntRange(1), show_default=True, help="How many.")
@click.option(
    "--faults", default=0.0, type=click.FloatRange(0, 1), metavar="SHARE",
    help="The share of calls that go wrong, from 0 to 1.",
)  # fmt: skip
@click.option(
    "--fault-kinds", metavar="KINDS",
    help="Only these, with commas between: transient (the next three), timeout, rate-limit, "
    "server-error, broken-json, violation, loop.",
)  # fmt: skip
@click.option("--seed", default=0, help="The first run's seed. The next has one more.")
@click.option("--concurrency", default=1000, type=click.IntRange(1), show_default=True, help="Runs at once.")
@running.budget_option
@click.option("--approve", is_flag=True, help="Say yes wherever a person approves or reviews.")
@click.option("--keep", is_flag=True, help="Keep the runs in the store, for `agency show`.")
@json_option
def simulate(agency: str, runs: int, seed: int, as_json: bool, **given: Any) -> None:
    """Run an agency many times on twins, with faults, and check that its promises hold.

    An input that is not given is invented. It exits with 1 if an invariant is broken.

    \b
      agency simulate content --runs 1000 --faults 0.2
    """
    import tempfile

    from agency_agents.cli.following import looking, using_runner
    from agency_agents.cli.progress import bar
    from agency_agents.runtime import simulation
    from agency_agents.runtime.twins import Faults

    faults = Faults(given["faults"], _kinds(given["fault_kinds"]))
    loaded = looking(lambda runner: runner.load(agency, twin=True))
    input = running.input_of(loaded, given["text"], given["inputs"])
    seeds, budget = range(seed, seed + runs), running.budget_of(given["budgets"])
    with tempfile.TemporaryDirectory() as scratch, bar(runs, "runs") as advance:
        report = using_runner(
            lambda runner: simulation.simulate(
                runner, loaded, seeds, input, given["concurrency"], given["approve"], budget,
                lambda: advance(""),
            ),
            store=None if given["keep"] else scratch,
            faults=faults,
            backoff_seconds=_BACKOFF_SECONDS,
        )  # fmt: skip
    if as_json:
        out_json(report)
    else:
        out(_in_words(report, _again(agency, given)))
    click.get_current_context().exit(int(bool(report.broken)))


def _kinds(written: str | None) -> Any:
    from agency_agents.errors import UsageError, suggest
    from agency_agents.runtime.twins import FAULTS, TRANSIENT

    known = {"all": FAULTS, "transient": TRANSIENT} | {name: (name,) for name in FAULTS}
    names = [name.strip() for name in (written or "all").split(",")]
    for name in set(names) - known.keys():
        raise UsageError("bad-fault", f"there is no fault '{name}'", suggest(name, known, "kinds"))
    return tuple(dict.fromkeys(kind for name in names for kind in known[name]))


def _again(agency: str, given: dict[str, Any]) -> str:
    """The command for one of these runs, bar its seed."""
    words = [agency, *filter(None, [given["text"]])]
    words += [f"--input={pair}" for pair in given["inputs"]]
    words += [f"--budget={pair}" for pair in given["budgets"]]
    words += [f"--{k.replace('_', '-')}={given[k]}" for k in ("faults", "fault_kinds") if given[k]]
    if given["approve"]:
        words.append("--approve")
    return f"agency simulate {shlex.join(words)} --runs 1 --keep --seed"


def _in_words(report: "Report", again: str) -> str:
    from agency_agents.values import shorten

    rows: list[list[Any]] = [["succeeded", report.outcomes["succeeded"], ""]] + [
        [why, one["runs"], f"seed {one['seed']}: {shorten(one['text'] or '', 100)}"]
        for why, one in sorted(report.reasons.items())
    ]
    latency = ", ".join(f"{name} {s:.2f}s" for name, s in report.latency_seconds.items())
    lines = [
        table([why, f"{n:,}", f"{n / report.runs:.1%}", example] for why, n, example in rows),
        f"\n{report.runs:,} runs on twins in {report.seconds:.1f}s ({report.cpu_seconds:.1f}s of "
        f"CPU): {report.runs_per_second:,.1f} a second, with {report.calls:,} calls",
        f"latency: {latency}",
        f"Invariants were broken in {report.broken_runs:,} runs:"
        if report.broken
        else "Every run ended, with no overspend, no invalid hand-over and no repeated effect.",
        *(f"  seed {one['seed']}: {one['invariant']}" for one in report.broken),
    ]
    if example := next(iter((*report.broken, *report.reasons.values())), None):
        lines.append(f"Reproduce one: {again} {example['seed']}")
    return "\n".join(lines)
