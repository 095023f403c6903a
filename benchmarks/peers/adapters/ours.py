"""agency-agents through its Python API, with every default on."""

from contextlib import asynccontextmanager

import work

from agency_agents import Agency, Role, Step, tool


def step(name, node, **keys):
    tools = [function if function is work.record else tool(effect="read")(function) for function in node.tools]
    more = ({"output": node.output} if node.output else {}) | ({"limits": {"turns": node.turns}} if node.turns else {})
    return Step(Role(name, node.instructions, tools=tools, **more), reads=node.reads or ["input.text"], **keys)


def agency_of(steps):
    model = {"use": f"{'llamacpp' if work.MODEL == 'real' else 'openai'}:{work.MODEL}", "base_url": work.URL}
    return Agency(steps, name="bench", input={"text": str}, models={"default": model})


def output_of(result):
    if result.status != "succeeded":
        raise RuntimeError(f"{result.status}: {result.reason or result.questions[0].text}")
    return result.output


@asynccontextmanager
async def team(flow):
    async def run(text, name=None, resume=False):
        result = await agency.run_async(text, name=name)
        if result.questions and result.questions[0].kind == "approval":  # a person would approve the write
            result = await agency.answer_async(result.questions[0], "approve")
        return output_of(result)

    async with agency_of({name: step(name, node) for name, node in flow.items()}) as agency:
        yield run


async def reviewed(topic):
    steps = {"article": step("writer", work.WRITER, review=Role("reviewer", work.REVIEWER))}
    return output_of(await agency_of(steps).run_async(topic))
