"""This project's entry in the chain benchmark, with every default on. `chain.py` runs it."""

import asyncio
import json
from pathlib import Path

import work

from agency_agents import Runner


def write_agency(folder):
    (folder / "roles").mkdir(parents=True)
    flow, previous = {}, "input.topic"
    for role, instructions in work.ROLES.items():
        front_matter = "output: {title: string, body: string, tags: [string]}"
        (folder / "roles" / f"{role}.md").write_text(f"---\n{front_matter}\n---\n{instructions}")
        flow[role], previous = {"role": role, "reads": [previous]}, role
    model = {"use": f"openai:{work.MODEL}", "base_url": work.BASE_URL}
    agency = {"input": {"topic": "string"}, "models": {"default": model}, "flow": flow}
    (folder / "agency.yaml").write_text(json.dumps(agency))


async def main():
    write_agency(Path("notes"))
    async with Runner("store") as runner:
        agency = await runner.load("notes")

        async def chain(topic):
            return (await runner.run(agency, topic)).output["title"]

        await work.main(chain)


asyncio.run(main())
