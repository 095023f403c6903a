"""Text as unit vectors: from a model in this process, or from an endpoint that speaks OpenAI's protocol."""

import os
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from agency_agents.definition.agency import Defined, Tool
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.base import Setting, need, variable

if TYPE_CHECKING:
    from agency_agents.tools.embeddings_endpoint import Endpoint

DEFAULT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
VARIABLE = "AGENCY_EMBEDDINGS"
NONE = "none"
_FORMS = f"write local, local:OWNER/MODEL, openai:MODEL or {NONE}"
_LOADING = threading.Lock()


class EmbeddingsSpec(Defined, frozen=True, kw_only=True):
    shorthand = "use"
    use: str
    base_url: str | None = None
    api_key_env: str | None = None


class Embeddings:
    def __init__(self, spec: EmbeddingsSpec, setting: Setting) -> None:
        self._provider, _, name = spec.use.partition(":")
        self._spec, self._setting = spec, setting
        self._model = name or (DEFAULT if self._provider == "local" else "")
        self._url = spec.base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        # The provider's key does not go to another host just because an agency names one.
        self._key_env = spec.api_key_env or ("" if spec.base_url or self._provider == "local" else "OPENAI_API_KEY")
        self._endpoint: Endpoint | None = None
        self.name = self._model if self._provider == "local" else f"{self._url} {self._model}"
        """Vectors compare only with others of this name."""

    @classmethod
    def chosen(cls, spec: EmbeddingsSpec | None, setting: Setting) -> "Embeddings | None":
        """None unless someone asked: a model is a download, or sends documents away."""
        spec = spec or EmbeddingsSpec(use=os.environ.get(VARIABLE) or NONE)
        return None if spec.use == NONE else cls(spec, setting)

    def check(self) -> None:
        if self._provider not in ("local", "openai") or not self._model:
            raise UsageError("unknown-model", f"'{self._spec.use}' names no embedding model", _FORMS)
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
        from agency_agents.tools.embeddings_endpoint import Endpoint

        if self._endpoint is None:
            tool = Tool(name="embeddings", effect="read", auth=self._key_env or None)
            self._endpoint = Endpoint(tool, self._url, self._setting)
        return await self._endpoint.call({"model": self._model, "input": texts})

    async def close(self) -> None:
        if self._endpoint:
            await self._endpoint.close()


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
