"""Every example in the READMEs and docs/, a page at a time and from top to bottom, with twins for all that is outside.

| A block                            | Is                                                                       |
| that the page says where to save   | saved there                                                              |
| of Python                          | executed, and so are the tests that it defines                           |
| of shell                           | run, as far as its `agency` commands go. Those in ONLY_PARSED are parsed |
| of YAML, or a role, with no file   | put where its keys belong in around.yaml, and checked                    |
| of JSON, TOML or text; inline code | parsed, as are the `agency` commands in it                               |
"""

import ast
import asyncio
import gc
import inspect
import json
import re
import shlex
import shutil
import tempfile
import tomllib
from functools import partialmethod
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from pages import PAGES, ROOT, Block, blocks
from ruamel.yaml import YAML

from agency_agents import Agency, DefinitionError, Runner
from agency_agents.cli import main
from agency_agents.definition import agency as defined
from agency_agents.definition.build import keys_of
from agency_agents.definition.cases import Case, load_cases
from agency_agents.definition.twins import Rules

ONLY_PARSED = re.compile(
    r"^(serve|worker|mcp|doctor|store|tools|tokens)\b"  # they need a service, or go on for ever
    r"|--describe|--key|--edit|--corrected|\.\./before|\./ops"  # they need a model, or what the reader has made
)
OTHER_PRODUCTS = ("display_information", "receivers")
"""The first keys of Slack's manifest and Alertmanager's settings."""
RUN, QUESTION = re.compile(r"\br-[0-9a-f]{12}"), re.compile(r"\bq-[0-9a-f]{10}")
AROUND = YAML(typ="safe").load(Path(__file__).with_name("around.yaml"))


@pytest.fixture(autouse=True)
def readers_folder(monkeypatch):
    """What the pages suppose that a reader has."""
    monkeypatch.setattr(Agency, "run_async", partialmethod(Agency.run_async, twin=True))
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)  # the command's setting would outlast the test
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "src/agency_agents/starters/minimal", "my-team")
    shutil.copytree(ROOT / "src/agency_agents/bundled/research", "research")
    for folder in ("notes", "papers"):
        shutil.copytree(ROOT / "src/agency_agents/bundled/content/knowledge", folder)
    Path("requests.csv").write_text("request\nsmart lighting\n")
    Path("my-team/evals").mkdir()
    Path("my-team/evals/one.yaml").write_text("input: lamps\nchecks: [{assert: output.title}]")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_work(page):
    for block in blocks(page):
        try:
            try_out(block)
        except BaseException as error:
            error.add_note(f"in the example at {page}:{block.line}")
            raise
    for inline in re.findall(r"`agency ([a-z][^`]*)`", re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))):
        parse(inline.replace("[", " ").replace("]", " ").split())


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("yaml", "flow: {a: {role: writer, reads: [brief.gap]}}"),
        ("yaml", "review: {by: editor, revision: 2}"),
        ("yaml", "checks: [{forbid: [x]}]"),
        ("yaml", "budgets: {tokens: 5}"),
        ("markdown", "---\ntools: [libary]\n---\nSearch."),
        ("sh", "agency run my-team"),
        ("sh", "agency serve ops --prot 1"),
        ("text", "agency tokens drop x"),
        ("python", "def test_it(tmp_path): assert False"),
    ],
)
def test_a_wrong_example_is_caught(language, text):
    check(AROUND)
    with pytest.raises(AssertionError):
        try_out(Block(1, language, text, None))


def try_out(block):
    block.save()
    if block.language == "python":
        execute(block.text)
    elif block.language in ("yaml", "markdown"):
        if not block.file and not block.text.startswith(OTHER_PRODUCTS):
            check_fragment(block)
    elif block.language in ("json", "toml"):
        (json if block.language == "json" else tomllib).loads(block.text)
    else:
        for line in re.findall(r"(?m)^(?:\$ |scripts/|\w+=\S+ )?agency (?!\W)(.*)", block.text.replace("\\\n", "")):
            parse(words := shlex.split(line, comments=True))
            if block.language == "sh" and not ONLY_PARSED.search(line):
                run(words)


def parse(words):
    """The command and its options exist."""
    command, rest = main, list(words)
    while isinstance(command, click.Group) and rest and re.fullmatch("[a-z]+", rest[0]):
        assert rest[0] in command.commands, words
        command = command.commands[rest.pop(0)]
    options = {name for one in command.params for name in (*one.opts, *one.secondary_opts)} | {"--help"}
    assert {word.partition("=")[0] for word in rest if re.match(r"--\w", word)} <= options, words


def agency(*words):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code in (0, 3), f"agency {shlex.join(words)}\n{done.output}"
    return done.stdout


def run(words):
    """An id stands for the newest run or question. A question that the page has not led to is left unanswered."""
    line = shlex.join(words)
    if RUN.search(line):
        line = RUN.sub(newest_run(), line)
    if QUESTION.search(line):
        if not (inbox := json.loads(agency("inbox", "--json"))):
            return
        line = QUESTION.sub(inbox[-1]["id"], line)
    line = re.sub(r"--runs \d+", "--runs 3", line)
    agency(*shlex.split(line), *["--twin"] * (words[0] in ("run", "eval")))


def newest_run():
    runs = json.loads(agency("runs", "--json")) or [json.loads(agency("run", "my-team", "lamps", "--twin", "--json"))]
    return runs[0]["run"]


def execute(text):
    """A block that awaits is given an open `runner`, and a finished `run`."""
    code, names = compile(text, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"__name__": "example"}

    async def awaited(run):
        async with Runner() as runner:
            await eval(code, names | {"runner": runner, "run": run})

    if code.co_flags & inspect.CO_COROUTINE:
        asyncio.run(awaited(newest_run()))
    else:
        exec(code, names)
    for test in (value for name, value in names.items() if name.startswith("test_")):
        test(Path(tempfile.mkdtemp(dir=".")))


def check_fragment(block):
    text = block.text.split("---\n")[1] if block.language == "markdown" else block.text
    keys = YAML(typ="safe").load(text) or {}
    faults = []
    for files in [{"roles": {"it": keys}}] if block.language == "markdown" else placings(keys):
        try:
            return check(laid_over(AROUND, files))
        except DefinitionError as error:
            faults.append(f"as {files}:\n{error}")
    raise AssertionError("\n\n".join(faults))


def placings(keys):
    """Each place where a fragment with these keys could stand."""
    by_class = {
        defined.Agency: {"agency.yaml": keys},
        defined.Step: {"agency.yaml": {"flow": {"it": {"role": "writer", "reads": ["brief", "facts"]} | keys}}},
        defined.Role: {"roles": {"it": keys}},
        Rules: {"twins.yaml": keys},
        Case: {"evals/it.yaml": keys},
    }
    fitting = [files for cls, files in by_class.items() if keys.keys() <= keys_of(cls).keys()]
    return fitting or [{"agency.yaml": {under: keys}} for under in ("flow", "tools", "models")]


def laid_over(under, over, depth=3):
    """A step, a tool or a field of the input is replaced whole."""
    if not (depth and isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: laid_over(under.get(key), value, depth - 1) for key, value in over.items()}


def check(files):
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    roles = {f"roles/{id}.md": f"---\n{json.dumps(keys)}\n---\nWork." for id, keys in files["roles"].items()}
    for name, held in (roles | {name: held for name, held in files.items() if name != "roles"}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(held if isinstance(held, str) else json.dumps(held), "utf-8")

    async def checked():
        async with Runner() as runner:
            return await runner.check(folder)

    loaded, _ = asyncio.run(checked())  # a warning is a key or a service that this machine lacks
    if "evals/it.yaml" in files:
        load_cases(folder / "evals", loaded, ())
