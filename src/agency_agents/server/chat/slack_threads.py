"""A Slack thread for each run, in which each role speaks under its own name and icon."""

import asyncio
import html
import zlib
from dataclasses import dataclass, field
from typing import Any

from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from agency_agents.core.events import Question
from agency_agents.core.state import RunState
from agency_agents.errors import CallError
from agency_agents.server.chat.audience import Audience, Told
from agency_agents.server.chat.notifications import summary
from agency_agents.server.service import Service
from agency_agents.store.changes import Change
from agency_agents.values import shorten
from agency_agents.views.conversation import Line, language_of, name_of, words

_BACKLOG = 20
"""Runs that may wait for a thread. Beyond that, those that have ended are counted in one message."""
_THREAD_LINES = 100
"""After these, a thread gets only its questions, their answers and its end."""
_TURN_LINES = 10
"""Of one run at a time. Then it looks for new questions, which go first."""
_BLOCK_CHARS, _QUESTION_BLOCKS, _BUTTONS = 2900, 4, 25
_ICONS = (
    "owl", "fox_face", "bear", "panda_face", "tiger", "koala", "penguin", "rabbit", "octopus", "dolphin", "cat",
    "dog", "frog", "elephant", "turtle", "bee", "whale", "horse", "wolf", "hamster", "lion_face", "parrot", "otter",
)  # fmt: skip
_NEVER_TAKEN = (
    "invalid_blocks", "msg_too_long", "msg_blocks_too_long",
    "cannot_reply_to_message", "thread_not_found", "restricted_action_thread_locked",
)  # fmt: skip
"""Slack's refusals of one message. To try it again would hold up all the others for ever."""
AS_IT_IS: dict[str, Any] = {"parse": "none", "link_names": False}


def plain(text: str) -> dict[str, Any]:
    """Slack reads no mention, link or markup in a plain_text object."""
    return {"type": "plain_text", "text": text, "emoji": False}


def preview(text: str) -> str:
    """A message's `text`, which is what a phone's notification shows."""
    return html.escape(shorten(text, 300), quote=False)


def _sections(text: str) -> list[dict[str, Any]]:
    starts = range(0, len(text), _BLOCK_CHARS)[:_QUESTION_BLOCKS]
    return [{"type": "section", "text": plain(text[n : n + _BLOCK_CHARS])} for n in starts]


def _buttons(question: Question, text: str) -> list[dict[str, Any]]:
    """None for a question that is too long to show: nobody should approve what they could not read."""
    choices = [choice for choice in question.choices if choice not in question.needs_value][:_BUTTONS]
    buttons = [
        {"type": "button", "text": plain(shorten(c, 75)), "action_id": f"answer-{n}", "value": f"{question.id} {c}"}
        for n, c in enumerate(choices)
    ]
    is_whole = len(text) <= _BLOCK_CHARS * _QUESTION_BLOCKS
    return [{"type": "actions", "elements": buttons}] if buttons and is_whole else []


@dataclass(frozen=True)
class Channel:
    web: AsyncWebClient
    id: str
    has_buttons: bool
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Slack takes about one message a second in a channel, whichever agency it is from."""


class Threads(Audience):
    def __init__(self, service: Service, agency: str, pace: float, channel: Channel) -> None:
        super().__init__(service, agency, pace, f"slack-{channel.id}")
        self._channel = channel

    async def tell(self, due: list[Change]) -> None:
        over = [change for change in due if change.ended and not self.told(change).thread]
        if len(over) > _BACKLOG:
            text = summary(over, self.service.url, language_of(self.read(over[0])[0]))
            for change in over:
                self.told(change).seq = change.seq
            await self._post(Told(), self.agency, "robot_face", text, blocks=_sections(text))
            return
        for change in due[:_BACKLOG]:
            if await self._go_on(change):
                break

    async def _go_on(self, change: Change) -> bool:
        """Whether there was anything to say."""
        told, (state, lines) = self.told(change), self.read(change)
        wanted = [
            (n, line)
            for n, line in enumerate(lines)
            if n >= told.lines and (n < _THREAD_LINES or line.kind in ("question", "answer", "end"))
        ]
        for n, line in wanted[:_TURN_LINES]:
            told.lines = n + 1  # nothing is saved unless the message goes
            await self._say(state, line, told)
        if len(wanted) <= _TURN_LINES:
            told.seq = change.seq
        return bool(wanted)

    async def _say(self, state: RunState, line: Line, told: Told) -> None:
        blocks = _sections(line.text)
        is_open = line.kind == "question" and any(q.id == line.question for q in state.open_questions())
        if is_open and self._channel.has_buttons:
            blocks += _buttons(state.questions[line.question], line.text)
        if line.kind in ("start", "question", "end"):
            link = f"<{html.escape(self.link(state.id), quote=False)}|{words('open', language_of(state), state.id)}>"
            blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]})
        where = {"thread_ts": told.thread, "reply_broadcast": is_open} if told.thread else {}
        await self._post(told, name_of(state, line.speaker), _icon(state, line), line.text, blocks=blocks, **where)

    async def _post(self, told: Told, name: str, icon: str, text: str, **more: Any) -> None:
        """A run's first message becomes its thread."""

        async def send() -> None:
            try:
                reply = await self._channel.web.chat_postMessage(
                    channel=self._channel.id, text=preview(text), username=shorten(name, 80), icon_emoji=f":{icon}:",
                    mrkdwn=False, unfurl_links=False, unfurl_media=False, **AS_IT_IS, **more,
                )  # fmt: skip
                told.thread = told.thread or str(reply["ts"])
            except SlackApiError as error:
                code, asked = refusal(error), getattr(error.response, "headers", {}).get("Retry-After", "")
                if code not in _NEVER_TAKEN:
                    raise CallError("slack", f"Slack said {code}", retry_after=int(asked or 0)) from None
                self.service.say(f"warning: Slack said {code}, so a message is left out")

        async with self._channel.turn:
            await asyncio.sleep(self.pace)
            await self.deliver(send())


def refusal(error: SlackApiError) -> str:
    said = getattr(error.response, "data", None)
    return str(said.get("error")) if isinstance(said, dict) and "error" in said else "something that is not its API"


def _icon(state: RunState, line: Line) -> str:
    roles = list(dict.fromkeys(role for agency in state.agency.tree() for role in agency.roles))
    if line.kind == "answer":
        return "bust_in_silhouette"
    if line.speaker in roles:
        return _ICONS[(zlib.crc32(state.agency.name.encode()) + roles.index(line.speaker)) % len(_ICONS)]
    return "robot_face" if line.speaker == state.agency.name else "gear"
