"""The models and tools that a process has open, shared by its runs."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from agency_agents.definition import code
from agency_agents.definition.agency import Agency, ModelSpec, Tool
from agency_agents.definition.build import build
from agency_agents.definition.expressions import render
from agency_agents.definition.twins import TWIN
from agency_agents.definition.yaml_tree import Node
from agency_agents.errors import AgencyError, DefinitionError, Problem, SetupError, UsageError, suggest
from agency_agents.models import open_model
from agency_agents.models.base import Model
from agency_agents.runtime.kinds import OpenKinds
from agency_agents.runtime.limiter import Limiters
from agency_agents.runtime.secrets import Secrets
from agency_agents.tools import KINDS, kind_of
from agency_agents.tools.auth import Auth
from agency_agents.tools.base import Kind, Setting
from agency_agents.values import digest, dumps

T = TypeVar("T")


class World:
    def __init__(self, store: Path, only_model: Model | None, say: Callable[[str], None]) -> None:
        self._store, self.only_model, self._say = store, only_model, say
        self.code: code.Code | None = None
        """For the agency that this process built in Python."""
        self._models: dict[Any, Model] = {}
        self._prepared: dict[Model, asyncio.Future[None]] = {}
        self._slots: dict[Model, asyncio.Semaphore] = {}
        self.kinds = OpenKinds()
        self.secrets = Secrets()
        self.redact = self.secrets.redact
        self._calls: set[asyncio.Task[Any]] = set()
        self.limiters = Limiters()

    def model(self, spec: ModelSpec) -> Model:
        if self.only_model:
            return self.only_model
        key = (spec.use, spec.base_url, spec.api_key_env, spec.window, dumps(spec.profile))
        if key not in self._models:
            self._models[key] = open_model(spec)
            self.secrets.add(self._models[key].secrets())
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
        if model not in self._slots:
            self._slots[model] = asyncio.Semaphore(model.slots)
        return self._slots[model]

    def kind(self, agency: Agency, tool: Tool, scope: Mapping[str, Any] | None = None) -> Kind[Any]:
        """With no scope, the options keep their templates: enough to check and describe it."""
        own = kind_of(tool.use).own_templates
        options = {
            key: value if scope is None or key in own else render(value, scope) for key, value in tool.options.items()
        }
        key = digest([agency.folder, agency.code, tool.use, options, tool.auth, tool.allowed_domains])
        return self.kinds.get(key, scope["run"]["id"] if scope else "", lambda: self._new_kind(agency, tool, options))

    def learn_secrets(self, agency: Agency) -> None:
        """For a run that another process loaded: one tool can return the key of another that is not open yet."""
        for one in agency.tree():
            for spec in (spec for chain in one.models.values() for spec in chain):
                self.secrets.add([os.environ.get(spec.api_key_env or "", "")])
            for tool in one.tools.values():
                self.secrets.add([Auth(tool).key])
                if tool.use in KINDS:  # tools.py may have changed, and is not imported unasked
                    with suppress(AgencyError):  # its first call reports that
                        self.kind(one, tool)

    def _new_kind(self, agency: Agency, tool: Tool, options: dict[str, Any]) -> Kind[Any]:
        cls, setting, problems = kind_of(tool.use), self._setting(agency, tool), list[Problem]()
        nodes = {key: Node.of(value, tool.at.file, tool.at.line(key)) for key, value in options.items()}
        node = Node(None, tool.at.file, tool.at.line()).with_children(nodes)
        built = build(cls.options_class, node, problems, also=Tool)
        if problems:
            raise DefinitionError(problems)
        kind = cls(tool, built, setting)
        self.secrets.add(kind.secrets())
        return kind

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
        await self.kinds.close()
