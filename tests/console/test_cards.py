"""A question's card: it shows exactly what is decided, in either language, and each button does what it says."""

import re
from html import unescape

import pytest
from console_support import asking_team, revise, submit
from server_support import served_here
from support import Team

from agency_agents import Call, Script
from agency_agents.server.console import questions
from agency_agents.views.exact import exact

TOOLS = """
import time

@tool()
def send(what: object) -> object:
    "Sends."
    return what

@tool(approval="none")
def refuse() -> int:
    "Fails."
    raise ValueError("no")

@tool(effect="read")
def look() -> int:
    "Looks."
    return 1

@tool(effect="read")
def blind() -> int:
    "Fails to look."
    raise ValueError("no")

@tool(approval="none")
def hang() -> int:
    "Outlasts its time."
    time.sleep(60)
"""
SENDING = "input: {what: {type: object}}\nflow: {sent: {tool: send, with: {what: '{{ input.what }}'}}}"
RARER = """
tools: {hang: {timeout: 0.05}, send: {use: send, trusted: true}}
flow:
  granted: {role: clerk}
  called: {role: caller}
  twice: {role: repeater, approval: none}
  lost: {tool: hang}
  deep: {role: boss, plan: {depth: 1, accepted_by: []}}
  later: {value: 1}
  facts: {role: finder}
  filed: {tool: send, with: {what: "{{ facts.text }}"}, approval: none}
  draft: {role: writer, reads: [facts], review: {by: editor, may_reopen: [facts]}}
"""
THRASHING = "flow: {facts: {role: finder}, draft: {role: writer, reads: [facts], review: {by: e, may_reopen: [facts]}}}"


def reopening(times):
    return revise("text", "More.") | {"changes": [revise("text", "More.")["changes"][0] | {"reopen": "facts"}] * times}


def rarer_team(folder):
    """With its replies. It asks the kinds of question that `asking_team` does not, but for thrash and changed-code."""
    sender = "---\ntools: [send]\n---\nSend."
    team = Team(
        folder, RARER, TOOLS, clerk="---\nmay_request: [{tool: send, by: person}]\n---\nAsk.", caller=sender,
        repeater=sender, boss="---\ndelegates: [boss]\n---\nSplit.", finder="Find.", writer="Write.", editor="Edit.",
    )  # fmt: skip
    return team, Script(
        clerk=[Call("request_tool", {"tool": "send", "reason": "an invoice is due"}), "Done."],
        caller=[Call("send", {"what": "once"}), "Done."],
        repeater=[Call("send", {"what": "twice"})] * 2 + ["Done."],
        boss=[{"tasks": [{"id": "a", "to": "boss", "goal": "Go on."}]}, "Done.", "All done."],
        finder=["One.", "Two."],
        writer=["A draft.", {"text": "Another."}],
        editor=[reopening(1), {"verdict": "pass", "score": 9, "changes": []}],
    )


def writes_that_go_wrong(folder):
    """Leaves open the questions about a write that was not verified, not undone, or made or tried before."""
    for looking in ("blind", "look"):
        verify = f"{{tool: {looking}, assert: 'false', within: 0.001}}"
        step = f"{{tool: send, with: {{what: 1}}, approval: none, verify: {verify}, undo: {{tool: refuse}}}}"
        Team(folder, f"flow: {{once: {step}}}", TOOLS).run()
    team = Team(folder, "flow: {again: {role: w}}", w="---\ntools: [refuse]\n---\nTry.")
    team.run(model=Script(w=[Call("refuse", {})] * 2))
    for tool in ("send, with: {what: 1}", "refuse"):
        team = Team(folder, f"flow: {{once: {{tool: {tool}, approval: none, on_failure: skip}}}}")
        origin = team.run().run
        with served_here(folder) as client:
            first = forked(client, origin)
            client.post(f"/api/questions/{first['questions'][0]['id']}/answer", {"choice": "repeat"})
            client.wait(first["run"])
            forked(client, origin)
            forked(client, first["run"])


def forked(client, run):
    page = submit(client, f"/runs/{run}/forks", {"step": "once"}).headers["Location"]
    return client.wait(page.removeprefix("/runs/"), "waiting")


def cards(client, language):
    """Each open question, with its card's HTML."""
    page = "".join(client.get(f"/?page={n}&lang={language}").text for n in (1, 2, 3, 4))
    return [
        (one, re.search(rf'question" id="{one["id"]}".*?<aside><h3>', page, re.DOTALL)[0])
        for one in client.get("/api/questions").json
    ]


def test_every_kind_of_question_has_a_chinese_title_and_buttons_that_say_what_they_do(tmp_path):
    asking, replies = asking_team(tmp_path / "asking")
    asking.run("hello", Script(**replies))
    rarer, model = rarer_team(tmp_path / "rarer")
    rarer.run(model=model, pause_before=["later"])
    thrashing = Team(tmp_path / "thrashing", THRASHING, finder="Find.", writer="Write.", e="Edit.")
    thrashing.run(model=Script(finder=lambda _: "None.", writer=["A draft."], e=[reopening(12)]))
    changing = Team(tmp_path / "changing", "flow: {lost: {tool: hang}}", TOOLS)
    paused = changing.run(pause_before=["lost"])
    changing.write("tools.py", (changing.folder / "tools.py").read_text() + "# edited\n")
    changing.answer(paused, "continue")

    writes_that_go_wrong(tmp_path / "writing")

    with served_here(rarer.folder) as client:
        shown = cards(client, "zh")
    titles = [(one["kind"], unescape(re.search(r'-title">(.*?)</h2>', card)[1])) for one, card in shown]
    for kind, forms in questions.TITLES.items():
        for form in forms:
            chinese = questions.rendering.translated("zh", form).replace("{}", ".+")
            assert any(re.fullmatch(chinese, title) for other, title in titles if other == kind), (form, titles)
    assert {kind for kind, _ in titles} == {*questions.TITLES, "ask"}
    for one, card in shown:
        buttons = re.findall(r'aria-describedby="[^>]+>([^<]*)</button>\s*<small[^>]+>([^<]*)', card)
        assert buttons and not any(text.isascii() for button in buttons for text in button), (one["kind"], buttons)


def test_the_rarer_questions_are_answered_with_their_first_button(tmp_path):
    team, model = rarer_team(tmp_path / "rarer")
    run = team.run(model=model, pause_before=["later"]).run
    with served_here(team.folder, model=model) as client:
        for _, card in cards(client, "en"):
            action, choice = (re.search(f'{name}="([^"]+)"', card)[1] for name in ("action", '"choice" value'))
            assert submit(client, unescape(action), {"choice": choice}).status == 303
        sent = [one["arguments"].get("what") for one in client.wait(run)["effects"] if one["tool"] == "send"]
    assert sorted(sent) == ["One.", "once", "twice"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pay \u202e001", r"pay \u202e001"),
        ("ad\u200bmin\u00a0x\u3164", r"ad\u200bmin\u00a0x\u3164"),
        ("hi\U000e0041\U000e0100", r"hi\U000e0041\U000e0100"),
        ("ann@p\u0430ypal.com", r"ann@p\u0430ypal.com"),
        ("\u0430\u0440\u0440.com", r"\u0430\u0440\u0440.com"),
        ("张\u200d三 ⚠\ufe0f\ufe0f", "张\\u200d三 ⚠\ufe0f\\ufe0f"),
        ("a\rb\r\nc\td", "a\\u000db\nc\td"),
        *((same, same) for same in ["你好\u3000iPhone", "Привет, IT-отдел", "café 5 μm", "⚠\ufe0f 👩\u200d💻"]),
    ],
)
def test_what_cannot_be_seen_or_told_apart_is_written_out(text, shown):
    assert exact(text) == shown


def waiting(client, what):
    question = client.wait(run := client.start({"what": what}), "waiting")["questions"][0]["id"]
    return run, f"/runs/{run}/questions/{question}"


def test_an_approval_shows_all_of_its_arguments_and_hides_nothing_in_them(team):
    deep = {"a": [{"b": [{"c": [{"d": {"e": "at the \u200bbottom"}}]}]}]}
    what = {"t\u043e": "ann\u200b", "path": "/tmp/x ", "long": "x" * 99_999 + "END", "n": 2**63 + 1, "deep": deep}
    with served_here(team(SENDING, tools=TOOLS).folder) as client:
        waiting(client, what | {"items": None, "safe": "<b>"})
        proposal = re.search(r'class="proposal">.*?<form', client.get("/").text, re.DOTALL)[0]
    text = unescape(re.sub(r"<[^>]+>", "", proposal))
    for part in (r"t\u043eann\u200b", '"/tmp/x "', what["long"], str(2**63 + 1), r"the \u200bbottom", "null", "<b>"):
        assert part in text
    assert proposal.count("<mark") == 3


def test_an_approval_shows_every_digit_of_a_number(team):
    agency = team("flow: {one: {role: w}}", tools=TOOLS, w="---\ntools: [send]\n---\nSend.")
    numbers = [10**20 + 1, 2**256 - 1, 0.1 + 0.2]
    for number in numbers:
        agency.run(model=Script(w=[Call("send", {"what": number})]))
    with served_here(agency.folder) as client:
        for number, (_, card) in zip(numbers, cards(client, "en"), strict=True):
            assert str(number) in card.partition("<form")[0]


def test_a_comment_is_never_an_edit_and_an_edit_is_never_lost(team):
    with served_here(team(SENDING, tools=TOOLS).folder) as client:
        for fields, sent in (
            ({"comment": '{"what": "other"}'}, "{'n': 1}"),
            ({"how": "whole", "value": '{"what": {"n": true}}'}, "{'n': True}"),
        ):
            run, path = waiting(client, {"n": 1})
            assert submit(client, path, {"choice": "approve"} | fields).status == 303
            assert str(client.wait(run)["output"]) == sent


def test_a_page_from_before_a_run_was_stopped_cannot_resume_it(team):
    def approve():
        return {"choice": "approve", "status": re.search(r'name="status" value="(\w+)"', client.get("/").text)[1]}

    with served_here(team(SENDING, tools=TOOLS).folder) as client:
        (run, path), stale = waiting(client, {"n": 1}), approve()
        client.post(f"/api/runs/{run}/stop")
        assert submit(client, path, stale).status == 409
        assert "An answer resumes it" in client.get("/").text
        assert submit(client, path, approve()).status == 303
        assert client.wait(run)["output"] == {"n": 1}
