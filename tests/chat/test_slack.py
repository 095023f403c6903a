import asyncio
import copy
import json
import threading
import time

import pytest
from aiohttp import web
from chat_support import DESK, PUBLIC, desk_models, many, told
from server_support import served, until
from slack_stand_in import APP, BOT, buttons, slack_server

POSTING = "flow: {posted: {tool: publish, with: {text: hello}}}"
SHOUT = "<!channel> @here <@U0LISTED> <https://example.com|click> https://example.com"


@pytest.fixture
def slack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with slack_server() as slack:
        for name, value in slack.env.items():
            monkeypatch.setenv(name, value)
        yield slack


def question_in(slack):
    return copy.deepcopy(until(lambda: [message for message in slack.messages if message.get("reply_broadcast")])[-1])


def ended(slack, runs=1):
    until(lambda: sum(text.startswith("The run has") for _, text in slack.said()) == runs)


def answers(agency, run):
    async def read(runner):
        return [(answer.by, answer.choice) for answer in runner.store.state(run).answers.values()]

    return agency.using(read)


def test_a_thread_from_two_servers_with_an_answer_from_a_listed_person(team, slack):
    agency = team(**DESK)
    with told() as first, told() as second:
        run = agency.run("tea", desk_models(SHOUT)).run
        asked = question_in(slack)
        assert [button["text"]["text"] for button in buttons(asked)] == ["approve", "reject"]
        assert asked["blocks"][-1]["elements"][0]["text"] == f"<{PUBLIC}/runs/{run}|Open {run}>"

        slack.click("U0LISTED", asked, "reject", channel="C0OTHER")
        slack.click("U0STRANGER", asked, "approve")
        assert "you may not answer" in until(lambda: slack.ephemeral)[0]["text"]
        assert answers(agency, run) == []

        slack.click("U0LISTED", asked, "approve")
        ended(slack)
        slack.click("U0PLAIN", asked, "reject")
        until(lambda: len(slack.ephemeral) == 2 and not any(map(buttons, slack.messages)))
    assert "is not open" in slack.ephemeral[1]["text"]
    assert (answers(agency, run), first + second) == ([("on-call (Slack U0LISTED)", "approve")], [])
    assert [(name, text.splitlines()[0]) for name, text in slack.said()] == [
        ("team", "@planner A new run has begun."),
        ("planner", "@Staff writer I have finished brief."),
        ("Staff writer", "@editor Please review draft."),
        ("editor", "@Staff writer I accept draft."),
        ("Staff writer", "I have finished draft."),
        ("publish", "I need a person's answer."),
        ("on-call (Slack U0LISTED)", "I choose approve."),
        ("publish", "I have called publish."),
        ("team", "The run has succeeded."),
    ]
    opening, *replies = slack.messages
    assert {reply["thread_ts"] for reply in replies} == {opening["ts"]}
    icons = {(message["username"], message["icon_emoji"]) for message in slack.messages}
    assert len(icons) == len(dict(icons)) == len(set(dict(icons).values()))

    # A model's words are whole in plain_text, and escaped wherever Slack reads markup.
    assert SHOUT in slack.said()[4][1]
    for message in slack.messages:
        assert not any(message[key] for key in ("mrkdwn", "link_names", "unfurl_links", "unfurl_media"))
        assert (message["parse"], "<" in message["text"]) == ("none", False)
        parts = [part for block in message["blocks"] for part in block.get("elements", [block.get("text")])]
        assert "channel" not in json.dumps([part for part in parts if part["type"] != "plain_text"])


def test_while_slack_is_down_runs_go_on_and_the_thread_catches_up_after_a_restart(team, slack):
    async def hang():
        reached.set()
        await asyncio.sleep(600)

    agency, reached = team(**DESK), threading.Event()
    slack.refuse = lambda method, body: hang() if len(slack.messages) == 2 and method == "chat.postMessage" else None
    with told(shutdown_seconds=0):
        waiting = agency.run("tea", desk_models())
        until(reached.is_set)
        assert agency.answer(waiting, "approve", model=desk_models()).status == "succeeded"
    faults = [
        web.Response(status=503, text="<html>down</html>"),
        web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"}),
        web.json_response({"ok": False, "error": "not_in_channel"}),
    ]
    slack.refuse = lambda method, body: faults.pop(0) if faults and method == "chat.postMessage" else None
    with told() as warnings:
        ended(slack)
    assert (len(slack.said()), len(set(slack.said())), any(map(buttons, slack.messages))) == (9, 9, False)
    assert [message.get("thread_ts") for message in slack.messages] == [None, *[slack.messages[0]["ts"]] * 8]
    assert "in 1s: Slack said ratelimited" in warnings[1]
    assert "not_in_channel" in warnings[2]


def test_a_shutdown_during_a_post_repeats_nothing_and_a_locked_thread_holds_up_no_other(team, slack):
    def refuse(method, body):
        if method == "chat.postMessage" and not reached.is_set():
            reached.set()
            time.sleep(0.3)
        if body.get("thread_ts", "").endswith(".000000"):
            return web.json_response({"ok": False, "error": "restricted_action_thread_locked"})
        return None

    agency, reached, slack.refuse = team("flow: {done: {value: finished}}"), threading.Event(), refuse
    with told():
        agency.run()
        until(reached.is_set)
    with told():
        agency.run()
        ended(slack)
    assert [text.splitlines()[0] for _, text in slack.said()] == [
        *["A new run has begun."] * 2,
        "The run has succeeded.",
    ]


@pytest.mark.parametrize("shadow", [True, False])
def test_a_click_continues_neither_a_real_run_in_shadow_nor_a_stopped_one(team, slack, shadow):
    agency = team(POSTING, tools=DESK["tools"])
    run = agency.run().run
    with told(shadow=shadow):
        asked = question_in(slack)
        if not shadow:
            agency.using(lambda runner: runner.stop(run))
        slack.click("U0LISTED", asked, "approve")
        assert ("--shadow" if shadow else "has been stopped") in until(lambda: slack.ephemeral)[0]["text"]
    assert len(agency.using(lambda runner: runner.stop(run)).questions) == 1


def test_a_flood_is_counted_and_a_question_too_long_to_show_has_no_buttons(team, slack):
    agency = team("flow: {done: {value: finished}}")
    with told():
        pass
    many(agency, 30)
    agency = team(**DESK)
    agency.run("tea", desk_models(" ".join(map(str, range(2700)))))
    with told():
        asked = question_in(slack)
    assert "30 succeeded" in slack.said()[0][1]
    assert (len(slack.messages), buttons(asked)) == (7, [])


def test_the_command_connects_late_and_again_when_slack_asks(team, slack):
    faults = [web.json_response({"ok": False, "error": "service_unavailable"})]
    slack.refuse = lambda method, body: faults.pop() if faults and method == "apps.connections.open" else None
    agency = team(POSTING, tools=DESK["tools"])
    with served(agency.folder) as server:
        run = server.start()
        until(lambda: slack.sockets)
        slack.expire_the_next_address = True
        slack.send({"type": "disconnect", "reason": "refresh_requested"})
        until(lambda: len(slack.sockets) >= 2)
        slack.click("U0PLAIN", question_in(slack), "approve")
        server.wait(run)
        log = server.log()
    assert answers(agency, run) == [("handle (Slack U0PLAIN)", "approve")]
    assert ("service_unavailable" in log, BOT in log, APP in log, "Traceback" in log) == (True, False, False, False)
