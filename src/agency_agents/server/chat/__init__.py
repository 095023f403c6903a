"""Notifications and Slack, as the environment sets them up."""

import os
import re
from functools import partial

from agency_agents.errors import SetupError, suggest
from agency_agents.server.chat.notifications import TOPICS, Notifier
from agency_agents.server.service import Service
from agency_agents.tools import notify
from agency_agents.tools.addresses import web_address
from agency_agents.tools.base import need, variable


def attach(service: Service, pace: float = 1) -> None:
    """`pace` is the seconds between two looks at the store. Every other wait is a multiple of it."""
    _attach_notifiers(service, pace)
    if channel := os.environ.get("AGENCY_SLACK_CHANNEL", "").strip():
        _attach_slack(service, channel, pace)


def _listed(name: str) -> list[str]:
    return [part.strip() for part in os.environ.get(name, "").split(",") if part.strip()]


def _attach_notifiers(service: Service, pace: float) -> None:
    urls, topics = dict.fromkeys(os.environ.get("AGENCY_NOTIFY", "").split()), _listed("AGENCY_NOTIFY_ON") or TOPICS
    for topic in (topic for topic in topics if topic not in TOPICS):
        raise SetupError("bad-setting", f"AGENCY_NOTIFY_ON has '{topic}'", suggest(topic, TOPICS, "topics"))
    for n, url in enumerate(urls, 1):
        notify.sender_for(url, "AGENCY_NOTIFY" if len(urls) == 1 else f"word {n} of AGENCY_NOTIFY")
        service.work += (Notifier(service, agency, pace, url, topics).follow for agency in service.agencies)


def _attach_slack(service: Service, channel: str, pace: float) -> None:
    if not re.fullmatch(r"[CG][A-Z0-9]+", channel):
        fix = "write its id, such as C0123456789: it is at the foot of the channel's details"
        raise SetupError("bad-setting", "AGENCY_SLACK_CHANNEL is not a channel's id", fix)
    need("slack_sdk", "slack", "AGENCY_SLACK_CHANNEL")
    from slack_sdk.web.async_client import AsyncWebClient

    from agency_agents.server.chat.slack_buttons import QUIET, Buttons
    from agency_agents.server.chat.slack_threads import Channel, Threads

    people, api = _people(), os.environ.get("AGENCY_SLACK_API", "").strip() or AsyncWebClient.BASE_URL
    if not web_address(api):
        raise SetupError("bad-setting", "AGENCY_SLACK_API is not an address", "write one, or leave it unset")
    # With no retries of the SDK's own, which could post twice.
    web = AsyncWebClient(_token("SLACK_BOT_TOKEN", "xoxb-"), api, logger=QUIET, retry_handlers=[])
    if people:
        buttons = Buttons(service, web, channel, people)
        service.work.append(partial(buttons.listen, _token("SLACK_APP_TOKEN", "xapp-"), pace))
    shared = Channel(web, channel, has_buttons=bool(people))
    service.work += (Threads(service, agency, pace, shared).follow for agency in service.agencies)


def _token(name: str, start: str) -> str:
    if not (token := variable(name).strip()).startswith(start):
        fix = f"use the one that starts with {start}"
        raise SetupError("bad-setting", f"{name} holds the wrong kind of token", fix)
    return token


def _people() -> dict[str, str]:
    people = {
        id.strip(): name.strip() for id, _, name in (one.partition("=") for one in _listed("AGENCY_SLACK_PEOPLE"))
    }
    for id in (id for id in people if not re.fullmatch(r"[UW][A-Z0-9]+", id)):
        fix = "write ID=NAME, as in U0123456789=NAME; a profile's menu has “Copy member ID”"
        raise SetupError("bad-setting", f"'{id}' in AGENCY_SLACK_PEOPLE is not a member's id", fix)
    return people
