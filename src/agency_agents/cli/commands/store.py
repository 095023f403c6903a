import os
from contextlib import closing

import click

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out, out_json, say
from agency_agents.errors import UsageError
from agency_agents.store import copying
from agency_agents.store.store import Store, located


@click.group("store")
def command() -> None:
    """Look after the store."""


@command.command()
@click.argument("source", default=".agency")
@click.argument("destination", required=False)
@json_option
def copy(source: str, destination: str | None, as_json: bool) -> None:
    """Copy a whole store into an empty one.

    Each is a folder or a PostgreSQL URL. SOURCE is .agency by default, and DESTINATION is AGENCY_STORE.

    \b
      AGENCY_STORE=postgresql://agency@db/agency agency store copy .agency
    """
    origin = located(source)
    if not isinstance(origin, str) and not (origin / "agency.db").is_file():
        raise UsageError("bad-store", f"there is no store in {origin}", "name the folder that holds agency.db")
    if destination is None and not os.environ.get("AGENCY_STORE"):
        raise UsageError("bad-store", "no destination is named", "give it after the source, or set AGENCY_STORE")
    with closing(Store(source)) as old, closing(Store(destination)) as new:
        rows = copying.copy(old.db, new.db)
    if as_json:
        out_json({"source": old.db.place, "destination": new.db.place, "rows": rows})
    else:
        out(f"Copied {rows['runs']:,} runs and {rows['questions']:,} open questions to {new.db.place}")
    say("Use only the new store from now on: a run that is continued in both would make its writes twice.")
