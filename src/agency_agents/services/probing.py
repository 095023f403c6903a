"""Trying each of an agency's models and tools once, with no write.

A call is a shadow run of one step, so it passes the gate like any other.
"""

import asyncio
import os
import re
import ssl
from collections.abc import Awaitable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency, Limits, ModelSpec, Role, Step, Tool
from agency_agents.definition.inputs import prepare_input
from agency_agents.errors import AgencyError, SetupError
from agency_agents.runtime.runner import Runner
from agency_agents.services.trying import missing_input
from agency_agents.tools import KINDS
from agency_agents.tools.addresses import own_address
from agency_agents.tools.base import Kind
from agency_agents.views.result import Result

_CONNECT_SECONDS, _REPLY_SECONDS = 10, 120
_PLACEHOLDER = re.compile(r"(^|\.)example(\.(com|net|org))?$")
_ROLE = Role(
    id="probe",
    instructions="This tests the connection. Deliver ready as true.",
    output=schemas.closed({"ready": {"type": "boolean"}}),
    limits=Limits(turns=2, output_tokens=1000),
)
_HARMLESS: dict[str, dict[str, Any]] = {
    "knowledge.search": {"query": "test"},
    "web.search": {"query": "test"},
    "sql.query": {"query": "SELECT 1 AS one"},
    "files.read": {"path": "."},
}
_WITHOUT_A_CALL = {
    "mcp": ("ok", "the server listed its tools"),
    "memory.search": ("ok", "it needs no service"),
    "sources.search": ("ok", "it needs no service"),
    "command": ("untested", "its program is there, and was not started"),
    "notify": ("untested", "its address is well formed, and no message was sent"),
}


class Finding(Struct, frozen=True):
    what: str
    status: Literal["ok", "untested", "failed"]
    said: str
    fix: str = ""


async def finding(runner: Runner, what: str, probe: Awaitable[tuple[Any, ...]]) -> Finding:
    try:
        return Finding(what, *runner.world.redact(await probe))
    except AgencyError as error:
        return Finding(what, "failed", *runner.world.redact((error.cause, error.fix)))


async def probe_model(runner: Runner, agency: Agency, spec: ModelSpec) -> tuple[str, ...]:
    spec = replace(spec, timeout=spec.timeout or _REPLY_SECONDS)
    step = Step(name="probe", role=_ROLE.id, on_failure="fail")
    one = Agency(name="doctor", folder=agency.folder, roles={_ROLE.id: _ROLE}, flow={step.name: step})
    one = replace(one, models={"default": (spec,)})
    runner.world.model(spec).check()
    try:
        result = await runner.run(one, shadow=True)
    except SetupError as error:
        if error.code == "no-model" and spec.use.startswith("local:"):
            return "untested", "it is not on this machine yet; the first run downloads it"
        raise
    _raise_failure(result, f"correct the model at {spec.at.of('use')}")
    return "ok", f"it replied and kept its contract in {result.seconds:.1f}s"


async def probe_tool(runner: Runner, agency: Agency, tool: Tool, given: Mapping[str, Any]) -> tuple[str, ...]:
    tool = replace(tool, fallback=None, approval=(), lease=None)
    one = Agency(name="doctor", folder=agency.folder, code=agency.code, tools={tool.name: tool})
    one = replace(one, input=agency.input | {"required": []}, at=agency.at)
    input = prepare_input(one, given)
    if missing := missing_input(one, input):
        return "untested", f"it depends on input.{missing[0]}", f"add --input {missing[0]}=…"
    kind = runner.world.kind(one, tool, {"input": input, "run": {"id": "doctor", "date": "2000-01-01"}})
    kind.check()
    await kind.describe()
    if (arguments := _harmless_call(tool)) is None:
        return await _without_a_call(kind, tool)
    step = Step(name="probe", tool=tool.name, with_=arguments, on_failure="fail")
    result = await runner.run(replace(one, flow={step.name: step}), input, shadow=True)
    _raise_failure(result, f"check the service and its key, or correct the tool at {tool.at.of('')}")
    return "ok", f"it answered a read in {result.seconds:.1f}s"


def _raise_failure(result: Result, fix: str) -> None:
    if result.status != "succeeded":
        raise AgencyError(result.reason_code or "failed", (result.reason or "").partition("\n")[0], fix)


def _harmless_call(tool: Tool) -> dict[str, Any] | None:
    """Arguments for a read that needs nothing to be guessed."""
    if tool.writes:
        return None
    gets = tool.use == "http" and str(tool.options.get("method", "GET")).upper() == "GET"
    takes = schemas.inline(tool.input_schema or {})
    sample = _HARMLESS.get(tool.use, {} if gets else None)
    if sample is None:
        return None
    arguments = {name: value for name, value in sample.items() if name not in tool.pinned}
    fields = {name: part for name, part in schemas.properties_of(takes).items() if name in arguments}
    fits = all(schemas.validator(part).is_valid(arguments[name]) for name, part in fields.items())
    return arguments if fits and set(takes.get("required", ())) <= {*arguments, *tool.pinned} else None


async def _without_a_call(kind: Kind[Any], tool: Tool) -> tuple[str, ...]:
    if tool.use == "files.write":
        folder = kind.setting.path(kind.options.folder)
        there = next(path for path in (folder, *folder.parents) if path.exists())
        if not (there.is_dir() and os.access(there, os.W_OK)):
            raise SetupError("bad-path", f"nothing can be written in {there}", "correct `folder`, or its permissions")
        return "ok", f"it may write in {folder}"
    if home := getattr(kind, "home", ""):
        if _PLACEHOLDER.search(own_address(home).host or ""):
            return "untested", f"{home} is a placeholder", "to use this tool, give its real `url`"
        await _reach(home)
        return "untested", f"{home} takes connections; no request was sent"
    if tool.use not in KINDS:
        return "untested", "its function was imported, and not called"
    return _WITHOUT_A_CALL.get(tool.use, ("untested", "its settings are complete, and it was not called"))


async def _reach(address: str) -> None:
    url = own_address(address)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            tls = ssl.create_default_context() if url.scheme == "https" else None
            _, writer = await asyncio.open_connection(url.raw_host, url.port, ssl=tls)
        writer.transport.abort()
    except OSError as error:
        cause = f"cannot connect to {url.origin()}: {str(error) or 'no reply in time'}"
        raise SetupError("connection", cause, "check that it is up, and the tool's `url`") from None
