import asyncio
import json
import os
import shutil
import time

import pytest
from aiohttp import web
from support import Team, cli, serving

from agency_agents import Call, Script
from agency_agents.errors import UsageError
from agency_agents.models.script import shown
from agency_agents.services import forking
from agency_agents.services.replay import replay
from agency_agents.store import memory
from agency_agents.views.audit.changes import decisions
from agency_agents.views.changes import changes

FLOW = """
input: {topic: string}
tools: {library: {use: knowledge.search, path: docs}}
flow:
  hits: {tool: library, with: {query: "{{ input.topic }}"}}
  facts: {role: researcher, reads: [hits], checks: [{forbids: [secret]}]}
  draft: {role: writer, reads: [facts]}
  title: {role: namer, reads: [input.topic]}
output: {draft: draft, title: title, facts: facts}
"""
RESEARCHER = "---\noutput: {claim: string, quote: quote}\n---\nResearch."
FACT = {"claim": "They dance.", "quote": "Bees dance to point at flowers."}


def model(**replies):
    said = {"researcher": FACT, "writer": {"text": "An article."}, "namer": {"text": "Bees"}} | replies
    return Script(**{role: reply if callable(reply) else (lambda _, r=reply: r) for role, reply in said.items()})


def called(script):
    return sorted(request.frame.role for request in script.requests)


def fork(team, result, script=None, **wanted):
    async def work(runner):
        agency, input, options = await forking.prepare(runner, result.run, **wanted)
        forked = await runner.run(agency, input, **options)
        assert (await replay(runner, forked.run)).divergence is None
        return forked

    return team.using(work, script or Script())


def state_of(team, result):
    async def read(runner):
        return runner.store.state(result.run)

    return team.using(read)


@pytest.fixture
def bees(team):
    made = team(FLOW, researcher=RESEARCHER, writer="Write.", namer="Name.")
    made.write("docs/bees.md", "Bees dance to point at flowers. Bees live for 40 days.")
    result = made.run("bees", model())
    assert result.status == "succeeded"
    return made, result


def test_with_nothing_changed_it_costs_nothing_and_keeps_sources_and_outside_marks(bees):
    team, first = bees
    team.write("agency.yaml", "# Lines move.\nbudget: {tokens: 50000}\n" + FLOW)
    second = fork(team, first)
    assert (second.output, second.sources) == (first.output, first.sources) and first.sources
    assert second.usage.model_calls == second.usage.tool_calls == 0
    state = state_of(team, fork(team, second))
    assert state.start.origin == second.run and state.fork.ancestors == (second.run, first.run)
    assert state.tasks["draft"].reused.run == first.run
    assert state.tasks["draft"].outside and not state.tasks["title"].outside


def test_a_changed_role_is_redone_and_its_readers_only_if_its_output_differs(bees):
    team, first = bees
    team.write("roles/researcher.md", RESEARCHER + " Be careful.")
    fork(team, first, same := model())
    assert called(same) == ["researcher"]
    second = fork(team, first, other := model(researcher=FACT | {"claim": "They point."}))
    assert called(other) == ["researcher", "writer"]
    found = changes(state_of(team, second))
    assert found.steps == {
        "hits": {"reused": 1},
        "facts": {"redone": 1},
        "draft": {"redone": 1},
        "title": {"reused": 1},
    }
    assert "+ facts.claim: They point." in found.diff
    assert (found.origin_usage.model_calls, found.usage.model_calls) == (3, 2)


def test_a_changed_document_or_input_counts_as_a_change(bees):
    team, first = bees
    assert fork(team, first, script := model(), input={"topic": "bees dance"}).usage.tool_calls == 1
    assert "namer" in called(script)
    team.write("docs/bees.md", "Bees dance to point at flowers. Bees live for 45 days.")
    os.utime(team.folder / "docs/bees.md", (time.time() + 1,) * 2)
    fork(team, first, script := model())
    assert called(script) == ["researcher"] and "45 days" in script.prompts("researcher")[0]


SEARCH = "tools: {look: {use: knowledge.search%s}}\nflow: {a: {tool: look, with: {query: bees}}}\n"
INNER = SEARCH % ', path: "{{ input.docs }}"' + "input: {docs: {type: folder, default: own}}"


@pytest.mark.parametrize(
    ("flow", "folder"),
    [
        (SEARCH % "", "knowledge"),
        ("tools: {look: {use: files.read, folder: docs}}\nflow: {a: {tool: look, with: {path: bees.md}}}", "docs"),
        ("flow: {a: {agency: inner}}", "inner/own"),
        ("flow: {a: {agency: inner, with: {docs: docs}}}", "docs"),
    ],
)
def test_a_changed_file_is_seen_whichever_way_a_step_reads_it(team, flow, folder):
    made = team(flow)
    Team(made.folder / "inner", INNER).write("own/bees.md", "Bees dance.")
    made.write(f"{folder}/bees.md", "Bees hum.")
    first = made.run(model=Script())
    assert "hum" in str(first.output) and fork(made, first).usage.tool_calls == 0
    made.write(f"{folder}/bees.md", "Bees sing.")
    os.utime(made.folder / folder / "bees.md", (time.time() + 1,) * 2)
    assert "sing" in str(fork(made, first).output)


def test_from_a_step_redoes_what_follows_and_keeps_the_rest_even_if_it_changed(bees):
    team, first = bees
    team.write("roles/namer.md", "Name it well.")
    second = fork(team, first, script := model(), from_step="facts")
    assert called(script) == ["researcher", "writer"] and second.usage.tool_calls == 0
    fork(team, second, script := model())
    assert called(script) == ["namer"]  # it is still known to be out of date
    with pytest.raises(UsageError, match="change it to 'facts'"):
        fork(team, first, from_step="fact")


def test_an_output_that_breaks_todays_contract_is_not_reused(bees):
    team, first = bees
    team.write("roles/namer.md", "---\noutput: {words: [string]}\n---\nName.")
    second = fork(team, first, model(namer={"words": ["Bees"]}), from_step="draft")
    assert second.output["title"] == {"words": ["Bees"]}


def test_an_edit_is_held_to_its_contract_checks_and_evidence(bees):
    team, first = bees
    edit = {"claim": "They live 40 days.", "quote": "Bees live for 40 days."}
    second = fork(team, first, script := model(), edits={"facts": edit}, by="Mei")
    assert called(script) == ["writer"] and "40 days" in script.prompts("writer")[0]
    assert second.caveats == ["facts: Mei edited it by hand"] and second.sources == first.sources
    assert fork(team, second).output["facts"] == edit
    with pytest.raises(UsageError, match="breaks its contract"):
        fork(team, first, edits={"facts": {"claim": 7}})
    for bad in ({"claim": "A secret."}, {"claim": "They live 90 days."}, {"quote": "Bees sing."}):
        failed = fork(team, first, edits={"facts": edit | bad})
        assert (failed.status, failed.reason_code) == ("failed", "bad-edit")


def test_only_the_items_that_changed_or_failed_are_redone(team):
    made = team("input: {all: [string]}\nflow: {each: {role: w, each: input.all, on_failure: skip}}", w="Do.")

    def reply(request):
        return {"text": shown(request).split("<item>")[1].split()[0][:1]}

    first = made.run({"all": ["a", "b", "c"]}, Script(w=[reply, reply, {"_status": "give_up", "_note": "no"}]))
    second = fork(made, first, Script(w=reply), input={"all": ["b", "d", "a", "c"]})
    assert [one["text"] for one in second.output] == ["b", "d", "a", "c"] and second.usage.model_calls == 2
    edited = fork(made, first, edits={"each": [None, {"text": "x"}, {"text": "y"}]})
    assert edited.output == [None, {"text": "x"}, {"text": "y"}]
    assert fork(made, first, edits={"each": [None]}).reason_code == "bad-edit"


def test_what_a_reviewer_added_to_an_earlier_step_is_kept(team):
    flow = """
    flow:
      facts: {role: w, each: "['a']"}
      draft: {role: w, reads: [facts], review: {by: critic, may_reopen: [facts]}}
      last: {role: w, reads: [facts, draft]}
    output: {facts: facts, last: last}
    """
    made = team(flow, w="Do.", critic="Review.")
    change = {"where": "text", "kind": "style", "fix": "more", "priority": "low", "reopen": "facts"}
    verdicts = [{"verdict": "revise", "score": 1, "changes": [change]}, {"verdict": "pass", "score": 9, "changes": []}]
    first = made.run(model=Script(w=lambda request: {"text": request.key}, critic=verdicts))
    assert len(first.output["facts"]) == 2
    assert fork(made, second := fork(made, first)).output == first.output
    added = first.output["facts"][1]["text"]
    assert cli("trace", second.run, "facts", "--value", added, "--json").json["origins"] == [
        f"{first.run}:draft/revision-1/reopen-1"
    ]
    assert decisions(state_of(made, second), {}) == []  # it is no approval
    assert fork(made, first, Script(w=[{"text": "new"}]), from_step="last").output["facts"] == first.output["facts"]


WRITES = """
flow:
  draft: {role: writer}
  post: {tool: post, with: {text: "{{ draft.text }}"}, approval: %s}
"""
POST = """
from pathlib import Path

@tool(effect="%s")
def post(text: str) -> str:
    with Path("posts").open("a") as posts:
        posts.write(text + "\\n")
    return "posted"
"""


def posts(tmp_path):
    return (tmp_path / "posts").read_text().split()


def test_an_approval_is_never_inherited(team, tmp_path):
    made = team(WRITES % "person", tools=POST % "write", writer="Write.")
    first = made.answer(made.run(model=model(writer={"text": "one"})), "approve", model=Script())
    assert fork(made, first).effects == []
    second = fork(made, first, from_step="post")
    assert [q.kind for q in second.questions] == ["approval"]
    second = made.answer(second, "approve", model=Script())
    assert [q.kind for q in second.questions] == ["repeat"] and posts(tmp_path) == ["one"]
    assert made.answer(second, "repeat", model=Script()).status == "succeeded" and posts(tmp_path) == ["one", "one"]


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_no_ancestors_write_is_repeated_unasked_even_with_no_approval(team, tmp_path, effect):
    made = team(WRITES % "none", tools=POST % effect, writer="Write.")
    first = made.run(model=model(writer={"text": "one"}))
    third = fork(made, fork(made, first), from_step="post")
    assert first.run in third.questions[0].text and third.questions[0].choices[0] == "reuse"
    assert made.answer(third, "reuse", model=Script()).output == "posted"
    other = fork(made, first, model(writer={"text": "two"}), from_step="draft")
    assert "other arguments" in other.questions[0].text
    made.write("agency.yaml", (WRITES % "none").replace("post: {tool", "renamed: {tool"))
    assert fork(made, first).questions[0].kind == "repeat"
    assert posts(tmp_path) == ["one"]


def test_a_write_that_the_origin_makes_after_the_fork_began_is_seen(team, tmp_path):
    made = team(WRITES % "none", tools=POST % "write", writer="Write.")
    first = made.run(model=model(writer={"text": "one"}), pause_before=["post"])
    second = fork(made, first)
    made.answer(first, "continue", model=Script())
    assert made.answer(second, "continue", model=Script()).questions[0].kind == "repeat"
    assert posts(tmp_path) == ["one"]


def test_a_forks_write_is_seen_by_its_sibling_and_its_origin_even_after_a_prune(team, tmp_path):
    made = team(WRITES % "none", tools=POST % "write", writer="Write.")
    first = made.run(model=model(writer={"text": "one"}), pause_before=["post"])
    writer, sibling = fork(made, first), fork(made, first)
    assert made.answer(writer, "continue", model=Script()).status == "succeeded"
    assert cli("prune", "--older-than", "1ms", "--yes", "--json").json["kept"][writer.run] == "a fork needs it"
    for paused in (sibling, first):
        asked = made.answer(paused, "continue", model=Script())
        assert asked.questions[0].kind == "repeat" and writer.run in asked.questions[0].text
        assert made.answer(asked, "reuse", model=Script()).output == "posted"
        assert made.using(lambda runner, run=asked.run: replay(runner, run)).divergence is None
    assert posts(tmp_path) == ["one"]
    assert len(cli("prune", "--older-than", "1ms", "--yes", "--json").json["removed"]) == 3


def test_relatives_that_run_at_once_make_a_write_once(team, tmp_path):
    made = team(WRITES % "none", tools=POST % "write", writer="Write.")
    first = made.run(model=model(writer={"text": "one"}), pause_before=["post"])
    paused = [first, fork(made, first), fork(made, first)]

    async def together(runner):
        return await asyncio.gather(*(runner.answer(result.questions[0].id, "continue") for result in paused))

    assert sorted(result.status for result in made.using(together, Script())) == ["succeeded", "waiting", "waiting"]
    assert posts(tmp_path) == ["one"]


def test_a_fork_needs_its_folder(bees):
    team, first = bees
    shutil.rmtree(team.folder)
    with pytest.raises(UsageError, match="which is gone"):
        fork(team, first)


def test_a_fork_of_a_shadow_run_stays_in_shadow(team, tmp_path):
    made = team(WRITES % "none", tools=POST % "write", writer="Write.")
    second = fork(made, made.run(model=model(), shadow=True), from_step="post")
    assert [e.outcome for e in second.effects] == ["shadowed"] and not (tmp_path / "posts").exists()


def test_it_reads_memory_as_its_origin_did_and_does_not_undo_a_later_run(team):
    made = team("flow: {log: {role: writer, may_read: [memory.log], remember: log}}", writer="Write.")

    async def remembered(runner):
        return memory.versions(runner.store.db, "team", "log")[0].value["text"]

    made.run(model=model(writer={"text": "monday"}))
    tuesday = made.run(model=model(writer={"text": "tuesday"}))
    fork(made, tuesday, script := model(writer={"text": "mended"}), from_step="log")
    assert "monday" in script.prompts("writer")[0] and made.using(remembered) == "mended"
    made.run(model=model(writer={"text": "wednesday"}))
    late = fork(made, tuesday, model(writer={"text": "too late"}), from_step="log")
    assert made.using(remembered) == "wednesday" and "was left as" in late.caveats[0]


def test_reuse_does_not_make_an_expired_artifact_fresh(team, monkeypatch):
    made = team("flow: {price: {role: namer, ttl: 1h}, offer: {role: writer, reads: [price]}}", namer="A.", writer="B.")
    first = made.run(model=model(namer={"text": "old"}))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
    fork(made, first, script := model(namer={"text": "new"}), from_step="offer")
    assert "new" in script.prompts("writer")[-1]


def test_a_model_may_fetch_an_address_that_a_reused_tool_returned(team):
    async def page(request):
        return web.Response(text="Hello.")

    flow = "tools: {fetch: {use: web.fetch}}\nflow: {link: {tool: link}, read: {role: reader, reads: [link]}}"
    with serving(page) as url:
        tools = f'@tool(effect="read")\ndef link() -> str:\n    return "See {url}/a."'
        made = team(flow, tools=tools, reader="---\ntools: [fetch]\n---\nRead.")

        def told(run, address):
            script = Script(reader=[Call("fetch", {"url": address}), {"text": "done"}])
            return run(script), script.prompts("reader")[-1]

        first, plain = told(lambda script: made.run(model=script), f"{url}/a")
        again = {path: told(lambda s: fork(made, first, s, from_step="read"), url + path)[1] for path in ("/a", "/b")}
    assert again["/a"] == plain and again["/b"].replace("/b", "/a") != plain


def test_the_input_still_counts_as_typed_unless_another_gives_it(bees):
    team, untyped = bees
    first, other = team.run("bees", model(), typed=True), {"topic": "wasps"}
    forks = [fork(team, first), fork(team, first, model(), input={"topic": "bees dance"}, typed=True)]
    forks += [fork(team, first, model(), input=other), fork(team, untyped, typed=True)]
    assert [state_of(team, one).start.typed for one in forks] == [True, True, False, False]


def test_the_command_keeps_the_model_takes_a_file_and_says_what_changed(team, tmp_path):
    made = team("flow: {a: {role: w}, b: {role: w, reads: [a]}}", w="Write.")
    first = cli("run", made.folder, "--twin", "--model", "ollama:one", "--json").json
    same = cli("fork", first["run"], "--json").json
    assert same["usage"]["model_calls"] == 0 and same["fork"]["origin"] == first["run"]
    assert cli("fork", first["run"], "--from", "b", "--model", "ollama:two", "--json").json["usage"]["model_calls"] == 1
    (tmp_path / "b.md").write_text("改好了", "utf-8")
    done = cli("fork", first["run"], "--edit", "b=b.md")
    assert done.returncode == 0 and "改好了" in done.stdout
    assert "a: reused" in done.stderr and "+ text: 改好了" in done.stderr and "against" in done.stderr
    (tmp_path / "b.json").write_text(json.dumps({"text": 7}))
    assert cli("fork", first["run"], "--edit", "b=b.json").returncode == 2
