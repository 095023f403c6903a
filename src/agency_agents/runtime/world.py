"""The models and tools that a process has open, shared by its runs."""

import asyncio
import os
import re
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from agency_agents.definition import code
from agency_agents.definition.agency import Agency, ModelSpec, Tool
from agency_agents.definition.build import build
from agency_agents.definition.expressions import render
from agency_agents.definition.twins import TWIN
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import DefinitionError, Problem, SetupError, UsageError, suggest
from agency_agents.models import open_model
from agency_agents.models.base import Model
from agency_agents.patterns import regex
from agency_agents.runtime.limiter import Limiters
from agency_agents.tools import KINDS, kind_of
from agency_agents.tools.base import Kind, Setting
from agency_agents.values import digest, dumps, plain

T = TypeVar("T")
_SHORTEST_SECRET = 6
"""Hiding anything shorter would garble ordinary text."""
_SURELY_A_KEY = 12
_SECRET_NAME = regex(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


class World:
    def __init__(self, store: Path, only_model: Model | None, say: Callable[[str], None]) -> None:
        self._store, self.only_model, self._say = store, only_model, say
        self.code: code.Code | None = None
        """For the agency that this process built in Python."""
        self._models: dict[Any, Model] = {}
        self._prepared: dict[Model, asyncio.Future[None]] = {}
        self._slots: dict[Model, asyncio.Semaphore] = {}
        self._kinds: dict[str, Kind[Any]] = {}
        self._secrets: list[str] = []
        """As JSON writes them, the longest first."""
        # Python tools read their keys from the environment without telling us.
        self._hide(v for k, v in os.environ.items() if _SECRET_NAME.search(k) and len(v) >= _SURELY_A_KEY)
        self._hide(url for url in [os.environ.get("AGENCY_STORE", "")] if "://" in url)  # it may hold a password
        self._calls: set[asyncio.Task[Any]] = set()
        self.limiters = Limiters()

    def model(self, spec: ModelSpec) -> Model:
        if self.only_model:
            return self.only_model
        key = (spec.use, spec.base_url, spec.api_key_env, spec.window, dumps(spec.profile))
        if key not in self._models:
            self._models[key] = open_model(spec)
            self._hide(self._models[key].secrets())
        return self._models[key]

    async def ready(self, model: Model) -> None:
        """Prepare a model once. Raises SetupError."""
        if model.spec is TWIN:  # each run has its own, so remembering them would leak
            return
        if model not in self._prepared:
            model.check()
            self._prepared[model] = self.spawn(model.prepare(self._say))
        try:
            await asyncio.shield(self._prepared[model])
        except SetupError:
            self._prepared.pop(model, None)  # the next run tries again
            raise

    def slot(self, model: Model) -> AbstractAsyncContextManager[None]:
        if model.slots is None:
            return nullcontext()
        return self._slots.setdefault(model, asyncio.Semaphore(model.slots))

    def kind(self, agency: Agency, tool: Tool, scope: Mapping[str, Any] | None = None) -> Kind[Any]:
        """With no scope, the options keep their templates: enough to check and describe it."""
        cls = kind_of(tool.use)
        options = {
            key: value if scope is None or key in cls.own_templates else render(value, scope)
            for key, value in tool.options.items()
        }
        key = digest([agency.folder, agency.code, tool.use, options, tool.auth, tool.allowed_domains])
        if key not in self._kinds:
            setting = self._setting(agency, tool)
            problems: list[Problem] = []
            nodes = {k: Node.of(v, tool.at.file, tool.at.line(k)) for k, v in options.items()}
            node = Node(None, tool.at.file, tool.at.line()).with_children(nodes)
            built = build(cls.options_class, node, problems, also=Tool)
            if problems:
                raise DefinitionError(problems)
            self._kinds[key] = cls(tool, built, setting)
            self._hide(self._kinds[key].secrets())
        return self._kinds[key]

    def _setting(self, agency: Agency, tool: Tool) -> Setting:
        folder = Path(agency.folder)
        if tool.use in KINDS:
            return Setting(folder, self._store)
        functions = code.functions_of(agency, self.code)
        if not callable(functions.get(tool.use)):
            marked = [name for name, value in functions.items() if hasattr(value, "tool_settings")]
            cause = f"'{tool.use}' is neither a kind of tool nor a function in tools.py"
            raise UsageError("unknown-tool", cause, suggest(tool.use, [*KINDS, *marked], "kinds and functions"))
        return Setting(folder, self._store, functions)

    def _hide(self, secrets: Iterable[str]) -> None:
        texts = (secret.encode(errors="replace").decode().strip() for secret in secrets)
        kept = [text for text in texts if len(text) >= _SHORTEST_SECRET]
        forms = {dumps(form)[1:-1] for text in kept for form in (text, quote(text, safe=""))}
        self._secrets = sorted({*self._secrets, *forms}, key=len, reverse=True)

    def leaks(self, value: object) -> bool:
        """Whether it holds a secret too long to be an ordinary word."""
        text = dumps(value) if self._secrets else ""
        return any(secret in text for secret in self._secrets if len(secret) >= _SURELY_A_KEY)

    def redact(self, value: T) -> T:
        """A plain copy without any secret that a model or tool can have been given."""
        text = dumps(value)
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        try:
            copy: T = msgspec.json.decode(text)
        except msgspec.DecodeError:  # the secret was part of a number
            copy = plain(text)
        return copy

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that may outlive its caller, and is ended by `close`."""
        self._calls.add(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # a caller that is still there has it; one that left does not care

    async def close(self) -> None:
        for _ in range(2):  # the second cancellation abandons threads
            for task in self._calls:
                task.cancel()
            await asyncio.sleep(0)
        await asyncio.gather(*self._calls, return_exceptions=True)
        for model in self._models.values():
            await model.close()
        for kind in self._kinds.values():
            await kind.close()
