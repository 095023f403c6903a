"""What the peers' adapters share: outputs as pydantic models, and a graph in plain asyncio."""

import asyncio
import json

from pydantic import BaseModel, create_model


class Change(BaseModel):
    where: str
    fix: str


def model_of(node):
    return node.output and create_model("Reply", **node.output)


def plain(output):
    return output.model_dump() if isinstance(output, BaseModel) else output


def prompt(text, reads):
    return "\n".join(json.dumps(read, separators=(",", ":")) for read in reads) or text


async def in_code(flow, text, ask):
    """For a framework that leaves the flow to Python: each node starts when what it reads is there."""
    tasks = {}

    async def work_on(name):
        return plain(await ask(name, prompt(text, [await tasks[read] for read in flow[name].reads])))

    for name in flow:
        tasks[name] = asyncio.create_task(work_on(name))
    return (await asyncio.gather(*tasks.values()))[-1]
