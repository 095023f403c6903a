import base64
import email.policy
import hmac
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiosmtpd.controller import Controller
from apprise.plugins import dingtalk, feishu, slack, wecombot
from store_servers import free_port
from support import serving, stored_bytes
from tools_support import call, one_step, output, reason

# Apprise imports imghdr as it loads its plugins.
pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")

TOKEN = "0123456789abcdef0123456789abcdef"
NOTIFY = {"use": "notify", "url_env": "TEAM_CHAT"}
# The URL, and what the service answers with a 200 when it accepts and when it refuses.
SERVICES = {
    "feishu": (f"feishu://{TOKEN}", '{"code": 0}', '{"code": 19024, "msg": "no keyword"}'),
    "dingtalk": (f"dingtalk://SECabc@{TOKEN}", '{"errcode": 0}', '{"errcode": 310000}'),
    "wecom": (f"wecombot://{TOKEN}", '{"errcode": 0}', '{"errcode": 40058}'),
    "slack": (f"slack://T1AAAAAAA/B1AAAAAAA/{TOKEN}", "ok", "no_text"),
    "slack-bot": (f"slack://xoxb-12-{TOKEN}/#ops", '{"ok": true}', '{"ok": false, "error": "x"}'),
}


@pytest.fixture
def chat(monkeypatch):
    """Every service's address leads to one server on loopback. `chat.use(name)` picks a service."""

    async def handler(request):
        chat.bodies.append(await request.json())
        chat.query = dict(request.query)
        if chat.reply is None:
            request.transport.abort()
        return web.Response(text=chat.reply, status=chat.status)

    def use(service):
        monkeypatch.setenv("TEAM_CHAT", SERVICES[service][0])
        chat.reply = SERVICES[service][1]

    chat = SimpleNamespace(bodies=[], status=200, use=use)
    with serving(handler) as url:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(feishu.NotifyFeishu, "notify_url", url + "/hook/{token}")
        monkeypatch.setattr(dingtalk.NotifyDingTalk, "notify_url", url + "/?access_token={token}")
        monkeypatch.setattr(wecombot.NotifyWeComBot, "notify_url", url + "/?key={key}")
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", url)
        monkeypatch.setattr(slack.NotifySlack, "api_url", url + "/{}")
        yield chat


def test_an_email_is_plain_text_and_a_title_adds_no_header(tmp_path, monkeypatch):
    inbox = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            inbox.append(envelope)
            return "250 OK"

    port = free_port()
    monkeypatch.setenv("TEAM_CHAT", f"mailto://127.0.0.1:{port}?from=agency@example.com&to=ops@example.com")
    server = Controller(Handler(), hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        agency = one_step(tmp_path, NOTIFY, ["title", "body"], approval=None)
        result = agency.run({"title": "日报\nBcc: x@example.com", "body": "<b>1 & 2</b>\n第二行"})
    finally:
        server.stop()
    assert output(result) is True  # and as a step it needed no approval
    message = email.message_from_bytes(inbox[0].content, policy=email.policy.default)
    assert [envelope.rcpt_tos for envelope in inbox] == [["ops@example.com"]]
    assert (message["Subject"], message["Bcc"]) == ("日报 Bcc: x@example.com", None)
    assert message.get_content_type() == "text/plain"
    assert message.get_content().splitlines() == ["<b>1 & 2</b>", "第二行"]


@pytest.mark.parametrize("service", SERVICES)
def test_a_message_arrives_and_mentions_nobody(tmp_path, chat, service):
    chat.use(service)
    body = '库存 a<b <!channel> <at user_id="all"></at> <@all> <a href="https://example.com">x</a>'
    assert output(call(tmp_path, NOTIFY, title="日报", body=body)) is True
    (sent,) = (json.dumps(body, ensure_ascii=False) for body in chat.bodies)
    assert "日报" in sent
    assert "库存" in sent
    assert "markdown" not in sent
    assert "github" not in sent  # where Apprise keeps its logo
    live = {"feishu": ["<at "], "wecom": ["<@", "<a href"], "dingtalk": ['"isAtAll": true']}
    assert not [mark for mark in live.get(service, ["<"]) if mark in sent]


def test_dingtalk_is_signed(tmp_path, chat):
    chat.use("dingtalk")
    output(call(tmp_path, NOTIFY, body="hello"))
    signed = hmac.digest(b"SECabc", f"{chat.query['timestamp']}\nSECabc".encode(), "sha256")
    assert chat.query["sign"] == base64.b64encode(signed).decode()


@pytest.mark.parametrize("service", SERVICES)
def test_a_refusal_inside_a_200_is_a_failure(tmp_path, chat, service):
    chat.use(service)
    chat.reply = SERVICES[service][2]
    told = reason(call(tmp_path, NOTIFY, body="hello"))
    assert "check what it did" not in told  # so a fallback may be used
    assert len(chat.bodies) == 1


@pytest.mark.parametrize(("status", "reply"), [(200, None), (504, "")])
def test_a_lost_reply_is_a_question_and_is_not_sent_again(tmp_path, chat, status, reply):
    chat.use("feishu")
    chat.status, chat.reply = status, reply
    result = call(tmp_path, NOTIFY, body="hello")
    assert ([question.kind for question in result.questions], len(chat.bodies)) == (["outcome"], 1)
    assert TOKEN.encode() not in stored_bytes()


def test_a_token_that_the_service_repeats_stays_secret(tmp_path, chat):
    chat.use("feishu")
    chat.reply = json.dumps({"code": 19001, "msg": f"bad token {TOKEN}"})
    assert "bad token [secret]" in reason(call(tmp_path, NOTIFY, body="hello"))


@pytest.mark.parametrize("recipient", ["#customer-success", "?to=customer-success@example.com"])
def test_a_recipients_name_is_no_secret(team, chat, monkeypatch, recipient):
    monkeypatch.setenv("TEAM_CHAT", f"feishu://{TOKEN}/{recipient}")
    flow = "flow: {v: {value: '{{ input.to }}'}, told: {tool: tell, when: not v, with: {body: hello}}}"
    agency = team(f"input: {{to: string}}\ntools: {{tell: {json.dumps(NOTIFY)}}}\n{flow}\noutput: v")
    assert agency.run("customer-success").output == "customer-success"


def test_a_password_in_the_urls_query_stays_secret(tmp_path, chat, monkeypatch):
    monkeypatch.setenv("TEAM_CHAT", f"feishu://{TOKEN}?pass=open-sesame")
    chat.reply = json.dumps({"code": 19001, "msg": "bad password open-sesame"})
    assert "bad password [secret]" in reason(call(tmp_path, NOTIFY, body="hello"))


def test_a_long_message_is_split_by_bytes_and_nothing_is_lost(tmp_path, chat):
    chat.use("wecom")
    output(call(tmp_path, NOTIFY, title="title", body="汉" * 1000))
    pieces = [body["text"]["content"] for body in chat.bodies]
    assert max(len(piece.encode()) for piece in pieces) <= 2048
    assert "".join(pieces).count("汉") == 1000


def test_outside_text_may_reach_it_but_nothing_sets_the_destination(team, monkeypatch):
    monkeypatch.setenv("TEAM_CHAT", SERVICES["feishu"][0])
    agency = team(
        """
        tools:
          read: {use: files.read, folder: docs}
          tell: {use: notify, url_env: TEAM_CHAT}
        flow:
          page: {tool: read, with: {path: a.txt}}
          sent: {tool: tell, with: {body: "{{ page.text }}"}}
          moved: {tool: tell, with: {body: hello, url: "json://localhost"}}
        """
    )
    assert [problem.code for problem in agency.problems()] == ["unknown-argument"]


def test_a_wrong_url_is_a_warning_that_does_not_show_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM_CHAT", f"nothing://{TOKEN}")
    (problem,) = one_step(tmp_path, NOTIFY, ["body"]).problems()
    assert (problem.code, problem.warning, TOKEN in str(problem)) == ("bad-setting", True, False)
