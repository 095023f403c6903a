"""`http`: one request of an API, with templates over the call's arguments."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote, urlencode

import msgspec
from yarl import URL

from agency_agents.definition.agency import Defined, Tool
from agency_agents.definition.expressions import render
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, UsageError, suggest
from agency_agents.tools.addresses import Domains, own_address
from agency_agents.tools.auth import HEADER_NAME
from agency_agents.tools.base import Caller, Signature, names_in, refuse_shell_variables, refuse_undeclared
from agency_agents.tools.formats import WEB_CHARSETS
from agency_agents.tools.network import SAFE_METHODS, Request, Response, WebKind, with_query
from agency_agents.values import as_text

_WITH_BODY = ("POST", "PUT", "PATCH")
_METHODS = (*SAFE_METHODS, *_WITH_BODY, "DELETE")
_ORIGIN = re.compile(r"[^/]*(?://[^/?#]*)?")
_TAG = re.compile(r"(\{\{.*?\}\})", re.DOTALL)
_SCALAR = {"type": ["string", "number", "boolean"]}


class Options(Defined, frozen=True, kw_only=True):
    url: str
    method: str = "GET"
    headers: dict[str, Any] = msgspec.field(default_factory=dict)
    query: dict[str, Any] = msgspec.field(default_factory=dict)
    body: Any = None
    """None sends the arguments that no template uses."""


class Http(WebKind[Options]):
    options_class = Options
    own_templates = ("url", "headers", "query", "body")

    @property
    def home(self) -> str:
        found = _ORIGIN.match(self.options.url)
        return (found and found[0]) or "/"

    @property
    def _method(self) -> str:
        return self.options.method.upper()

    @cached_property
    def _names(self) -> list[str]:
        options = self.options
        return names_in([options.url, options.query, options.headers, options.body])

    def check(self) -> None:
        if self._method not in _METHODS:
            fix = suggest(self._method, _METHODS, "methods")
            raise UsageError("bad-method", f"'{self.options.method}' is not a method", fix)
        for key in ("url", "headers", "query"):
            refuse_shell_variables(key, getattr(self.options, key), "name the variable in `auth`")
        if "{" in _TAG.sub("", self.options.url):
            fix = "write an argument as {{ name }}; for a brace itself, write %7B"
            raise UsageError("bad-url", "`url` has a { that starts no {{ argument }}", fix)
        for name in self.options.headers:
            if not HEADER_NAME.fullmatch(name):
                raise UsageError("bad-header", f"'{name}' is not a header's name", "correct it")
        listed, url = Domains(self.tool.allowed_domains), own_address(self.home)
        if listed.hosts and not listed.cover(url):
            cause = f"`url` is at {url.authority}, which is not in allowed_domains"
            raise UsageError("bad-domain", cause, "list it there, or correct `url`")
        super().check()

    def check_tool(self, tool: Tool) -> None:
        refuse_undeclared(self._names, tool)

    async def describe(self) -> Signature:
        options = self.options
        # What stands alone in the address or a header is a scalar; the rest could be anything.
        scalars = names_in([options.url, options.headers])
        schema = closed({name: _SCALAR if name in scalars else {} for name in self._names})
        if self._method in _WITH_BODY and options.body is None:
            del schema["additionalProperties"]
        return Signature(
            f"A {self._method} request to {self.home}.",  # a webhook's path is a secret
            schema,
            effect="read" if self._method in SAFE_METHODS else "write",
        )

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        options, used = self.options, self._names
        url, query = self._url(arguments), _filled(options.query, arguments)
        body = rest = {name: value for name, value in arguments.items() if name not in used}
        if options.body is not None:
            body = _filled(options.body, arguments)
        elif self._method not in _WITH_BODY:
            if fixed := rest.keys() & {*url.query, *options.query}:
                raise CallError("arguments", f"the tool itself sets '{min(fixed)}'", unsent=True)
            query |= rest
        has_body = options.body is not None or self._method in _WITH_BODY
        headers = {"Content-Type": "application/json"} if has_body else {}
        if caller.tool.effect == "idempotent":
            headers["Idempotency-Key"] = caller.operation
        headers |= {name.title(): text for name, text in _pairs(_filled(options.headers, arguments))}
        data = _encoded(body, headers["Content-Type"].lower()) if has_body else None
        request = Request(with_query(url, _pairs(query)), self._method, headers, data)
        return _result(await self.client.send(request, caller.tool))

    def _url(self, arguments: dict[str, Any]) -> URL:
        """Each value is encoded whole, so it stays inside its own segment or parameter."""
        text = ""
        for n, part in enumerate(_TAG.split(self.options.url.removeprefix(self.home))):
            if n % 2 == 0:
                text += quote(part, safe="%/?#[]@!$&'()*+,;=:")
                continue
            value = render(part, arguments)
            value = "" if value is None else as_text(value)
            # Servers resolve dots even when they are encoded, and some decode slashes first.
            if "?" not in text and (not value or {".", ".."} & {*re.split(r"[/\\]", unquote(value))}):
                cause = f"{part} is part of the path, so it cannot be empty or hold . or .."
                raise CallError("arguments", cause, unsent=True)
            text += quote(value, safe="")
        return URL(f"{own_address(self.home).origin()}{text}", encoded=True)


def _filled(template: Any, arguments: dict[str, Any]) -> Any:
    """A field whose argument was left out is left out too: a null might erase what is there."""
    if isinstance(template, list):
        return [_filled(part, arguments) for part in template]
    if not isinstance(template, dict):
        return render(template, arguments)
    return {
        name: value
        for name, part in template.items()
        if (value := _filled(part, arguments)) is not None or all(used in arguments for used in names_in(part))
    }


def _pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, as_text(one))
        for name, value in values.items()
        for one in (value if isinstance(value, list) else [value])
        if one is not None
    ]


def _encoded(body: Any, media_type: str) -> bytes:
    """JSON, unless the author's Content-Type says that it is a form, or text of another kind."""
    if isinstance(body, dict) and media_type.startswith("application/x-www-form-urlencoded"):
        return urlencode(_pairs(body)).encode()
    return body.encode() if isinstance(body, str) and "json" not in media_type else msgspec.json.encode(body)


def _result(response: Response) -> Any:
    charset = (response.charset or "utf-8").lower()
    try:
        text = response.body.decode(WEB_CHARSETS.get(charset, charset)).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        cause = f"the reply ({response.media_type}) is not {response.charset or 'UTF-8'} text"
        raise CallError("bad-result", cause) from None
    if not text.strip():
        return {"status": response.status, "location": response.location}
    promised = response.media_type.endswith(("/json", "+json"))
    try:
        return msgspec.json.decode(text) if promised or text.lstrip()[0] in "{[" else text
    except (msgspec.DecodeError, RecursionError) as error:
        if promised:
            raise CallError("bad-result", f"the reply is not the JSON it claims: {error}") from None
        return text
