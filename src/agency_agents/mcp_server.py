"""Agencies as MCP tools. The caller is a model: it can start a run and look at it, and can answer nothing."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency
from agency_agents.definition.deliverables import output_schema
from agency_agents.errors import AgencyError, UsageError, suggest
from agency_agents.runtime.runner import Runner
from agency_agents.runtime.starting import Options
from agency_agents.services.watching import watched
from agency_agents.values import Schema, dumps, plain
from agency_agents.views.result import Result

STATUS = "run_status"
_EVERY_REPORT, _REPORT_SECONDS = 100, 0.1
"""After so many reports of progress, a wide run sends them only this often."""
_BY = "mcp"
_TEXT = {"type": "string"}
_SHOWN = ("run", "status", "reason", "output", "caveats", "effects", "sources", "usage", "twin", "shadow")
_WAITS = (
    "A run whose status is `waiting` needs a person, and you cannot answer for them. Show them its question. "
    f"They answer with the command `agency inbox`. Then call {STATUS}; calling the agency again starts a second run."
)


class Served:
    """`fixed` holds inputs that whoever starts the server sets, and that the caller neither sees nor changes."""

    def __init__(self, runner: Runner, agencies: Sequence[Agency], fixed: Mapping[str, Any], options: Options) -> None:
        self._runner, self._fixed, self._options = runner, fixed, options
        self._agencies: dict[str, Agency] = {}
        for agency in agencies:
            name = re.sub(r"[^A-Za-z0-9_-]+", "_", agency.name).strip("_")[:64] or "agency"
            if name in (STATUS, *self._agencies):
                fix = f"give '{agency.name}' another `name`, in ASCII letters"
                raise UsageError("duplicate-key", f"two tools would be named '{name}'", fix)
            self._agencies[name] = agency
        known = [field for agency in agencies for field in _fields(agency)]
        for field in (field for field in fixed if field not in known):
            raise UsageError("bad-input", f"no agency has an input '{field}'", suggest(field, known, "inputs"))
        self._tools = {name: self._tool(name, agency) for name, agency in self._agencies.items()}
        self._tools[STATUS] = types.Tool(
            name=STATUS,
            description="How a run stands that was started here, with its output once it has one.",
            input_schema=schemas.closed({"run": _TEXT}),
            output_schema=_result_schema({}),
            annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
        )

    def server(self) -> Server[Any]:
        return Server(
            "agency",
            version=version("agency-agents"),
            instructions=_WAITS,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    def _tool(self, name: str, agency: Agency) -> types.Tool:
        fields, required = _fields(agency), schemas.inline(agency.input).get("required", ())
        # A caller that could name a folder could have any file on this machine read out to it.
        hidden = [field for field, s in fields.items() if s.get("format") == "folder" or s.get("readOnly")]
        for field in (field for field in hidden if field in required and field not in self._fixed):
            cause = f"the input '{field}' of '{agency.name}' is a folder or readOnly, so a calling model may not set it"
            raise UsageError("bad-input", cause, f"add --input {field}=…")
        offered = {field: schema for field, schema in fields.items() if field not in (*hidden, *self._fixed)}
        writes = any(tool.writes for one in agency.tree() for tool in one.tools.values())
        remembers = any(step.remember for one in agency.tree() for step in one.flow.values())
        return types.Tool(
            name=name,
            title=agency.name,
            description=agency.description or f"Runs the agency {agency.name}.",
            input_schema=schemas.closed(offered) | {"required": [field for field in required if field in offered]},
            output_schema=_result_schema(output_schema(agency)),
            annotations=types.ToolAnnotations(read_only_hint=not (writes or remembers), destructive_hint=writes),
        )

    async def _list(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (tool := self._tools.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool; use one of: {', '.join(self._tools)}")
        given = params.arguments or {}
        try:
            if faults := schemas.violations(schemas.validator(tool.input_schema), given):
                raise UsageError("bad-input", f"the arguments do not fit: {'; '.join(faults)}")
            result = self._status(given["run"]) if tool.name == STATUS else await self._run(context, tool.name, given)
        except AgencyError as error:
            return types.CallToolResult(content=[types.TextContent(text=error.cause)], is_error=True)
        shown = {key: plain(getattr(result, key)) for key in _SHOWN}
        shown["questions"] = [{"id": q.id, "kind": q.kind, "text": q.text} for q in result.questions]
        texts = [dumps(shown), *([_WAITS] if result.status == "waiting" else [])]
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts],
            structured_content=shown,
            is_error=result.status in ("failed", "stopped"),
        )

    async def _run(self, context: ServerRequestContext[Any], name: str, given: dict[str, Any]) -> Result:
        agency, count, reported = self._agencies[name], 0, 0.0
        input = given | {field: value for field, value in self._fixed.items() if field in _fields(agency)}
        options = self._options | {"by": _BY, "outside": True}
        async with aclosing(watched(self._runner, lambda: self._runner.run(agency, input, **options))) as events:
            async for event in events:
                if event.kind == "task":  # how many there will be is not known
                    count += 1
                    if count <= _EVERY_REPORT or time.monotonic() > reported + _REPORT_SECONDS:
                        reported = time.monotonic()
                        await context.session.report_progress(count, message=f"{event.run}: {event.task} {event.text}")
        result: Result = event.data
        return result

    def _status(self, run: str) -> Result:
        """The store may hold other people's runs."""
        state = self._runner.store.state(run)
        if state.start.by != _BY or state.agency.folder not in (agency.folder for agency in self._agencies.values()):
            raise UsageError("unknown-run", f"run {run} was not started here")
        return self._runner.result(run)


def _fields(agency: Agency) -> dict[str, Schema]:
    return schemas.properties_of(schemas.inline(agency.input))


def _result_schema(output: Schema) -> Schema:
    question = schemas.closed(dict.fromkeys(("id", "kind", "text"), _TEXT))
    fields: dict[str, Schema] = {
        "run": _TEXT,
        "status": {"enum": ["running", "waiting", "succeeded", "failed", "stopped"]},
        "reason": {"type": ["string", "null"]},
        "output": _or_null(output),
        "questions": {"type": "array", "items": question},
        "caveats": {"type": "array", "items": _TEXT},
    }
    return {"type": "object", "properties": fields, "required": list(fields)}


def _or_null(schema: Schema) -> Schema:
    """A skipped step or item is null."""
    branches = [_shape(branch) for branch in schema.get("anyOf", [schema])]
    return {"anyOf": [*branches, {"type": "null"}]} if all(branches) else {}


def _shape(schema: Any) -> Schema:
    """Without limits on values: a client drops a result that breaks the schema, and a quote may have been widened."""
    if not isinstance(schema, dict):
        return {}
    shape = {key: schema[key] for key in ("type", "enum", "required", "description") if key in schema}
    if "properties" in schema:
        each = _shape if "type" in schema else _or_null  # with no type, it is a mapping of steps
        shape["properties"] = {name: each(part) for name, part in schemas.properties_of(schema).items()}
    if isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
        shape["items"] = _or_null(schema["items"])
    return shape | ({"anyOf": list(map(_shape, schema["anyOf"]))} if "anyOf" in schema else {})
