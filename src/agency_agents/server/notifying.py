"""Notifications of questions, failures and results. Those that come together share one message."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from agency_agents.errors import AgencyError, CallError
from agency_agents.server.audience import Audience, Scope
from agency_agents.store.changes import Change
from agency_agents.threads import in_thread
from agency_agents.tools import notify
from agency_agents.values import digest, shorten
from agency_agents.views.conversation import language_of, words
from agency_agents.views.result import mode_of

TOPICS = ("questions", "failures", "results")
IN_FULL = 5
"""Runs in one message. Any more are counted."""
_QUESTIONS_SHOWN = 3
_TRIES_IN_DOUBT = 5
"""For a message that may have arrived. One that certainly has not is tried until it does."""
_SEND_SECONDS, _SHUTDOWN_SECONDS = 30, 5


def summary(rest: list[Change], address: str, language: str) -> str:
    counts = Counter("waiting" if change.questions else change.outcome for change in rest)
    listed = ", ".join(words(f"{status} runs", language, count) for status, count in counts.items())
    return f"{words('also', language, listed)}\n{address}/"


class Notifier(Audience):
    rest = 10  # DingTalk and WeCom take 20 messages a minute

    def __init__(self, scope: Scope, url: str, topics: Collection[str]) -> None:
        super().__init__(scope, f"notify-{digest(url)[:12]}")
        self._url, self._topics, self._doubts = url, topics, 0

    def cares_for(self, change: Change) -> bool:
        if change.ended:
            return ("results" if change.outcome == "succeeded" else "failures") in self._topics
        return bool(change.questions) and "questions" in self._topics

    async def tell(self, due: list[Change]) -> None:
        notices: list[tuple[str, str]] = []
        rest, language = [], "en"
        for change in sorted(due, key=lambda change: (not change.questions, change.outcome == "succeeded")):
            told = self.told(change)
            told.seq = change.seq  # nothing is saved unless the message goes
            if len(notices) == IN_FULL:
                rest.append(change)
                continue
            state, lines = self.read(change)
            new, told.lines, language = lines[told.lines :], len(lines), language_of(state)
            asked = [line for line in new if line.kind == "question" and line.question not in state.answers]
            if shown := [line for line in new if line.kind == "end"][-1:] if change.ended else asked:
                said = (change.outcome if change.ended else "waiting", *mode_of(self.scope.twin, state.start.shadow))
                headline = " ".join(words(key, language) for key in said)
                details = (shorten(line.detail, 1000) for line in shown[:_QUESTIONS_SHOWN])
                notices.append((headline, "\n".join(filter(None, (*details, self.link(change.run))))))
        if len(notices) == 1:
            await self._send(*notices[0])
        elif notices:
            blocks = [*map("\n".join, notices), *([summary(rest, self.scope.address, language)] if rest else [])]
            await self._send(words("several", language, len(notices) + len(rest)), "\n\n".join(blocks))

    async def _send(self, title: str, body: str) -> None:
        def send() -> None:
            sender = notify.sender_for(self._url, "AGENCY_NOTIFY")
            notify.send(sender, f"[{self.scope.agency}] {title}", body, _SEND_SECONDS)

        sending = asyncio.ensure_future(in_thread(send))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:  # the message cannot be called back, and the next server would repeat it
            with suppress(AgencyError, TimeoutError):
                await asyncio.wait_for(sending, _SHUTDOWN_SECONDS)
                self.save()
            raise
        except CallError as error:
            cause = error.cause
            for secret in notify.secrets_in(self._url):
                cause = cause.replace(secret, "[secret]") if secret else cause
            self._doubts += not error.unsent
            if self._doubts < _TRIES_IN_DOUBT:
                raise CallError(error.code, cause) from None
            self.scope.say(f"warning: a notification may have arrived, and is not sent again: {cause}")
        self._doubts = 0
