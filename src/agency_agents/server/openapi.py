"""An endpoint's routing, parsing and OpenAPI description, all from one declaration."""

import re
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from agency_agents.errors import UsageError
from agency_agents.server.access import Failure, text_of
from agency_agents.server.service import ANY, Service

_JSON = "application/json"


class Endpoint(NamedTuple):
    route: str
    """The method, a space, and the path."""
    scope: str
    handler: Callable[..., Awaitable[web.StreamResponse]]
    """It takes the service, the request, and the body or the query if there is one. Its docstring is the summary."""
    replies: dict[int, Any]
    """By status: a type for JSON, a media type for text, or None."""
    body: type | None = None
    """`object` is any JSON or text, which the handler reads itself."""
    query: type | None = None
    headers: tuple[str, ...] = ()


def mount(service: Service, endpoint: Endpoint) -> None:
    async def handle(request: web.Request) -> web.StreamResponse:
        given: list[Any] = []
        try:
            if endpoint.query:
                given.append(msgspec.convert(dict(request.query), endpoint.query, strict=False))
            if endpoint.body and endpoint.body is not object:
                given.append(msgspec.json.decode(await text_of(request) or "{}", type=endpoint.body))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UsageError("bad-request", f"the request does not fit: {error}", "see /api/openapi.json") from None
        return await endpoint.handler(service, request, *given)

    method, path = endpoint.route.split()
    service.route(method, path, handle, endpoint.scope)


def description(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    named = (kind for one in endpoints for kind in (one.body, one.query, *one.replies.values()))
    types = [Failure, *(kind for kind in named if kind not in (None, object) and not isinstance(kind, str))]
    refs, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")

    def content(kind: Any) -> dict[str, Any]:
        if kind is object:
            return {"content": {_JSON: {"schema": {}}, "text/plain": {"schema": {"type": "string"}}}}
        if isinstance(kind, str):
            return {"content": {kind: {"schema": {"type": "string"}}}}
        return {"content": {_JSON: {"schema": refs[types.index(kind)]}}} if kind else {}

    paths: dict[str, dict[str, Any]] = {}
    for one in endpoints:
        method, path = one.route.split()
        query = components[one.query.__name__]["properties"] if one.query else {}
        text = {"schema": {"type": "string"}}
        replies = {str(n): {"description": HTTPStatus(n).phrase} | content(kind) for n, kind in one.replies.items()}
        paths.setdefault(path, {})[method.lower()] = {
            "operationId": one.handler.__name__,
            "summary": one.handler.__doc__,
            "description": "Any token will do." if one.scope == ANY else f"The token needs the scope `{one.scope}`.",
            "parameters": [
                *({"name": name, "in": "path", "required": True, **text} for name in re.findall(r"{(\w+)}", path)),
                *({"name": name, "in": "query", "schema": schema} for name, schema in query.items()),
                *({"name": name, "in": "header", **text} for name in one.headers),
            ],
            "responses": replies | {"default": {"description": "An error"} | content(Failure)},
        } | ({"requestBody": content(one.body)} if one.body else {})
    return {
        "openapi": "3.1.0",
        "info": {"title": "agency serve", "version": version("agency-agents")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
