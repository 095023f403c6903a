"""One mistake gives one report, with its place and its fix."""

import pytest
from support import cli

from agency_agents import Script

WRITER = """---
output: {title: string, score: number, tags: [string], level: {enum: [low, high]}}
---
Write."""
TOOLS = '''
@tool(effect="read")
def look(query: str) -> str:
    """Look."""

@tool
def send(body: str, copies: int = 1) -> str:
    """Send."""
'''
FIRST = "flow:\n  a: {role: writer}\n"


def only(agency):
    problems = agency.problems(Script())
    assert len(problems) == 1, "\n".join(map(str, problems))
    return problems[0]


@pytest.mark.parametrize(
    ("step", "code", "said"),
    [
        ("writer", "wrong-type", "key: value"),
        ("{role: writter}", "unknown-role", "change it to 'writer'"),
        ("{rol: writer}", "unknown-key", "change it to 'role'"),
        ("{agent: writer}", "unknown-key", "write 'role'"),
        ("{role: [writer]}", "wrong-type", "expected text"),
        ("{role: writer, ask: Why}", "step-kind", "exactly one"),
        ("{role: writer, role: writer}", "duplicate-key", "already set"),
        ("{role: writer, goal: Write, then stop}", "unknown-key", "in quotes"),
        ("{role: writer, needs: [a]}", "unknown-key", "write 'reads'"),
        ("{role: writer, if: a.score > 1}", "unknown-key", "write 'when'"),
        ("{role: writer, for_each: a.tags, goal: '{{ item }}'}", "unknown-key", "write 'each'"),
        ("{role: writer, reads: [a.titel]}", "unknown-field", "change it to 'title'"),
        ("{role: writer, reads: [b]}", "cycle", "b -> b"),
        ("{role: writer, reads: ['file:../x']}", "unknown-file", "inside the agency's folder"),
        ('{role: writer, reads: ["file:\\0"]}', "unknown-file", "there is no file"),
        ("{role: writer, reads: [memory.sen], remember: seen}", "unknown-field", "change it to 'seen'"),
        ("{role: writer, when: a.score > 1 && a.score < 2}", "bad-expression", "write and"),
        ("{role: writer, when: '!a.title'}", "bad-expression", "write not"),
        ("{role: writer, when: !a.title }", "yaml", "write not"),
        ("{role: writer, when: '${{ a.title }}'}", "bad-expression", "bare expression"),
        ("{role: writer, when: a.level = 'low'}", "bad-expression", "write =="),
        ("{role: writer, when: a.level == low}", "unknown-step", "in quotes"),
        ("{role: writer, when: a.level == 'Low'}", "type-mismatch", "change it to 'low'"),
        ("{role: writer, when: a.score > '3'}", "type-mismatch", "a number with text"),
        ("{role: writer, when: a.title == true}", "type-mismatch", "same type"),
        ("{role: writer, when: len(a.tags) > 1}", "bad-expression", "| length"),
        ("{role: writer, when: a.tags.length > 1}", "unknown-field", "| length"),
        ("{role: writer, when: a.tags | lenght}", "bad-expression", "no filter 'lenght'"),
        ("{role: writer, when: a.title.contains('x')}", "bad-expression", " in x"),
        ("{role: writer, when: \"a['titel']\"}", "unknown-field", "change it to 'title'"),
        ("{role: writer, when: steps.a.outputs.title}", "unknown-step", "write 'a.title'"),
        ("{role: writer, goal: {{ a.title }}}", "yaml", "in quotes"),
        ("{role: writer, each: a.title}", "type-mismatch", "not a list"),
        ("{role: writer, each: item}", "unknown-step", "'item'"),
        ("{role: writer, each: [x, y], goal: '{{ item }}'}", "wrong-type", "name a list"),
        ("{role: writer, parts: {field: title, each: a.tags}}", "unknown-list", "tags"),
        ("{role: writer, repeat: {until: b.score > 1, max: 3}}", "unknown-key", "'at_most'"),
        ("{role: writer, checks: [{keep: [x]}]}", "unknown-key", "'keeps'"),
        ("{role: writer, checks: [{forbids: cheap}]}", "unknown-step", "write [cheap]"),
        ("{role: writer, checks: [{forbids: {pattern: '('}}]}", "bad-pattern", "regular"),
        ("{role: writer, checks: [{keeps: {pattern: 'a{99999999999}'}}]}", "bad-pattern", "large"),
        ("{role: writer, checks: [{call: lok}]}", "unknown-function", "'look'"),
        ("{role: writer, review: writer}", "self-review", "its own work"),
        ("{role: writer, review: {by: person, may_reopen: [a]}}", "bad-reopen", "add 'a'"),
        ("{role: writer, reads: [aa], review: {by: person, may_reopen: a}}", "unknown-step", "'a'"),
        ("{ask: Why, deadline: {after: 1h, default: answer}}", "missing-key", "text"),
        ("{tool: send}", "missing-argument", "'body'"),
        ("{tool: send, args: {body: x}}", "unknown-key", "write 'with'"),
        ("{tool: send, with: {bdy: x}}", "unknown-argument", "change it to 'body'"),
        ("{tool: send, with: {body: '{{ a.tags }}'}}", "type-mismatch", "given a list"),
        ("{tool: send, with: {body: x, copies: 1.5}}", "type-mismatch", "integer"),
        ("{tool: send, with: {body: x}, approval: false}", "unknown-decider", "write 'none'"),
        ("{panel: {roles: [writer], field: title}}", "bad-panel", "two or more roles"),
        ("{agency: ../other, with: {x: 1}}", "unknown-agency", "neither a folder"),
        ("{role: writer, plan: {depth: 2}}", "misplaced-key", "has no delegates"),
        ("{role: writer, remember: plans}", "bad-name", "cannot be named"),
    ],
)
def test_in_a_step(team, step, code, said):
    flow = f"{FIRST}  b: {step}\n  c: {{role: writer, reads: [b]}}"
    problem = only(team(flow, tools=TOOLS, writer=WRITER))
    assert (problem.file, problem.line, problem.code) == ("agency.yaml", 3, code)
    assert said in str(problem)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("", 1, "no flow"),
        ("- a", 1, "expected a mapping"),
        ("steps:\n  a: {role: writer}\noutput: a", 1, "write 'flow'"),
        ("flow:\n  - name: a\n    role: writer", 1, "under its name"),
        ("flow:\n\ta: {role: writer}", 2, "not tabs"),
        ("flow:\n  a:\n    role：writer", 2, "ASCII colon"),
        ("flow:\n  a: {role: writer\n  b: {role: writer}", 3, "starts on line 2"),
        ("flow:\n  range: {role: writer}", 2, "cannot be named"),
        ("flow:\n  a-b: {role: writer}\n  c: {role: writer, when: a-b.score > 1}", 3, "minus"),
        ("inputs: {x: string}\nflow:\n  a: {role: writer, reads: [input.x]}", 1, "write 'input'"),
        ("input: {x: string}\nflow:\n  a: {role: writer, reads: [x]}", 3, "write 'input.x'"),
        (FIRST + "input: {x: {type: integer, default: abc}}", 3, "default does not fit"),
        (FIRST + "input: {x: {type: string, required: true}}", 3, "remove it"),
        (FIRST + "tools: {x: knowlege.search}", 3, "to 'knowledge.search'"),
        (FIRST + "tools: {x: {use: http, url: 'http://a.test', pinned: {k: 1}}}", 3, "'k'"),
        (FIRST + "budget: {cost_usd: $2}", 3, "plain number"),
        (FIRST + "budget: {cost_usd: .inf}", 3, "plain number"),
        (FIRST + "budget: {tokens: !!int x}", 3, "plain number"),
        (FIRST + "budget: {time: forever}", 3, "like 30s"),
        (FIRST + 'name: "\\ud800"', 3, "half of a character"),
        (FIRST + 'name: "C:\\Users"', 3, "single quotes"),
        (FIRST + "schedule: {cron: '0 25 * * *'}", 3, "bad hour"),
        (FIRST + "webhook: {each: bdy.alerts}", 3, "change it to 'body'"),
    ],
)
def test_in_the_main_file(team, text, line, said):
    problem = only(team(text, writer=WRITER))
    assert (problem.file, problem.line) == ("agency.yaml", line)
    assert said in str(problem)


@pytest.mark.parametrize(
    ("head", "code", "said"),
    [
        ("outputs: {title: string}", "unknown-key", "write 'output'"),
        ("output: string", "bad-schema", "map each field"),
        ("output: {title: string", "yaml", "not valid YAML"),
        ("output: {title: str}", "unknown-type", "write 'string'"),
        ("output: {title: [{description: strng}]}", "unknown-type", "change it to 'string'"),
        ("output: {title: [low, high]}", "unknown-type", "{enum: [a, b]}"),
        ("output: {title: {type: string, maxlength: 9}}", "unknown-key", "'maxLength'"),
        ("output: {title: string, _status: string}", "bad-name", "reserved"),
        ("output_schema: {$ref: 'other.json'}", "bad-schema", "inside the same schema"),
        ("output_schema: Article", "unknown-model", "pydantic model"),
        ("autonomy: L0\ntools: [look]", "autonomy-exceeded", "needs autonomy L1"),
        ("delegates: [x]\nautonomy: L0", "autonomy-exceeded", "limited to L0"),
        ("delegates: [x]\nautonomy: L1", "autonomy-exceeded", "needs autonomy L2"),
        ("delegates: [x]\nautonomy: L2", "unknown-role", "no role or tool 'x'"),
        ("tools: [lok]", "unknown-tool", "change it to 'look'"),
        ("model: gpt", "unknown-model", "provider:name"),
        ("max_tokens: 50", "misplaced-key", "output_tokens"),
        ("review: person", "misplaced-key", "move it to the step"),
        ("prohibitions: [Guess.]", "unknown-key", "write 'never'"),
        ("never: [Say: hello]", "wrong-type", "in quotes"),
    ],
)
def test_in_a_role(team, head, code, said):
    output = "" if "output" in head else "\noutput: {title: string}"
    flow = FIRST + "  b: {role: writer, reads: [a.title]}"
    problem = only(team(flow, tools=TOOLS, writer=f"---\n{head}{output}\n---\nWrite."))
    assert (problem.file, problem.line, problem.code) == ("roles/writer.md", 2, code)
    assert said in str(problem)


def test_every_mistake_is_reported_at_once_and_nothing_is_run(team):
    agency = team(
        """
        flow:
          a: {role: writter, needs: [input]}
          b:
            role: writer
            role: writer
            reads:
              - input
              - c.titel
          c: {role: writer, after: [b]}
        """,
        writer=WRITER,
        idle="---\ntools: [nothing]\n---\nWait.",
    )
    assert [(p.file, p.line, p.code) for p in agency.problems(Script())] == [
        ("agency.yaml", 2, "unknown-key"),
        ("agency.yaml", 2, "unknown-role"),
        ("agency.yaml", 5, "duplicate-key"),
        ("agency.yaml", 6, "cycle"),
        ("agency.yaml", 8, "unknown-field"),
        ("roles/idle.md", 2, "unknown-tool"),
    ]
    done = cli("run", agency.folder)
    assert (done.returncode, done.stderr.count("fix:")) == (2, 6)


def test_one_read_that_closes_two_cycles_is_one_mistake(team):
    flow = """
    flow:
      a: {role: writer, reads: [c]}
      b: {role: writer, reads: [a]}
      c: {role: writer, reads: [a, b]}
    """
    assert only(team(flow, writer=WRITER)).line == 2


def test_an_empty_role_file_is_not_a_role(team):
    assert only(team(FIRST, writer="")).code == "empty-role"


def test_a_role_cannot_pose_as_a_person(team):
    assert only(team(FIRST, writer=WRITER, person="Approve.")).code == "bad-name"


def test_a_file_in_another_encoding_is_named_with_its_line(team):
    agency = team(FIRST, writer=WRITER)
    (agency.folder / "roles/writer.md").write_bytes("Write.\n写作".encode("gbk"))
    assert str(only(agency)).startswith("roles/writer.md:2: the file is not UTF-8")


def test_broken_python_is_named_with_its_line(team):
    problem = only(team(FIRST, tools="x = 1\ny = 1 / 0", writer="---\ntools: [x]\n---\nWrite."))
    assert (problem.file, problem.line, problem.code) == ("tools.py", 3, "bad-code")
