import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import Team, cli, tamper

from agency_agents import Call, CallError, Runner, Script
from agency_agents.core import events as ev
from agency_agents.core import prompts
from agency_agents.definition.load import BUNDLED
from agency_agents.runtime.rounds import Rounds
from agency_agents.services import forking
from agency_agents.services.replay import replay

FLOW = """
input: {topic: string}
flow:
  facts: {tool: look, with: {what: "{{ input.topic }}"}}
  draft: {role: writer, reads: [facts], checks: [{call: is_polite}], review: critic}
"""
TOOLS = """
@tool(effect="read")
def look(what: str) -> str:
    return f"{what} are striped"

def is_polite(output):
    return "rude" not in output["text"] or "be polite"
"""
PASS = {"verdict": "pass", "score": 9, "changes": []}


@pytest.fixture
def written(team):
    made = team(FLOW, tools=TOOLS, writer="Write.", critic="Review.")
    return made, made.run("bees", Script(writer=[{"text": "rude"}, {"text": "Bees hum."}], critic=[PASS]))


def replayed(team, result):
    return team.using(lambda runner: replay(runner, result.run))


def database(tmp_path):
    return closing(sqlite3.connect(tmp_path / "store" / "agency.db", isolation_level=None))


@pytest.mark.sqlite
def test_it_needs_no_files_and_writes_nothing(written, tmp_path):
    team, result = written
    with database(tmp_path) as db:
        before = list(db.iterdump())
        assert (replayed(team, result).tasks, replayed(team, result).calls) == (3, 4)
        shutil.rmtree(team.folder)
        done = cli("replay", result.run, "--json")
        assert list(db.iterdump()) == before
    assert (done.returncode, done.json["status"], done.json["output"]) == (0, "succeeded", result.output)
    assert done.json["replay"] == {"tasks": 3, "calls": 4, "checks_as_recorded": 2, "divergence": None}


@pytest.mark.sqlite
def test_a_run_that_the_first_release_stored_is_reproduced(tmp_path):
    (tmp_path / "store").mkdir()
    with database(tmp_path) as db:
        db.executescript((Path(__file__).parents[1] / "runtime/store_format_1.sql").read_text("utf-8"))
        ((run,),) = db.execute("SELECT id FROM runs")
    found = cli("replay", run, "--json").json["replay"]
    assert (found["calls"], found["divergence"]) == (4, None)


def test_a_check_that_now_says_otherwise_is_the_first_divergence(written):
    team, result = written
    team.write("tools.py", "def is_polite(output):\n    return True")
    done = cli("replay", result.run)
    assert done.returncode == 1
    assert "diverges at draft/turn-1/check-1/called" in done.stdout and "- data.0: be polite" in done.stdout


@pytest.mark.sqlite
def test_a_changed_tool_result_is_found_at_the_task_that_had_it(written, tmp_path):
    team, result = written
    tamper(b'"result":["bees are striped"]', b'"result":["bees are plain"]')
    found = replayed(team, result).divergence
    assert found.key == "facts"
    assert {"- output: bees are striped", "+ output: bees are plain"} <= set(found.diff)


def test_a_prompt_that_is_built_differently_shows_what_differs(written, monkeypatch):
    monkeypatch.setattr(prompts, "failed_checks", lambda problems: "Try harder.")
    found = replayed(*written).divergence
    assert (found.key, found.cause) == ("draft/turn-2", "the request to script: differs")
    assert any(line.startswith("+") and line.endswith("Try harder.") for line in found.diff)


def test_a_call_that_would_no_longer_be_made_is_found(team, monkeypatch):
    made = team("flow: {draft: {role: writer, checks: [{forbids: [rude]}]}}", writer="Write.")
    result = made.run(model=Script(writer=[{"text": "rude"}, {"text": "kind"}]))
    monkeypatch.setattr("agency_agents.core.checks.failures", lambda *_: iter(()))
    assert replayed(made, result).divergence.key == "draft/turn-2"


def test_a_step_that_would_not_be_started_is_found(written, monkeypatch):
    monkeypatch.setattr(Rounds, "is_due", lambda self, step: step.name != "draft")
    assert replayed(*written).divergence.key == "draft"


def test_an_unfinished_task_is_replayed_as_far_as_it_got(team, monkeypatch):
    made = team(FLOW.replace("critic", "person"), tools=TOOLS, writer="Write.")
    result = made.run("bees", Script(writer=[{"text": "rude"}, {"text": "kind"}]))
    assert result.status == "waiting" and replayed(made, result).calls == 3
    monkeypatch.setattr(prompts, "failed_checks", lambda problems: "Try harder.")
    assert replayed(made, result).divergence.key == "draft/turn-2"


def test_a_time_limit_that_was_spent_between_retries_is_no_divergence(team):
    made = team("flow: {draft: {role: writer, on_failure: fail}}", writer="---\nlimits: {time: 5s}\n---\nWrite.")

    async def run():
        async with Runner(model=Script(writer=[CallError("busy", "503", transient=True)]), backoff_seconds=9) as runner:
            return await runner.run(made.folder)

    result = asyncio.run(run())
    assert (result.reason_code, replayed(made, result).divergence) == ("time-limit", None)


@pytest.mark.parametrize("reply", [Call("look", {}), CallError("busy", "429", transient=True, retry_after=100)])
def test_it_does_not_wait_where_a_stopped_run_was_waiting(team, reply):
    tools = "@tool(effect='read', rate_limit='1/hour', cache=False)\ndef look() -> int:\n    return 1"
    made = team("flow: {all: {role: w, each: '[1, 2, 3]'}}", tools=tools, w="---\ntools: [look]\n---\nLook.")

    async def stopped_then_replayed(runner):
        ended = asyncio.Queue()
        runner.listeners.append(lambda state, event: isinstance(event, ev.CallEnded) and ended.put_nowait(event))
        run = await runner.start(made.folder)
        for _ in range(3):
            await ended.get()
        await runner.stop(run)
        return await asyncio.wait_for(replay(runner, run), 60)

    assert made.using(stopped_then_replayed, Script(w=lambda request: reply)).divergence is None


EVERYTHING = """
flow:
  price: {tool: quote, ttl: 1h}
  inner: {agency: inner}
  work: {role: boss, may_read: [memory.last], review: person, remember: last}
  vote: {panel: {roles: [left, right], field: text}, reads: [work]}
  offer: {role: clerk, reads: [price, inner, vote]}
"""
QUOTE = """
import itertools
prices = itertools.count(1)

@tool(effect="read")
def quote() -> int:
    return next(prices)
"""


def test_plans_panels_inner_agencies_notes_edits_ttl_and_memory_are_reproduced(team, monkeypatch):
    roles = dict.fromkeys(("clerk", "left", "right"), "Answer.")
    boss = "---\ndelegates: [clerk]\n---\nManage."
    made = team(EVERYTHING, tools=QUOTE, boss=boss, **roles)
    Team(made.folder / "inner", "flow: {job: {role: clerk}}", clerk="---\ntools: [quote]\n---\nAsk.", tools=QUOTE)

    def manager(request):
        planning = "tasks" in request.frame.schema["properties"]
        return {"tasks": [{"id": "a", "to": "clerk", "goal": "Do."}]} if planning else {"text": "planned"}

    def clerk(request):
        return Call("quote") if request.frame.tools and len(request.messages) == 1 else {"text": "done"}

    def member(request):
        return {"text": request.frame.role, "confidence": 1}

    async def twice(runner):
        for _ in range(2):
            result = await runner.run(made.folder)
            await runner.note(result.run, "offer", "Be brief.")
            monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
            result = await runner.answer(result.questions[0].id, "accept", {"text": "edited"})
            result = await runner.answer(result.questions[0].id, "left")
        return runner.store.state(result.run)

    state = made.using(twice, Script(boss=manager, clerk=clerk, left=member, right=member))
    assert state.status == "succeeded" and state.steps["price"].rounds > 1 and state.recalled.versions and state.notes
    found = made.using(lambda runner: replay(runner, state.id))
    assert (found.divergence, found.calls) == (None, len(state.calls))


def test_a_run_on_a_hosted_model_is_replayed_with_no_key(team):
    from aiohttp import web
    from support import serving

    async def handler(request):
        choice = {"message": {"content": json.dumps({"text": "hello"})}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 2}})

    with serving(handler) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MY_KEY", "not-a-real-key")
        model = f'{{use: "openai:m", base_url: "{url}/v1", api_key_env: MY_KEY}}'
        made = team(f"models: {{default: {model}}}\nflow: {{draft: {{role: writer}}}}", writer="Write.")
        result = made.run()
    found = replayed(made, result)
    assert (result.output, found.divergence, found.calls) == ({"text": "hello"}, None, 1)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in BUNDLED.glob("*/agency.yaml")))
def test_each_bundled_agency_is_reproduced_and_forked_for_nothing(name, tmp_path):
    from agency_agents.definition.cases import load_cases
    from agency_agents.definition.inputs import prepare_input
    from agency_agents.runtime.twins import FAULTS, Faults

    async def each_case(faults):
        async with Runner(faults=faults, backoff_seconds=0.001) as runner:
            agency = await runner.load(name, twin=True)
            for seed, case in enumerate(load_cases(BUNDLED / name / "evals", agency, ())):
                result = await runner.run(
                    agency, prepare_input(agency, case.input, agency.folder), twin=True, seed=seed
                )
                found = await replay(runner, result.run)
                assert (found.divergence, found.calls) == (None, len(runner.store.state(result.run).calls))
                if faults is None and result.status == "succeeded":
                    again, input, options = await forking.prepare(runner, result.run)
                    fork = await runner.run(again, input, **options)
                    assert (fork.status, fork.usage.model_calls, fork.usage.tool_calls) == ("succeeded", 0, 0)
                    assert [s.id for s in fork.sources] == [s.id for s in result.sources]

    asyncio.run(each_case(None))
    asyncio.run(each_case(Faults(0.25, FAULTS)))


DIES = """
import asyncio, os, sys
from agency_agents import Runner

async def main(calls=[]):
    def die(state, event):
        if type(event).__name__ == "CallEnded":
            calls.append(event)
            len(calls) == 3 and os._exit(9)

    async with Runner(on_event=die) as runner:
        await runner.run(sys.argv[1], sys.argv[2], twin=True, pause_before=[sys.argv[3]])

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("name", "step"), [("content", "plan"), ("monitor", "mailed"), ("ops", "proposal"), ("research", "evidence")]
)
def test_each_bundled_agency_is_reproduced_after_a_crash_and_its_questions(name, step):
    assert subprocess.run([sys.executable, "-c", DIES, name, "checkout has stopped answering", step]).returncode == 9

    async def finish():
        async with Runner() as runner:
            (run,) = runner.store.runs(1)
            assert (await replay(runner, run)).divergence is None
            result = await runner.resume(run)
            while result.status == "waiting":
                result = await runner.answer(result.questions[0].id, result.questions[0].choices[0])
            return result, runner.store.state(run), await replay(runner, run)

    result, state, found = asyncio.run(finish())
    assert result.status == "succeeded" and state.answers and state.lost
    assert (found.divergence, found.calls) == (None, len(state.calls))
