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
        self.flow, self.program, self._world, self._state = flow, program, world, state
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
        """What the user said, bar a folder's path. Of an inner agency's input, only the author's words count."""
        state, start = self._state, self.flow.start
        fields = properties_of(state.agency.input)
        above = map(state.step_of, state.lineage(state.tasks[start.task]) if start else ())
        said = (value for name, value in state.input.items() if fields[name].get("format") != "folder")
        return all_text([*said, *(step.with_ for step in above if step.agency)])
