"""CrewAI: a sequential Crew with its checkpoints on. A crew holds a run's state, so each run has its own."""

from contextlib import asynccontextmanager
from pathlib import Path

import work
from adapters.typed import model_of, plain
from crewai import LLM, Agent, CheckpointConfig, Crew, Task
from crewai.tools import BaseTool

llm = LLM(model=f"openai/{work.MODEL}", base_url=work.URL, api_key="unused")


# Classes, because a checkpoint cannot hold a function.
class Record(BaseTool):
    def _run(self, text: str) -> str:
        return work.record(text)


class LookUp(BaseTool):
    def _run(self, entry: str) -> str:
        return work.look_up(entry)


class Fetch(BaseTool):
    def _run(self, page: int) -> str:
        return work.fetch(page)


TOOLS = {work.record: Record, work.look_up: LookUp, work.fetch: Fetch}


def last_checkpoint():
    return CheckpointConfig(restore_from=max(Path(".checkpoints").rglob("*.json"), key=lambda f: f.stat().st_mtime))


@asynccontextmanager
async def team(flow):
    models = {name: model_of(node) for name, node in flow.items()}

    async def run(text, name=None, resume=False):
        tasks = {}
        for role, node in flow.items():
            tools = [TOOLS[tool](name=tool.__name__, description=tool.__doc__) for tool in node.tools]
            limit = {"max_iter": node.turns} if node.turns else {}
            tasks[role] = Task(
                description="Go on." if node.reads else "{text}",
                expected_output="A reply",
                agent=Agent(role=role, goal="A reply", backstory=node.instructions, llm=llm, tools=tools, **limit),
                context=[tasks[read] for read in node.reads],
                output_pydantic=models[role],
            )
        crew = Crew(agents=[task.agent for task in tasks.values()], tasks=list(tasks.values()), checkpoint=True)
        ended = await crew.akickoff({"text": text}, from_checkpoint=last_checkpoint() if resume else None)
        return plain(ended.pydantic or ended.raw)

    yield run
