"""The commands for many machines."""

import os

import click

from agency_agents.cli.common import json_option, model_choice, model_option, out, out_json, pairs, say


@click.command()
@click.argument("agencies", metavar="AGENCY...", nargs=-1, required=True)
@click.option(
    "--concurrency", default=100, type=click.IntRange(1), show_default=True, help="Runs at once, for each agency."
)
@click.option(
    "--drain", default=20.0, type=click.FloatRange(0, 86_400), show_default=True, metavar="SECONDS",
    help="On SIGTERM or Ctrl-C: how long calls under way may take.",
)  # fmt: skip
@click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of a scheduled run's input.")
@model_option
@click.option("--twin", is_flag=True, help="Scheduled runs use stand-ins for models and outside tools.")
@click.option("--shadow", is_flag=True, help="Scheduled runs record writes instead of making them.")
@json_option
def worker(
    agencies: tuple[str, ...], concurrency: int, drain: float, inputs: tuple[str, ...], models: tuple[str, ...],
    twin: bool, shadow: bool, as_json: bool,
) -> None:  # fmt: skip
    """Run these agencies' runs and schedules, as one of many machines.

    --input, --model, --twin and --shadow are for the runs that schedules start. Other runs bring their own.

    \b
      export AGENCY_STORE=postgresql://agency@db/agency AGENCY_TEMPORAL=temporal:7233
      agency worker content ./monitor
    """
    import asyncio
    import signal

    from agency_agents.errors import UsageError
    from agency_agents.runtime import workers

    if not workers.are_named():
        fix = "set AGENCY_TEMPORAL to its HOST:PORT, or use `agency serve` on one machine"
        raise UsageError("no-temporal", "a worker gets its runs from Temporal, and none is named", fix)
    workers.need_sdk()
    from agency_agents.services.served import Mode
    from agency_agents.services.worker import Worker

    mode = Mode(twin=twin, shadow=shadow, input=pairs(inputs, "--input"))

    async def work() -> None:
        loop, told_to_end = asyncio.get_running_loop(), asyncio.Event()

        def end(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # a second one does not wait
            loop.call_soon_threadsafe(told_to_end.set)

        def ready() -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, end)
            say(f"Working on {', '.join(one.agencies)}, with the store in {one.store.db.place}")
            if as_json:
                out_json({"agencies": list(one.agencies), "store": one.store.db.place})

        async with Worker(say, mode, model_choice(models)) as one:
            await one.add(agencies)
            await one.work(concurrency, ready, told_to_end, drain)

    asyncio.run(work())


@click.group()
def store() -> None:
    """Look after the store."""


@store.command()
@click.argument("source", default=".agency")
@click.argument("destination", required=False)
@json_option
def copy(source: str, destination: str | None, as_json: bool) -> None:
    """Copy a whole store into an empty one.

    Each is a folder or a PostgreSQL URL. SOURCE is .agency by default, and DESTINATION is AGENCY_STORE.

    \b
      AGENCY_STORE=postgresql://agency@db/agency agency store copy .agency
    """
    from contextlib import closing

    from agency_agents.errors import UsageError
    from agency_agents.store import copying
    from agency_agents.store.store import Store, located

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


COMMANDS = (worker, store)
