"""Two competitors' sites that change from day to day, a mail server and a board, all on loopback."""

import email.policy
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web
from aiosmtpd.controller import Controller
from server_support import reserved_port
from support import serving

from agency_agents.definition.load import BUNDLED

PROFILE = "We sell a notes app to small teams for $18 a month. It works only online."


def pricing(team="$20", more=""):
    return f"""<html><head><title>Acme pricing</title></head><body><nav>Home Blog</nav><main>
    <h2>Solo plan</h2><p>$8 a month</p><ul><li>One notebook</li></ul>
    <h2>Team plan</h2><p>{team} a month</p><ul><li>Shared notebooks</li><li>Email support</li></ul>{more}
    </main><footer>Acme</footer></body></html>"""


def chinese_pricing(price="99", more=""):
    return f"""<html><head><meta charset="gbk"><title>云笔记价格</title></head><body>
    <table><tr><th>版本</th><th>价格</th></tr><tr><td>个人版</td><td>免费</td></tr>
    <tr><td>专业版</td><td>{price}元/年</td></tr></table>{more}</body></html>""".encode("gbk")


def feed(*entries):
    items = "".join(
        f"<item><title>{title}</title><link>/blog/{slug}</link><description>{summary}</description>"
        "<pubDate>Mon, 04 Jan 2027 08:00:00 GMT</pubDate></item>"
        for slug, title, summary in entries
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel><title>Acme</title>{items}</channel></rss>'


HELLO = ("hello", "Hello from Acme", "We make notes for teams.")
OFFLINE = ("offline", "Introducing offline mode", "Acme notes now work offline, with our new SyncBox engine.")
DAYS = [
    {"/pricing": pricing(), "/jiage": chinese_pricing(), "/feed": feed(HELLO)},
    {"/pricing": pricing("$15"), "/jiage": chinese_pricing("79"), "/feed": feed(OFFLINE, HELLO)},
    {"/pricing": 404, "/jiage": chinese_pricing("79"), "/feed": feed(OFFLINE)},
]
"""By path: a body, or an HTTP status."""


@contextmanager
def mail_server(port=None):
    """`.before(message)` runs as each message comes. If it returns an SMTP reply, the message is not kept."""

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            if refusal := mail.before(message):
                return refusal
            mail.inbox.append(SimpleNamespace(subject=message["Subject"], text=message.get_content().replace("\r", "")))
            return "250 OK"

    with reserved_port() as reserved:
        port = port or reserved
        mail = SimpleNamespace(inbox=[], before=lambda message: None, url=mail_url(port))
        server = Controller(Handler(), hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=30)
        server.start()
    try:
        yield mail
    finally:
        server.stop()


def mail_url(port):
    return f"mailto://127.0.0.1:{port}?from=agency@example.com&to=team@example.com"


@contextmanager
def competitors(folder):
    """Copies the monitor to `folder`, set up for the site. Assign to `.today` to change what that serves."""

    async def handler(request):
        if request.method == "POST":
            site.board.append(await request.json())
            return web.json_response({"id": len(site.board)}, status=site.board_status)
        if isinstance(body := site.today[request.path], int):
            return web.Response(status=body)
        return web.Response(body=body if isinstance(body, bytes) else body.encode(), content_type="text/html")

    with serving(handler) as url:
        site = SimpleNamespace(url=url, today=DAYS[0], board=[], board_status=201, folder=folder)
        site.input = {"profile": PROFILE, "pages": [f"{url}/pricing", f"{url}/jiage"], "feeds": [f"{url}/feed"]}
        main = shutil.copytree(BUNDLED / "monitor", folder) / "agency.yaml"
        text = main.read_text("utf-8").replace("https://board.example.com", url)
        main.write_text(text.replace("timeout: 30s", "timeout: 30s, allowed_domains: [127.0.0.1]"), "utf-8")
        yield site
