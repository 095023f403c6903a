"""Agno: a Workflow stored in SQLite. Nodes of one rank are a Parallel."""

from contextlib import asynccontextmanager, suppress
from uuid import uuid4

import work
from adapters.typed import model_of, plain
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.run.base import RunStatus
from agno.workflow import Parallel, Step, Workflow

model = OpenAIChat(id=work.MODEL, base_url=work.URL, api_key="unused")


def step(name, node):
    keys = {"instructions": node.instructions, "output_schema": model_of(node), "tools": list(node.tools)}
    return Step(name=name, agent=Agent(name=name, model=model, telemetry=False, **keys))


@asynccontextmanager
async def team(flow):
    rank_of, ranks = {}, {}
    for name, node in flow.items():
        rank_of[name] = max((rank_of[read] + 1 for read in node.reads), default=0)
        ranks.setdefault(rank_of[name], []).append(step(name, node))
    steps = [Parallel(*rank, name=f"rank_{n}") if rank[1:] else rank[0] for n, rank in ranks.items()]
    workflow = Workflow(name="bench", steps=steps, db=SqliteDb(db_file="state.db"), telemetry=False)

    async def run(text, name=None, resume=False):
        ended = None
        if resume:
            with suppress(ValueError):  # it has no record of a run that was killed, so that starts again
                ended = await workflow.acontinue_run(run_id=name, session_id=name)
        ended = ended or await workflow.arun(text, run_id=name, session_id=name or str(uuid4()))
        if ended.status != RunStatus.completed or not ended.step_results[-1].success:
            raise RuntimeError(f"{ended.status}: {ended.content}")
        return plain(ended.content)

    yield run
