"""Text as unit vectors: from a model in this process, or from an endpoint that speaks OpenAI's protocol."""

import os
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from agency_agents.definition.agency import Defined, Tool
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.base import need, variable

if TYPE_CHECKING:
    from agency_agents.tools.network import Client

DEFAULT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
VARIABLE = "AGENCY_EMBEDDINGS"
NONE = "none"
_FORMS = f"write local, local:OWNER/MODEL, openai:MODEL or {NONE}"
_LOADING = threading.Lock()
_PER_REQUEST = 10
"""The most texts that DashScope takes at once."""


class EmbeddingsSpec(Defined, frozen=True, kw_only=True):
    shorthand = "use"
    use: str
    base_url: str | None = None
    api_key_env: str | None = None


class _Row(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Row]


class Embeddings:
    def __init__(self, spec: EmbeddingsSpec) -> None:
        self._provider, _, name = spec.use.partition(":")
        self._spec = spec
        self._model = name or (DEFAULT if self._provider == "local" else "")
        self._url = spec.base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        # The provider's key does not go to another host just because an agency names one.
        self._key_env = spec.api_key_env or ("" if spec.base_url or self._provider == "local" else "OPENAI_API_KEY")
        self._client: Client | None = None
        self.name = self._model if self._provider == "local" else f"{self._url} {self._model}"
        """Vectors compare only with others of this name."""

    @classmethod
    def chosen(cls, spec: EmbeddingsSpec | None) -> "Embeddings | None":
        """None unless someone asked: a model is a download, or sends documents away."""
        spec = spec or EmbeddingsSpec(use=os.environ.get(VARIABLE) or NONE)
        return None if spec.use == NONE else cls(spec)

    def check(self) -> None:
        if self._provider not in ("local", "openai") or not self._model:
            raise UsageError("unknown-model", f"'{self._spec.use}' names no embedding model", _FORMS)
        if self._provider == "openai" and not self._url.lower().startswith(("http://", "https://", "{{")):
            fix = "write `base_url` or OPENAI_BASE_URL in full, such as http://localhost:11434/v1"
            raise UsageError("bad-url", "the address for embeddings is not an http or https one", fix)
        need("fastembed" if self._provider == "local" else "numpy", "embeddings", "search by meaning")
        if self._key_env:
            variable(self._key_env)

    def secrets(self) -> list[str]:
        return [os.environ.get(self._key_env, "")]

    async def of(self, texts: list[str]) -> Any:
        """A row for each text."""
        import numpy

        if self._provider == "local":
            rows = await in_thread(lambda: self._local(texts))
        else:
            rows = await self._remote(texts)
        matrix = numpy.array(rows, "float32")
        return matrix / numpy.maximum(numpy.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)

    def _local(self, texts: list[str]) -> list[Any]:
        with _LOADING:
            model = _loaded(self._model)
        return list(model.embed(texts))

    async def _remote(self, texts: list[str]) -> list[list[float]]:
        from agency_agents.tools.addresses import own_address
        from agency_agents.tools.network import Client, Request

        self._client = self._client or Client(self._url)
        tool = Tool(effect="read", auth=self._key_env or None)
        url, rows = own_address(self._url.rstrip("/")) / "embeddings", list[_Row]()
        for start in range(0, len(texts), _PER_REQUEST):
            body = msgspec.json.encode({"model": self._model, "input": texts[start : start + _PER_REQUEST]})
            response = await self._client.send(Request(url, "POST", {"Content-Type": "application/json"}, body), tool)
            try:
                rows += sorted(msgspec.json.decode(response.body, type=_Reply).data, key=lambda row: row.index)
            except msgspec.DecodeError as error:
                raise CallError("bad-result", f"{url} does not answer with embeddings: {error}") from None
        if len(rows) != len(texts) or len({len(row.embedding) for row in rows}) != 1:
            raise CallError("bad-result", f"{url} did not give one vector of one size for each text")
        return [row.embedding for row in rows]

    async def close(self) -> None:
        if self._client:
            await self._client.close()


@cache
def _loaded(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import cached_assets_path

    if name.lower() not in (known["model"].lower() for known in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
    try:  # its own cache is in the shared temporary folder
        return TextEmbedding(name, cache_dir=str(cached_assets_path("agency-agents", "fastembed")))
    except (OSError, ValueError) as error:
        fix = f"check its name and the connection (HF_ENDPOINT names a mirror), or set `embeddings: {NONE}`"
        raise CallError("no-model", f"the embedding model {name} could not be had ({error}); {fix}") from None
