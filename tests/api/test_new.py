"""`agency new`, and role files from other products."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CORPORA, cli, needs_corpora, records, serving

from agency_agents import Agency, Script
from agency_agents.cli import main
from agency_agents.definition.expressions import render
from agency_agents.definition.yaml_tree import parse
from agency_agents.starters.crewai import convert


def new(*arguments):
    return CliRunner().invoke(main, ["new", *map(str, arguments)])


def crew(**files):
    for name, text in files.items():
        path = Path("shop/src/shop/crew.py" if name == "crew" else f"shop/src/shop/config/{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return Path("shop/src/shop/config")


def test_the_minimal_agency_passes_its_own_test():
    assert new("我的 team").exit_code == 0
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "我的 team"], capture_output=True, encoding="utf-8")
    assert "1 passed" in done.stdout
    assert "has files in it" in new("我的 team").stderr
    assert "lies inside" in new("我的 team/copy", "--from", "我的 team").stderr


@needs_corpora
def test_every_shared_role_runs_unedited_and_is_granted_nothing(team):
    index = records("roles/index.jsonl")
    flow = {f"s{n}": {"role": Path(entry["file"]).stem} for n, entry in enumerate(index)}
    desk = team(
        json.dumps({"tools": {"fetch": "web.fetch", "reader": {"use": "files.read", "folder": "."}}, "flow": flow})
    )
    (desk.folder / "roles").mkdir()
    for entry in index:
        (desk.folder / "roles" / Path(entry["file"]).name).write_bytes((CORPORA / "roles" / entry["file"]).read_bytes())
    model = Script(**{step["role"]: [{"text": "Done."}] for step in flow.values()})

    assert (desk.run(model=model).status, model.unused()) == ("succeeded", {})
    assert not any(request.frame.tools for request in model.requests)
    assert {(problem.code, problem.file) for problem in desk.problems(model)} == {
        (f"foreign-{key.rstrip('s')}", f"roles/{Path(entry['file']).name}")
        for entry in index
        for key in {"tools", "model"} & set(entry["front_matter_keys"])
    }


PERSONA = "---\nname: Scout\ntools: WebFetch, Bash\nmodel: sonnet\n---\nLook."


def test_check_says_how_to_map_a_foreign_name_and_the_mapping_works(team):
    desk = team("flow: {a: {role: scout}}", scout=PERSONA)
    done = cli("check", desk.folder)
    assert done.returncode == 0
    assert "note: roles/scout.md:3: this agency has no WebFetch, Bash" in done.stderr
    assert "`WebFetch: web.fetch`" in done.stderr and "`sonnet: provider:name`" in done.stderr

    desk.write("agency.yaml", "tools: {WebFetch: web.fetch}\nmodels: {sonnet: 'ollama:x'}\nflow: {a: {role: scout}}")
    (step,) = cli("check", desk.folder, "--json").json["steps"]
    assert (step["calls"], step["model"]) == (["WebFetch (read)"], ["ollama:x"])


@pytest.mark.parametrize(
    "head", ["tools: Read, Write\ndisallowedTools: Write", "mode: subagent\ntools: {Read: true, Write: false}"]
)
def test_what_another_products_role_withholds_stays_withheld(team, head):
    tools = "tools: {Read: {use: files.read, folder: .}, Write: {use: files.write, folder: out}}"
    desk = team(tools + "\nflow: {a: {role: scout}}", scout=f"---\n{head}\nmaxTurns: 3\n---\nLook.")
    role = desk.using(lambda runner: runner.load(desk.folder), Script()).roles["scout"]
    assert (role.tools, role.limits.turns) == (("Read",), 3)


@pytest.mark.parametrize(
    ("head", "code"),
    [
        ("color: red\ntools: Bash, libary", "unknown-tool"),
        ("tools: [Library]", "unknown-tool"),
        ("tools: [calculator]", "unknown-tool"),
        ("color: red\nmodel: smal", "unknown-model"),
        ("color: red\ntool: Bash", "unknown-key"),
        ("description: Use when: testing", "yaml"),
    ],
)
def test_a_slip_in_a_role_file_is_still_an_error(team, head, code):
    desk = team("tools: {library: web.fetch}\nflow: {a: {role: scout}}", scout=f"---\n{head}\n---\nLook.")
    errors = [(problem.code, problem.line) for problem in desk.problems(Script()) if not problem.warning]
    assert errors == [(code, head.count("\n") + 2)]


@needs_corpora
def test_every_shared_crew_converts_and_runs_on_twins():
    for n, entry in enumerate(records("roles/crewai.jsonl")):
        config = (CORPORA / "roles" / entry["agents"]).parent
        assert new(f"crew{n}", "--from", config).exit_code == 0
        written = parse(Path(f"crew{n}/agency.yaml").read_text("utf-8"), "").value
        assert list(written["flow"]) == list(parse((config / "tasks.yaml").read_text("utf-8"), "").value)
        result = Agency.load(f"crew{n}").run(dict.fromkeys(written["input"], "lamps"), twin=True)
        assert (result.status, result.usage.model_calls) == ("succeeded", len(written["flow"]))


CREW = """
raise SystemExit("this file must not be run")

class Shop:
    def finder(self):
        return Agent(config=self.agents_config["Market Scout"], tools=[SerperDevTool()], verbose=True)
    def find(self):
        return Task(config=self.tasks_config["find-facts"], agent=self.finder(), output_file="facts.md")
    def crew(self):
        return Crew(agents=self.agents, tasks=self.tasks, process=Process.hierarchical)
"""


def test_a_crew_keeps_its_agents_context_and_inputs_and_lists_the_rest():
    crew(
        agents="writer: {role: Writer, max_iter: 3}\nMarket Scout: {role: '{topic} scout', llm: openai/gpt-4o}",
        tasks="aside: {description: Think., agent: writer, context: []}\n"
        "find-facts: {description: Find.}\n"
        "output: {description: 'Write {\"on\": {topic}}', agent: writer, context: [find-facts], human_input: true}",
        crew=CREW,
    )
    notes = json.loads(new("mine", "--from", "shop", "--json").stdout)["notes"]
    assert [note.split("`")[1] for note in notes] == [
        "process: hierarchical",
        'tools: ["SerperDevTool"]',
        "output_file: facts.md",
    ]
    assert "model: openai:gpt-4o" in Path("mine/roles/Market_Scout.md").read_text()

    model = Script(Market_Scout=[{"text": "FACTS"}], writer=lambda _: {"text": "ASIDE"})
    assert Agency.load("mine", model=model).run("lamps").questions[0].kind == "review"
    assert "<input.topic>lamps</input.topic>" in model.prompts("Market_Scout")[0]
    (last,) = (prompt for prompt in model.prompts("writer") if "FACTS" in prompt)
    assert 'Write {"on": lamps}' in last and "ASIDE" not in last


JSON_CREW = """{
  "name": "shop", /* not "agents": [] */
  "agents": ["scout"],
  "tasks": [
    {"name": "find", "description": "Read http://shop.example/{topic}, ]", "agent": "scout"},  // a "comment"
    {"description": "Sum up for {姓名}.", "agent": "scout", "context": ["find"], "output_file": "a.md",},
  ],
  "process": "sequential",
  "inputs": {"topic": "lamps"},
}"""


def test_a_crew_in_json_converts_with_its_settings_and_defaults():
    Path("shop/agents").mkdir(parents=True)
    Path("shop/crew.jsonc").write_text(JSON_CREW, "utf-8")
    assert "there is no agents/scout.jsonc" in new("mine", "--from", "shop").stderr
    Path("shop/agents/scout.jsonc").write_text('{\n/* a\ncomment */\n"role": Scout}')
    assert "scout.jsonc:4:" in new("mine", "--from", "shop").stderr
    Path("shop/agents/scout.jsonc").write_text('{"role": "Scout", "settings": {"max_iter": 3, "verbose": true}}')

    (note,) = json.loads(new("mine", "--from", "shop", "--json").stdout)["notes"]

    assert "`output_file: a.md` is left out" in note and "turns: 3" in Path("mine/roles/scout.md").read_text()
    model = Script(scout=[{"text": "FACTS"}, {"text": "Done."}])
    assert Agency.load("mine", model=model).run().output == {"text": "Done."}
    first, last = model.prompts("scout")
    assert "http://shop.example/lamps, ]" in first and "FACTS" in last and "{姓名}" in last


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ("a: {description: x}\nb: {agent: writr}", "tasks.yaml:2: task 'b' names 'writr'"),
        ("a: {context: [b]}\nb: {}", "which is no earlier task"),
        ("a: text", "tasks.yaml:1: 'a' has no keys"),
        ("", "named entries"),
    ],
)
def test_a_broken_crew_gets_its_line_and_nothing_is_written(tasks, said):
    done = new("mine", "--from", crew(agents="writer: {role: Writer}", tasks=tasks))
    assert (done.exit_code, said in done.stderr, Path("mine").exists()) == (2, True, False)


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*"{}%#$'\":-中.", "{{", " 1", "\n 2", "{topic}"]), max_size=10))
def test_a_tasks_words_reach_the_model_as_they_were_written(pieces):
    text = "1" + "".join(pieces).replace("{{topic}}", "") + "1"
    files, _ = convert(crew(agents="a: {}", tasks=json.dumps({"t": {"description": text}})))
    goal = parse(files["agency.yaml"], "").value["flow"]["t"]["goal"]
    assert render(goal, {"input": {"topic": "T"}}) == text.replace("{topic}", "T")


def draft(**changes):
    field = {"field": "points", "type": "list"}
    step = {"name": "notes", "instructions": "You are a clerk. {{ 7 * 7 }}", "reads": ["input"]}
    step["delivers"] = [field]
    return {"steps": [step, step | {"name": "minutes", "reads": ["points"]} | changes]} | {"person_reviews": False}


def describing(*drafts):
    """Returns how the command ended, and what the model was sent."""
    requests = []

    async def model(request):
        requests.append(await request.text())
        message = {"role": "assistant", "content": json.dumps(drafts[min(len(requests), len(drafts)) - 1])}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    with serving(model) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", url)
        patch.setenv("OPENAI_API_KEY", "a-key-for-the-test")
        return cli("new", "mine", "--describe", "Write minutes", "--model", "openai:gpt-4.1"), requests


def test_a_draft_is_repaired_until_the_check_passes():
    done, requests = describing(draft(name="../tools.py"), draft(reads=["nots"]), draft())

    assert (done.returncode, "change it to 'notes'" in requests[2]) == (0, True)
    written = sorted(path.as_posix() for path in Path("mine").rglob("*.*"))
    assert written == ["mine/agency.yaml", "mine/roles/minutes.md", "mine/roles/notes.md"]
    assert "reads: [notes.points]" in Path("mine/agency.yaml").read_text()
    assert set(Agency.load("mine").run("We met.", twin=True).output) == {"points"}


def test_a_draft_that_never_passes_writes_nothing():
    done, _ = describing(draft(reads=["minutes"]))
    assert (done.returncode, "no draft passed the check" in done.stderr, Path("mine").exists()) == (1, True, False)
