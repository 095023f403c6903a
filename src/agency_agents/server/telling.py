"""Notifications and Slack, as the environment sets them up, for as long as a server runs."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import partial

from agency_agents.errors import SetupError, suggest
from agency_agents.runtime.runner import Runner
from agency_agents.server.audience import Scope
from agency_agents.server.notifying import TOPICS, Notifier
from agency_agents.tools import notify
from agency_agents.tools.addresses import web_address
from agency_agents.tools.base import need, variable

_Work = Callable[[], Coroutine[None, None, None]]


@asynccontextmanager
async def telling(
    runner: Runner,
    agencies: Iterable[str],
    address: str,
    *,
    twin: bool = False,
    say: Callable[[str], None] = lambda line: None,
    pace: float = 1,
) -> AsyncIterator[None]:
    """Of these agencies' runs, whichever process has them. Raises SetupError for a wrong setting."""
    address = address.rstrip("/")
    scopes = [Scope(runner.store, agency, twin, address, say, pace) for agency in agencies]
    tasks = [asyncio.create_task(work()) for work in [*_notifiers(scopes), *_slack(runner, scopes, say, pace)]]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _listed(name: str) -> list[str]:
    return [part.strip() for part in os.environ.get(name, "").split(",") if part.strip()]


def _notifiers(scopes: list[Scope]) -> list[_Work]:
    urls, topics = dict.fromkeys(os.environ.get("AGENCY_NOTIFY", "").split()), _listed("AGENCY_NOTIFY_ON") or TOPICS
    for topic in (topic for topic in topics if topic not in TOPICS):
        raise SetupError("bad-setting", f"AGENCY_NOTIFY_ON has '{topic}'", suggest(topic, TOPICS, "topics"))
    for n, url in enumerate(urls, 1):
        notify.sender_for(url, "AGENCY_NOTIFY" if len(urls) == 1 else f"word {n} of AGENCY_NOTIFY")
    return [Notifier(scope, url, topics).follow for scope in scopes for url in urls]


def _slack(runner: Runner, scopes: list[Scope], say: Callable[[str], None], pace: float) -> list[_Work]:
    if not (channel := os.environ.get("AGENCY_SLACK_CHANNEL", "").strip()):
        return []
    if not re.fullmatch(r"[CG][A-Z0-9]+", channel):
        fix = "write its id, such as C0123456789: it is at the foot of the channel's details"
        raise SetupError("bad-setting", "AGENCY_SLACK_CHANNEL is not a channel's id", fix)
    need("slack_sdk", "slack", "AGENCY_SLACK_CHANNEL")
    from slack_sdk.web.async_client import AsyncWebClient

    from agency_agents.server.slack_answers import QUIET, Buttons
    from agency_agents.server.slack_threads import Threads

    people, api = _people(), os.environ.get("AGENCY_SLACK_API", "").strip() or AsyncWebClient.BASE_URL
    if not web_address(api):
        raise SetupError("bad-setting", "AGENCY_SLACK_API is not an address", "write one, or leave it unset")
    # With no retries of the SDK's own, which could post twice.
    web = AsyncWebClient(_token("SLACK_BOT_TOKEN", "xoxb-"), api, logger=QUIET, retry_handlers=[])
    buttons, turn = Buttons(runner, web, channel, people, say), asyncio.Lock()
    listening = [partial(buttons.listen, _token("SLACK_APP_TOKEN", "xapp-"), pace)] if people else []
    return [*listening, *(Threads(scope, web, channel, turn, bool(people)).follow for scope in scopes)]


def _token(name: str, start: str) -> str:
    if not (token := variable(name).strip()).startswith(start):
        raise SetupError(
            "bad-setting", f"{name} holds the wrong kind of token", f"use the one that starts with {start}"
        )
    return token


def _people() -> dict[str, str]:
    people = {
        id.strip(): name.strip() for id, _, name in (one.partition("=") for one in _listed("AGENCY_SLACK_PEOPLE"))
    }
    for id in (id for id in people if not re.fullmatch(r"[UW][A-Z0-9]+", id)):
        fix = "write ID=NAME, as in U0123456789=NAME; a profile's menu has “Copy member ID”"
        raise SetupError("bad-setting", f"'{id}' in AGENCY_SLACK_PEOPLE is not a member's id", fix)
    return people
