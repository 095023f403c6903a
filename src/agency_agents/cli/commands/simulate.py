import gc
import multiprocessing
import os
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from msgspec import to_builtins

from agency_agents.cli.options import budget_of, budget_option, input_of, input_option, json_option
from agency_agents.cli.output import out, out_json, table
from agency_agents.cli.progress import bar
from agency_agents.cli.runners import looking, using_runner
from agency_agents.errors import AgencyError, UsageError, suggest
from agency_agents.runtime.twins import FAULTS, TRANSIENT, Faults
from agency_agents.services import simulation
from agency_agents.services.simulation import Report
from agency_agents.values import shorten

_BACKOFF_SECONDS = 0.002
"""There is no service to spare, so retries hardly wait."""
_RUNS_WORTH_A_PROCESS = 250


@click.command("simulate")
@click.argument("agency")
@click.argument("text", required=False)
@input_option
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
@click.option("--processes", type=click.IntRange(1), help="How many share the runs.  [default: one for each core]")
@budget_option
@click.option("--approve", is_flag=True, help="Say yes wherever a person approves or reviews.")
@click.option("--keep", is_flag=True, help="Keep the runs in the store, for `agency show`.")
@json_option
def command(agency: str, runs: int, seed: int, as_json: bool, **given: Any) -> None:
    """Run an agency many times on twins, with faults, and check that its promises hold.

    An input that is not given is invented. It exits with 1 if an invariant is broken.

    \b
      agency simulate content --runs 1000 --faults 0.2
    """
    faults = Faults(given["faults"], _kinds(given["fault_kinds"]))
    loaded = looking(lambda runner: runner.load(agency, twin=True))
    input = input_of(loaded, given["text"], given["inputs"])
    processes = given["processes"] or min(os.cpu_count() or 1, runs // _RUNS_WORTH_A_PROCESS) or 1
    processes = min(processes, runs, given["concurrency"])
    terms = (input, given["concurrency"] // processes, given["approve"], budget_of(given["budgets"]))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, bar(runs, "runs") as advance:
        stores = [None if given["keep"] else f"{scratch}/{n}" for n in range(processes)]
        seeds = range(seed, seed + runs)
        shares = [(store, faults, loaded, seeds[n::processes], *terms) for n, store in enumerate(stores)]
        report = _side_by_side(shares, advance)
    if as_json:
        out_json({key: value for key, value in to_builtins(report).items() if key != "latencies"})
    else:
        out(_in_words(report, _again(agency, given)))
    click.get_current_context().exit(int(bool(report.broken)))


def _side_by_side(shares: list[tuple[Any, ...]], advance: Callable[[str], None]) -> Report:
    """This process takes the first share, and its progress stands for that of all."""

    def on_run() -> None:
        for _ in zip(shares, uncounted, strict=False):
            advance("")

    uncounted, pipes = (seed for share in shares for seed in share[3]), []
    for share in shares[1:]:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        multiprocessing.get_context("spawn").Process(target=_send, args=(theirs, share), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    report = _simulated(*shares[0], on_run)
    for pipe in pipes:
        try:
            report.add(pipe.recv())
        except EOFError:
            raise AgencyError("lost-process", "a process ended before its runs did", "try --processes 1") from None
    return report


def _send(pipe: Any, share: tuple[Any, ...]) -> None:
    gc.set_threshold(100_000)  # as in every command
    with suppress(KeyboardInterrupt, BrokenPipeError):
        pipe.send(_simulated(*share))


def _simulated(store: str | None, faults: Faults, *terms: Any) -> Report:
    options = {"store": store, "faults": faults, "backoff_seconds": _BACKOFF_SECONDS}
    return using_runner(lambda runner: simulation.simulate(runner, *terms), **options)


def _kinds(written: str | None) -> Any:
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


def _in_words(report: Report, again: str) -> str:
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
