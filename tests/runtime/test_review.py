"""Review, revision, reopening, and what becomes stale."""

import pytest

from agency_agents import AgencyError, Script

WRITER = "---\noutput: {title: string, body: string}\n---\nWrite."
DRAFT = {"title": "Lamps", "body": "They shine."}
PASS = {"verdict": "pass", "score": 9, "changes": []}


def revise(where="body", reopen=None):
    change = {"where": where, "kind": "style", "fix": "say more", "priority": "low"}
    return {"verdict": "revise", "score": 4, "changes": [change | {"reopen": reopen}]}


def test_the_author_may_change_only_the_listed_places(team):
    agency = team("flow: {draft: {role: writer, review: editor}}", writer=WRITER, editor="Edit.")
    model = Script(writer=[DRAFT, {"title": "Sneaky", "body": "More."}, {"body": "More."}], editor=[revise(), PASS])
    assert agency.run(model=model).output == {"title": "Lamps", "body": "More."}
    assert "title: you may not change this" in model.prompts("writer")[2]


def test_a_third_rejection_goes_to_a_person_whose_edit_is_still_checked(team):
    agency = team(
        "flow: {draft: {role: writer, review: editor, checks: [{forbids: [cheap]}]}}", writer=WRITER, editor="Edit."
    )
    model = Script(writer=[DRAFT, {"body": "Two."}, {"body": "Three."}], editor=[revise()] * 3)
    waiting = agency.run(model=model)
    assert "rejected 3 times" in waiting.questions[0].text
    assert "Round 2, editor: score 4. body: say more" in waiting.questions[0].text
    again = agency.answer(waiting, "accept", {"body": "So cheap."}, model)
    assert "Your edit was not taken" in again.questions[0].text
    result = agency.answer(again, "accept", {"body": "Mine."}, model)
    assert (result.output, result.usage.model_calls) == ({"title": "Lamps", "body": "Mine."}, 6)


def test_overruling_one_reviewer_does_not_skip_the_next(team):
    agency = team(
        "flow: {draft: {role: writer, review: {by: [editor, lawyer], revisions: 0}}}",
        writer=WRITER,
        editor="Edit.",
        lawyer="Check.",
    )
    model = Script(writer=[DRAFT], editor=[revise()], lawyer=[revise("title")])
    second = agency.answer(agency.run(model=model), "accept", model=model)
    assert "lawyer: score 4" in second.questions[0].text


def test_a_reviewer_that_breaks_its_contract_is_never_a_yes(team):
    agency = team("flow: {draft: {role: writer, review: editor}}", writer=WRITER, editor="Edit.")
    waiting = agency.run(model=Script(writer=[DRAFT], editor=["Fine!", "Fine!"]))
    assert "'editor' could not decide" in waiting.questions[0].text


REOPENING = """
flow:
  facts: {role: researcher}
  digest: {role: summariser, reads: [facts]}
  index: {role: indexer, reads: [digest]}
  draft: {role: writer, reads: [facts], review: {by: editor, may_reopen: [facts]}}
  page: {role: printer, reads: [draft, index]}
"""
ROLES = {
    "researcher": "---\noutput: {found: [string]}\n---\nFind.",
    "writer": WRITER,
    **dict.fromkeys(("editor", "summariser", "indexer", "printer"), "Work."),
}


def echo(request):
    return "of " + request.messages[0].text


def test_reopening_adds_material_and_stale_steps_settle_before_their_readers_start(team):
    model = Script(
        researcher=[{"found": ["one"]}, {"found": ["two"]}, {"found": ["three"]}],
        writer=[DRAFT, {"body": "Two."}, {"body": "Three."}],
        editor=[revise(reopen="facts"), revise(reopen="facts"), PASS],
        **dict.fromkeys(("summariser", "indexer", "printer"), echo),
    )
    result = team(REOPENING, **ROLES).run(model=model)
    assert (result.status, result.caveats, model.unused()) == ("succeeded", [], {})
    assert '["one","two","three"]' in model.prompts("summariser")[-1]
    assert len(model.prompts("summariser")) == 2
    [printed] = model.prompts("printer")
    assert "three" in printed


def test_a_draft_that_a_person_rejects_is_not_written_again_for_its_own_reopening(team):
    agency = team(REOPENING.replace("by: editor", "by: editor, revisions: 1"), **ROLES)
    model = Script(
        researcher=[{"found": ["one"]}, {"found": ["two"]}],
        writer=[DRAFT, {"body": "Two."}],
        editor=[revise(reopen="facts"), revise()],
        summariser=echo,
        indexer=echo,
    )
    result = agency.answer(agency.run(model=model), "reject", "Off topic.", model)
    assert (result.status, result.output) == ("succeeded", None)
    assert "rejected it: Off topic." in result.reason


def test_a_stale_task_that_already_wrote_asks_first(team):
    agency = team(
        """
        flow:
          facts: {role: researcher}
          filed: {tool: file_it, with: {facts: "{{ facts.found }}"}, approval: none}
          draft: {role: writer, reads: [facts], review: {by: editor, may_reopen: [facts]}}
        output: filed
        """,
        tools="@tool\ndef file_it(facts: list[str]) -> int:\n    return len(facts)",
        **ROLES,
    )
    for choice, filed in (("keep", 1), ("repeat", 2)):
        model = Script(
            researcher=[{"found": ["one"]}, {"found": ["two"]}],
            writer=[DRAFT, {"body": "Two."}],
            editor=[revise(reopen="facts"), PASS],
        )
        waiting = agency.run(model=model)
        assert ([q.kind for q in waiting.questions], len(waiting.effects)) == (["stale"], 1)
        result = agency.answer(waiting, choice, model=model)
        assert result.output == len(result.effects) == filed


def test_a_write_that_waited_while_its_facts_were_reopened_is_approved_afresh(team):
    agency = team(
        """
        flow:
          facts: {role: researcher}
          filed: {tool: file_it, with: {facts: "{{ facts.found }}"}}
          draft: {role: writer, reads: [facts], review: {by: editor, may_reopen: [facts]}}
        """,
        tools="@tool\ndef file_it(facts: list[str]) -> None: ...",
        **ROLES,
    )
    model = Script(
        researcher=[{"found": ["one"]}, {"found": ["two"]}],
        writer=[DRAFT, {"body": "Two."}],
        editor=[revise(reopen="facts"), PASS],
    )
    again = agency.answer(agency.run(model=model), "approve", model=model)
    assert not again.effects and again.questions[0].proposal == {"facts": ["one", "two"]}


def test_what_its_own_reviewer_reopened_has_not_expired_for_a_draft(team):
    agency = team(
        """
        flow:
          facts: {role: researcher, ttl: 1h}
          draft: {role: writer, reads: [facts], review: {by: [editor, person], may_reopen: [facts]}}
        """,
        **ROLES,
    )
    model = Script(
        researcher=[{"found": ["one"]}, {"found": ["two"]}],
        writer=[DRAFT, {"body": "Two."}],
        editor=[revise(reopen="facts"), PASS],
    )
    result = agency.answer(agency.run(model=model), "accept", model=model)
    assert (result.status, result.output["body"]) == ("succeeded", "Two.")


def test_reopening_again_and_again_with_nothing_accepted_asks(team):
    agency = team(
        """
        flow:
          facts: {role: researcher}
          draft: {role: writer, reads: [facts], review: {by: editor, may_reopen: [facts]}}
        """,
        **ROLES,
    )
    greedy = revise() | {"changes": revise(reopen="facts")["changes"] * 12}
    model = Script(researcher=lambda _: {"found": []}, writer=[DRAFT], editor=[greedy])
    assert [q.kind for q in agency.run(model=model).questions] == ["thrash"]
    assert len(model.prompts("researcher")) == 1 + 10


def test_a_comment_never_takes_the_place_of_a_list_or_a_text(team):
    listed = team("flow: {v: {value: [甲, 乙], review: person}}")
    assert listed.answer(listed.run(), "accept", "很好").output == ["甲", "乙"]
    assert listed.answer(listed.run(), "accept", '["丙"]').output == ["丙"]
    text = team("flow: {v: {role: writer, review: person}}", writer="---\noutput_schema: {type: string}\n---\nWrite.")
    waiting = text.run(model=(model := Script(writer=['"初稿"'])))
    with pytest.raises(AgencyError, match="could be taken for an edit"):
        text.answer(waiting, "accept", "很好", model)
    assert text.answer(waiting, "accept", '{"all": "定稿"}', model).output == "定稿"
