from collections.abc import Iterator
from contextlib import closing

import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import local_time, out, out_json
from agency_agents.cli.stores import require_store
from agency_agents.store.store import Store
from agency_agents.values import as_text, shorten
from agency_agents.views.provenance import Node
from agency_agents.views.trace import EARLIER_RUNS, OPERATION, trace

_SHOWN = 300


@click.command("trace")
@click.argument("run")
@click.argument("start", required=False)
@click.option("--value", metavar="TEXT", help="Find where this text or figure first appeared.")
@click.option("--full", is_flag=True, help="Print whole values.")
@click.option(
    "--earlier-runs", default=EARLIER_RUNS, type=click.IntRange(0), show_default=True, metavar="N",
    help="How many runs to go back through memory and forks.",
)  # fmt: skip
@json_option
def command(run: str, start: str | None, value: str | None, full: bool, earlier_runs: int, as_json: bool) -> None:
    """Walk back from a result to the tool results and the input behind it.

    START is a step, a task, a citation's number or address, or an operation id.
    By default it is the run's output. An operation id also does for RUN.

    \b
      agency trace r-5f2c81d09a3e --value 47%
      agency trace r-5f2c81d09a3e draft
      agency trace op-3b1f0c2a9d7e4f68
    """
    require_store("operation" if run.startswith(OPERATION) else "run", run)
    with closing(Store()) as store:
        found = trace(store, run, start, value, earlier_runs)
    if as_json:
        out_json(found)
        return
    lines = [f"Trace in run {found.run}, from the latest back to the earliest"]
    lines += (line for node in found.nodes for line in _lines(node, value, full))
    nodes = {node.id: node for node in found.nodes}
    for n, node in enumerate(nodes[id] for id in found.origins):
        lines.append(f"\nIt {'also' if n else 'first'} appeared in {node.id}: {node.about}")
        lines += [f"  See: agency show {node.run} '{node.task}'"] if node.task else []
    out("\n".join(lines))


def _lines(node: Node, wanted: str | None, full: bool) -> Iterator[str]:
    def shown(value: object) -> str:
        text = " ".join(as_text(value).splitlines())
        skip = 0 if full else max(text.find(wanted or "") - _SHOWN // 2, 0)
        return text if full else "…" * bool(skip) + shorten(text[skip:], _SHOWN)

    when = local_time(node.at, "%Y-%m-%d %H:%M:%S")
    yield f"\n{'*' if node.holds else '-'} {node.id} ({node.kind}, {when}): {shown(node.about)}"
    if node.arguments is not None:
        yield f"    arguments  {shown(node.arguments)}"
    if node.value is not None:
        yield f"    {'result' if node.kind == 'call' else 'value':10} {shown(node.value)}"
    if node.came_from:
        yield f"    came from  {', '.join(node.came_from)}"
