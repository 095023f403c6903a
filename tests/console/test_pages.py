"""The console over plain HTTP: who may do what, and what each page and form does with odd input."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from html import unescape
from itertools import chain
from urllib.parse import urlencode

import pytest
from console_support import FORM, submit
from hypothesis import given, settings
from hypothesis import strategies as st
from server_support import new_token, served_here
from stand_ins import chat, stand_in
from support import Team, cli

from agency_agents import Script
from agency_agents.server.console import forms, questions, rendering
from agency_agents.store.store import Store
from agency_agents.values import visible

SENDING = """
input:
  text: string
  copies: {type: integer, default: 2}
  boss: {type: string, default: ann, readOnly: true}
  docs: {type: folder, default: .}
flow:
  sent: {tool: send, with: {text: "{{ input.text }}", copies: "{{ input.copies }}"}}
"""
SEND = """
@tool()
def send(text: str, copies: int = 1) -> str:
    "Sends."
    return f"{copies} of {text}"
"""


@pytest.fixture
def client(team):
    with served_here(team(SENDING, tools=SEND).folder) as client:
        yield client


def session(client, token=None):
    reply = submit(client, "/sign-in", {"token": token or client.token}, token="")
    assert reply.status == 303
    return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


def key_of(client, cookie):
    return re.search(r'name="key" value="(\w+)"', client.get("/", headers=cookie, token="").text)[1]


def waiting(client, text="hello"):
    question = client.wait(run := client.start(text), "waiting")["questions"][0]["id"]
    return run, f"/runs/{run}/questions/{question}"


def at_noon():
    """The header of a browser whose day will not change during the test."""
    return {"Cookie": f"agency_zone=Etc/GMT{time.gmtime().tm_hour - 12:+}"}


def test_nothing_is_shown_without_a_token(client):
    run, _ = waiting(client, "a secret")
    for path in ("/", "/runs", f"/runs/{run}", f"/runs/{run}/audit.zip", "/agencies", "/agencies/team", "/nothing"):
        refused = client.get(path, token="", headers={"Accept": "text/html"})
        assert (refused.status, 'name="token"' in refused.text) == (401, True)
        assert "secret" not in refused.text
        assert client.get(path, token="", headers={"Seen": ""}).status == 401
    shown = client.get(f"/runs/{run}")
    assert "a secret" in shown.text
    assert "default-src 'none'" in (policy := shown.headers["Content-Security-Policy"])
    assert "unsafe" not in policy
    assert submit(client, "/sign-in", {"token": "wrong"}, token="").status == 401


def test_a_session_hides_the_token_and_ends_with_it_or_by_signing_out(client):
    token = new_token("bo", "read")
    cookie = submit(client, "/sign-in", {"token": token}, token="").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and token not in cookie
    first, second = session(client, token), session(client, token)
    assert client.get("/api/runs", headers=first, token="").status == 401
    assert submit(client, "/sign-out", {"key": key_of(client, first)}, first, token="").status == 303
    assert [client.get("/", headers=one, token="").status for one in (first, second)] == [401, 200]
    cli("tokens", "remove", "bo")
    assert client.get("/", headers=second, token="").status == 401


def test_signing_in_never_leads_to_another_host(client):
    elsewhere = dict.fromkeys(("//a.invalid", "/\\a.invalid", "/\t/a.invalid", "https://a.invalid"), "/")
    for wanted, to in (elsewhere | {"/runs?status=failed": "/runs?status=failed"}).items():
        reply = submit(client, f"/sign-in?{urlencode({'next': wanted})}", {"token": client.token}, token="")
        assert reply.headers["Location"] == to


def test_a_form_needs_its_sessions_key_and_the_servers_origin(client):
    (run, path), cookie = waiting(client), session(client)
    good = {"choice": "approve", "key": key_of(client, cookie)}
    for fields, headers in (
        ({"choice": "approve"}, cookie),
        (good | {"key": key_of(client, session(client))}, cookie),
        (good, cookie | {"Origin": "http://other.invalid"}),
    ):
        assert submit(client, path, fields, headers, token="").status == 403
    assert submit(client, path, good, cookie, token="").status == 303
    assert client.wait(run)["output"] == "2 of hello"


def test_each_page_and_form_needs_the_scope_of_its_api_call(client):
    run, path = waiting(client)
    reader, answerer, starter = (
        new_token("a", "read"),
        new_token("b", "read", "answer"),
        new_token("c", "read", "start"),
    )
    paths = [
        path,
        "/agencies/team/runs",
        *(f"/runs/{run}/{end}" for end in ("stop", "resume", "notes", "marks", "forks")),
    ]
    assert {submit(client, one, {"choice": "approve"}, token=reader).status for one in paths} == {403}
    assert {submit(client, paths[-1], {"step": "sent"}, token=one).status for one in (answerer, starter)} == {403}
    pages = ("/", "/runs", f"/runs/{run}", f"/runs/{run}/audit.zip", "/agencies", "/agencies/team")
    blind = new_token("e", "start", "answer")
    assert {client.get(one, token=blind, headers=how).status for one in pages for how in ({}, {"Seen": ""})} == {403}
    assert submit(client, path, {"choice": "approve"}, token=starter).status == 403
    assert submit(client, "/agencies/team/runs", {"value.text": "x"}, token=answerer).status == 403
    assert 'name="choice"' not in client.get("/", token=reader).text
    assert submit(client, "/sign-in", {"token": new_token("d", "start")}, token="").status == 403


def test_of_answers_sent_at_once_one_wins(client):
    _, path = waiting(client)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda choice: submit(client, path, {"choice": choice}), ["approve", "reject"] * 3))
    assert sorted(reply.status for reply in replies) == [303, *[409] * 5]
    assert all("Your answer was not used" in reply.text for reply in replies if reply.status == 409)


def test_the_start_form_offers_only_what_a_caller_may_set_and_starts_one_run(client):
    assert re.findall(r'name="value\.(\w+)"', client.get("/agencies/team").text) == ["text", "copies"]
    fields = {"value.text": "12", "value.copies": "", "value.boss": "bo", "once": "1"}
    (place,) = {submit(client, "/agencies/team/runs", fields).headers["Location"] for _ in range(2)}
    given = client.do(_input(client, place.removeprefix("/runs/")))
    assert (given["text"], given["copies"], given["boss"]) == ("12", 2, "ann")
    assert "input &#x27;text&#x27; is missing" in submit(client, "/agencies/team/runs").text


async def _input(client, run):
    return client.service.store.state(run).input


def test_an_argument_taken_out_of_the_json_is_not_sent(client):
    run, path = waiting(client)
    assert submit(client, path, {"choice": "approve", "how": "whole", "value": '{"text": '}).status == 400
    assert submit(client, path, {"choice": "approve", "how": "whole", "value": '{"text": "bye"}'}).status == 303
    assert client.wait(run)["output"] == "1 of bye"


def test_a_write_of_unknown_outcome_is_settled_with_its_result(team):
    tools = """
    import time

    @tool(approval="none")
    def send() -> int:
        "Sends."
        time.sleep(60)
    """
    with served_here(team("tools: {send: {timeout: 0.05}}\nflow: {sent: {tool: send}}", tools=tools).folder) as client:
        run, path = waiting(client, None)
        assert "这次写操作生效了吗" in client.get("/?lang=zh").text
        assert 'class="reason">这次写操作生效了吗' in client.get(f"/runs/{run}?lang=zh").text
        assert submit(client, path, {"choice": "happened", "how": "fields", "value": "7"}).status == 303
        assert client.wait(run)["output"] == 7


def test_runs_and_questions_are_filtered_and_paged(client):
    runs = [client.start(str(n)) for n in range(53)]
    for run in runs:
        client.wait(run, "waiting")
    client.post(f"/api/runs/{runs[0]}/stop")

    def listed(path):
        text = client.get(path).text
        older = re.search(r'href="([^"]+)">Older', text)
        return re.findall(r'<tr id="(r-\w+)"', text) + (listed(unescape(older[1])) if older else [])

    assert listed("/runs?agency=team&outcome=") == runs[::-1]
    assert listed("/runs?outcome=waiting") == runs[:0:-1]
    assert listed("/runs?outcome=stopped&since=0001-01-01&until=9999-12-31") == runs[:1]
    assert listed("/runs?agency=other") == []
    pages = [re.findall(r'question" id="(q-\w+)"', client.get(f"/?page={n}").text) for n in range(1, 8)]
    assert [id for page in pages for id in page] == [one["id"] for one in client.get("/api/questions").json]


def test_a_wrong_address_or_body_gets_a_page_that_says_so(client):
    run, path = waiting(client)
    for address, status in {
        "/runs/r-1": 404, "/runs/r-1/audit.zip": 404, "/agencies/taem": 404, f"/runs/{run}?task=x": 404,
        "/runs?since=soon": 400, "/runs?outcome=fine": 400, "/?page=0": 400, f"/runs/{run}?tab=x": 400,
    }.items():  # fmt: skip
        reply = client.get(address, headers={"Cookie": "agency_zone=../x"})
        assert (reply.status, "That did not work" in reply.text) == (status, True), address
    assert client.get("/runs?since=2020-01-01", headers={"Cookie": "agency_zone=../x"}).status == 200
    assert client.post(path, b"choice=\xff", headers=FORM).status == 400
    for end, fields in (("marks", {"mark": "fine"}), ("notes", {}), ("forks", {"step": "x"}), ("forks", {})):
        assert submit(client, f"/runs/{run}/{end}", fields).status == 400, end


def test_a_refusal_is_explained_in_chinese(client):
    (run, path), chinese = waiting(client), {"Accept-Language": "zh-CN"}
    replies = [
        *(client.get(one, headers=chinese) for one in ("/agencies/taem", f"/runs/{run}?task=x", "/runs?since=soon")),
        submit(client, path, {"choice": "approve"}, chinese, token=new_token("bo", "read")),
        submit(client, path, {"choice": "approve", "how": "whole", "value": '{"text": 1}'}, chinese),
        submit(client, path, {"choice": "approve", "how": "whole", "value": "{"}, chinese),
        submit(client, "/agencies/team/runs", {}, chinese),
        submit(client, f"/runs/{run}/notes", {"task": "sent", "text": "Hurry."}, chinese),
        submit(client, f"/runs/{run}/resume", {"value.tokens": "-1"}, chinese),
        submit(client, f"/runs/{run}/notes", {}, chinese),
    ]
    said = [unescape(re.search(r'role="alert">(.*?)</p>', reply.text, re.DOTALL)[1]) for reply in replies]
    assert [text for text in said if re.search("[a-z]", text.splitlines()[0])] == []
    assert "'text' is missing" in said[6]
    assert said[-1] == "补充说明是空的。\n请写下该角色需要知道的内容。"


def test_a_run_of_an_agency_that_is_not_served_is_shown_but_not_forked(client, tmp_path):
    run = Team(tmp_path / "elsewhere" / "team", "flow: {one: {value: 1}}").run().run
    assert "Fork from here" not in client.get(f"/runs/{run}?task=one").text
    assert submit(client, f"/runs/{run}/forks", {"step": "one"}).status == 404


def test_a_large_step_is_folded_and_keeps_what_needs_attention(team):
    agency = team(
        "input: {items: [string]}\nbudget: {model_calls: 999}\nflow: {one: {role: w, each: input.items}}", w="Go."
    )
    give_up = {"_status": "give_up", "_note": "no"}
    with served_here(
        agency.folder, model=Script(w=lambda r: give_up if "[321]" in r.key else {"text": "ok"})
    ) as client:
        client.wait(run := client.start({"items": list(map(str, range(500)))}), "waiting")
        folded, whole = (client.get(f"/runs/{run}{query}").text for query in ("", "?all=one"))
    assert "492 more of one" in folded and 'title="one[321]"' in folded and "499/500" in folded
    assert whole.count('class="name" title=') == 500


def test_an_agency_shows_its_schedule_and_memory_and_an_unknown_price_as_unknown(team):
    agency = team(
        """
        schedule: {cron: "0 3 1 1 *", timezone: Asia/Shanghai}
        models: {default: {use: "openai:unheard-of", base_url: "http://127.0.0.1:9/v1"}}
        flow: {one: {role: w}, kept: {value: a thing to keep, remember: last}}
        """,
        w="---\nnever: [Guess.]\n---\nWork.",
    )
    with served_here(agency.folder, twin=True) as client:
        client.wait(client.start())
        text = client.get("/agencies/team").text
    for part in ("0 3 1 1 *", "a thing to keep", "Guess.", "<b>price unknown</b>", "1 succeeded"):
        assert part in text


def test_an_agency_charts_what_its_runs_cost(team):
    with stand_in(*[chat('{"text": "hi"}', usage={"prompt_tokens": 900, "completion_tokens": 100})] * 3) as provider:
        model = f'{{use: "openai:m", base_url: "{provider.url}/v1", price: {{input: 30, output: 200}}}}'
        agency = team(f"models: {{default: {model}}}\nflow: {{one: {{role: w}}}}", w="Work.")
        with served_here(agency.folder) as client:
            run, *_ = (client.wait(client.start())["run"] for _ in range(3))
            text, shown = client.get("/agencies/team", headers=at_noon()).text, client.get(f"/runs/{run}").text
    assert "<b>$0.0470</b>" in shown and "$0.14 in 14 days" in text and "<b>$2.00</b>" in text
    assert [round(float(one)) for one in re.findall(r'<rect width="22" height="([^"]+)', text)] == [0] * 13 + [100]


def test_a_run_that_ended_short_of_its_aim_is_not_shown_as_succeeded(team):
    with served_here(team("flow: {end: {value: {outcome: escalated}}}").folder) as client:
        client.wait(run := client.start())
        for path in ("/runs", f"/runs/{run}"):
            assert re.findall(r'class="status (\w+)', client.get(path).text) == ["escalated"]
        assert [run in client.get(f"/runs?outcome={one}").text for one in ("escalated", "succeeded")] == [True, False]
        assert "0 succeeded, □ 0 failed, 1 others" in client.get("/agencies/team").text


def test_skipped_steps_are_explained_at_the_top_only_where_they_leave_no_output(team):
    flow = "input: {go: boolean}\nflow: {a: {value: 1, when: 'false'}, b: {value: 2, when: input.go}}\noutput: b"
    with served_here(team(flow).folder) as client:
        for go in (True, False):
            client.wait(run := client.start({"go": go}))
            assert ('id="reason"' in client.get(f"/runs/{run}").text) is not go


def test_every_interface_text_has_its_chinese():
    chinese = json.loads((rendering.HERE / "zh.json").read_text("utf-8"))
    sources = "".join(file.read_text("utf-8") for file in rendering.HERE.rglob("*") if file.suffix in (".html", ".py"))
    wanted = {*re.findall(r'\b(?:_|say)\("([^"]+)"', sources), *chain(*questions.TITLES.values())}
    assert wanted - chinese.keys() == set()
    assert [text for text, other in chinese.items() if text.count("{") != other.count("{")] == []


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e9, 1e9) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(".a\n0", max_size=2), inner, max_size=3),
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES)
def test_a_form_sent_back_untouched_changes_nothing(value):
    fields = forms.fields({}, value)
    sent = {field.name: visible(field.text).replace("\n", "\r\n") for field in fields}
    assert len(sent) == len(fields)
    assert json.dumps(forms.read(fields, value, sent)) == json.dumps(value)


@pytest.mark.parametrize("damage", [b"broken", b"x broken"])
def test_a_damaged_journal_hides_no_other_run(client, damage):
    (broken, _), (_, form) = waiting(client), waiting(client, "still here")
    with closing(Store()) as store, store.db.transaction():
        store.db.change("UPDATE entries SET events = ? WHERE run = ?", damage, broken)
    inbox, runs = (unescape(client.get(path).text) for path in ("/", "/runs"))
    assert form in inbox and broken in inbox and "restore a backup" in inbox
    assert "still here" in runs and broken in runs
    assert "restore a backup" in client.get(f"/runs/{broken}").text
