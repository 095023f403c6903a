"""The five-role chain, built in Python with every default on. `cold_start.py` runs it."""

import asyncio

import work

from agency_agents import Agency, Role, Step

flow, previous = {}, "input.topic"
for name, instructions in work.ROLES.items():
    role = Role(name, instructions, output={"title": str, "body": str, "tags": list[str]})
    flow[name], previous = Step(role, reads=[previous]), name
agency = Agency(
    flow, input={"topic": str}, models={"default": {"use": f"openai:{work.MODEL}", "base_url": work.BASE_URL}}
)


async def chain(topic):
    return (await agency.run_async(topic)).output["title"]


async def main():
    async with agency:
        await work.main(chain)


asyncio.run(main())
