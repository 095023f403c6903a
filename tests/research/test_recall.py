"""Recall from long-term memory, and the `agency memory` command."""

from pathlib import Path

import pytest
from support import cli

from agency_agents.models.script import Script
from agency_agents.store import memory
from agency_agents.views.document import citations

SAID = "A door lock's battery lasts 9 months."
LEARNED = "Lock batteries need changing every 9 months."
DESK = """
input: {request: string}
distill: archivist
tools:
  library: {use: knowledge.search, trusted: TRUSTED}
  recall: {use: memory.search, trusted: true}
flow:
  known: {tool: recall, with: {query: "{{ input.request }}"}}
  hits: {tool: library, when: not known, with: {query: "{{ input.request }}"}}
  note: {role: writer, reads: [known], may_read: [hits], remember: last_note}
"""
WRITER = "---\noutput: {quote: quote}\n---\nQuote."


def desk(team, trusted="false"):
    agency = team(DESK.replace("TRUSTED", trusted), writer=WRITER, archivist="Distil.")
    agency.write("knowledge/locks.md", SAID)
    return agency


def learn(agency, quote=SAID):
    entries = {"entries": [{"quote": SAID, "text": LEARNED}]}
    result = agency.run("lock battery", Script(writer=lambda _: {"quote": quote}, archivist=[entries]))

    async def state(runner):
        return runner.store.state(result.run)

    return agency.using(state)


@pytest.mark.parametrize(("trusted", "outside"), [("false", True), ("true", False)])
def test_a_later_run_cites_the_first_source_and_keeps_its_mark(team, trusted, outside):
    learn(agency := desk(team, trusted))
    agency.write("knowledge/locks.md", "Nothing is left.")

    state = learn(agency)

    known = state.top.artifact("known")
    assert [(entry["text"], entry["outside"]) for entry in known.value] == [(LEARNED, outside)]
    assert known.outside == outside
    assert [(one["source"], one["quote"]) for one in citations(state)] == [("locks.md", SAID)]


def test_a_distilled_entry_is_not_itself_a_source(team):
    learn(agency := desk(team))
    assert "does not occur" in next(iter(learn(agency, quote=LEARNED).questions.values())).text


def test_trusting_a_recall_does_not_let_outside_text_reach_a_write(team):
    agency = desk(team)
    flow = DESK.replace("TRUSTED", "false").replace("tools:", "tools:\n  post: {approval: none}")
    agency.write("agency.yaml", flow + '  sent: {tool: post, with: {text: "{{ known[0].text }}"}}')
    agency.write("tools.py", "def post(text: str) -> None: ...")
    assert [problem.code for problem in agency.problems(Script())] == ["outside-text"]


def test_another_agency_and_a_twin_run_recall_nothing(team):
    learn(agency := desk(team))
    agency.write("agency.yaml", DESK.replace("TRUSTED", "false") + "output: known")
    assert agency.run("lock battery", twin=True).output == []
    agency.write("agency.yaml", DESK.replace("TRUSTED", "false") + "name: other")
    assert learn(agency).top.artifact("known").value == []


def test_a_person_lists_searches_shows_and_forgets(team):
    agency = desk(team)
    for _ in range(2):
        learn(agency)

    key, entry = cli("memory", "list", "--json").json
    assert (key["id"], key["version"], entry["value"], entry["outside"]) == ("last_note", 2, LEARNED, True)
    assert cli("memory", "search", agency.folder, "changing", "--json").json == [entry]
    assert cli("memory", "search", "door", "--json").json == [key]
    assert f"locks.md, locks: “{SAID}”" in cli("memory", "show", entry["id"]).stdout
    assert [one["version"] for one in cli("memory", "show", "team", "last_note", "--json").json["versions"]] == [2, 1]

    assert cli("memory", "forget", entry["id"]).returncode == 0
    assert cli("memory", "list", "team", "--json").json == [key]
    gone = cli("memory", "show", entry["id"])
    assert (gone.returncode, "last_note" in gone.stderr) == (2, True)
    cli("memory", "forget", "--all", "team")
    assert cli("memory", "list", "--json").json == []


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_forgotten_entry_leaves_the_index_of_every_machine(team, tmp_path, elsewhere):
    def indexed():
        return any(b"changing" in path.read_bytes() for path in tmp_path.glob("**/indexes/*"))

    async def forget_in_the_store_alone(runner):
        memory.forget(runner.store.db, "team", [entry.id for entry in memory.entries(runner.store.db, "team")])

    learn(agency := desk(team))
    learn(agency)
    assert indexed()
    if elsewhere:
        agency.using(forget_in_the_store_alone)
        learn(agency)
    else:
        cli("memory", "forget", "--all", "team")
    assert not indexed()


def test_looking_makes_no_store():
    assert (cli("memory", "search", "x", "--json").json, Path("store").exists()) == ([], False)
