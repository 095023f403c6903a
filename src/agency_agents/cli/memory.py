"""`agency memory`: what agencies remember across runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from agency_agents.cli.common import json_option, out, out_json, say, table

if TYPE_CHECKING:
    from agency_agents.services.memories import Memories

twin_option = click.option("--twin", is_flag=True, help="The memory of runs on twins, which is kept apart.")


@contextmanager
def _opened(agency: str | None, twin: bool) -> Iterator["Memories"]:
    from agency_agents.services.memories import Memories
    from agency_agents.store.store import Store

    if not Store.exists():
        yield Memories(None, agency, twin)
        return
    with closing(Store()) as store:
        yield Memories(store.db, agency, twin)


def _agency_and(words: tuple[str, ...], wanted: str) -> tuple[str | None, str]:
    if len(words) not in (1, 2):
        raise click.UsageError(f"give {wanted}, or AGENCY and {wanted}; quote one that has spaces")
    return words[0] if words[1:] else None, words[-1]


def _listed(rows: list[dict[str, Any]], as_json: bool, empty: str) -> None:
    from agency_agents.values import as_text, shorten

    if as_json:
        return out_json(rows)
    if not rows:
        return say(empty)
    lines = (
        [r["agency"], r["kind"], r["id"], r["date"], "outside" * r["outside"], shorten(as_text(r["value"]), 80)]
        for r in rows
    )
    return out(table([["AGENCY", "KIND", "ID", "DATE", "MARK", "VALUE"], *lines]))


@click.group()
def memory() -> None:
    """See and edit what agencies remember: keys of project memory, and long-term entries.

    \b
      agency memory list
      agency memory search desk "refund policy"
      agency memory forget m-3fa81c09d2

    AGENCY is a name or a folder. Left out, it is every agency.
    """


@memory.command("list")
@click.argument("agency", required=False)
@twin_option
@json_option
def list_(agency: str | None, twin: bool, as_json: bool) -> None:
    """List each key, with its newest value, and each entry."""
    with _opened(agency, twin) as memories:
        _listed(memories.rows(), as_json, "Nothing is remembered.")


@memory.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] QUERY")
@click.option("--limit", type=click.IntRange(1), default=10, help="Of each kind, for each agency; 10 by default.")
@twin_option
@json_option
def search(words: tuple[str, ...], limit: int, twin: bool, as_json: bool) -> None:
    """Find entries as memory.search does, and keys by their words."""
    import asyncio

    agency, query = _agency_and(words, "QUERY")
    with _opened(agency, twin) as memories:
        _listed(asyncio.run(memories.search(query, limit)), as_json, "Nothing matches.")


@memory.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] ID")
@twin_option
@json_option
def show(words: tuple[str, ...], twin: bool, as_json: bool) -> None:
    """Show a key with all its versions, or an entry with its sources."""
    from agency_agents.values import pretty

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


@memory.command()
@click.argument("words", nargs=-1, metavar="[AGENCY] ID")
@click.option("--all", "everything", metavar="AGENCY", help="Forget all that this agency remembers.")
@twin_option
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


COMMANDS = (memory,)
