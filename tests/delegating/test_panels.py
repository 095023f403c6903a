import pytest

from agency_agents import Script

FLOW = """
input: {case: string}
flow:
  call: {panel: {roles: [a, b, c], field: action, coordinator: chair}, reads: [input.case]}
"""
MEMBER = "---\noutput: {action: {enum: [wait, restart]}, why: string}\n---\nYou judge."
DISPUTES = {"disputes": [{"point": "Whether it is safe.", "cause": "They weigh the risk differently."}]}


def says(action, confidence):
    return [{"action": action, "why": f"because {confidence}", "confidence": confidence}]


@pytest.fixture
def panel(team):
    return team(FLOW, a=MEMBER, b=MEMBER, c=MEMBER, chair="You chair.")


def test_the_one_confident_conclusion_is_adopted_with_its_dissent(panel):
    model = Script(a=says("restart", 0.95), b=says("wait", 0.6), c=says("restart", 0.92))
    result = panel.run("it hangs", model)
    assert result.output == says("restart", 0.95)[0]
    assert result.caveats == ['call: b dissented: action = "wait", with confidence 0.6']
    assert all("it hangs" in prompt and "because" not in prompt for role in "abc" for prompt in model.prompts(role))


@pytest.mark.parametrize("others", [("wait", 0.99), ("restart", 0.9)])
def test_otherwise_the_coordinator_lists_the_disputes_and_a_person_rules(panel, others):
    first = 0.95 if others[0] == "wait" else 0.9
    model = Script(a=says("restart", first), b=says(*others), c=says("wait", 0.2), chair=[DISPUTES])
    result = panel.run("it hangs", model)
    [question] = result.questions
    assert question.choices[:4] == ("a", "b", "c", "answer") and "weigh the risk" in question.text
    assert panel.answer(result, "c", model=model).output["action"] == "wait"


def test_a_coordinator_cannot_decide_and_a_person_may_give_their_own_answer(panel):
    decides = {"action": "restart"}
    model = Script(a=says("restart", 0.5), b=says("wait", 0.5), c=says("wait", 0.5), chair=[decides, decides])
    result = panel.answer(panel.run("x", model), "answer", {"action": "wait", "why": "mine"}, model)
    assert result.output == {"action": "wait", "why": "mine", "confidence": 1}


def test_a_member_who_fails_is_not_taken_to_agree(panel):
    model = Script(a=says("restart", 1), b=says("restart", 1), c=["?", "?"], chair=[{"disputes": []}])
    assert "c gave no answer" in panel.run("x", model).questions[0].text


def test_a_panel_for_each_item_on_twins(team):
    flow = "input: {cases: [string]}\nflow:\n  call: {panel: {roles: [a, b], field: action}, each: input.cases}"
    model = Script(a=lambda request: says("wait", 1)[0], b=lambda request: says("wait", 1)[0])
    agency = team(flow, a=MEMBER, b=MEMBER)
    assert len(agency.run({"cases": ["first", "second"]}, model).output) == 2
    assert sorted("first" in prompt for prompt in model.prompts("a")) == [False, True]
    assert agency.run({"cases": ["first"]}, twin=True).status in ("succeeded", "waiting")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("field: action", "field: acton", "does not deliver"),
        ("chair}", "a}", "may not decide"),
        ("c]", "d]", "no role"),
    ],
)
def test_mistakes(team, old, new, said):
    problems = team(FLOW.replace(old, new), a=MEMBER, b=MEMBER, c=MEMBER, chair="You chair.").problems(Script())
    assert problems and all(said in problem.cause for problem in problems)


def test_members_see_only_what_the_step_reads_of_an_item(team):
    flow = "input: {cases: [{what: string, who: string}]}\nflow:\n"
    flow += "  call: {panel: {roles: [a, b], field: action}, each: input.cases, reads: [item.what]}"
    model = Script(a=says("wait", 1), b=says("wait", 1))
    team(flow, a=MEMBER, b=MEMBER).run({"cases": [{"what": "it hangs", "who": "赵箭"}]}, model)
    assert "it hangs" in model.prompts("a")[0] and "赵箭" not in model.prompts("a")[0]


def test_a_member_may_plan(team):
    plan = {"tasks": [{"id": "look", "to": "b", "goal": "Look.", "reads": ["input.case"]}]}
    model = Script(a=[plan, *says("wait", 0.99)], b=lambda request: {"action": "wait", "why": "", "confidence": 0})
    member = "---\noutput: {action: {enum: [wait, restart]}, why: string, confidence: number}\n---\nYou judge."
    agency = team(
        FLOW.replace(", c]", "]"), a=MEMBER.replace("---", "---\ndelegates: [b]", 1), b=member, chair="Chair."
    )
    assert agency.run("x", model).output == says("wait", 0.99)[0]


def test_a_members_question_has_the_steps_deadline(team):
    flow = FLOW.replace("case]}", "case], deadline: 1h}")
    model = Script(a=[{"_status": "ask", "_note": "Which?"} | says("wait", 1)[0]], b=says("wait", 1), c=says("wait", 1))
    assert team(flow, a=MEMBER, b=MEMBER, c=MEMBER, chair="Chair.").run("x", model).questions[0].deadline
