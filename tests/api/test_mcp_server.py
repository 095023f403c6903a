"""`agency mcp`, with the official client."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from support import cli

from agency_agents import Runner, Script
from agency_agents.mcp_server import Served

EXAMPLES = Path(__file__).parents[2] / "examples"
DESK = """
    name: my desk
    description: Sends a note.
    input:
      topic: string
      tone: string
      docs: {type: folder, default: roles}
      site: {type: string, default: a, readOnly: true}
    flow:
      note: {role: writer, reads: [input.topic, input.tone]}
      sent: {tool: send, with: {text: "{{ note.title }}"}}
    output: {note: note, sent: sent}
"""
WRITER = "---\noutput: {title: string}\n---\nWrite."
SEND = "print('loading')\n@tool\ndef send(text: str) -> str:\n    return 'sent'"


def served(folder, talk, model=None, **options):
    async def main():
        async with Runner(model=model) as runner:
            agency = await runner.load(folder, twin=True)
            async with Client(Served(runner, [agency], {}, options).server()) as client:
                return await talk(client, runner)

    return asyncio.run(main())


def test_a_model_starts_a_run_and_only_a_person_approves_it(team):
    desk, progress = team(DESK, writer=WRITER, tools=SEND), []
    arguments = ["-m", "agency_agents", "mcp", str(desk.folder), "--twin", "--input", "tone=warm"]

    async def note(count, total, message):
        progress.append((count, message.partition(": ")[2]))

    async def main():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            agency, status = (await client.list_tools()).tools
            assert (agency.name, agency.description, status.name) == ("my_desk", "Sends a note.", "run_status")
            assert agency.input_schema["properties"] == {"topic": {"type": "string"}}
            assert "'title': {'type': 'string'}" in str(agency.output_schema["properties"]["output"])

            waiting = (await client.call_tool("my_desk", {"topic": "新品"}, progress_callback=note)).structured_content
            (question,), run = waiting["questions"], {"run": waiting["run"]}
            assert (waiting["status"], question["kind"], waiting["effects"]) == ("waiting", "approval", [])

            for name, given in (("my_desk", {"topic": "x", "docs": "."}), ("run_status", run | {"choice": "approve"})):
                assert (await client.call_tool(name, given)).is_error
            with pytest.raises(MCPError, match="no such tool"):
                await client.call_tool("answer", {"question": question["id"], "choice": "approve"})
            assert (await client.call_tool("run_status", run)).structured_content["status"] == "waiting"

            assert (await asyncio.to_thread(cli, "answer", question["id"], "approve")).returncode == 0
            return (await client.call_tool("run_status", run)).structured_content

    done = asyncio.run(main())
    assert (done["status"], [effect["outcome"] for effect in done["effects"]]) == ("succeeded", ["done"])
    assert progress[:3] == [(1, "note running"), (2, "note done"), (3, "sent running")]


@pytest.mark.parametrize(
    ("agency", "given"),
    [
        ("content", {"request": "smart homes"}),
        (EXAMPLES / "support", {"ticket": "a charge"}),
        (EXAMPLES / "support", {"ticket": "for neither team"}),
        (EXAMPLES / "paper_review", {}),
    ],
)
def test_the_client_finds_that_each_output_fits_its_schema(agency, given):
    result = served(agency, lambda client, _: client.call_tool(Path(agency).name, given), twin=True)
    assert (result.is_error, result.structured_content["status"]) == (False, "succeeded")


def test_a_failed_run_is_an_error_with_its_reason_and_others_runs_are_not_shown(team):
    desk = team("flow: {a: {role: writer, on_failure: fail}}", writer=WRITER)

    async def talk(client, runner):
        own = await runner.run(desk.folder)
        return await client.call_tool("team", {}), await client.call_tool("run_status", {"run": own.run})

    failed, hidden = served(desk.folder, talk, Script())
    assert (failed.is_error, "no reply left" in failed.structured_content["reason"]) == (True, True)
    assert (hidden.is_error, hidden.structured_content) == (True, None)


def test_a_cancelled_call_stops_its_run(team):
    desk, asked = team("flow: {a: {role: writer}}", writer=WRITER), asyncio.Event()

    async def talk(client, runner):
        call = asyncio.create_task(client.call_tool("team", {}))
        await asked.wait()
        call.cancel()
        (run,) = runner.store.runs(1)
        async with asyncio.timeout(30):
            while runner.result(run).status == "running":  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return runner.result(run)

    assert served(desk.folder, talk, Script(writer=lambda _: asked.set() or asyncio.sleep(60))).status == "stopped"


def test_a_folder_that_only_the_caller_could_name_is_refused_at_the_start(team):
    done = cli("mcp", team("input: {docs: folder}\nflow: {a: {ask: Why}}").folder)
    assert (done.returncode, done.stdout, "--input docs=…" in done.stderr) == (2, "", True)
