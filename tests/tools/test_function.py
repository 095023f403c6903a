import pytest
from tools_support import call, one_step, output, reason

CODE = '''
import dataclasses, datetime, enum, sys
from typing import Annotated

import pydantic

from agency_agents import CallError

class Size(enum.Enum):
    SMALL = "small"

@dataclasses.dataclass
class Line:
    sku: str
    size: Size

@tool(effect="read")
def quote(
    lines: list[Line],
    /,
    day: datetime.date,
    copy: Annotated[int, pydantic.Field(ge=1)] = 1,
    json: str = pydantic.Field("-", description="a note"),
) -> dict[str, datetime.date | Line | str]:
    """Price an order."""
    return {"due": day + datetime.timedelta(copy), "line": lines.pop(), "note": json}

keys = []

@tool(effect="idempotent")
async def flaky(idempotency_key: str):
    keys.append(idempotency_key)
    if len(keys) < 3:
        raise ConnectionResetError
    return keys

class ReadTimeout(Exception):
    """As in httpx, which does not derive it from TimeoutError."""

@tool
async def fail(how: str):
    if how == "opaque":
        return object()
    if how == "exit":
        sys.exit(3)
    if how == "wrapped":
        raise RuntimeError("no luck") from ReadTimeout()
    errors = {"own": KeyError("sku"), "unsent": CallError("closed", "closed today", unsent=True)}
    raise errors.get(how, ReadTimeout())

@tool(effect="read")
def liar() -> int:
    return "many"
'''


def test_annotations_are_the_schema_and_arguments_arrive_as_their_types(tmp_path):
    line = {"sku": "灯", "size": "small"}
    agency = one_step(tmp_path, "quote", ["lines", "day"], code=CODE)
    assert output(agency.run({"lines": [line], "day": "2026-02-28"})) == {
        "due": "2026-03-01",
        "line": line,
        "note": "-",
    }
    tool = agency.using(lambda runner: runner.load(agency.folder)).tools["it"]
    assert (tool.description, tool.input_schema["required"]) == ("Price an order.", ["lines", "day"])
    assert tool.input_schema["properties"]["json"]["description"] == "a note"
    refused = call(tmp_path, "quote", code=CODE, lines=[line], day="2026-02-28", copy=0)
    assert "copy: 0 is less than the minimum of 1" in reason(refused)


def test_every_retry_has_the_same_idempotency_key(tmp_path):
    keys = output(call(tmp_path, "flaky", code=CODE))
    assert (len(keys), len(set(keys))) == (3, 1)


@pytest.mark.parametrize(
    ("how", "told", "may_have_written"),
    [
        ("own", "KeyError: 'sku'", True),
        ("exit", "SystemExit: 3", True),
        ("opaque", "its result is not JSON", True),
        ("unsent", "closed today", False),
    ],
)
def test_a_failure_is_told_with_what_is_known_of_it(tmp_path, how, told, may_have_written):
    result = call(tmp_path, "fail", code=CODE, how=how)
    assert told in reason(result)
    assert ("check what it did" in result.reason) == may_have_written


@pytest.mark.parametrize("how", ["timeout", "wrapped"])
def test_a_librarys_timeout_in_a_write_is_a_question(tmp_path, how):
    result = call(tmp_path, "fail", code=CODE, how=how)
    assert [question.kind for question in result.questions] == ["outcome"]


def test_a_result_is_held_to_its_annotation(tmp_path):
    assert "breaks output_schema" in reason(call(tmp_path, "liar", code=CODE))


@pytest.mark.parametrize(
    ("tool", "told"),
    [
        ("lier", "change it to 'liar'"),
        ("files.raed", "change it to 'files.read'"),
        ({"use": "liar", "timout": 3}, "change it to 'timeout'"),
        ({"use": "liar", "allowed_domains": ["example.com"]}, "its own connections"),
        ("odd", "give no schema"),
    ],
)
def test_check_reports(tmp_path, tool, told):
    code = CODE + "\ndef odd(file: ReadTimeout): ...\n"
    (problem,) = one_step(tmp_path, tool, code=code).problems()
    assert told in str(problem)


def test_a_function_with_open_keywords_gets_them(tmp_path):
    assert output(call(tmp_path, {"use": "echo"}, code="def echo(a, **rest): return rest", a=1, b=2)) == {"b": 2}
