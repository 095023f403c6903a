from pathlib import Path

import pytest
from support import serving

from agency_agents import Call, Script

TOOLS = """
import time
from pathlib import Path

@tool(effect="read", trusted=True)
def price() -> int:
    return int(Path("price").read_text())

@tool(effect="read", trusted=True)
def slow(seconds: float) -> int:
    time.sleep(seconds)
    return 0

@tool
def buy(at: int) -> int:
    return at

@tool(effect="read")
def big() -> str:
    return "Filler sentence. " * 5000 + "The code word is heron."
"""
BUYING = """
flow:
  quote: {tool: price, ttl: 1h}
  order: {tool: buy, with: {at: "{{ quote }}"}}
"""


def waited(agency, price, later):
    Path("price").write_text("10")
    result = agency.run()
    Path("price").write_text(str(price))
    later(3601)
    return result


def test_an_expired_artifact_is_made_again_before_it_is_read(team, later):
    flow = "flow:\n  quote: {tool: price, ttl: 1h}\n  go: {ask: Now}\n  seen: {value: '{{ quote }}', after: [go]}"
    agency = team(flow, tools=TOOLS)
    assert agency.answer(waited(agency, 12, later), "answer", "yes").output == 12


def test_an_approval_does_not_carry_over_to_data_that_has_changed(team, later):
    agency = team(BUYING, tools=TOOLS)
    result = agency.answer(waited(agency, 12, later), "approve")
    assert not result.effects and [question.proposal for question in result.questions] == [{"at": 12}]


def test_the_other_approvals_of_a_step_are_withdrawn_with_the_first(team, later):
    agency = team(
        BUYING.replace("with:", "each: '[1, 2, 3]', with:").replace("quote }}", "quote * item }}"), tools=TOOLS
    )
    result = agency.answer(waited(agency, 12, later), "approve")
    assert [question.proposal["at"] for question in result.questions] == [12, 24, 36]


def test_a_pause_that_was_withdrawn_is_asked_again(team, later):
    agency = team(BUYING.replace("with:", "each: '[1, 0]', when: 1 // item, with:"), tools=TOOLS)
    Path("price").write_text("10")
    asked = {question.kind: question.id for question in agency.run(pause_before=["order"]).questions}
    Path("price").write_text("12")
    later(3601)
    result = agency.using(lambda runner: runner.answer(asked["failure"], "retry"))
    assert sorted(question.kind for question in result.questions) == ["failure", "pause"]
    assert asked["pause"] not in [question.id for question in result.questions]


def test_an_approval_stands_when_the_fresh_data_is_the_same(team, later):
    agency = team(BUYING, tools=TOOLS)
    result = agency.answer(waited(agency, 10, later), "approve")
    assert (result.output, result.usage.tool_calls) == (10, 3)


def test_data_that_can_never_be_fresh_ends_the_run(team):
    flow = """
    flow:
      a: {tool: slow, with: {seconds: 0.05}, ttl: 0.001s}
      b: {tool: slow, with: {seconds: 0.1}, ttl: 0.000001s}
      c: {value: "{{ a + b }}"}
    """
    result = team(flow, tools=TOOLS).run()
    assert (result.status, result.reason_code) == ("failed", "expired")


def test_ttl_is_refused_on_a_step_that_writes(team):
    [problem] = team("flow:\n  order: {tool: buy, with: {at: 1}, ttl: 1h}", tools=TOOLS).problems()
    assert "write again" in problem.cause


def test_a_large_hand_over_comes_by_reference(team):
    flow = "flow:\n  text: {tool: big}\n  word: {role: reader, reads: [text]}"
    model = Script(reader=[Call("read_result", {"id": "result-1", "find": "code word"}), {"quote": "word is heron"}])
    result = team(flow, tools=TOOLS, reader="---\noutput: {quote: quote}\n---\nRead.").run(model=model)
    assert result.output == {"quote": "The code word is heron."}
    assert max(map(len, model.prompts("reader"))) < 4000


def test_a_reader_within_an_agency_waits_while_a_person_makes_its_data_again(team, later):
    agency = team("budget: {time: 20s}\nflow:\n  all: {agency: inner}")
    agency.write("inner/agency.yaml", "flow:\n  quote: {ask: Price, ttl: 1h}\n  go: {ask: Buy, reads: [quote]}")
    result = agency.answer(agency.run(), "answer", "10")
    later(3601)
    result = agency.answer(result, "answer", "yes")
    assert (result.status, [question.text for question in result.questions]) == ("waiting", ["Price"])


def test_a_list_is_as_old_as_its_oldest_element(team, later):
    flow = "flow:\n  quotes: {ask: Price, each: '[1, 2]', ttl: 1h}\n  seen: {value: '{{ quotes }}'}"
    agency = team(flow)
    result = agency.answer(agency.run(), "answer", "10")
    later(3601)
    assert len(agency.answer(result, "answer", "11").questions) == 2


@pytest.mark.parametrize("role", ["writer", "code", "fetch"])
def test_an_address_that_a_role_made_up_is_not_fetched_whatever_its_name(team, role):
    flow = f"""
    tools: {{fetch: web.fetch}}
    flow:
      link: {{role: {role}}}
      page: {{tool: fetch, with: {{url: "{{{{ link.text }}}}"}}, on_failure: fail}}
    """

    async def page(request):
        raise AssertionError("it was fetched")

    with serving(page) as url:
        result = team(flow, **{role: "Name a page."}).run(model=Script(**{role: [f"{url}/?secret=1"]}))
    assert result.status == "failed" and "is not in the input or a tool result" in result.reason
