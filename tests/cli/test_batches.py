import csv
import json
import signal
import subprocess
import time
from pathlib import Path
from random import Random

import pytest
from support import AGENCY, cli

from agency_agents import DefinitionError
from agency_agents.definition.rows import read_rows

FLOW = """
input: {text: string, n: {type: integer, default: 1}}
flow:
  first: {tool: echo, with: {text: "{{ input.text }}"}, on_failure: fail}
  second: {tool: echo, with: {text: "{{ first }}!"}}
output: {said: first, n: input.n}
"""
TOOLS = '''
import asyncio
from pathlib import Path

busy = most = 0

@tool(effect="read")
async def echo(text: str) -> str:
    """Echo."""
    global busy, most
    busy += 1
    most = max(most, busy)
    with open("calls", "a", encoding="utf-8") as file:
        print(busy, text, file=file)
    while text == "灯" and most < 2:
        await asyncio.sleep(0.01)
    await asyncio.sleep(60 if text == "slow" and not Path("hurry").exists() else 0.02)
    busy -= 1
    if text == "bad":
        raise ValueError("no")
    return text
'''


@pytest.fixture
def agency(team):
    return team(FLOW, tools=TOOLS)


def batch(agency, name, text, *options):
    Path(name).write_text(text, "utf-8")
    return cli("run", agency.folder, "--input-file", name, *options)


def calls():
    path = Path("calls")
    return [line.split(" ", 1) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def sheet(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_is_a_run_and_a_second_pass_does_only_new_rows(agency):
    rows = "text,n\n灯,2\nsame,\nsame,\nbad,\n"
    first = batch(agency, "in.csv", rows, "--concurrency=2")
    assert (first.returncode, max(busy for busy, _ in calls())) == (1, "2")
    assert "line 5:" in first.stderr
    before = sheet("in.team-results.csv")
    assert [(r["line"], r["status"], r["output.said"], r["output.n"]) for r in before] == [
        ("2", "succeeded", "灯", "2"),
        ("3", "succeeded", "same", "1"),
        ("4", "succeeded", "same", "1"),
        ("5", "failed", "", ""),
    ]
    assert len({row["run"] for row in before}) == 4
    Path("calls").unlink()
    second = batch(agency, "in.csv", rows.replace("n\n", "n\nnew,\n", 1), "--json")
    assert [text for _, text in calls()] == ["new", "new!"]
    assert [row["run"] for row in second.json[1:]] == [row["run"] for row in before]


def test_twin_rows_neither_count_as_real_ones_nor_replace_their_results(agency):
    assert batch(agency, "in.jsonl", '{"text": "a"}\n', "--out=saved").returncode == 0
    assert batch(agency, "in.jsonl", '{"text": "a"}\n', "--out=saved", "--twin").returncode == 0
    real, twin = (Path(f"saved/in.team{mark}-results.jsonl") for mark in ("", "-twin"))
    assert [json.loads(path.read_bytes())["twin"] for path in (real, twin)] == [False, True]
    assert len(list(Path("saved").glob("*.md"))) == 2


def test_parallel_rows_stay_inside_the_overall_budget_and_go_on_when_it_is_raised(agency):
    rows = "text\n" + "".join(f"row {n}\n" for n in range(12))
    for _ in range(2):
        done = batch(agency, "in.csv", rows, "--total-budget=tool_calls=11", "--concurrency=4")
        assert (done.returncode, len(calls())) == (1, 11)
    assert {row["status"] for row in sheet("in.team-results.csv")} >= {"succeeded", "not started"}
    assert batch(agency, "in.csv", rows, "--total-budget=tool_calls=24").returncode == 0
    assert len(calls()) == 24


def test_text_cannot_become_a_formula(agency):
    texts = ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "\t=1", "＝1"]
    rows = "".join(json.dumps({"text": text, "n": -3}) + "\n" for text in texts)
    batch(agency, "in.jsonl", rows, "--results=out.csv")
    assert [(r["input.text"], r["output.said"], r["output.n"]) for r in sheet("out.csv")] == [
        ("'" + text, "'" + text, "-3") for text in texts
    ]


def test_bad_rows_are_reported_by_line_before_anything_runs(agency):
    done = batch(agency, "in.csv", 'text,n\n"two\nlines",1\nok,many\n,2\na,1,extra\n"open,1\n', "--json")
    assert (done.returncode, calls()) == (2, [])
    assert [problem["line"] for problem in done.json["problems"]] == [4, 5, 6, 7]


def test_a_column_that_is_no_input_goes_on_to_the_results(agency):
    done = batch(agency, "in.csv", "id,text\n007,a\n", "--twin")
    assert "only copied to the results: id" in done.stderr
    assert [row["input.id"] for row in sheet("in.team-twin-results.csv")] == ["007"]


def test_the_results_never_replace_the_input(agency):
    assert batch(agency, "in.csv", "text\na\n", "--results=in.csv").returncode == 2
    assert Path("in.csv").read_text() == "text\na\n"


def test_ctrl_c_keeps_the_results_so_far_and_the_rest_are_continued(agency):
    Path("in.csv").write_text("text\nquick\nslow\nlast\n")
    arguments = ["run", str(agency.folder), "--input-file=in.csv", "--concurrency=1"]
    with subprocess.Popen([*AGENCY, *arguments], stderr=subprocess.DEVNULL) as process:
        while len(calls()) < 3 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    statuses = [row["status"] for row in sheet("in.team-results.csv")]
    assert (process.returncode, statuses) == (130, ["succeeded", "stopped", "not started"])
    Path("hurry").touch()
    assert cli(*arguments).returncode == 0
    assert [text for _, text in calls()[3:]] == ["slow", "slow!", "last", "last!"]


def test_what_a_spreadsheet_writes_is_read_back(agency):
    loaded = agency.using(lambda runner: runner.load(agency.folder))
    for seed in range(100):
        random = Random(seed)
        texts = ["a" + "".join(random.choices('灯,;\t"\n x\u2028', k=8)) + "z" for _ in range(3)]
        with Path("in.csv").open("w", encoding=random.choice(["utf-8", "utf-8-sig"]), newline="") as f:
            writer = csv.writer(f, delimiter=random.choice(",;\t"))
            writer.writerows([["Text", "n", ""], [], *([text, "", ""] for text in texts)])
        assert list(read_rows(Path("in.csv"), loaded, {}).values()) == [{"text": t} for t in texts]


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("in.csv", "txt\na\n", 1, "there is no input 'txt'"),
        ("in.csv", "text,text\na,b\n", 1, "two columns"),
        ("in.csv", "lamps\nlocks\n", 1, "first row names them"),
        ("in.jsonl", '{"n": 1, "txet": "a"}', 1, "change it to 'text'"),
        ("in.csv", "text\n", 0, "no rows"),
        ("in.csv", "text\nlamps, locks\n", 2, "under no column"),
        ("in.jsonl", '{"text": "a"}\n\n[1]\n', 3, "array"),
    ],
)
def test_a_file_that_cannot_be_read_says_where(agency, name, text, line, cause):
    loaded = agency.using(lambda runner: runner.load(agency.folder))
    Path(name).write_text(text)
    with pytest.raises(DefinitionError, match=cause) as error:
        read_rows(Path(name), loaded, {})
    assert [problem.line for problem in error.value.problems] == [line]
