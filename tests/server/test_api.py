import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
from server_support import TOKEN, held, new_token, served, served_here, until
from support import cli, stored_bytes

from agency_agents import Script
from agency_agents.errors import UsageError
from agency_agents.store import tokens

ECHO = "input: {text: string}\nflow:\n  said: {value: '{{ input.text }}'}\n"
ASKS = "input: {text: string}\nflow:\n  tone: {ask: 'Tone for {{ input.text }}?'}\n"
WRITES = "input: {text: string}\nflow:\n  draft: {role: writer, reads: [input]}\n"


def events_in(text):
    return [(int(id), json.loads(data)) for id, data in re.findall(r"id: (\d+)\ndata: (.*)\n\n", text)]


def gated():
    gate = threading.Event()
    return gate, Script(writer=held(lambda _: {"text": "done"}, gate))


def test_a_run_is_started_shown_listed_and_counted(team):
    with served_here(team(ECHO).folder) as client:
        first, second = client.start("智能家居"), client.start({"text": "b"})
        assert client.wait(first)["output"] == "智能家居"
        client.wait(second)
        assert [row["run"] for row in client.get("/api/runs?limit=1&status=succeeded").json] == [second]
        assert [row["run"] for row in client.get(f"/api/runs?after={second}").json] == [first]
        assert client.get("/api/runs?agency=other").json == []
        assert 'agency_runs_ended_total{agency="team",status="succeeded"} 2\n' in client.get("/metrics").text


def test_an_idempotency_key_starts_one_run(team):
    with served_here(team(ECHO).folder) as client, ThreadPoolExecutor(8) as pool:

        def send(text, **options):
            body = {"agency": "team", "input": text}
            return client.post("/api/runs", body, headers={"Idempotency-Key": "k"}, **options)

        replies = list(pool.map(send, "a" * 8))
        assert sorted(reply.status for reply in replies) == [200] * 7 + [202]
        assert len({reply.json["run"] for reply in replies}) == len(client.runs()) == 1
        assert (send("b").status, send("b").json["error"]["code"]) == (409, "key-reused")
        assert send("b", token=new_token("other", "start")).status == 202


def test_bad_requests_say_what_is_wrong(team):
    with served_here(team(ECHO).folder) as client:
        for method, path, body, status, said in [
            ("POST", "/api/runs", {"agency": "taem"}, 404, "change it to 'team'"),
            ("POST", "/api/runs", {"agency": "team"}, 400, "'text' is missing"),
            ("POST", "/api/runs", {"agency": "team", "input": {"txt": "a"}}, 400, "change it to 'text'"),
            ("POST", "/api/runs", {"agency": "team", "inptu": "a"}, 400, "inptu"),
            ("POST", "/api/runs", b"{", 400, "truncated"),
            ("POST", "/api/runs", b'{"agency": "\xff"}', 400, "not text"),
            ("POST", "/api/runs", b'{"input": {"a": ' + b"[" * 100_000, 400, "does not fit"),
            ("POST", "/api/runs", b" " * 10_000_001, 413, "10,000,000 bytes"),
            ("GET", "/api/runs?limit=0", None, 400, "limit"),
            ("GET", "/api/runs?status=done", None, 400, "status"),
            ("GET", "/api/runs?after=r-1", None, 404, "r-1"),
            ("GET", "/api/runs/r-1", None, 404, "no run 'r-1'"),
            ("GET", "/api/runs/r%00", None, 400, "NUL"),
            ("GET", "/api/runs/r-1/events", None, 404, "no run 'r-1'"),
            ("POST", "/api/runs/r-1/stop", None, 404, "no run 'r-1'"),
            ("POST", "/api/questions/q-1/answer", {"choice": "x"}, 409, "not open"),
            ("POST", "/hooks/team", "a", 404, "takes no webhooks"),
            ("DELETE", "/api/runs", None, 405, "no DELETE"),
        ]:
            reply = client.call(method, path, body)
            assert reply.status == status and said in reply.text, (path, reply.text)
        assert client.runs() == []


def test_a_caller_that_leaves_in_mid_body_is_no_error_of_the_servers(team, caplog):
    with served_here(team(ECHO).folder) as client:
        with socket.create_connection(("127.0.0.1", client.port)) as caller:
            head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\nExpect: 100-continue"
            caller.sendall(f"POST /api/runs HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert b"Continue" in caller.recv(100)
        until(lambda: re.search('code="[45]', client.get("/metrics").text))
    assert caplog.text == ""


def test_every_route_needs_a_token_with_its_scope(team):
    with served_here(team(ECHO).folder) as client:
        scoped = {scope: new_token(scope, scope) for scope in tokens.SCOPES}
        for path, methods in client.get("/api/openapi.json").json["paths"].items():
            for method, operation in methods.items():
                request = (method.upper(), re.sub(r"{\w+}", "x", path))
                assert [client.call(*request, token=bad).status for bad in ("", "wrong")] == [401, 401]
                allowed = {
                    scope for scope, secret in scoped.items() if client.call(*request, token=secret).status != 403
                }
                assert allowed == (set(re.findall(r"`(\w+)`", operation["description"])) or set(scoped))
        assert client.get("/anything", token="").status == 401
        assert client.post("/api/questions/x/answer", token=scoped["start"]).status == 403


def test_other_hosts_and_origins_are_refused(team):
    with served_here(team(ECHO).folder, url="https://agency.example", allowed_hosts=("inner",)) as client:
        for headers, status in [
            ({"Host": "other.example"}, 403),
            ({"Host": "localhost.other.example:80"}, 403),
            ({"Host": b"\xff"}, 400),
            ({"Host": "localhost:9"}, 200),
            ({"Host": "[::1]:9"}, 200),
            ({"Host": "agency.example"}, 200),
            ({"Host": "inner:8750"}, 200),
            ({"Origin": "https://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": client.url}, 200),
            ({"Origin": "https://agency.example"}, 200),
        ]:
            assert client.get("/api/health", headers=headers).status == status, headers


def test_the_journal_names_the_token_and_the_first_answer_wins(team):
    with served_here(team(ASKS).folder) as client, ThreadPoolExecutor(4) as pool:
        run = client.start("a", token=new_token("portal", "start"))
        client.wait(run, "waiting")
        (question,) = client.get("/api/questions").json
        path, secret = f"/api/questions/{question['id']}/answer", new_token("值班", "answer")
        assert client.post(path, {"choice": "approve"}).status == 400
        replies = pool.map(lambda text: client.post(path, {"choice": "answer", "value": text}, token=secret), "wxyz")
        statuses = dict(zip("wxyz", (reply.status for reply in replies), strict=True))
        assert sorted(statuses.values()) == [202, 409, 409, 409]
        assert statuses[client.wait(run)["output"]["text"]] == 202
        by = {e["type"]: e["by"] for _, e in events_in(client.get(f"/api/runs/{run}/events").text) if "by" in e}
        assert by == {"RunStarted": "portal", "Answered": "值班"}


def test_a_full_server_says_503_and_a_run_stops_and_resumes(team):
    gate, model = gated()
    with served_here(team(WRITES, writer="You write.").folder, model=model, queue=1) as client:
        run = client.start("a")
        full = client.post("/api/runs", {"agency": "team", "input": "b"})
        assert (full.status, full.headers["Retry-After"]) == (503, "5")
        assert client.post(f"/api/runs/{run}/notes", {"task": "draft", "text": "Be brief."}).status == 202
        assert client.post(f"/api/runs/{run}/stop").status == 200
        assert "admin stopped it" in client.wait(run, "stopped")["reason"]
        assert f"{run} of 'team' stopped" in client.said[0]
        gate.set()
        assert client.post(f"/api/runs/{run}/resume", {"budget": {"tokns": 1}}).status == 400
        assert client.post(f"/api/runs/{run}/resume", {"budget": {"tokens": 50_000}}).status == 202
        assert client.wait(run)["output"] == {"text": "done"}
        assert client.post(f"/api/runs/{run}/resume").status == 409


def test_the_stream_follows_another_servers_run_and_resumes(team):
    gate, model = gated()
    folder = team(WRITES, writer="You write.").folder
    with served_here(folder, model=model) as owner, served_here(folder, model=Script()) as other:
        path = f"/api/runs/{owner.start('a')}/events"
        with other.open("GET", path) as stream:
            text = ""
            while "CallStarted" not in text:
                text += stream.readline().decode()
            gate.set()
            events = events_in(text + stream.read().decode())
        assert [id for id, _ in events] == list(range(1, len(events) + 1))
        assert (events[0][1]["agency"], events[-1][1]["output"]) == ("team", {"text": "done"})
        assert events_in(other.get(path, headers={"Last-Event-ID": "3"}).text) == events[3:]
        assert other.get(path, headers={"Last-Event-ID": str(len(events))}).status == 204
        assert other.get(path, headers={"Last-Event-ID": "x"}).status == 400


def test_a_subscriber_sees_only_what_is_on_disk_and_cannot_harm_a_run(team):
    with served_here(team(ECHO).folder) as client:
        seen, stored = [], []

        def listener(state, events):
            seen.extend(events)
            stored.append(len(client.service.store.events(state.id)) - len(seen))
            raise ValueError("a listener's bug")

        client.service.subscribe(listener)
        client.wait(client.start("a"))
        assert set(stored) == {0} and seen[-1].status == "succeeded"
        assert "a listener's bug" in client.said[0]


def test_folders_must_lie_under_their_root(team, tmp_path):
    agency = team("""
        input:
          docs: {type: folder, default: own, root: shared}
          fixed: {type: folder, default: own}
          many: {type: array, items: {type: folder, root: shared}, default: []}
        flow: {said: {value: '{{ input.docs }}'}}
    """)
    for name in ("own/a", "shared/manuals/a", "shared-not/a"):
        agency.write(name, "text")
    (agency.folder / "shared/link").symlink_to(tmp_path)
    with served_here(agency.folder) as client:
        assert client.wait(client.start({"docs": "manuals"}))["output"] == str(agency.folder / "shared/manuals")
        assert client.wait(client.start({"many": ["manuals"]}))["output"] == str(agency.folder / "own")
        refused = [{"docs": name} for name in ("../own", "../shared-not", str(tmp_path), "link", "none", "a\0")]
        for input in (*refused, "..", {"fixed": "own"}, {"many": [".."]}, {"many": '[".."]'}):
            reply = client.post("/api/runs", {"agency": "team", "input": input})
            assert (reply.status, reply.json["error"]["code"]) == (400, "outside-root"), input


def test_a_caller_cannot_set_a_fixed_field(team):
    fields = "input: {text: string, cluster: string, to: {type: string, default: us, readOnly: true}}"
    with served_here(
        team(fields + "\nflow: {said: {value: '{{ input }}'}}").folder, input={"cluster": "test"}
    ) as client:
        for name in ("cluster", "to"):
            reply = client.post("/api/runs", {"agency": "team", "input": {"text": "a", name: "other"}})
            assert (reply.status, reply.json["error"]["code"]) == (400, "read-only")
        assert client.wait(client.start("a"))["output"] == {"text": "a", "cluster": "test", "to": "us"}


def test_an_edit_applies_to_new_runs_and_an_invalid_one_does_not(team):
    tools = "@tool(effect='read')\ndef version() -> int:\n    'It.'\n    return {}\ndef fine(output): return None\n"
    flow = "flow:\n  v: {tool: version, checks: [{call: fine}]}\n"
    agency = team(flow, tools=tools.format(1))
    with served_here(agency.folder) as client:
        for name, text, output, error in [
            ("tools.py", "def broken(", 1, "SyntaxError"),
            ("tools.py", "from agency_agents import tool\n" + tools.format(22), 22, None),
            ("agency.yaml", "flow: {v: {tool: verison}}", 22, "verison"),
            ("agency.yaml", flow + "name: other", 22, "restart"),
            ("agency.yaml", flow + "output: v + 1", 23, None),
        ]:
            agency.write("next", text)
            (agency.folder / "next").replace(agency.folder / name)  # or the server may read it half written
            assert client.wait(client.start())["output"] == output
            (offered,) = client.get("/api/agencies").json
            assert error in offered["error"] if error else offered["error"] is None
        assert sum("last good version" in line for line in client.said) == 3


def test_a_server_on_twins_does_not_carry_on_a_real_run(team):
    agency = team(ASKS)
    real = agency.run("a")
    with served_here(agency.folder, twin=True) as client:
        reply = client.post(f"/api/questions/{real.questions[0].id}/answer", {"choice": "answer", "value": "x"})
        assert (reply.status, reply.json["error"]["code"]) == (409, "other-mode")
        assert client.wait(client.start("b"), "waiting")["twin"]


def test_every_described_reply_is_what_the_server_sends(team):
    flow = WRITES + "  tone: {ask: 'Tone?', after: draft}\n  last: {role: writer, reads: [tone]}\nwebhook: {}\n"
    with served_here(team(flow, writer="You write.").folder, twin=True) as client:
        described, checked = client.get("/api/openapi.json").json, set()

        def fits(schema, value):
            jsonschema_rs.validate(schema | {"components": described["components"]}, value)

        def call(method, path, body=None, headers=None, **names):
            operation = described["paths"][path][method]
            reply = client.call(method.upper(), path.format(**names), body, headers)
            status = str(reply.status) if reply.status < 400 else "default"
            if isinstance(body, dict):
                fits(operation["requestBody"]["content"]["application/json"]["schema"], body)
            if content := operation["responses"][status].get("content"):
                fits(
                    content[reply.headers.get_content_type()]["schema"],
                    reply.text if reply.json is None else reply.json,
                )
            checked.add((method, path, status))
            return reply.json

        for _ in range(2):
            run = call("post", "/api/runs", {"agency": "team", "input": "a"}, {"Idempotency-Key": "k"})["run"]
            call("post", "/hooks/{agency}", "b", agency="team")
        client.wait(run, "waiting")
        call("post", "/api/runs/{run}/notes", {"task": "last", "text": "Be brief."}, run=run)
        call("post", "/api/runs/{run}/stop", run=run)
        call("post", "/api/runs/{run}/resume", {"budget": {"tokens": 90_000}}, run=run)
        client.wait(run, "waiting")
        question = call("get", "/api/runs/{run}", run=run)["questions"][0]["id"]
        for path in ("/api/runs", "/api/questions", "/api/agencies", "/api/health", "/api/openapi.json", "/metrics"):
            call("get", path)
        for _ in range(2):
            call("post", "/api/questions/{question}/answer", {"choice": "answer", "value": "x"}, question=question)
        call("get", "/api/runs/{run}/events", run=run)
        call("get", "/api/runs/{run}/events", headers={"Last-Event-ID": "999"}, run=run)
        call("get", "/api/runs/{run}", run=run)
        assert checked > {
            (method, path, status)
            for path, methods in described["paths"].items()
            for method, operation in methods.items()
            for status in operation["responses"].keys() - {"default"}
        }
        routed = {route.resource.canonical for route in client.service.app.router.routes()}
        assert {path for path in routed if path.startswith(("/api/", "/hooks/", "/metrics"))} == set(described["paths"])


def test_mistakes_in_starting_are_explained(team):
    folder = team(ECHO).folder
    with pytest.raises(UsageError, match="both named 'team'"), served_here(folder, folder):
        pass
    with pytest.raises(UsageError, match="change it to 'text'"), served_here(folder, input={"txt": "a"}):
        pass
    with served_here(folder) as client:
        taken = cli("serve", folder, "--port", client.port)
    assert taken.returncode == 2 and "cannot listen" in taken.stderr


@pytest.mark.sqlite
def test_the_command_makes_a_token_and_stores_only_hashes(team):
    with served(team(ECHO).folder, "--shadow", "--input", "text=shared", env={"AGENCY_TOKEN": ""}) as client:
        until(lambda: client.token in client.log())
        assert client.get("/api/health", token=TOKEN).status == 401
        secret = cli("tokens", "add", "ci", "--scope", "start,read").stdout.strip()
        result = client.wait(client.start(token=secret))
        assert (result["output"], result["shadow"]) == ("shared", True)
        stored = stored_bytes()
        assert tokens.hash_of(secret).encode() in stored
        assert secret.encode() not in stored and client.token.encode() not in stored
        assert [(t["name"], t["scopes"]) for t in cli("tokens", "--json").json] == [("ci", ["start", "read"])]
        assert cli("tokens", "remove", "ci").returncode == 0
        assert client.get("/api/runs", token=secret).status == 401


@pytest.mark.parametrize(("name", "scope"), [("admin", "read"), ("a b", "read"), ("ci", "write"), ("taken", "read")])
def test_a_token_needs_a_free_name_and_known_scopes(name, scope):
    new_token("taken", "start")
    with pytest.raises(UsageError):
        new_token(name, scope)


def test_an_answer_that_is_too_deep_or_not_compressed_as_it_says_is_refused(team):
    with served_here(team("flow: {tone: {ask: 'Tone?'}}").folder) as client:
        path = f"/api/questions/{client.wait(client.start(), 'waiting')['questions'][0]['id']}/answer"
        deep = client.post(path, '{"choice": "answer", "value": ' + "[" * 800 + "]" * 800 + "}")
        assert (deep.status, deep.json["error"]["code"]) == (400, "too-deep")
        assert client.post(path, b"plain", headers={"Content-Encoding": "gzip"}).status == 400
