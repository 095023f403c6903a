import pytest
from chat_support import DESK, desk_models
from support import cli

from agency_agents import Script
from agency_agents.core.state import RunState
from agency_agents.store.store import Store
from agency_agents.views.conversation import conversation


def events_of(run):
    store = Store()
    try:
        return store.events(run)
    finally:
        store.close()


def lines_of(events):
    return conversation(RunState.fold("r-1", events), events)


def told(result):
    return [f"{line.speaker}: {line.text}" for line in lines_of(events_of(result.run))]


def test_roles_address_one_another(team):
    agency = team(**DESK)
    change = {"where": "text", "kind": "style", "fix": "Say why.", "priority": "high"}
    model = Script(
        planner=[{"angle": "Health", "points": ["warm", "cheap", "old", "green"]}],
        writer=[{"text": "Tea."}, {"text": "Tea is warm."}],
        editor=[{"verdict": "revise", "score": 4, "changes": [change]}, {"verdict": "pass", "score": 9, "changes": []}],
    )
    waiting = agency.run("an article on tea", model)
    result = agency.using(lambda runner: runner.answer(waiting.questions[0].id, "approve", by="on-call"), model)
    assert told(result) == [
        "team: @planner A new run has begun.\nan article on tea",
        "planner: @Staff writer I have finished brief.\nangle: Health; points: warm; cheap; old; and 1 more",
        "writer: @editor Please review draft.",
        "editor: @Staff writer Please revise draft.\nSay why.",
        "writer: @editor Please review draft.",
        "editor: @Staff writer I accept draft.",
        "writer: I have finished draft.\nTea is warm.",
        f"publish: I need a person's answer.\n{waiting.questions[0].text}",
        "on-call: I choose approve.",
        "publish: I have called publish.\nTea is warm.",
        "team: The run has succeeded.\nlive",
    ]


def test_a_chinese_run_is_told_in_chinese(team):
    lines = told(team(**DESK).run("写一篇关于茶的文章", desk_models()))
    assert [line.splitlines()[0] for line in lines[:3]] == [
        "team: @planner 新的运行开始了。",
        "planner: @Staff writer 我已完成 brief。",
        "writer: @editor 请审核 draft。",
    ]


def test_only_the_branch_that_is_taken_is_addressed_and_a_failure_is_told(team):
    agency = team(
        """
        flow:
          sorted: {role: triage}
          kind: {value: "{{ sorted.text }}"}
          refund: {role: billing, when: "kind == 'bill'"}
          repair: {role: tech, when: "kind == 'bug'", on_failure: fail}
        """,
        **dict.fromkeys(("triage", "billing", "tech"), "Work."),
    )
    result = agency.run(None, Script(triage=[{"text": "bug"}], tech=[{"_status": "give_up", "_note": "No logs."}]))
    lines = told(result)
    assert lines[1] == "triage: @tech I have finished sorted.\nbug"
    assert lines[2].startswith("tech: I could not finish repair.\n")
    assert ("No logs." in lines[2], lines[3].splitlines()[0]) == (True, "team: The run has failed.")


@pytest.mark.parametrize("agency", ["content", "watch"])
def test_lines_only_grow_at_the_end(agency, request):
    given = ["content", "smart homes"] if agency == "content" else [request.config.rootpath / "examples/watch"]
    events = events_of(cli("run", *given, "--twin", "--json").json["run"])
    whole = [(line.at, line.speaker, line.sentence) for line in lines_of(events)]
    for end in range(1, len(events), 3):
        so_far = [(line.at, line.speaker, line.sentence) for line in lines_of(events[:end])]
        assert so_far == whole[: len(so_far)]
    assert "twins" in whole[0][2]
    assert agency == "content" or any(line.kind == "plan" and line.to == ("scout",) for line in lines_of(events))
