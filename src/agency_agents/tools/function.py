"""A Python function as a tool. Its annotations and docstring are the schema."""

import copy
import inspect
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any, get_type_hints

import pydantic
from pydantic_core import to_jsonable_python

from agency_agents.definition.agency import Defined, Tool
from agency_agents.errors import CallError, UsageError
from agency_agents.threads import in_thread
from agency_agents.tools.base import Caller, Kind, Signature, refuse_domains
from agency_agents.values import Schema

KEY = "idempotency_key"
"""A parameter of this name is filled in by the gate, with the same value on every retry."""
_OWN_MISTAKES = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, NameError)
_NO_REPLY = re.compile("Timeout|Connection|Disconnect|Transport|IncompleteRead|URLError")
"""By name, since the errors of requests, httpx and the like share no base with Python's own."""


class Function(Kind[Defined]):
    @property
    def _function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.setting.functions[self.tool.use]
        return function

    @cached_property
    def _parameters(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self._function, include_extras=True)
        parameters = inspect.signature(self._function).parameters.values()
        # Aliases, because a parameter may have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"p{n}": (
                Annotated[hints.get(p.name, Any), pydantic.Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for n, p in enumerate(parameters)
            if p.name != KEY and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return pydantic.create_model("Arguments", __config__={"extra": "allow" if takes_any else "forbid"}, **fields)

    def check_tool(self, tool: Tool) -> None:
        refuse_domains(tool)

    async def describe(self) -> Signature:
        try:
            returns = get_type_hints(self._function, include_extras=True).get("return", Any)
            output = pydantic.TypeAdapter(returns).json_schema(mode="serialization")
            arguments = self._parameters.model_json_schema()
        except (pydantic.PydanticUserError, NameError, TypeError) as error:
            cause = f"the annotations of '{self.tool.use}' give no schema: {str(error).splitlines()[0]}"
            raise UsageError("bad-schema", cause, "use JSON types, dataclasses or pydantic models") from None
        return Signature(inspect.getdoc(self._function) or "", _untitled(arguments), output or None)

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        try:
            given = self._parameters.model_validate(copy.deepcopy(arguments))
        except pydantic.ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise CallError("arguments", faults, unsent=True) from None
        values = {str(f.alias): getattr(given, name) for name, f in self._parameters.model_fields.items()}
        values |= given.model_extra or {}
        parameters = inspect.signature(self._function).parameters
        if KEY in parameters:
            values[KEY] = caller.operation
        leading = [values.pop(n) for n, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
        try:
            result = await run_function(self._function, *leading, **values)
        except CallError:
            raise
        except (Exception, SystemExit) as error:
            raise _failure(error) from error
        try:
            return to_jsonable_python(result, inf_nan_mode="null")
        except Exception as error:  # it has run, so this must not look like a call that failed
            raise CallError("bad-result", f"its result is not JSON: {error}") from None


def _failure(error: BaseException) -> CallError:
    kinds = (kind for one in (error, error.__cause__) for kind in type(one).__mro__)
    lost = any(_NO_REPLY.search(kind.__name__) for kind in kinds)
    transient = lost or not isinstance(error, _OWN_MISTAKES)
    cause = f"{type(error).__name__}: {error}"
    return CallError("tool-error", cause, transient=transient, unknown=lost)


async def run_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's code, sync or async, without blocking other tasks."""
    work = partial(function, *args, **kwargs)
    result = work() if inspect.iscoroutinefunction(function) else await in_thread(work)
    return await result if inspect.isawaitable(result) else result


def _untitled(schema: Schema) -> Schema:
    """Pydantic titles everything after its name, which only costs tokens."""
    properties = {
        name: {key: value for key, value in field.items() if key != "title"}
        for name, field in schema["properties"].items()
    }
    return {key: value for key, value in schema.items() if key != "title"} | {"properties": properties}
