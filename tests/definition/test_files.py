"""Files that are right load as meant; no file gives a traceback; large ones stay cheap."""

import gc
import itertools
import json
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import Team, needs_corpora, records

from agency_agents import Script
from agency_agents.definition import check, load, schemas, shorthand
from agency_agents.definition.yaml_tree import Node, parse

FULL = """
name: desk
input:
  request: string
  docs: {type: folder, default: knowledge}
  count: {type: integer, default: 3}
models:
  default: ollama:qwen2.5:7b
  small: {use: "openai:x", api_key_env: MY_KEY, price: {input: 0.25, output: 2}}
budget: {cost_usd: 2, tokens: 1000000, model_calls: 200, time: 30m}
tools:
  library: {use: knowledge.search, path: "{{ input.docs }}", rate_limit: 5/minute}
flow:
  brief: {role: planner, reads: [input.request]}
  facts: {role: finder, each: brief.gaps, reads: [brief.theme], when: item != 'none'}
  draft:
    role: planner
    reads: [brief, facts]
    parts: {field: gaps, each: facts}
    repeat: {until: output.gaps | length > 1, at_most: 2}
    checks:
      - keeps: brief.gaps
      - {forbids: {pattern: 'x+'}, assert: output.theme}
    review: {by: [finder, {by: person, when: input.count > 1}], may_reopen: [facts]}
  sure: {ask: "Is {{ draft.theme }} right?", output: {ok: boolean}, deadline: 1h}
  post:
    tool: send
    with: {body: "{{ draft.theme }}"}
    verify: {tool: library, with: {query: x}, assert: output | length > 0, within: 5s}
    undo: {tool: send, with: {body: sorry}}
output: {article: draft, sure: sure.ok or post}
"""
FINDER = """---
description: Finds facts for one gap.
model: small
temperature: 0
autonomy: L1
tools: [library]
never:
  - Give an opinion.
output:
  facts: [{claim: string, quote: quote, source: source}]
  coverage: {enum: [full, partial]}
limits: {tool_calls: 6, tokens: 8000, time: 60s}
---
Find."""
FILES = {
    "planner": "---\noutput: {theme: string, gaps: [string]}\n---\nPlan.",
    "finder": FINDER,
    "tools": '@tool\ndef send(body: str) -> str:\n    """Send."""',
}
ODD = [
    "", "null", "0", "-1", "1e999", "true", "[]", "{}", "[[]]", "[null]", "{a: b}", "[a, b]", "x y",
    "'{{'", "'{{ a. }}'", "'a['", "a.0", "draft", "item", "output", "'file:'", "*x", "&x x", "!x",
    "{type: 1}", "{type: [a]}", "{enum: 1}", "{items: 1, type: array}", "{properties: 1}",
    "{$ref: '#/a'}", "{$ref: 1}", "{anyOf: 1}", "{<<: 1}", "{? [a]: b}", "{pattern: 1}", "汉字",
]  # fmt: skip


def fuzzing(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )


def with_one_value_replaced(text, n, odd):
    """As YAML in flow style, with the nth value swapped for other YAML."""
    numbers = itertools.count()

    def written(value):
        if next(numbers) == n:
            return odd
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {written(v)}" for key, v in value.items()) + "}"
        return f"[{', '.join(map(written, value))}]" if isinstance(value, list) else json.dumps(value)

    return written(parse(text, "").value)


def assert_all_placed(agency):
    for problem in agency.problems(Script()):
        assert problem.line > 0 and problem.cause and problem.fix, problem


def test_every_key_together_passes(team):
    assert team(FULL, **FILES).problems(Script()) == []


@fuzzing(150)
@given(st.integers(0, 105), st.sampled_from(ODD))
def test_no_value_in_the_main_file_gives_a_traceback(team, n, odd):
    assert_all_placed(team(with_one_value_replaced(FULL, n, odd), **FILES))


@fuzzing(80)
@given(st.integers(0, 22), st.sampled_from(ODD))
def test_no_value_in_a_role_gives_a_traceback(team, n, odd):
    head = with_one_value_replaced(FINDER.split("---")[1], n, odd)
    assert_all_placed(team(FULL, **FILES | {"finder": f"---\n{head}\n---\nFind."}))


@fuzzing(80)
@given(st.integers(0, len(FULL)), st.integers(0, 9), st.text("{}[]:,-?&*!|>'\"%@#\\\n\t .a：", max_size=4))
def test_no_slip_of_the_hand_gives_a_traceback(team, at, cut, typed):
    assert_all_placed(team(FULL[:at] + typed + FULL[at + cut :], **FILES))


def test_chinese_names_work_everywhere(team):
    agency = team(
        """
        input: {主题: string}
        flow:
          提纲: {role: 编辑, reads: [input.主题]}
          正文:
            role: 作者
            each: 提纲.小节
            when: 提纲.分数 > 3 and item != '附录'
            goal: 写{{ item }}，关于{{ input.主题 }}
            checks: [{keeps: input.主题}]
        output: {文章: "正文[0].text", 略过: "正文[1]"}
        """,
        编辑="---\noutput: {小节: [string], 分数: integer}\n---\n列提纲。",
        作者="写作。",
    )
    model = Script(编辑=[{"小节": ["开头", "附录"], "分数": 4}], 作者=["智能灯很省电。"])
    assert agency.run("智能灯", model).output == {"文章": "智能灯很省电。", "略过": None}
    assert "写开头，关于智能灯" in model.prompts("作者")[0]


def test_files_saved_on_windows_load(team):
    agency = team(FULL, **FILES)
    for name in ("agency.yaml", "roles/finder.md"):
        path = agency.folder / name
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    loaded = agency.using(lambda runner: runner.load(agency.folder), Script())
    assert (loaded.name, loaded.roles["finder"].tools) == ("desk", ("library",))


@pytest.mark.parametrize(("file", "module"), [("shop_names.py", "shop_names"), ("shop_lib/names.py", "shop_lib.names")])
def test_each_agency_imports_the_modules_beside_its_own_tools(tmp_path, file, module):
    tools = f"from {module} import NAME\n@tool(effect='read')\ndef who() -> str: return NAME"
    for name in ("one", "other"):
        agency = Team(tmp_path / name, "flow: {a: {tool: who}}", tools=tools)
        agency.write(file, f"NAME = '{name}'")
        assert agency.run().output == name


def test_text_that_looks_like_a_number_stays_as_typed(team):
    agency = team("flow:\n  a: {role: w, goal: 3.10, checks: [{forbids: [0571, no]}]}", w="Go.")
    step = agency.using(lambda runner: runner.load(agency.folder), Script()).flow["a"]
    assert (step.goal, step.checks[0].forbids) == ("3.10", ["0571", "no"])
    assert team("flow: {a: {value: [02134, 0, 0.5]}}\noutput: {}").run().output == ["02134", 0, 0.5]


@pytest.mark.parametrize(
    ("written", "fits", "does_not"),
    [
        ("{a: string, b: 'integer?'}", {"a": "x"}, {"b": 1}),
        ("{a?: [string]}", {}, {"a": "x"}),
        ("{a: {type: integer, default: 1}}", {}, {"a": "1"}),
        ("{a: [{title: string, description: string}]}", {"a": []}, {"a": [{"title": "x"}]}),
        ("{a: {minimum: number, maximum: number}}", {"a": {"minimum": 1, "maximum": 2}}, {"a": 1}),
        ("{a: {type: string, value: number}}", {"a": {"type": "x", "value": 1}}, {"a": "x"}),
        ("{a: {type: string, description: The title}}", {"a": "x"}, {"a": {}}),
        ("{a: {type: array, items: string, maxItems: 1}}", {"a": ["x"]}, {"a": ["x", "y"]}),
        ("{a: {anyOf: [string, [number]]}}", {"a": [1]}, {"a": 1}),
        ("{type: object, properties: {a: string}, required: [a]}", {"a": "x"}, {}),
    ],
)
def test_the_shorthand_means_what_it_says(written, fits, does_not):
    problems = []
    validator = schemas.validator(shorthand.fields(parse(written, ""), problems))
    assert (problems, validator.is_valid(fits), validator.is_valid(does_not)) == ([], True, False)


@needs_corpora
def test_real_json_schemas_are_taken_as_they_are():
    for record in records("schemas/tool_arguments.jsonl") + records("schemas/with_instances.jsonl"):
        problems = []
        shape = shorthand.shape(Node.of(record["schema"], ""), problems)
        assert (shape, problems) == (record["schema"], []), record["id"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("#" * 1_000_001, "too-large"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "too-large"),
        (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 1000}]", "too-large"),
        (f"flow: {{a: {{value: 1, when: '{'1+' * 30_000}1'}}}}", "bad-expression"),
        ("a: &a [*a]", "too-deep"),
        ("a: " + "[" * 60 + "]" * 60, "too-deep"),
        ("a: " + "[" * 400_000, "too-deep"),
    ],
    ids=["bytes", "aliases", "long alias", "expression", "own alias", "nesting", "unclosed"],
)
def test_a_file_past_a_limit_is_refused(team, text, code):
    assert [problem.code for problem in team(text).problems(Script())] == [code]


def chain(steps, read):
    lines = (f"  s{n}: {{role: w, reads: [{read(n)}]}}" for n in range(1, steps))
    return "tools: {library: {use: knowledge.search, path: roles}}\nflow:\n  s0: {role: w}\n" + "\n".join(lines)


def test_checking_takes_linear_time(team):
    def seconds(steps):
        agency = team(chain(steps, lambda n: f"s{n - 1}.text"), w="---\ntools: library\n---\nGo.")
        gc.disable()  # a collection takes as long as earlier tests have left objects
        try:
            start = time.thread_time()
            assert agency.problems(Script()) == []
            return time.thread_time() - start
        finally:
            gc.enable()

    seconds(2)
    assert seconds(2000) < 35 * seconds(200)  # quadratic would be 100


def test_the_report_stops_at_a_stated_number_of_mistakes(team):
    agency = team(chain(250, lambda n: f"s{n}"), w="Go.")
    loaded = load.load(agency.folder, [], {})
    codes = [problem.code for problem in check.check(loaded, ())]
    assert codes == ["cycle"] * check.MAX_PROBLEMS + ["too-many"]
