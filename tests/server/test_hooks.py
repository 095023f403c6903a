import json
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_support import served_here, until
from support import needs_corpora, records

from agency_agents import Script
from agency_agents.server import hooks

FLOW = "input: {alert: string}\nflow: {said: {value: '{{ input.alert }}'}}\n"
ALERTS = FLOW + "webhook: {each: body.alerts}"
POST = "@tool(approval='none')\ndef post(text: str) -> int:\n    'Posts.'\n    return 1\n"


def alert(name, starts="2027-01-01T00:00:00Z", **more):
    return {"status": "firing", "labels": {"alertname": name}, "startsAt": starts} | more


def new_runs(client, *alerts):
    reply = client.post("/hooks/team", {"alerts": alerts})
    assert reply.status == (202 if reply.json["runs"] else 200), reply.text
    return len(reply.json["runs"])


@needs_corpora
def test_every_recorded_payload_is_taken_once(team):
    with served_here(team(ALERTS).folder) as client:
        seen = set()
        for payload in (record["payload"] for record in records("alerts/webhooks.jsonl")):
            ids = {json.dumps([a.get("labels", a), a.get("startsAt")]) for a in payload.get("alerts", [payload])}
            assert len(client.post("/hooks/team", payload).json["runs"]) == len(ids - seen)
            assert client.post("/hooks/team", payload).json["runs"] == []
            seen |= ids
        assert len({client.wait(row["run"])["output"] for row in client.runs()}) == len(seen) > 9


@pytest.mark.parametrize("key", ["", ", key: item.fingerprint", ", key: item.fingerprint ~ item.startsAt"])
def test_a_resent_alert_is_no_run_and_one_that_fires_again_is(team, key):
    with served_here(team(FLOW + f"webhook: {{each: body.alerts{key}}}").folder) as client:
        assert new_runs(client, alert("a"), alert("b"), alert("a")) == 2
        assert new_runs(client, alert("b", annotations={"value": "97%"}), alert("c", fingerprint="f")) == 1
        assert new_runs(client, alert("c", fingerprint="f"), alert("a")) == 0
        assert new_runs(client, alert("a", "2027-01-02T00:00:00Z")) == 1
        assert new_runs(client, alert("c", "2027-01-02T00:00:00Z", fingerprint="f")) == 1
        assert new_runs(client) == 0


def test_when_key_and_with_shape_the_runs(team):
    agency = team("""
        input: {name: string, sender: string, level: {type: integer, default: 3}}
        flow: {said: {value: '{{ input }}'}}
        webhook:
          each: body.alerts
          when: item.status != 'resolved'
          key: item.id or item.labels.alertname
          window: 1d
          with: {name: "{{ item.labels.alertname }}", sender: "via {{ body.receiver }}", level: "{{ item.level }}"}
    """)
    with served_here(agency.folder) as client:
        alerts = [alert("{{ 1 + 1 }}"), alert("{{ 1 + 1 }}", "later"), alert("b", status="resolved")]
        receipt = client.post("/hooks/team", {"receiver": "ops", "alerts": alerts}).json
        assert (receipt["duplicates"], receipt["ignored"]) == (receipt["runs"], 1)
        assert client.wait(*receipt["runs"])["output"] == {"name": "{{ 1 + 1 }}", "sender": "via ops", "level": 3}
        assert '"outside":true' in client.get(f"/api/runs/{receipt['runs'][0]}/events").text
        mixed = client.post("/hooks/team", {"alerts": [alert("c", level="high"), alert("d")]})
        assert mixed.status == 400 and "1 of 2 items were refused" in mixed.text
        assert len(client.runs()) == 2


def test_plain_text_is_the_same_only_for_a_while(team, monkeypatch):
    with served_here(team(ALERTS).folder) as client:
        basic = {"Authorization": "Basic " + b64encode(f"grafana:{client.token}".encode()).decode()}
        assert client.get("/api/runs", headers=basic).status == 401
        (run,) = client.post("/hooks/team", "[P1] 订单服务超时", headers=basic).json["runs"]
        assert client.wait(run)["output"] == "[P1] 订单服务超时"
        gbk, now = {"Content-Type": "text/plain; charset=gbk"}, time.time()
        for later, status in ((0, 200), (500, 200), (601, 202)):
            monkeypatch.setattr(hooks, "time", type("Clock", (), {"time": lambda at=now + later: at}))
            assert client.post("/hooks/team", "[P1] 订单服务超时".encode("gbk"), headers=gbk).status == status


def test_a_byte_order_mark_does_not_turn_json_into_text(team):
    with served_here(team(ALERTS).folder) as client:
        assert len(client.post("/hooks/team", '\ufeff{"alerts": ["a", "b"]}').json["runs"]) == 2
        assert client.post("/api/runs", '\ufeff{"agency": "team", "input": "c"}').status == 202


def test_a_body_that_cannot_be_read_starts_nothing(team):
    with served_here(team(ALERTS).folder) as client:
        for body, kind, status in [
            (" ", "text/plain", 400),
            (b"\xff", "text/plain", 400),
            ("a", "text/plain; charset=none", 400),
            ('{"alerts": [', "application/json", 400),
            ('{"alerts": ["a", "b"],}', "application/x-www-form-urlencoded", 400),
            ("[" * 200 + "]" * 200, "application/json", 400),
            ({"alerts": [1] * 10_001}, "application/json", 413),
        ]:
            assert client.post("/hooks/team", body, headers={"Content-Type": kind}).status == status
        assert client.runs() == []


def test_a_group_larger_than_the_queue_gets_in_by_being_resent(team):
    flow = "input: {alert: string}\nflow: {look: {role: writer, reads: [input]}}\nwebhook: {each: body.alerts}"
    model = Script(writer=lambda request: {"text": "seen"})
    with served_here(team(flow, writer="You look.").folder, model=model, queue=2) as client:
        body = {"alerts": [alert(name) for name in "abcde"]}
        assert (client.post("/hooks/team", body).status, len(client.runs())) == (503, 2)
        until(lambda: client.post("/hooks/team", body).status != 503)
        assert len(client.runs()) == 5


def test_two_servers_make_one_run_and_a_rehearsal_uses_up_none(team):
    folder = team(ALERTS).folder
    with served_here(folder) as one, served_here(folder) as two, served_here(folder, twin=True) as rehearsal:
        alerts = [alert(str(n)) for n in range(20)]
        assert new_runs(rehearsal, *alerts) == 20
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda client: new_runs(client, *alerts), (one, two)))
        assert sum(not row["twin"] for row in one.runs()) == 20


def test_the_body_is_outside_text(team):
    flow = "input: {alert: string}\nflow: {tell: {tool: post, with: {text: '{{ input.alert }}'}}}\n"
    assert team(flow, tools=POST).problems() == []
    (problem,) = team(flow + "webhook: {}", tools=POST).problems()
    assert "the webhook's body -> step 'tell' -> post(text)" in problem.cause


@pytest.mark.parametrize(
    ("hook", "said"),
    [
        ("each: item.alerts", "nothing here is named 'item'"),
        ("key: fingerprint", "nothing here is named 'fingerprint'"),
        ("when: item.a && item.b", "write and instead"),
        ("with: {alrt: '{{ item }}'}", "change it to 'alert'"),
        ("with: {alert: '{{ said }}'}", "nothing here is named 'said'"),
    ],
)
def test_mistakes_in_a_webhook(team, hook, said):
    (problem,) = team(FLOW + f"webhook: {{{hook}}}").problems()
    assert problem.line == 3 and said in str(problem)
