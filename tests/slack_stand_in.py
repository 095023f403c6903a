"""Slack on loopback: its Web API and Socket Mode, as far as they are documented and we use them."""

import asyncio
import json
from contextlib import contextmanager

from aiohttp import web
from server_support import until
from support import serving

BOT, APP, CHANNEL = "xoxb-1-bot-token-for-tests", "xapp-1-app-token-for-tests", "C0TEAM"


class Slack:
    def __init__(self):
        self.messages, self.ephemeral, self.acknowledged, self.sockets = [], [], [], []
        self.addresses, self.expired, self.expire_the_next_address = 0, set(), False
        self.refuse = lambda method, body: None
        """It may return a response, to be given in place of the usual one."""

    async def handle(self, request):
        if request.path == "/socket":
            return web.Response(status=408) if request.query["ticket"] in self.expired else await self._socket(request)
        method = request.path.removeprefix("/api/")
        body = await request.json() if request.content_type == "application/json" else dict(await request.post())
        token = APP if method == "apps.connections.open" else BOT
        if (refusal := self.refuse(method, body)) is not None:
            return await refusal if asyncio.iscoroutine(refusal) else refusal
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if not all(map(_is_valid, body.get("blocks", ()))):
            return web.json_response({"ok": False, "error": "invalid_blocks"})
        return web.json_response({"ok": True} | self._perform(method, body))

    def _perform(self, method, body):
        if method == "apps.connections.open":
            self.addresses += 1
            if self.expire_the_next_address:
                self.expired.add(str(self.addresses))
                self.expire_the_next_address = False
            return {"url": f"{self.url.replace('http', 'ws')}/socket?ticket={self.addresses}"}
        if method == "chat.postEphemeral":
            self.ephemeral.append(body)
            return {"message_ts": "1.0"}
        if method == "chat.update":
            next(message for message in self.messages if message["ts"] == body["ts"]).update(body)
            return {"ts": body["ts"]}
        assert (method, body["channel"]) == ("chat.postMessage", CHANNEL)
        self.messages.append(body | {"ts": f"1700000000.{len(self.messages):06}"})
        return {"channel": CHANNEL, "ts": self.messages[-1]["ts"]}

    async def _socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self._loop = asyncio.get_running_loop()
        self.sockets.append(socket)
        async for message in socket:
            self.acknowledged.append(json.loads(message.data)["envelope_id"])
        return socket

    def send(self, envelope):
        socket = until(lambda: [socket for socket in self.sockets if not socket.closed])[-1]
        asyncio.run_coroutine_threadsafe(socket.send_json(envelope), self._loop).result()
        return socket

    def _is_acknowledged(self, envelope):
        """False if the connection was lost first, as when a stalled client misses a heartbeat."""
        socket, id = self.send(envelope), envelope["envelope_id"]
        until(lambda: id in self.acknowledged or socket.closed)
        return id in self.acknowledged

    def click(self, user, message, label, channel=CHANNEL):
        button = next(button for button in buttons(message) if button["text"]["text"] == label)
        payload = {
            "type": "block_actions",
            "user": {"id": user, "username": "handle"},
            "channel": {"id": channel, "name": "team"},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": channel},
            "message": message,
            "actions": [button],
        }
        id = f"envelope-{len(self.acknowledged)}"
        envelope = {"envelope_id": id, "type": "interactive", "accepts_response_payload": False, "payload": payload}
        until(lambda: self._is_acknowledged(envelope))

    def said(self):
        return [(message["username"], message["blocks"][0]["text"]["text"]) for message in self.messages]


def buttons(message):
    return [button for block in message["blocks"] if block["type"] == "actions" for button in block["elements"]]


def _is_valid(block):
    if block["type"] == "section":
        return 0 < len(block["text"]["text"]) <= 3000
    elements = block["elements"]
    if block["type"] == "actions":
        fit = all(len(button["text"]["text"]) <= 75 and len(button["value"]) <= 2000 for button in elements)
        return fit and 0 < len(elements) == len({button["action_id"] for button in elements}) <= 25
    return block["type"] == "context" and 0 < len(elements) <= 10


@contextmanager
def slack_server():
    slack = Slack()
    with serving(slack.handle) as slack.url:
        slack.env = {
            "SLACK_BOT_TOKEN": BOT,
            "SLACK_APP_TOKEN": APP,
            "AGENCY_SLACK_API": f"{slack.url}/api/",
            "AGENCY_SLACK_CHANNEL": CHANNEL,
            "AGENCY_SLACK_PEOPLE": "U0LISTED=on-call, U0PLAIN",
        }
        yield slack
