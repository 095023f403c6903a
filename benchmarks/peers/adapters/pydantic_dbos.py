"""Pydantic AI in a DBOS workflow on SQLite. Its nodes run one after another."""

from contextlib import asynccontextmanager, nullcontext

from adapters.pydantic_ai import agent
from adapters.typed import plain, prompt
from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability


@asynccontextmanager
async def team(flow):
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///state.db", "enable_otlp": False})
    stepped = {name: node._replace(tools=[DBOS.step()(tool) for tool in node.tools]) for name, node in flow.items()}
    agents = {name: agent(name, node, capabilities=[DBOSDurability()]) for name, node in stepped.items()}

    @DBOS.workflow()
    async def workflow(text):
        outputs = {}
        for name, node in flow.items():
            outputs[name] = plain((await agents[name].run(prompt(text, map(outputs.get, node.reads)))).output)
        return outputs[name]

    async def run(text, name=None, resume=False):
        if resume:  # launching has recovered it
            return await (await DBOS.retrieve_workflow_async(name)).get_result()
        with SetWorkflowID(name) if name else nullcontext():
            return await workflow(text)

    DBOS.launch()
    yield run
    DBOS.destroy()
