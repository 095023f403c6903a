"""A flow as this process runs it: its program, and the models and tools that serve it."""

from functools import cached_property
from typing import Any

from agency_agents.core.state import RunState
from agency_agents.core.workbench import Flow
from agency_agents.definition.agency import ModelSpec, Tool
from agency_agents.definition.schemas import properties_of
from agency_agents.models.base import Model
from agency_agents.runtime.program import Program
from agency_agents.runtime.twins import Faults, TwinModel, Twins, TwinTool, rules_of
from agency_agents.runtime.world import World
from agency_agents.tools.base import Kind
from agency_agents.values import all_text


class Stage:
    def __init__(self, state: RunState, flow: Flow, program: Program, world: World, faults: Faults) -> None:
        self.flow, self.program, self._world = flow, program, world
        self._twins = None
        if state.start.twin is not None:
            self._twins = Twins(state, flow, program, rules_of(program.written), faults, world)

    def model(self, spec: ModelSpec) -> Model:
        if self._twins and not self._world.only_model:
            return TwinModel(self._twins)
        return self._world.model(spec)

    def kind(self, tool: Tool) -> Kind[Any]:
        if self._twins:
            return TwinTool(self._twins, tool)
        return self._world.kind(self.flow.agency, tool, self.flow.scope)

    @cached_property
    def input_text(self) -> str:
        """What the user said. A folder's path is not part of it."""
        fields, given = properties_of(self.flow.agency.input), self.flow.given["input"].value
        return all_text([v for k, v in given.items() if fields[k].get("format") != "folder"])
