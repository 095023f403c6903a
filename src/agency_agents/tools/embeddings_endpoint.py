"""POST /embeddings, as OpenAI, Ollama, vLLM and most providers serve it."""

from typing import Any

import msgspec

from agency_agents.definition.agency import Defined, Tool
from agency_agents.errors import CallError
from agency_agents.tools.addresses import own_address
from agency_agents.tools.base import Caller, Setting, Signature
from agency_agents.tools.network import Request, WebKind

_BATCH = 10
"""The most that DashScope takes in one request."""


class _Row(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Row]


class Endpoint(WebKind[Defined]):
    def __init__(self, tool: Tool, url: str, setting: Setting) -> None:
        super().__init__(tool, Defined(), setting)
        self._url = url.rstrip("/")

    @property
    def home(self) -> str:
        return self._url

    async def describe(self) -> Signature:
        return Signature("Embed texts.", {}, effect="read")

    async def call(self, arguments: dict[str, Any], caller: Caller | None = None) -> list[list[float]]:
        url, texts, rows = own_address(self._url) / "embeddings", arguments["input"], list[_Row]()
        for start in range(0, len(texts), _BATCH):
            body = msgspec.json.encode(arguments | {"input": texts[start : start + _BATCH]})
            response = await self.send(Request(url, "POST", {"Content-Type": "application/json"}, body), self.tool)
            try:
                rows += sorted(msgspec.json.decode(response.body, type=_Reply).data, key=lambda row: row.index)
            except msgspec.DecodeError as error:
                raise CallError("bad-result", f"{url} does not answer with embeddings: {error}") from None
        if len(rows) != len(texts) or len({len(row.embedding) for row in rows}) != 1:
            raise CallError("bad-result", f"{url} did not give one vector of one size for each text")
        return [row.embedding for row in rows]
