"""`local:`: llama.cpp inside this process, with the reply's schema held by the decoder."""

import importlib.util
import os
import secrets
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from agency_agents.core.messages import Message, Reply, Request
from agency_agents.core.usage import Usage
from agency_agents.definition.agency import ModelSpec, Price
from agency_agents.errors import CallError, SetupError
from agency_agents.models import emulation, weights
from agency_agents.models.base import FREE, Model, inert
from agency_agents.models.grammar import grammar
from agency_agents.models.profiles import overridden
from agency_agents.models.sketch import work_sketch
from agency_agents.threads import in_thread

_PROMPT_CACHE_MIB = 2048


class _Profile(Struct, frozen=True):
    threads: Annotated[int, Meta(gt=0)] | None = None
    doubt_calls: bool = True


class LocalModel(Model):
    takes_choices = True
    slots = 1
    timeout = 900
    window = 8192

    def __init__(self, spec: ModelSpec, name: str) -> None:
        super().__init__(spec, name)
        self.doubt_calls = bool(spec.profile.get("doubt_calls", True))
        self._server: Any = None
        self._running = spec.use
        self._busy = threading.Lock()

    def check(self) -> None:
        overridden(_Profile(), self.spec)
        if not all(map(importlib.util.find_spec, ("xllamacpp", "huggingface_hub", "gguf"))):
            raise SetupError.missing_extra("local", "the embedded model")
        weights.check(self.name)

    def price(self) -> Price:
        return FREE

    async def prepare(self, say: Callable[[str], None]) -> None:
        name, path = await in_thread(lambda: weights.obtain(self.name, say))
        self._running = f"local:{name}"
        say(f"Running {self._running}")
        self._server = await in_thread(lambda: self._load(path))

    def _load(self, path: Path) -> Any:
        # Threads that spin while they wait make a busy machine five times slower.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        import xllamacpp

        params = xllamacpp.CommonParams()
        params.model.path, params.n_ctx, params.n_parallel = str(path), self.window, 1
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = self.spec.profile.get("threads") or (usable if usable <= 4 else max(usable // 2, 4))
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        # It always listens on a loopback port. Nobody is given the key.
        params.api_keys, params.ui = [secrets.token_urlsafe()], False
        params.cache_ram_mib, params.verbosity = _PROMPT_CACHE_MIB, 0
        try:
            return xllamacpp.Server(params)
        except RuntimeError as error:
            fix = "check that it is a whole GGUF file, and that there is enough free memory"
            raise SetupError("bad-model", f"cannot load {path}: {error}", fix) from error

    def as_sent(self, request: Request) -> Request:
        work = work_sketch(request.frame.schema or {})
        hint = f"\n{'Otherwise reply' if emulation.leads_with_tools(request) else 'Reply'} as: {work}" if work else ""
        request = emulation.without_tools(request)
        # The decoder does not show the model its schema. This goes last, to keep the prefix cached.
        return replace(request, messages=(*request.messages[:-1], Message("user", request.messages[-1].text + hint)))

    async def reply(self, request: Request) -> Reply:
        abandoned = threading.Event()
        body = _body(self.as_sent(request))
        chunks = await in_thread(lambda: self._generate(body, abandoned), abandoned.set)
        return emulation.with_calls(self._read(chunks), request)

    def _generate(self, body: dict[str, Any], abandoned: threading.Event) -> list[dict[str, Any]]:
        chunks: list[dict[str, Any]] = []

        def take(chunk: Any) -> bool:
            chunks.extend(chunk if isinstance(chunk, list) else [chunk])
            return abandoned.is_set()

        with self._busy:
            self._server.handle_chat_completions(body, take)
        return chunks

    def _read(self, chunks: list[dict[str, Any]]) -> Reply:
        for chunk in chunks:
            if "choices" not in chunk:  # errors are returned, not raised
                error = chunk.get("error", chunk)
                code = "window" if "context" in str(error.get("type")) else "provider"
                raise CallError(code, str(error.get("message", error)))
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        text = "".join(choice["delta"].get("content") or "" for choice in choices)
        used = next((chunk["usage"] for chunk in chunks if chunk.get("usage")), None)
        usage = used and Usage(
            input_tokens=used["prompt_tokens"],
            output_tokens=used["completion_tokens"],
            cached_tokens=used.get("prompt_tokens_details", {}).get("cached_tokens", 0),
        )
        cut_short = any(choice.get("finish_reason") == "length" for choice in choices)
        return Reply(text, cut_short=cut_short, model=self._running, usage=usage)

    async def close(self) -> None:
        # Freeing the model under a running request would crash the process.
        await in_thread(self._busy.acquire)
        self._server = None
        self._busy.release()


def _body(request: Request) -> dict[str, Any]:
    frame = request.frame
    messages = [("system", frame.system), *((m.role, m.text) for m in request.messages)]
    bound = {} if frame.schema is None else {"grammar": grammar(frame.schema)}
    return bound | {
        "messages": [{"role": r, "content": inert(text)} for r, text in messages],
        "max_tokens": request.max_output_tokens,
        "temperature": 0.2 if frame.temperature is None else frame.temperature,
        "seed": zlib.crc32(request.key.encode()) >> 1,
        "chat_template_kwargs": {"enable_thinking": False},
        "stream": True,
        "stream_options": {"include_usage": True},
    }
