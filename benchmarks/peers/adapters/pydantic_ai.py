"""Pydantic AI: agents joined in code. It keeps nothing."""

from contextlib import asynccontextmanager

import work
from adapters.typed import in_code, model_of
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

model = OpenAIChatModel(work.MODEL, provider=OpenAIProvider(base_url=work.URL, api_key="unused"))


def agent(name, node, **keys):
    output = model_of(node) or str
    if node.output and work.MODEL == "real":  # a small model does better with its decoder bound than with a tool
        output = NativeOutput(output)
    return Agent(model, name=name, instructions=node.instructions, output_type=output, tools=node.tools, **keys)


@asynccontextmanager
async def team(flow):
    agents = {name: agent(name, node) for name, node in flow.items()}

    async def ask(step, prompt):
        return (await agents[step].run(prompt)).output

    yield lambda text, name=None, resume=False: in_code(flow, text, ask)
