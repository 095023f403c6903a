"""Bedrock, Vertex, Azure and every other provider that pydantic-ai knows."""

import importlib.util
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace

from agency_agents.core.messages import Message, Reply, Request, ToolCall
from agency_agents.definition.agency import ModelSpec, Price
from agency_agents.errors import CallError, SetupError, UsageError
from agency_agents.models import remote
from agency_agents.models.faults import fault
from agency_agents.models.ladder import Plan, wire_name
from agency_agents.models.prices import list_price
from agency_agents.threads import in_thread

_THEIR_NAMES = {"bedrock": "bedrock:", "vertex": "google-cloud:", "azure": "azure:"}
_RESPONSE = "response"
"""In `opaque`: a response with reasoning or signatures in it, as pydantic-ai serialises it."""


class BridgedModel(remote.Remote):
    def __init__(self, spec: ModelSpec, name: str) -> None:
        self._id = _THEIR_NAMES.get(spec.use.partition(":")[0], "") + name
        self._provider, _, name = self._id.partition(":")
        super().__init__(spec, name)
        self._model: Any = None
        self._open = AsyncExitStack()

    def check(self) -> None:
        super().check()
        if self.spec.base_url or self.spec.api_key_env:
            fix = "remove them, and set the provider's own environment variables"
            raise UsageError("bad-model", f"'{self.spec.use}' takes no base_url or api_key_env", fix)
        if not importlib.util.find_spec("pydantic_ai"):
            raise SetupError.missing_extra("providers", f"'{self.spec.use}'")
        from pydantic_ai.providers import infer_provider_class

        try:
            infer_provider_class(self._provider)
        except ImportError as error:
            cause = f"the SDK of '{self._provider}' is not installed"
            raise SetupError("missing-extra", cause, str(error)) from None
        except ValueError:
            cause = f"pydantic-ai has no provider '{self._provider}'"
            raise UsageError("unknown-provider", cause, "write pydantic-ai:PROVIDER:NAME") from None

    def price(self) -> Price | None:
        return list_price(self.name, self._provider)

    def secrets(self) -> list[str]:
        vendor = {"bedrock": "aws"}.get(first := self._provider.partition("-")[0], first).upper()
        secret = re.compile(rf"{re.escape(vendor)}_.*(API_KEY|SECRET|TOKEN(?!_FILE))")
        return [value for name, value in os.environ.items() if secret.match(name)]

    async def prepare(self, say: Callable[[str], None]) -> None:
        from pydantic_ai.models import infer_model

        try:  # an SDK may block while it looks for credentials
            model = await in_thread(lambda: infer_model(self._id))
        except Exception as error:
            fix = "set the environment variables that pydantic-ai lists for this provider"
            raise SetupError("no-model", f"cannot open '{self.spec.use}': {error}", fix) from error
        self._model = await self._open.enter_async_context(model)
        if "modes" not in self.spec.profile:
            native = model.profile.get("supports_json_schema_output")
            modes = ("schema", "tool", "prompt") if native else ("tool", "prompt")
            self._profile = replace(self._profile, modes=modes)

    async def send(self, plan: Plan, request: Request) -> Reply:
        from pydantic_ai import exceptions as errors
        from pydantic_ai import messages as ai
        from pydantic_ai.direct import model_request

        names = {c.id: wire_name(c.name) for message in request.messages for c in message.calls}
        history = [
            ai.ModelRequest([ai.SystemPromptPart(plan.system)]),
            *(_message(message, names) for message in request.messages),
        ]
        settings: Any = plan.profile.body | {"max_tokens": request.max_output_tokens}
        if self._provider != "bedrock":  # boto3 takes this from AWS_MAX_ATTEMPTS only
            settings["max_retries"] = 0
        if plan.temperature is not None:
            settings["temperature"] = plan.temperature
        try:
            response = await model_request(
                self._model,
                _joined(history),
                model_settings=settings,
                model_request_parameters=_parameters(plan),
                instrument=False,
            )
        except errors.ContentFilterError as error:
            return Reply(refusal=error.message)
        except errors.ModelHTTPError as error:
            body = error.body or error.message
            raise fault(error.status_code, body, error.retry_after or 0) from error
        except errors.UserError as error:  # it knows that the model would refuse
            raise fault(400, error.message) from error
        except errors.ModelAPIError as error:
            unsent = getattr(error, "phase", None) in ("pool", "connect")
            raise CallError("connection", error.message, transient=True, unsent=unsent, unknown=not unsent) from error
        return _reply(response)

    async def close(self) -> None:
        await self._open.aclose()


def _parameters(plan: Plan) -> Any:
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition

    tools = [
        ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.schema, strict=False)
        for t in plan.tools
    ]
    if plan.mode != "schema":
        return ModelRequestParameters(function_tools=tools, allow_text_output=not plan.force)
    output = OutputObjectDefinition(plan.schema, name="reply", strict=plan.strict)
    return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)


def _message(message: Message, names: dict[str, str]) -> Any:
    from pydantic_ai import messages as ai

    if message.role == "user":
        return ai.ModelRequest([ai.UserPromptPart(message.text)])
    if message.role == "tool":
        name = names[message.call_id]
        return ai.ModelRequest([ai.ToolReturnPart(name, message.text, message.call_id)])
    said: list[Any] = [ai.TextPart(message.text)] if message.text else []
    if _RESPONSE not in message.opaque:
        calls = [ai.ToolCallPart(names[c.id], remote.arguments_of(c), c.id) for c in message.calls]
        return ai.ModelResponse([*said, *calls])
    response: Any = ai.ModelMessagesTypeAdapter.validate_python([message.opaque[_RESPONSE]])[0]
    # A result that came as a tool call goes back as text, since nothing answers that call.
    kept = [p for p in response.parts if p.part_kind != "tool-call" or p.tool_call_id in names]
    response.parts = kept if response.text else kept + said
    return response


def _joined(history: list[Any]) -> list[Any]:
    """Results of parallel calls must share one message."""
    joined = history[:1]
    for message in history[1:]:
        if message.kind == joined[-1].kind == "request":
            joined[-1].parts += message.parts
        else:
            joined.append(message)
    return joined


def _reply(response: Any) -> Reply:
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    finish, used, opaque = response.finish_reason, response.usage, {}
    if finish == "error":
        raise CallError("provider", "it broke off in mid-reply", transient=True, unknown=True)
    if any(part.part_kind == "thinking" or part.provider_details for part in response.parts):
        opaque[_RESPONSE] = ModelMessagesTypeAdapter.dump_python([response], mode="json")[0]
    calls = (ToolCall(c.tool_call_id, c.tool_name, c.args_as_json_str()) for c in response.tool_calls)
    return Reply(
        response.text or "",
        tuple(calls),
        opaque,
        cut_short=finish == "length",
        refusal="its content filter stopped the reply" * (finish == "content_filter"),
        usage=remote.usage(
            used.input_tokens,
            used.output_tokens,
            used.cache_read_tokens,
            used.cache_write_tokens,
            used.output_reasoning_tokens,
        ),
    )
