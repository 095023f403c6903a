"""Answers from the buttons in Slack, over Socket Mode. Only listed people may give them."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from agency_agents.errors import AgencyError
from agency_agents.server.chat.slack_threads import AS_IT_IS, plain, preview, refusal
from agency_agents.server.service import Service
from agency_agents.views.conversation import language_of, words

QUIET = logging.Logger("slack")
"""The SDK's lines hold the socket's address, which is a secret, and tracebacks. We say what matters."""
QUIET.addHandler(logging.NullHandler())
_CONNECT_SECONDS = 60


@dataclass(frozen=True)
class Buttons:
    service: Service
    web: AsyncWebClient
    channel: str
    people: Mapping[str, str]
    """By member id: the name for the journal, if one was given."""

    async def listen(self, app_token: str, pace: float) -> None:
        client = SocketModeClient(app_token, QUIET, self.web)
        client.socket_mode_request_listeners.append(self._received)
        try:
            failures = 0
            while True:
                # The SDK also reconnects by itself, but would try an expired address for ever.
                client.wss_uri = None
                try:  # it does nothing while there is a connection
                    await asyncio.wait_for(client.connect_to_new_endpoint(), _CONNECT_SECONDS)
                    failures = 0
                except Exception as error:
                    failures += 1
                    self._warn("Slack's buttons are not connected", error)
                await asyncio.sleep((min(2**failures, 300) if failures else 3) * pace)
        finally:
            await client.close()  # type: ignore[no-untyped-call]

    async def _received(self, client: Any, request: SocketModeRequest) -> None:
        await client.send_socket_mode_response({"envelope_id": request.envelope_id})
        click = request.payload
        if click.get("type") == "block_actions" and click.get("channel", {}).get("id") == self.channel:
            try:
                await self._clicked(click)
            except Exception as error:
                self._warn("a click in Slack got no reply", error)

    async def _clicked(self, click: dict[str, Any]) -> None:
        user, message = click["user"], click["message"]
        question, _, choice = click["actions"][0]["value"].partition(" ")
        name = self.people.get(user["id"]) or user.get("username") or "someone"
        try:
            if user["id"] not in self.people:
                raise AgencyError("not-listed", f"you may not answer: {user['id']} is not in AGENCY_SLACK_PEOPLE")
            # A name in Slack can be changed, and an id cannot.
            run = self.service.answer(question, choice, by=f"{name} (Slack {user['id']})", may_resume=False)
        except AgencyError as error:
            await self.web.chat_postEphemeral(channel=self.channel, user=user["id"], text=preview(str(error)))
            return
        said = words("chose", language_of(self.service.store.state(run)), name, choice)
        done = {"type": "context", "elements": [plain(said)]}
        blocks = [done if block["type"] == "actions" else block for block in message["blocks"]]
        await self.web.chat_update(
            channel=self.channel, ts=message["ts"], text=preview(said), blocks=blocks, **AS_IT_IS
        )

    def _warn(self, what: str, error: Exception) -> None:
        why = f"Slack said {refusal(error)}" if isinstance(error, SlackApiError) else type(error).__name__
        self.service.say(f"warning: {what}: {why}")
