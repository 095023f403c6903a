"""Webhooks: from a body to one run for each item that has not been seen before."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from agency_agents.definition import schemas
from agency_agents.definition.agency import Agency, Webhook
from agency_agents.definition.expressions import ExpressionError, evaluate, paths_in, render
from agency_agents.definition.inputs import first_field, is_deeper
from agency_agents.definition.yaml_tree import MAX_DEPTH
from agency_agents.errors import AgencyError, UsageError
from agency_agents.server.access import CALLER, reply, text_of
from agency_agents.server.service import Service, Started
from agency_agents.services.served import fields_of
from agency_agents.values import as_text, shorten

MAX_ITEMS = 10_000
UNTIMED_SECONDS = 600
"""Where nothing tells a resent item from a new occurrence, the time between them has to."""


class Receipt(msgspec.Struct):
    runs: list[str]
    duplicates: list[str]
    """The runs that the items seen before have started."""
    ignored: int


async def receive(service: Service, request: web.Request) -> web.Response:
    """Start a run for each new item of a webhook's body, JSON or text. They are on disk when this replies."""
    agency = await service.agency(request.match_info["agency"])
    if not (hook := agency.webhook):
        raise UsageError("no-webhook", f"'{agency.name}' takes no webhooks", "add `webhook: {}` to its agency.yaml")
    body = await _body(request)
    items = _items(hook, body)
    # Each item stands alone, and a sender that is told to try again repeats none of them.
    outcomes = await asyncio.gather(
        *(_start(service, agency, hook, {"body": body, "item": item}, request[CALLER].name) for item in items),
        return_exceptions=True,
    )
    errors = {n: outcome for n, outcome in enumerate(outcomes, 1) if isinstance(outcome, BaseException)}
    for error in errors.values():
        if not isinstance(error, UsageError | ExpressionError):
            raise error
    for n, error in errors.items():
        assert isinstance(error, AgencyError)
        cause = f"{len(errors)} of {len(items)} items were refused, and the rest taken. Item {n}: {error.cause}"
        service.say(f"a webhook for '{agency.name}': {shorten(cause, 500)}")
        raise UsageError(error.code, cause, f"correct the body, or `webhook` at {hook.at.of('')}")
    started = [outcome for outcome in outcomes if isinstance(outcome, Started)]
    new, old = [one.run for one in started if one.new], [one.run for one in started if not one.new]
    return reply(Receipt(new, old, len(items) - len(started)), 202 if new else 200)


async def _body(request: web.Request) -> Any:
    if not (text := await text_of(request)).strip():
        raise UsageError("bad-request", "the body is empty", "send JSON or text")
    try:
        body = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        kind = request.content_type  # `curl -d` calls everything a form
        if kind == "application/json" or (text.lstrip().startswith("{") and not kind.startswith("text/")):
            raise UsageError("bad-request", f"the body is not JSON: {error}", "send text as text/plain") from None
        return text
    if is_deeper(body, MAX_DEPTH):
        raise UsageError("too-deep", f"the body is nested over {MAX_DEPTH} deep", "flatten it")
    return body if isinstance(body, dict | list) or (isinstance(body, str) and body.strip()) else text


def _items(hook: Webhook, body: Any) -> list[Any]:
    """Where `each` finds nothing, as in plain text, the body is the one item."""
    try:
        found = evaluate(hook.each, {"body": body}) if hook.each else None
    except ExpressionError as error:
        raise UsageError(error.code, error.cause, f"correct the body, or `each` at {hook.at.of('each')}") from None
    items = found if isinstance(found, list) else [body if found is None else found]
    if len(items) > MAX_ITEMS:
        raise UsageError("too-large", f"the body has {len(items):,} items, over {MAX_ITEMS:,}", "send fewer at once")
    return items


async def _start(service: Service, agency: Agency, hook: Webhook, scope: dict[str, Any], by: str) -> Started | None:
    if hook.when and not evaluate(hook.when, scope):
        return None
    identity, window = _identity(hook, scope)
    name = service.name_for("hook", agency, identity)
    if window:
        slot = int((now := time.time()) // window)
        if earlier := service.store.run_named(f"{name}-{slot - 1}"):
            with suppress(UsageError):  # it has been pruned
                if service.store.state(earlier).start.at > now - window:
                    return Started(earlier, False)
        name = f"{name}-{slot}"
    input = service.caller_input(agency, _input(agency, hook, scope))
    return await service.start(agency, input, by=by, name=None if window == 0 else name)


def _identity(hook: Webhook, scope: dict[str, Any]) -> tuple[Any, float | None]:
    """What makes two items the same, and for how many seconds; None is for ever."""
    item = scope["item"]
    is_alert = isinstance(item, dict) and "labels" in item and item.get("startsAt")
    if (key := _key(hook, scope)) is not None:
        # An alert that fires again is new, unless the author has said for how long it is not.
        return ["key", key, item["startsAt"] if is_alert and hook.window is None else None], hook.window
    if is_alert:  # a fingerprint is a hash of the labels, and not every sender gives one
        return [item["labels"], item["startsAt"], item.get("status")], hook.window
    return item, UNTIMED_SECONDS if hook.window is None else hook.window


def _key(hook: Webhook, scope: dict[str, Any]) -> Any:
    """None where a part is missing, or `item.fingerprint ~ item.status` would make one of all that lack it."""
    if not hook.key:
        return None
    allows_for_it = re.search(r"\b(?:or|if|default)\b", hook.key)
    if not allows_for_it and any(evaluate(path, scope) is None for path in paths_in(hook.key)):
        return None
    return None if (key := evaluate(hook.key, scope)) == "" else key


def _input(agency: Agency, hook: Webhook, scope: dict[str, Any]) -> dict[str, Any]:
    """A null leaves its field to its default, and a text field takes anything else as JSON."""
    fields = fields_of(agency)
    given = render(hook.with_, scope) if hook.with_ or not fields else {first_field(agency): scope["item"]}
    return {
        name: as_text(value) if schemas.types_of(fields[name]) == {"string"} else value
        for name, value in given.items()
        if value is not None
    }
