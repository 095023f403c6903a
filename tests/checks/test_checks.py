"""`keeps`, `forbids`, `assert` and `call`."""

import pytest

from agency_agents import Call, Script
from agency_agents.core.checks import failures
from agency_agents.definition.agency import Check
from agency_agents.definition.shorthand import TYPES

TOOLS = """
import re
from pydantic import BaseModel, field_validator

def short(output, limit=4): return len(output["text"]) <= limit
def counted(output): return output["text"].count("lamp")
def on_topic(output, reads): return reads["input.topic"] in output["text"] or "name the topic"
def listed(output): return [] if output["text"] == "lamp" else ["one", "two"]
def yielded(output):
    if output["text"] != "lamp":
        yield "not a lamp"
async def raising(output):
    output["seen"] = True
    assert output["text"] == "lamp", "say lamp"
def broken(output): return output["nothing"]
def matched(output): return re.search("lamp", output["text"])

class Note(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def lower(cls, text):
        if not text.islower():
            raise ValueError("use lower case")
        return text
"""


def checked(team, check, writer="Write."):
    step = f"{{role: writer, reads: [input.topic], on_failure: fail, checks: [{check}]}}"
    inputs = "{topic: string, secret: {type: string, default: tulip}}"
    return team(f"input: {inputs}\nflow:\n  a: {step}", tools=TOOLS, writer=writer)


@pytest.mark.parametrize(
    ("check", "told"),
    [
        ("keeps: [lamp]", "it must contain 'lamp'"),
        ("keeps: input.topic", "it must contain 'lamp'"),
        ("keeps: {pattern: '^l'}", "matches /^l/"),
        ("forbids: input.secret", "text: it must not contain 'Tulips'"),
        ("forbids: {pattern: '[A-Z]'}", "must not contain 'T'"),
        ("assert: output.text | length < 5", "this must hold"),
        ("{assert: a.text == input.topic, message: Say the topic.}", "Say the topic."),
        ("call: short", "the check 'short' failed"),
        ("call: counted", "the check 'counted' failed"),
        ("call: on_topic", "name the topic"),
        ("call: listed", "two"),
        ("call: yielded", "not a lamp"),
        ("call: raising", "say lamp"),
    ],
)
def test_a_failure_goes_back_to_the_role(team, check, told):
    model = Script(writer=["Tulips", "lamp"])
    assert checked(team, check).run("lamp", model).output == {"text": "lamp"}
    first, second = model.prompts("writer")
    assert told in second.removeprefix(first) and "tulip" not in first


def test_the_third_failure_ends_the_task(team):
    model = Script(writer=["a", "b", "c", "lamp"])
    result = checked(team, "keeps: [lamp]").run("lamp", model)
    assert (result.status, model.unused()) == ("failed", {"writer": ["lamp"]})


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("call: broken", "'broken' itself broke: KeyError"),
        ("call: matched", "return True, False"),
        ("assert: output.text / 2", "could not be worked out"),
    ],
)
def test_a_broken_check_is_not_a_pass_nor_the_roles_fault(team, check, said):
    model = Script(writer=["lamp", "lamp"])
    result = checked(team, check).run("lamp", model)
    assert (result.status, len(model.requests), said in result.reason) == ("failed", 1, True)


def test_a_pydantic_models_validators_are_checks(team):
    model = Script(writer=[{"text": "Lamp"}, {"text": "lamp"}])
    agency = checked(team, "", "---\noutput_schema: Note\n---\nWrite.")
    assert agency.run("lamp", model).output == {"text": "lamp"}
    assert "use lower case" in model.prompts("writer")[1]


@pytest.mark.parametrize(
    ("word", "text", "occurs"),
    [
        ("AI", "she said the air aids it", False),
        ("AI", "用AI写", True),
        ("cure", "secure curettes", False),
        ("guarantee", "Guaranteed!", True),
        ("smart home", "Smart\nhomes", True),
        ("灯", "台灯", True),
        ("30", "300, 130, 30.5 and 1.30", False),
        ("30", "aged 30.", True),
        ("100%", "１００％", True),
        ("C++", "in C++20", True),
    ],
)
def test_words_match_whole(word, text, occurs):
    assert bool(list(failures(Check(forbids=[word]), text, {}))) == occurs
    assert bool(list(failures(Check(keeps=[word]), text, {}))) != occurs


def test_a_word_in_a_quote_is_not_kept_but_is_forbidden():
    output, shape = {"text": "Hi.", "quote": "A lamp."}, {"properties": {"quote": TYPES["quote"]}}
    assert list(failures(Check(keeps=["lamp"], forbids=["lamp"]), output, {}, shape)) == [
        "it must contain 'lamp'",
        "quote: it must not contain 'lamp'",
    ]


def test_a_missing_word_that_the_step_does_not_read_is_not_given_away(team):
    model = Script(writer=["a", "b", "c"])
    result = checked(team, "keeps: input.secret").run("lamp", model)
    assert "`input.secret`, which is not in the step's reads" in result.reason
    assert not any("tulip" in prompt for prompt in model.prompts("writer"))


@pytest.mark.parametrize("reply", ["42", "true", "[1, 2]", "[1] See above."])
def test_plain_text_that_happens_to_be_json_is_still_text(team, reply):
    assert checked(team, "").run("lamp", Script(writer=[reply])).output == {"text": reply}


@pytest.mark.parametrize(
    "contract", ["output_schema: Order", "output: {lines: [{count: {type: integer, default: 1}}]}"]
)
def test_a_field_that_is_left_out_takes_its_default(team, contract):
    tools = """
    from pydantic import BaseModel
    class Line(BaseModel):
        count: int = 1
        note: str | None = None
    class Order(BaseModel):
        lines: list[Line] | None
    """
    agency = team("flow: {a: {role: clerk}}", tools=tools, clerk=f"---\n{contract}\n---\nOrder.")
    result = agency.run(model=Script(clerk=[{"lines": [{}, {"count": 0}]}]))
    assert result.output == {"lines": [{"count": 1}, {"count": 0}]}


def test_a_role_cannot_claim_a_call_that_it_has_not_made(team):
    tools = "@tool\ndef send() -> str:\n    return 'ok'"
    role = "---\ntools: [send]\nchecks: [{called: send}]\n---\nSend."
    agency = team("flow: {a: {role: clerk}}", tools=tools, clerk=role)
    model = Script(clerk=["I sent it.", Call("send", {}), "Now I have."])
    result = agency.answer(agency.run(model=model), "approve", model=model)
    assert result.output == {"text": "Now I have."}
    assert "no call of 'send' has succeeded" in model.prompts("clerk")[1]


def test_a_strict_pydantic_model_takes_an_honest_reply(team):
    tools = """
    from datetime import date
    from pydantic import BaseModel
    class Slot(BaseModel, strict=True):
        day: date
    """
    agency = team("flow: {a: {role: clerk}}", tools=tools, clerk="---\noutput_schema: Slot\n---\nBook.")
    assert agency.run(model=Script(clerk=[{"day": "2027-01-02"}])).output == {"day": "2027-01-02"}
