"""The JSON Schemas, and completion in a shell."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest
from click.testing import CliRunner
from support import CORPORA, needs_corpora, records

from agency_agents.cli import main
from agency_agents.definition.yaml_tree import parse

ROOT = Path(__file__).parents[2]


@cache
def validator(file):
    schema = json.loads(CliRunner().invoke(main, ["schema", file]).stdout)
    assert jsonschema_rs.meta.is_valid(schema)
    return jsonschema_rs.validator_for(schema, offline=True)


def faults(file, text):
    if file == "role":
        text = head[1] if (head := re.match(r"\s*---\s*\n(.*?)^---", text, re.DOTALL | re.MULTILINE)) else ""
    return [error.message for error in validator(file).iter_errors(parse(text, file).value)]


@pytest.mark.parametrize(
    ("file", "pattern"),
    [("agency", "agency.yaml"), ("role", "roles/*.md"), ("twins", "twins.yaml"), ("case", "evals/*.yaml")],
)
def test_every_bundled_file_and_example_fits(file, pattern):
    paths = [path for folder in ("src", "examples") for path in (ROOT / folder).rglob(pattern)]

    assert len(paths) > 3
    assert {path: found for path in paths if (found := faults(file, path.read_text("utf-8")))} == {}


@needs_corpora
def test_every_shared_role_fits():
    for entry in records("roles/index.jsonl"):
        assert faults("role", (CORPORA / "roles" / entry["file"]).read_text("utf-8-sig")) == [], entry["file"]


SHORTHANDS = """
name: 2027
input: {request: string, tags: [string], n: integer?, mood: {enum: [a, b]}, title: {type: string, default: x}}
models: {default: "ollama:a", small: [{use: "ollama:b", rate_limit: 10/30s}, "ollama:c"]}
budget: {time: 1h30m, cost_usd: }
schedule: 0 10 * * *
tools:
  fetch: web.fetch
  notify: {url_env: HOOK}
  run: {use: command, command: [git, status], env: {A: 1}, approval: none, lease: tree, timeout: 5}
flow:
  a: {role: writer, reads: input.request, review: person, deadline: 2h, checks: {keeps: [a, 1]}}
  b: {role: writer, when: false, review: {by: [editor, {by: person, when: "true"}]}, checks: [forbids: {pattern: x}]}
"""


def test_what_the_loader_takes_for_short_fits_too(team):
    role = (
        "---\ncolor: red\ntools: fetch, run\nnever: Guess.\nmay_request: notify\noutput_schema: [string]\n---\nWrite."
    )
    desk = team(SHORTHANDS, writer=role, editor="Edit.")

    assert not {"wrong-type", "unknown-key", "missing-key"} & {problem.code for problem in desk.problems()}
    assert faults("agency", SHORTHANDS) == faults("role", role) == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("agency", "steps: {}"),
        ("agency", "flow: [a]"),
        ("agency", "flow: {a: {role: w, read: [x]}}"),
        ("agency", "flow: {a: {role: w, on_failure: retry}}"),
        ("agency", "flow: {a: {role: w, repeat: {until: x}}}"),
        ("agency", "flow: {a: {role: w, review: {by: e, revisions: -1}}}"),
        ("agency", "budget: {time: soon}"),
        ("agency", "budget: {tokens: 10k}"),
        ("agency", "input: {title: str}"),
        ("agency", "input: {a: {b: [strng]}}"),
        ("agency", "folder: x"),
        ("agency", "tools: {t: {use: http}}"),
        ("agency", "tools: {t: {use: knowledge.search, folder: x}}"),
        ("agency", "tools: {t: {use: sql.query, path: x, max_rows: many}}"),
        ("agency", "tools: {t: {use: web.fetch, rate_limit: 5}}"),
        ("agency", "tools: {t: {efect: read}}"),
        ("role", "tool: [a]"),
        ("role", "temprature: 0"),
        ("role", "outptu: {a: string}"),
        ("role", "temperature: 3"),
        ("role", "max_tokens: 100"),
        ("role", "autonomy: 2"),
        ("twins", "roles: {w: {fault: slow}}"),
        ("case", "check: []"),
    ],
)
def test_a_slip_does_not(file, text):
    assert faults(file, f"---\n{text}\n---" if file == "role" else text)


def test_it_is_saved_with_descriptions():
    CliRunner().invoke(main, ["schema", "--out", "我的/schema.json"])

    assert "waiting for a person does not count" in Path("我的/schema.json").read_text("utf-8")


def completed(*words):
    script = 'eval "$(agency completion bash)"; COMP_WORDS=(agency "$@"); COMP_CWORD=$#; _agency_completion agency'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-c", script + '; printf "%s\n" "${COMPREPLY[@]}"', "bash", *words]
    return (
        subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, check=True)
        .stdout.decode()
        .split()
    )


def test_bash_completes_commands_agencies_runs_and_questions(team):
    assert completed("show", "") == []
    assert not Path("store").exists()
    waiting = team("flow: {a: {ask: Why?, output: string}}").run()
    Path("cooks").mkdir()

    assert completed("doc") == ["doctor"]
    assert completed("run", "co") == ["content", "cooks"]
    assert completed("show", "r") == [waiting.run]
    assert completed("answer", "") == [waiting.questions[0].id]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "agency_agents", "--help"]
    imported = set(re.findall(r"\| +([\w.]+)$", subprocess.run(command, capture_output=True).stderr.decode(), re.M))

    assert "click" in imported
    assert not imported & {"asyncio", "msgspec", "rich", "aiohttp", "dotenv", "agency_agents.definition"}
