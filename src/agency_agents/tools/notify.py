"""`notify`: a message to a destination that the author fixed, sent by Apprise."""

import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from agency_agents.definition.agency import Defined
from agency_agents.definition.schemas import closed
from agency_agents.errors import CallError, SetupError
from agency_agents.threads import in_thread
from agency_agents.tools.base import Caller, Kind, Signature, need, variable

if TYPE_CHECKING:
    from apprise import Apprise

_READ_TAGS = ("feishu", "lark", "wecombot")
"""In these, even plain text can mention everyone or hide a link behind other words."""
_TAG = re.compile(r"<(?=@|at\s|a\s[^<>]*href)", re.IGNORECASE)
_REFUSED = re.compile(r"(refused|rejected) (the|our) notification|error=4\d\d\.$|Slack: error=200")
"""How Apprise logs a service's own no. It has no other way to tell that from a lost reply."""


class Options(Defined, frozen=True, kw_only=True):
    url_env: str
    """The variable that holds an Apprise URL."""


class Notify(Kind[Options]):
    options_class = Options

    def secrets(self) -> list[str]:
        """An error may show a token or password in the service's own form of address."""
        url = os.environ.get(self.options.url_env, "")
        parts = re.findall(r"[\w%-]{16,}", url) + re.findall(r"://[^:/@]*:([^/]*)@", url)
        return [url, *parts, *map(unquote, parts)]

    def _sender(self) -> "Apprise":
        need("apprise", "notify", "notify")
        import apprise

        name = self.options.url_env
        # With no image, a message does not make its reader fetch Apprise's logo.
        asset = apprise.AppriseAsset(app_id="agency", app_desc="agency", image_url_mask="")
        sender = apprise.Apprise(asset=asset)
        if not sender.add(variable(name)) or len(sender) != 1:
            fix = "write one, such as feishu://TOKEN or mailtos://USER:PASSWORD@HOST?to=ADDRESS"
            raise SetupError("bad-setting", f"{name} does not hold one Apprise URL", fix)
        return sender

    def check(self) -> None:
        self._sender()

    async def describe(self) -> Signature:
        fields = closed({"title": {"type": "string"}, "body": {"type": "string", "minLength": 1}})
        return Signature(
            "Send a message in plain text.",
            fields | {"required": ["body"]},
            {"type": "boolean"},
            accepts_outside=("title", "body"),
        )

    async def call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        title, body = arguments.get("title", ""), arguments["body"]
        return await in_thread(lambda: self._send(title, body, caller.tool.timeout))

    def _send(self, title: str, body: str, seconds: float) -> bool:
        from apprise import NotifyFormat, OverflowMode

        sender = self._sender()
        service: Any = sender[0]
        if service.secure_protocol in _READ_TAGS:
            title, body = (_TAG.sub("＜", text) for text in (title, body))
        in_pieces = len(f"{title}\r\n{body}".encode()) > service.body_maxlen
        if in_pieces and service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.SPLIT
        with sender.notify(body, title, body_format=NotifyFormat.TEXT, timeout=seconds) as result:
            if result:
                return True
            said = [entry.message for entry in result.logs()]
        refused = bool(said) and all(map(_REFUSED.search, said))
        unsent = refused and not in_pieces and len(service) == 1  # else a part may have arrived
        cause = " ".join(said) or "the service did not confirm it"
        raise CallError("not-delivered", cause, unknown=not unsent, unsent=unsent)
