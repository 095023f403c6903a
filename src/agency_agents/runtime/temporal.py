"""What Temporal sees: a workflow for each ticket and each tick, and nothing in them but ids and times."""

import os
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfigProfile
from temporalio.exceptions import WorkflowAlreadyStartedError

from agency_agents.errors import SetupError
from agency_agents.store import tickets
from agency_agents.store.database import Database

SILENCE = timedelta(seconds=6)
"""After this long with no heartbeat, a run goes to another worker."""
REPLY = timedelta(seconds=5)
_AGAIN = RetryPolicy(timedelta(seconds=0.2), 1.05, timedelta(seconds=5))
_NO_LIMIT = timedelta(days=3650)
"""A run is limited by its own budget."""


@workflow.defn(name="agency-run", sandboxed=False)
class RunWorkflow:
    """Its steps are replayed from history, so workers of two releases must agree on them."""

    @workflow.run
    async def run(self, run: str, ticket: int) -> None:
        if deadline := await _activity("advance", run, ticket):
            await workflow.sleep(max(deadline - workflow.time(), 0.001))
            await _activity("expire", run)


@workflow.defn(name="agency-tick", sandboxed=False)
class TickWorkflow:
    @workflow.run
    async def run(self, rule: str) -> None:
        await _activity("tick", rule, workflow.time())


async def _activity(name: str, *arguments: str | float) -> float | None:
    result: float | None = await workflow.execute_activity(
        name, args=arguments, start_to_close_timeout=_NO_LIMIT, heartbeat_timeout=SILENCE, retry_policy=_AGAIN
    )
    return result


def queue_of(agency: str) -> str:
    return f"agency-{agency}"


async def connect() -> Client:
    """The SDK reads the namespace, the API key and TLS from its own TEMPORAL_ variables."""
    address = os.environ["AGENCY_TEMPORAL"]
    try:
        settings = ClientConfigProfile.load(disable_file=True).to_client_connect_config()
        settings["target_host"] = address
        return await Client.connect(**settings)
    except (RuntimeError, ValueError, OSError) as error:
        fix = "set AGENCY_TEMPORAL to its HOST:PORT, and check the TEMPORAL_ variables for TLS and the API key"
        raise SetupError("temporal", f"cannot reach Temporal at {address}: {error}", fix) from None


async def wake(client: Client, db: Database, agency: str, run: str, ticket: int) -> None:
    """Safe to repeat."""
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            RunWorkflow.run,
            args=(run, ticket),
            id=f"{run}/{ticket}",
            task_queue=queue_of(agency),
            task_timeout=REPLY,
            rpc_timeout=REPLY,
        )
    tickets.note_announced(db, run, ticket)
