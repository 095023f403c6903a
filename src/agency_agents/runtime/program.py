"""What can be worked out once for an agency, and shared by all its runs."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from agency_agents.core import prompts
from agency_agents.core.contracts import Contract
from agency_agents.core.workbench import Flow
from agency_agents.definition import code, uses
from agency_agents.definition.agency import LONG_TERM, MEMORY, Agency, ModelSpec
from agency_agents.definition.deliverables import cites, own_contract
from agency_agents.runtime.loading import tiers_in_use
from agency_agents.values import split_path


class Program:
    def __init__(
        self,
        agency: Agency,
        outer: "Program | None" = None,
        written: "Program | None" = None,
        given: code.Code | None = None,
    ) -> None:
        self._given: code.Code | None = outer._given if outer else given
        self.agency, self._written = agency, written
        self.needs = {name: uses.dependencies(agency, step) for name, step in agency.flow.items()}
        self.readers: dict[str, list[str]] = {name: [] for name in agency.flow}
        for name, needs in self.needs.items():
            for other in needs.all:
                self.readers[other].append(name)
        roots = {name: set(map(uses.root_of, needs.paths)) for name, needs in self.needs.items()}
        ttls = {name: step.ttl for name, step in agency.flow.items() if step.ttl is not None}
        self.perishables = {name: {n: ttl for n, ttl in ttls.items() if n in roots[name]} for name in agency.flow}
        """For each step: those that it reads which expire, with their `ttl`."""
        self.recalls = {name for name in agency.flow if MEMORY in roots[name]}
        self.outputs = {name: Contract(own_contract(agency, step)) for name, step in agency.flow.items()}
        self.cites: bool = bool(outer and outer.cites) or any(map(cites, agency.tree()))
        self.systems: dict[str, str] = (
            written.systems
            if written
            else {id: prompts.system(role, Contract(role.output).cites) for id, role in agency.roles.items()}
        )
        self._tools: dict[str, tuple[Contract, Contract]] = written._tools if written else {}
        self._agencies: dict[int, Program] = {}

    @property
    def written(self) -> "Program":
        """That of the agency as its author wrote it, where this is of a plan or a panel."""
        return self._written or self

    def within(self, flow: Flow) -> "Program":
        if flow.kind != "agency":
            return Program(flow.agency, self, self.written)
        if id(flow.agency) not in self._agencies:
            self._agencies[id(flow.agency)] = Program(flow.agency, self)
        return self._agencies[id(flow.agency)]

    @cached_property
    def chains(self) -> list[tuple[ModelSpec, ...]]:
        """Of the models that a run can use."""
        return [one.models[tier] for one in self.agency.tree() for tier in tiers_in_use(one)]

    @cached_property
    def memory_keys(self) -> list[str]:
        """Those that it reads. A bare `memory` is all that it remembers."""
        paths = map(split_path, uses.memory_paths(self.agency))
        return list(dict.fromkeys(str(key) for path in paths for key in path[1:2] or self._remembered))

    @cached_property
    def updates_memory(self) -> list[str]:
        """The keys that it both reads and writes."""
        return [key for key in self.memory_keys if key in self._remembered]

    @cached_property
    def _remembered(self) -> list[str]:
        keys = (step.remember for one in self.agency.tree() for step in one.flow.values())
        return [key for key in keys if key and key != LONG_TERM]

    def tool_contracts(self, name: str) -> tuple[Contract, Contract]:
        """For its arguments, and for its result."""
        if name not in self._tools:
            tool = self.agency.tools[name]
            self._tools[name] = (Contract(tool.input_schema or {}), Contract(tool.output_schema or {}))
        return self._tools[name]

    @cached_property
    def functions(self) -> Mapping[str, Any]:
        return code.functions_of(self.agency, self._given)

    @cached_property
    def order(self) -> list[str]:
        """The steps, each after all that it needs."""
        graph = {name: needs.all for name, needs in self.needs.items()}
        return list(TopologicalSorter(graph).static_order())

    def upstream(self, step: str) -> set[str]:
        """Every step that this one needs, directly or not."""
        found = set(self.needs[step].all)
        for name in reversed(self.order):
            if name in found:
                found.update(self.needs[name].all)
        return found

    def downstream_from(self, steps: Iterable[str]) -> set[str]:
        """Those, and every step that needs one of them, directly or not."""
        found = set(steps)
        for name in self.order:
            if name in found:
                found.update(self.readers[name])
        return found

    @cached_property
    def after_a_role(self) -> set[str]:
        """The steps whose reads a model can have shaped."""
        by_models = (name for name, step in self.agency.flow.items() if step.role or step.panel or step.agency)
        return self.downstream_from([*self.recalls, *(reader for name in by_models for reader in self.readers[name])])
