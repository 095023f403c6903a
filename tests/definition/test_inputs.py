import pytest
from support import cli

from agency_agents import Script
from agency_agents.errors import UsageError

AGENCY = """
input:
  request: string
  count: {type: integer, default: 3}
  urgent: boolean?
  tags?: [string]
  extra?: any
  docs: {type: folder, default: knowledge}
flow:
  echo: {tool: echo, with: {value: "{{ input }}"}}
"""


@pytest.fixture
def agency(team):
    made = team(AGENCY, tools="@tool(effect='read')\ndef echo(value: dict):\n    return value")
    made.write("knowledge/a.md", "A.")
    return made


def test_text_fills_the_first_field_and_defaults_the_rest(agency):
    docs = str(agency.folder / "knowledge")
    assert agency.run("007", Script()).output == {"request": "007", "count": 3, "docs": docs}


def test_typed_text_takes_its_fields_type(agency):
    given = {"request": "x", "count": "5", "urgent": "No", "tags": '["a"]', "extra": "1.10"}
    output = agency.run(given, Script()).output
    assert [output[name] for name in given] == ["x", 5, False, ["a"], "1.10"]


def test_a_whole_number_with_a_point_is_an_integer(agency):
    assert repr(agency.run({"request": "x", "count": 12.0}, Script()).output["count"]) == "12"


def test_an_empty_value_is_not_the_current_folder(agency):
    output = agency.run({"request": "x", "docs": "", "count": ""}, Script()).output
    assert (output["docs"], output["count"]) == (str(agency.folder / "knowledge"), 3)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"request": " "}, "'request' is missing"),
        ({"cuont": 1}, "change it to 'count'"),
        ({"count": "many"}, 'count: "many" is not of type "integer"'),
        ({"docs": "~nobody-at-all/" + "x" * 300}, "not a folder"),
        ({"extra": "[" * 60 + "]" * 60}, "nested over 50 deep"),
        ({"extra": object()}, "not JSON"),
        ({"request": "\ud800"}, "not JSON in UTF-8"),
        ({"request": "x" * 10_000_001}, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_a_run_starts(agency, given, said):
    with pytest.raises(UsageError, match=said):
        agency.run({"request": "x"} | given, Script())


def test_a_broken_input_file_is_named_with_its_line(agency, tmp_path):
    (tmp_path / "in.json").write_text('{\n  "request": "灯",\n}', "utf-8-sig")
    done = cli("run", agency.folder, "--input-file", "in.json")
    assert (done.returncode, "in.json:3:" in done.stderr) == (2, True)
