"""A small model calls a tool even when none fits, and makes up the arguments. Asked outright, it can often tell.

It is asked only about a first call whose arguments look made up. Asking about every call would
not do: it also says no to about half of the tools that are a right first step.
"""

from typing import Any

from agency_agents.core import detectors, prompts
from agency_agents.core.bounds import MAX_DOUBTS
from agency_agents.core.messages import Frame, Message
from agency_agents.definition.agency import Role, Tool
from agency_agents.runtime.job import Job
from agency_agents.runtime.model_gate import call_model

_SHORT_REQUEST = 2000
"""Characters. A longer one is seldom a request for one call, and would be slow to read twice."""
_YES_OR_NO_TOKENS = 2


class Doubts:
    def __init__(self, role: Role, request: str = "") -> None:
        """`request` is what the task asks, in plain words. Without one, no call is doubted."""
        self._role, self._request = role, request if len(request) <= _SHORT_REQUEST else ""
        self._asked: set[str] = set()
        self._unfit: set[str] = set()

    async def consider(self, job: Job, tool: Tool, arguments: dict[str, Any]) -> None:
        may_ask = self._request and tool.name not in self._asked and len(self._asked) < MAX_DOUBTS
        if not may_ask or not tool.grounded or tool.name in self._role.instructions:
            return
        if detectors.made_up(arguments, f"{self._role.instructions}\n{self._request}", tool):
            self._asked.add(tool.name)
            frame = Frame(self._role.id, prompts.TOOL_FITS, None, temperature=0)
            question = Message("user", prompts.tool_fits(self._request, tool))
            reply = await call_model(job.at("fits"), frame, (question,), cap=_YES_OR_NO_TOKENS)
            if reply.text.strip(" \n.,").lower() == "no":
                self._unfit.add(tool.name)

    def rules_out(self, tool: str) -> bool:
        """It is no longer offered: told only that it is wrong, a small model makes the same call again."""
        return tool in self._unfit or len(self._unfit) == MAX_DOUBTS
