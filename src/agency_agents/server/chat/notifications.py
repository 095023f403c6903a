"""Notifications of questions, failures and results. Those that come together share one message."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from agency_agents.errors import CallError
from agency_agents.server.chat.audience import Audience
from agency_agents.server.service import Service
from agency_agents.store.changes import Change
from agency_agents.threads import in_thread
from agency_agents.tools import notify
from agency_agents.values import digest, shorten
from agency_agents.views.conversation import language_of, words
from agency_agents.views.result import mode_of

TOPICS = ("questions", "failures", "results")
_IN_FULL = 5
"""Runs in one message. Any more are counted."""
_QUESTIONS_SHOWN = 3
_TRIES_IN_DOUBT = 5
"""For a message that may have arrived. One that certainly has not is tried until it does."""
_SEND_SECONDS = 30


class _Notice(NamedTuple):
    title: str
    body: str
    language: str


def summary(rest: list[Change], address: str, language: str) -> str:
    """For the runs that are too many to be told in full."""
    counts = Counter("waiting" if change.questions else change.outcome for change in rest)
    listed = ", ".join(words(f"{status} runs", language, count) for status, count in counts.items())
    return f"{words('also', language, listed)}\n{address}/"


class Notifier(Audience):
    rest = 10  # DingTalk and WeCom take 20 messages a minute

    def __init__(self, service: Service, agency: str, pace: float, url: str, topics: Collection[str]) -> None:
        super().__init__(service, agency, pace, f"notify-{digest(url)[:12]}")
        self._url, self._topics, self._doubts = url, topics, 0

    def cares_for(self, change: Change) -> bool:
        if change.ended:
            return ("results" if change.outcome == "succeeded" else "failures") in self._topics
        return bool(change.questions) and "questions" in self._topics

    async def tell(self, due: list[Change]) -> None:
        notices: list[_Notice] = []
        rest = []
        for change in sorted(due, key=lambda change: (not change.questions, change.outcome == "succeeded")):
            self.told(change).seq = change.seq  # nothing is saved unless the message goes
            if len(notices) == _IN_FULL:
                rest.append(change)
            elif notice := self._notice(change):
                notices.append(notice)
        if len(notices) == 1:
            await self.deliver(self._send(notices[0].title, notices[0].body))
        elif notices:
            language, blocks = notices[0].language, [f"{notice.title}\n{notice.body}" for notice in notices]
            blocks += [summary(rest, self.service.url, language)] if rest else []
            await self.deliver(self._send(words("several", language, len(notices) + len(rest)), "\n\n".join(blocks)))

    def _notice(self, change: Change) -> _Notice | None:
        """Of its end or its new questions. None if it has neither."""
        told, (state, lines) = self.told(change), self.read(change)
        new, told.lines = lines[told.lines :], len(lines)
        if change.ended:
            shown = [line for line in new if line.kind == "end"][-1:]
        else:
            shown = [line for line in new if line.kind == "question" and line.question not in state.answers]
        if not shown:
            return None
        language, modes = language_of(state), mode_of(state.start.twin is not None, state.start.shadow)
        title = " ".join(words(key, language) for key in (change.outcome if change.ended else "waiting", *modes))
        details = [shorten(line.detail, 1000) for line in shown[:_QUESTIONS_SHOWN] if line.detail]
        return _Notice(title, "\n".join([*details, self.link(change.run)]), language)

    async def _send(self, title: str, body: str) -> None:
        def send() -> None:
            sender = notify.sender_for(self._url, "AGENCY_NOTIFY")
            notify.send(sender, f"[{self.agency}] {title}", body, _SEND_SECONDS)

        try:
            await in_thread(send)
        except CallError as error:
            cause = error.cause
            for secret in notify.secrets_in(self._url):
                cause = cause.replace(secret, "[secret]") if secret else cause
            self._doubts += not error.unsent
            if self._doubts < _TRIES_IN_DOUBT:
                raise CallError(error.code, cause) from None
            self.service.say(f"warning: a notification may have arrived, and is not sent again: {cause}")
        self._doubts = 0
