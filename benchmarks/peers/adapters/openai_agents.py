"""OpenAI Agents: agents joined in code. It cannot resume a run; an agent with tools keeps its turns in a session."""

from contextlib import asynccontextmanager
from uuid import uuid4

import work
from adapters.typed import in_code, model_of
from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel(work.MODEL, AsyncOpenAI(base_url=work.URL, api_key="unused"))


def agent(name, node):
    tools = [function_tool(function, strict_mode=work.MODEL != "real") for function in node.tools]
    return Agent(name, instructions=node.instructions, model=model, output_type=model_of(node), tools=tools)


@asynccontextmanager
async def team(flow):
    agents = {name: agent(name, node) for name, node in flow.items()}

    async def run(text, name=None, resume=False):
        async def ask(step, prompt):
            session = SQLiteSession(name or str(uuid4()), "state.db") if flow[step].tools else None
            return (await Runner.run(agents[step], prompt, session=session)).final_output

        return await in_code(flow, text, ask)

    yield run
