import asyncio

import click

from agency_agents.cli.options import json_option, model_choice, model_option, pairs
from agency_agents.cli.output import out_json, say
from agency_agents.cli.runners import set_on_signal
from agency_agents.errors import UsageError
from agency_agents.runtime import workers
from agency_agents.services.served import Mode


@click.command("worker")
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
def command(
    agencies: tuple[str, ...], concurrency: int, drain: float, inputs: tuple[str, ...], models: tuple[str, ...],
    twin: bool, shadow: bool, as_json: bool,
) -> None:  # fmt: skip
    """Run these agencies' runs and schedules, as one of many machines.

    --input, --model, --twin and --shadow are for the runs that schedules start. Other runs bring their own.

    \b
      export AGENCY_STORE=postgresql://agency@db/agency AGENCY_TEMPORAL=temporal:7233
      agency worker content ./monitor
    """
    if not workers.are_named():
        fix = "set AGENCY_TEMPORAL to its HOST:PORT, or use `agency serve` on one machine"
        raise UsageError("no-temporal", "a worker gets its runs from Temporal, and none is named", fix)
    workers.need_sdk()
    from agency_agents.services.worker import Worker

    mode = Mode(twin=twin, shadow=shadow, input=pairs(inputs, "--input"))

    async def work() -> None:
        ending = asyncio.Event()

        def ready() -> None:
            set_on_signal(ending)
            say(f"Working on {', '.join(one.agencies)}, with the store in {one.store.db.place}")
            if as_json:
                out_json({"agencies": list(one.agencies), "store": one.store.db.place})

        async with Worker(say, mode, model_choice(models)) as one:
            await one.add(agencies)
            await one.work(concurrency, ready, ending, drain)

    asyncio.run(work())
