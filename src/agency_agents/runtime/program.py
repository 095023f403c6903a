"""What can be worked out once for an agency, and shared by all its runs."""

from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from agency_agents.core import prompts
from agency_agents.core.contracts import Contract
from agency_agents.definition import code, uses
from agency_agents.definition.agency import Agency
from agency_agents.definition.check_paths import task_schema
from agency_agents.runtime.loading import tiers_in_use


class Program:
    def __init__(self, agency: Agency) -> None:
        self.agency = agency
        self.needs = {name: uses.dependencies(agency, step) for name, step in agency.flow.items()}
        self.readers: dict[str, list[str]] = {name: [] for name in agency.flow}
        for name, needs in self.needs.items():
            for other in needs.all:
                self.readers[other].append(name)
        self.outputs = {name: Contract(task_schema(agency, step)) for name, step in agency.flow.items()}
        self.cites = any(contract.cites for contract in self.outputs.values())
        self.systems = {id: prompts.system(role, Contract(role.output).cites) for id, role in agency.roles.items()}
        self.tiers = tiers_in_use(agency)
        self._tools: dict[str, tuple[Contract, Contract]] = {}

    def tool_contracts(self, name: str) -> tuple[Contract, Contract]:
        """For its arguments, and for its result."""
        if name not in self._tools:
            tool = self.agency.tools[name]
            self._tools[name] = (Contract(tool.input_schema or {}), Contract(tool.output_schema or {}))
        return self._tools[name]

    @cached_property
    def functions(self) -> dict[str, Any]:
        return code.load_code(Path(self.agency.folder))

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

    @cached_property
    def after_a_role(self) -> set[str]:
        """The steps whose reads a model can have shaped."""
        found: set[str] = set()
        for name in self.order:
            if name in found or self.agency.flow[name].role:
                found.update(self.readers[name])
        return found
