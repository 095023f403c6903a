"""`notify`: a message to a destination that the author fixed, sent by Apprise."""

import logging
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
_NOT_TAKEN = re.compile(
    r"Socket Exception: (\[(Errno|WinError) (-\d+|8|61|111|10061|11001)\]|(\{.*)?\([45]\d\d, b"
    r"|.*(NewConnection|NameResolution|ConnectTimeout)Error\()"
)
"""And that a host was not found or refused the connection, or that a mail server said no."""
_RECIPIENT = re.compile(r"(#|%23)[\w-]+|[?&](to|cc|bcc|from)=[^&]*(@|%40)[^&]*")
"""A channel's name or a mail address. It is no secret however long it is, so an input may hold it."""
_FORMS = "such as feishu://TOKEN or mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS"


class Options(Defined, frozen=True, kw_only=True):
    url_env: str
    """The variable that holds an Apprise URL."""


class Notify(Kind[Options]):
    options_class = Options

    def secrets(self) -> list[str]:
        return secrets_in(os.environ.get(self.options.url_env, ""))

    def _sender(self) -> "Apprise":
        try:
            url = variable(name := self.options.url_env)
        except SetupError as error:
            raise SetupError(error.code, error.cause, f"set {name} in the environment to a URL, {_FORMS}") from None
        return sender_for(url, name)

    def check(self) -> None:
        need("apprise", "notify", "notify")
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
        return await in_thread(lambda: send(self._sender(), title, body, caller.tool.timeout))


def secrets_in(url: str) -> list[str]:
    """An error may show a token or password in the service's own form of address."""
    passwords = re.findall(r"://[^:/@]*:([^/]*)@", url) + re.findall(r"[?&]pass(?:word)?=([^&]*)", url)
    parts = re.findall(r"[\w%-]{16,}", _RECIPIENT.sub(" ", url)) + passwords
    return [url, *parts, *map(unquote, parts)]


def sender_for(url: str, setting: str) -> "Apprise":
    need("apprise", "notify", setting)
    import apprise

    # With no image, a message does not make its reader fetch Apprise's logo.
    asset = apprise.AppriseAsset(app_id="agency", app_desc="agency", image_url_mask="")
    sender = apprise.Apprise(asset=asset)
    if not sender.add(url) or len(sender) != 1:
        raise SetupError("bad-setting", f"{setting} does not hold one Apprise URL", f"write one, {_FORMS}")
    return sender


def send(sender: "Apprise", title: str, body: str, seconds: float) -> bool:
    """It blocks. Raises a CallError that says whether any of the message may have arrived."""
    from apprise import NotifyFormat, OverflowMode

    # Only its debugging lines give a failure's cause. They hold secrets, so they go to no other log.
    log = logging.getLogger("apprise")
    log.propagate = False
    log.setLevel(logging.DEBUG)
    service: Any = sender[0]
    if service.secure_protocol in _READ_TAGS:
        title, body = (_TAG.sub("＜", text) for text in (title, body))
    in_pieces = len(f"{title}\r\n{body}".encode()) > service.body_maxlen
    if in_pieces and service.overflow_mode == OverflowMode.UPSTREAM:
        service.overflow_mode = OverflowMode.SPLIT
    with sender.notify(body, title, body_format=NotifyFormat.TEXT, timeout=seconds, log_level=logging.DEBUG) as result:
        if result:
            return True
        logs = list(result.logs())
    said = [entry.message for entry in logs if entry.level in ("WARNING", "ERROR")]
    refused = bool(said) and all(map(_REFUSED.search, said)) and len(service) == 1
    untaken = sum(bool(_NOT_TAKEN.match(entry.message)) for entry in logs) == len(said) > 0
    in_part = in_pieces or any(entry.message.startswith("Sent ") for entry in logs)
    unsent = (refused or untaken) and not in_part
    cause = " ".join(said) or "the service did not confirm it"
    raise CallError("not-delivered", cause, unknown=not unsent, unsent=unsent)
