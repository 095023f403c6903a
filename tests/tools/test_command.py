import json
import sys

import pytest
from support import stored_bytes
from tools_support import call, has_ended, one_step, output, reason, timed_out


def python(code, *words, **keys):
    """The first word after the code stops Python from reading the rest as its own flags."""
    return {"use": "command", "command": [sys.executable, "-S", "-c", code, *words], **keys}


def echo(*words, **keys):
    code = "import json, sys; print(json.dumps(sys.argv[1:]))"
    return python(code, *words, output_schema=["string"], **keys)


@pytest.mark.parametrize("text", ["a b; touch x", "$(touch x) `touch x` $HOME *", "'\"\\", "赵箭\n二", "{{ 1 + 1 }}"])
def test_a_value_arrives_as_one_argument_unchanged(tmp_path, text):
    result = call(tmp_path, echo("{{ text }}", "--name={{ text }}"), text=text)
    assert output(result) == [text, f"--name={text}"]
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["{{ value }}"], "--force"),
        (["{{ value }}"], -9),
        (["{{ value }}"], ["fine", "-r"]),
        (["{{ value }}.txt"], "-o"),
        (["{{ value | trim }}"], " -o"),
        (["--", "{{ value }}"], "-delete"),
    ],
)
def test_a_value_cannot_become_a_flag(tmp_path, words, value):
    tool = python("open('ran', 'w')", *words, input_schema={"value": "any"})
    assert "would be read as a flag" in reason(call(tmp_path, tool, value=value))
    assert not (tmp_path / "ran").exists()


def test_lists_spread_and_the_author_may_offer_a_flag(tmp_path):
    tool = echo(
        *("x", "{{ '-v' if loud }}", "--n={{ n }}", "{{ files }}", "{{ extra }}"),
        input_schema={"loud": "boolean", "n": "integer?", "files": ["string"], "extra": "string?"},
    )
    assert output(call(tmp_path, tool, loud=True, n=-1, files=["a", "b"])) == [*("x", "-v", "--n=-1", "a", "b")]
    assert output(call(tmp_path, tool, loud=False, files=[], extra="c")) == ["x", "c"]


def test_empty_and_literal_words_keep_their_places(tmp_path):
    tool = echo("{{ text }}", "", "--name=", "{{ '{{.Name}}' }}", pinned={"text": ""})
    assert output(call(tmp_path, tool)) == ["", "", "--name=", "{{.Name}}"]


def test_the_arguments_come_from_the_templates_and_it_is_a_write(tmp_path):
    agency = one_step(tmp_path, echo("{{ a }}", stdin="{{ b }}"), ["a", "b"])
    tool = agency.using(lambda runner: runner.load(agency.folder)).tools["it"]
    assert (tool.input_schema["required"], tool.effect) == (["a", "b"], "write")


def test_it_gets_a_minimal_environment_and_named_variables_stay_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "a-secret-value")
    monkeypatch.setenv("WITHHELD", "anything")
    code = "import json, os; print(json.dumps(dict(os.environ, cwd=os.getcwd())))"
    tool = python(code, env=["PASSED", "MODE=ci"], output_schema="object")
    seen = output(call(tmp_path / "team", tool))
    assert (seen["PASSED"], seen["MODE"], seen["cwd"]) == ("[secret]", "ci", str(tmp_path / "team"))
    assert seen["IDEMPOTENCY_KEY"].startswith("op-")
    assert not seen.keys() & {"WITHHELD", "AGENCY_STORE"}
    assert b"a-secret-value" not in stored_bytes()


def test_a_large_stdin_passes_whether_or_not_it_is_read(tmp_path):
    text = "-汉" * 200_000
    code = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
    assert output(call(tmp_path, python(code, stdin="{{ text }}"), text=text)) == text
    assert output(call(tmp_path, python("pass", stdin="{{ text }}"), text=text)) == ""


def test_a_failure_gives_the_exit_code_and_the_error_output(tmp_path):
    tool = python("import sys; sys.exit('no such table')")
    assert "exited with code 1: no such table" in reason(call(tmp_path, tool))
    assert output(call(tmp_path, tool | {"exit_codes": [0, 1]})) == ""


def test_a_write_that_is_killed_has_an_unknown_outcome(tmp_path):
    result = call(tmp_path, python("import os; os.kill(os.getpid(), 9)"))
    assert [question.kind for question in result.questions] == ["outcome"]


def test_a_value_that_no_program_can_take_is_refused_unsent(tmp_path):
    told = reason(call(tmp_path, echo("{{ text }}"), text="a\0b"))
    assert "could not be started" in told
    assert "check what it did" not in told


def test_endless_output_is_ended_at_the_cap(tmp_path):
    tool = python("while True: print('y' * 1000)", max_bytes=100_000, effect="read")
    assert "over max_bytes (100,000)" in reason(call(tmp_path, tool))


def test_a_timeout_kills_the_program_and_its_children(tmp_path):
    tool = {"use": "command", "command": ["sh", "-c", "sleep 600 & echo $$ $! > new; mv new pids; wait"]}
    result = timed_out(lambda seconds: call(tmp_path, tool | {"timeout": seconds}), (tmp_path / "pids").exists)
    assert [question.kind for question in result.questions] == ["outcome"]
    assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True, True]


def test_a_program_with_a_relative_path_is_in_the_agencys_folder(tmp_path):
    agency = one_step(tmp_path / "team", {"use": "command", "command": "./hello"})
    agency.write("hello", "#!/bin/sh\nprintf hello")
    (agency.folder / "hello").chmod(0o755)
    assert output(agency.run()) == "hello"


@pytest.mark.parametrize(
    ("keys", "told", "warning"),
    [
        ({"command": "ls -l"}, "no shell splits it", False),
        ({"command": ["{{ program }}"]}, "choose the program", False),
        ({"command": ["ls", "-{{ letters }}"]}, "choose the flag", False),
        ({"command": ["bash", "-lc", "echo {{ text }}"]}, "read the value as code", False),
        ({"command": ["C:\\bin\\go.bat", "{{ text }}"]}, "read the value as code", False),
        ({"command": ["ls", "{{ input.x }}"]}, "and not 'input'", False),
        ({"command": ["ls", "{{ nme }}"], "input_schema": {"name": "string?"}}, "'nme'", False),
        ({"command": ["ls", "{{ a b }}"]}, "does not parse", False),
        ({"command": ["ls"], "allowed_domains": ["example.com"]}, "allowed_domains", False),
        ({}, "'command' is missing", False),
        ({"command": ["no-such-program-here"]}, "there is no program", True),
        ({"command": ["ls"], "env": ["NOT_SET_ANYWHERE"]}, "NOT_SET_ANYWHERE is not set", True),
    ],
)
def test_check_reports(tmp_path, keys, told, warning):
    (problem,) = one_step(tmp_path, {"use": "command", **keys}).problems()
    assert told in problem.cause, json.dumps(keys)
    assert problem.warning == warning


def test_args_take_templates_as_command_does(tmp_path):
    assert output(call(tmp_path, echo(args=["{{ text }}"]), text="a b")) == ["a b"]
    assert "read as a flag" in reason(call(tmp_path, echo(args=["{{ text }}"]), text="-r"))


def test_a_number_needs_no_input_schema(tmp_path):
    assert output(call(tmp_path, {"use": "command", "command": ["echo", "{{ n }}"]}, n=5)) == "5\n"
