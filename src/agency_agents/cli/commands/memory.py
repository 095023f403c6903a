import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out, out_json, out_list, say
from agency_agents.cli.stores import store_if_any
from agency_agents.services.memories import Memories
from agency_agents.values import as_text, pretty, shorten

_twin_option = click.option("--twin", is_flag=True, help="The memory of runs on twins, which is kept apart.")


@contextmanager
def _opened(agency: str | None, twin: bool) -> Iterator[Memories]:
    with store_if_any() as store:
        yield Memories(store.db if store else None, agency, twin)


def _agency_and(words: tuple[str, ...], wanted: str) -> tuple[str | None, str]:
    if len(words) not in (1, 2):
        raise click.UsageError(f"give {wanted}, or AGENCY and {wanted}; quote one that has spaces")
    return words[0] if words[1:] else None, words[-1]


def _listed(rows: list[dict[str, Any]], as_json: bool, empty: str) -> None:
    cells = (
        {key: row[key] for key in ("agency", "kind", "id", "date")}
        | {"mark": "outside" if row["outside"] else "", "value": shorten(as_text(row["value"]), 80)}
        for row in rows
    )
    out_list(rows, as_json, cells, empty)


@click.group("memory")
def command() -> None:
    """See and edit what agencies remember: keys of project memory, and long-term entries.

    \b
      agency memory list
      agency memory search desk "refund policy"
      agency memory forget m-3fa81c09d2

    AGENCY is a name or a folder. Left out, it is every agency.
    """


@command.command("list")
@click.argument("agency", required=False)
@_twin_option
@json_option
def list_(agency: str | None, twin: bool, as_json: bool) -> None:
    """List each key, with its newest value, and each entry."""
    with _opened(agency, twin) as memories:
        _listed(memories.rows(), as_json, "Nothing is remembered.")


@command.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] QUERY")
@click.option("--limit", type=click.IntRange(1), default=10, help="Of each kind, for each agency; 10 by default.")
@_twin_option
@json_option
def search(words: tuple[str, ...], limit: int, twin: bool, as_json: bool) -> None:
    """Find entries as memory.search does, and keys by their words."""
    agency, query = _agency_and(words, "QUERY")
    with _opened(agency, twin) as memories:
        _listed(asyncio.run(memories.search(query, limit)), as_json, "Nothing matches.")


@command.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] ID")
@_twin_option
@json_option
def show(words: tuple[str, ...], twin: bool, as_json: bool) -> None:
    """Show a key with all its versions, or an entry with its sources."""
    agency, id = _agency_and(words, "ID")
    with _opened(agency, twin) as memories:
        row = memories.whole(id)
    if as_json:
        return out_json(row)
    out(f"{row['id']}: {row['kind']} memory of {row['agency']}" + ", from outside text" * row["outside"])
    for one in row.get("versions", ()):
        out(f"\nversion {one['version']}, {one['date']}, run {one['run']}\n{pretty(one['value'])}")
    if "sources" in row:
        out(f"\n{row['value']}\n")
    for one in row.get("sources", ()):
        about = ", ".join(filter(None, (f"run {one['run']}", one["source"], one["title"], one["date"])))
        out(f"- {about}" + (f": “{one['quote']}”" if one["quote"] else ""))
    return None


@command.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] ID")
@click.option("--all", "everything", metavar="AGENCY", help="Forget all that this agency remembers.")
@_twin_option
@json_option
def forget(words: tuple[str, ...], everything: str | None, twin: bool, as_json: bool) -> None:
    """Delete an entry, or a key with all its versions. The journals of past runs keep their copies."""
    if everything is not None and (words or not everything):
        raise click.UsageError("give either ID or --all AGENCY")
    agency, id = (everything, None) if everything else _agency_and(words, "ID")
    with _opened(agency, twin) as memories:
        rows = memories.rows() if id is None else [memories.whole(id)]
        memories.forget(rows)
    say(f"Forgot {', '.join(row['id'] for row in rows) or 'nothing'}.")
    if as_json:
        out_json({"forgotten": [{key: row[key] for key in ("agency", "kind", "id")} for row in rows]})
