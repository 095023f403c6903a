"""An agency built in Python."""

import asyncio
import datetime
import inspect
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest
from pydantic import BaseModel, Field, field_validator
from server_support import reserved_port
from support import cli

import agency_agents
from agency_agents import Agency, AgencyError, Call, DefinitionError, Role, Script, Step, extend, tool
from agency_agents.api.agency import AgencyKeys
from agency_agents.api.parts import RoleKeys, StepKeys
from agency_agents.definition import agency as defined
from agency_agents.definition.build import keys_of
from agency_agents.store.store import Store


class Post(BaseModel):
    title: str
    day: datetime.date

    @field_validator("title")
    @classmethod
    def is_calm(cls, title):
        assert "!" not in title, "no shouting"
        return title


POST = {"title": "Launch", "day": "2027-03-01"}
LAUNCH = Post(**POST)
WRITER = Role("writer", "Write.", output=Post)


def blog(model=None, **keys):
    flow = {"post": Step(WRITER, reads=["input"])}
    return Agency(flow, input={"topic": str}, model=model or Script(writer=lambda _: POST), **keys)


def here():
    return inspect.currentframe().f_back.f_lineno


def problems(agency):
    with pytest.raises(DefinitionError) as raised:
        agency.check()
    assert {problem.file for problem in raised.value.problems} == {__file__}
    return [(problem.line, problem.code) for problem in raised.value.problems]


def test_the_public_names_change_only_by_decision():
    assert " ".join(agency_agents.__all__) == (
        "Agency AgencyError Call CallError DefinitionError Event Question Quote Result Role Runner Script Source Step "
        "tool"
    )
    assert all(getattr(agency_agents, name) for name in agency_agents.__all__)
    assert " ".join(name for name in vars(Agency) if name[0] != "_") == (
        "load using check run_async stream_async answer_async resume_async fork_async run stream answer resume fork "
        "result inbox"
    )
    assert " ".join(extend.__all__) == (
        "CallError Caller Kind Model Options Price Reply Request SetupError Signature ToolCall Usage"
    )


def test_every_typed_keyword_is_a_key_of_the_files():
    for typed, cls in ((AgencyKeys, defined.Agency), (RoleKeys, defined.Role), (StepKeys, defined.Step)):
        assert {key.rstrip("_") for key in typed.__annotations__} - {"roles", "output_schema"} <= keys_of(cls).keys()


def test_code_and_a_folder_give_the_same_definition(team):
    @tool(effect="read")
    def stock(sku: str) -> int:
        """Units in stock."""

    clerk = Role("clerk", "Count.", tools=[stock], output={"units": int, "tags": list[str]}, limits={"time": "1m"})
    step = Step(clerk, each="input.skus", review="person", checks=[{"assert_": "output.units >= 0"}])
    built = Agency({"count": step}, name="team", input={"skus": [str]})
    folder = team(
        """
        input: {skus: [string]}
        flow: {count: {role: clerk, each: input.skus, review: person, checks: [{assert: output.units >= 0}]}}
        """,
        clerk="---\ntools: [stock]\noutput: {units: integer, tags: [string]}\nlimits: {time: 1m}\n---\nCount.",
        tools='@tool(effect="read")\ndef stock(sku: str) -> int:\n    """Units in stock."""',
    ).folder

    def stored(agency):
        run, store = agency.run({"skus": []}, twin=True).run, Store()
        text = msgspec.json.encode(store.state(run).agency)
        store.close()
        places = ("at", "folder", "code", "script")
        return json.loads(text, object_hook=lambda keys: {k: v for k, v in keys.items() if k not in places})

    assert stored(built) == stored(Agency.load(folder))


def test_every_mistake_names_the_users_own_line():
    first = here() + 1
    writer = Role("writer", "Write.", tools=["serch"], colour="red")
    brief = Step(writer, reads=["input.topc"])
    draft = Step(writer, needs=["brief"])
    agency = Agency({"brief": brief, "draft": draft}, input={"topic": str}, budget={"tokens": "many"})
    assert sorted(problems(agency)) == [
        (first, "unknown-key"),
        (first, "unknown-tool"),
        (first + 1, "unknown-field"),
        (first + 2, "unknown-key"),
        (first + 3, "wrong-type"),
    ]


def test_what_no_file_could_say_is_refused():
    (ring := []).append(ring)
    for keys, code in (
        ({"flow": {"a": Step(Role("Write a poem.", ""))}}, "bad-name"),
        ({"flow": {"a": Step(WRITER), "b": Step(Role("writer", "Other."))}}, "duplicate-key"),
        ({"flow": {"a": Step(WRITER, role="writer")}}, "duplicate-key"),
        ({"flow": {"a": Step(value=object())}}, "wrong-type"),
        ({"flow": {"a": Step(value=1, when=lambda: True)}}, "wrong-type"),
        ({"flow": {"a": Step(value=1)}, "budget": {"cost_usd": float("inf")}}, "wrong-type"),
        ({"flow": {"a": Step(value=ring)}}, "too-deep"),
        ({"flow": {"a": Step(WRITER)}, "model": "gpt"}, "unknown-provider"),
        ({"flow": [Step(WRITER)]}, "wrong-type"),
        ({"flow": {"a": WRITER}}, "wrong-type"),
        ({"flow": {"a": Step(WRITER)}, "tools": "web.fetch"}, "wrong-type"),
        ({"flow": {"a": Step(WRITER)}, "input": {"lock": threading.Thread}}, "bad-schema"),
    ):
        assert [found for _, found in problems(Agency(**keys))] == [code]


def test_outside_text_is_followed_through_functions():
    @tool(effect="read")
    def page() -> str: ...

    @tool(approval="none")
    def post(text: str) -> None: ...

    agency = Agency({"got": Step(page), "put": Step(post, with_={"text": "{{ got }}"})})
    assert problems(agency) == [(here() - 1, "outside-text")]


def test_a_models_validators_send_a_reply_back_and_the_output_has_its_type():
    model = Script(writer=[POST | {"title": "Launch!"}, POST])
    assert blog(model).run("news").output == LAUNCH
    assert "no shouting" in model.prompts("writer")[1]


def test_each_part_of_an_output_has_its_own_type():
    flow = {
        "all": Step(WRITER, each="[1, 2]", when="item == 1"),
        "no": Step(WRITER, when="false"),
        "inner": Step(blog(), with_={"topic": "x"}),
    }
    output = {"all": "all", "no": "no", "inner": "inner", "title": "inner.title"}
    result = Agency(flow, output=output, model=Script(writer=lambda _: POST)).run()
    assert result.output == {"all": [LAUNCH, None], "no": None, "inner": LAUNCH, "title": "Launch"}


def test_returns_and_input_take_the_users_types():
    @dataclass
    class Order:
        size: Literal["s", "m"]
        post: Post

    agency = Agency({"same": Step(value="{{ input }}")}, input=Order, returns=Order)
    assert agency.run(Order("s", LAUNCH)).output == Order("s", LAUNCH)
    with pytest.raises(AgencyError, match="size"):
        agency.run({"size": "xl", "post": LAUNCH})
    with pytest.raises(AgencyError, match="cannot be a list"):
        agency.run([1])
    with pytest.raises(AgencyError, match=r"succeeded, but its output is not of the type"):
        blog(returns=Order).run("x")


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Note(BaseModel):
    text: Any
    pet: Cat | Dog = Field(discriminator="kind")


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ({"value": int}, {"value": 1}, {"value": "one"}),
        ({"note": Note}, {"note": {"text": 1, "pet": {"kind": "cat"}}}, {"note": {"text": 1, "pet": {"kind": "ant"}}}),
        (list[int], [1], ["one"]),
        (int, 1, [1]),
        (Cat | Dog, {"kind": "dog"}, {"kind": "ant"}),
    ],
)
def test_any_type_can_be_a_roles_output(output, right, wrong):
    model = Script(clerk=[wrong, right])
    assert Agency({"a": Step(Role("clerk", "Go.", output=output))}, model=model).run().output == right


def test_a_roles_plain_text_is_returned_as_a_str():
    assert Agency({"a": Step(Role("clerk", "Go."))}, returns=str, model=Script(clerk=["Hi"])).run().output == "Hi"


def test_steps_that_are_dicts_keep_their_own_agencies():
    flow = {name: {"agency": Agency({"a": Step(value=name)})} for name in ("x", "value")}
    assert Agency(flow, output={"x": "x", "y": "value"}).run().output == {"x": "x", "y": "value"}


def test_a_fork_reuses_what_is_unchanged_and_takes_an_edit():
    def desk(words, model):
        flow = {"post": Step(WRITER, reads=["input"]), "line": Step(value=words + " {{ post.title }}")}
        return Agency(flow, name="desk", input={"topic": str}, model=model)

    first, edited = desk("Old", Script(writer=[POST])).run("x"), desk("New", Script())

    assert edited.fork(first).output == "New Launch"
    assert edited.fork(first.run, edits={"post": Post(title="Delay", day=LAUNCH.day)}).output == "New Delay"
    with pytest.raises(AgencyError, match="belongs to another agency"):
        blog().fork(first)


def test_a_field_that_may_be_none_may_be_left_out():
    agency = Agency({"same": Step(value="{{ input }}")}, input={"topic": str, "count": int | None})
    assert agency.run("x").output == {"topic": "x"}


def test_a_folder_gives_its_own_models(team):
    code = "from pydantic import BaseModel\nclass Note(BaseModel):\n    text: str"
    desk = team("flow: {a: {role: writer}}", tools=code, writer="---\noutput_schema: Note\n---\nWrite.")
    assert Agency.load(desk.folder, model=Script(writer=[{"text": "hi"}])).run().output.text == "hi"


def test_agencies_with_the_same_code_keep_their_own_objects():
    class Shop:
        def __init__(self, units):
            self.units = units

        async def stock(self) -> int:
            return self.units

    async def main():
        agencies = [
            Agency({"a": Step(tool="stock")}, tools={"stock": {"use": Shop(n).stock, "effect": "read"}}) for n in (1, 2)
        ]
        return [result.output for result in await asyncio.gather(*(agency.run_async() for agency in agencies))]

    assert asyncio.run(main()) == [1, 2]


def test_a_method_can_be_marked_as_a_tool():
    class Shop:
        async def stock(self, sku: str) -> str:
            return f"3 of {sku}"

    assert Agency({"a": Step(tool(effect="read")(Shop().stock), with_={"sku": "A1"})}).run().output == "3 of A1"


def test_lambdas_and_a_function_named_like_a_kind_are_the_users():
    @tool(effect="read")
    def http() -> str:
        return "mine"

    checks = [lambda out: out["text"] != "a", lambda out: out["text"] != "b"]
    model = Script(clerk=[Call("http"), *({"text": text} for text in "abc")])
    result = Agency({"a": Step(Role("clerk", "Go.", tools=[http], checks=checks))}, model=model).run()
    assert (result.output, "mine" in model.prompts("clerk")[1]) == ({"text": "c"}, True)


def test_roles_delegate_and_review_as_objects(tmp_path):
    (file := tmp_path / "editor.md").write_text("---\ncolor: red\n---\nEdit.")
    boss = Role("boss", "Plan.", delegates=[WRITER])
    agency = Agency({"work": Step(boss, review=Role.load(file))})
    done = {event.task for event in agency.stream(twin=True) if event.text == "done"}
    assert "work" in done and any("editor" in task or "review" in task for task in done)


def test_sync_calls_work_inside_a_running_loop_and_in_many_threads():
    async def cell():
        return blog().run("x").output

    assert asyncio.run(cell()) == LAUNCH
    with blog() as agency, ThreadPoolExecutor(4) as threads:
        assert [result.output for result in threads.map(agency.run, "abcdefgh")] == [LAUNCH] * 8


def test_a_tools_file_that_runs_an_agency_as_it_loads_is_refused(team):
    agency = team("flow: {v: {value: 1}}", tools="from agency_agents import Agency\nAgency.load('team').run()")
    done = cli("check", agency.folder)
    assert (done.returncode, "__main__" in done.stderr) == (2, True)


def test_a_sync_call_that_would_wait_for_itself_is_refused():
    with pytest.raises(AgencyError, match="would wait for itself"):
        blog().run("x", on_event=lambda event: blog().run("y"))


def test_each_stream_has_only_its_own_run():
    agency = blog()

    async def follow(topic):
        return [event async for event in agency.stream_async(topic)]

    async def main():
        return await asyncio.gather(*map(follow, "abc"))

    for events in asyncio.run(main()):
        assert list(map(str, events)) == [
            "task post running",
            "call post script:",
            "task post done",
            "result succeeded",
        ]
        assert {event.run for event in events} == {events[-1].data.run}
        assert (events[-2].data, events[-1].data.output) == (POST, LAUNCH)


def test_leaving_a_stream_stops_its_run_and_it_can_be_resumed():
    agency = blog(Script(writer=lambda _: asyncio.sleep(60)))
    for event in agency.stream("x"):
        if event.kind == "call":
            break
    assert agency.result(event.run).status == "stopped"
    assert agency.using(model=Script(writer=[POST])).resume(event.run).output == LAUNCH


def test_a_question_is_answered_with_the_users_type_and_only_by_its_own_agency():
    agency, seen = Agency({"post": Step(ask="What?", output=Post)}, name="asks", returns=Post), []
    waiting = agency.run(on_event=seen.append)
    assert [event.data for event in seen if event.kind == "question"] == waiting.questions == agency.inbox()
    assert blog().inbox() == []
    with pytest.raises(AgencyError, match="belongs to another agency"):
        blog().answer(waiting.questions[0], "answer", POST)
    assert agency.answer(waiting.questions[0], "answer", LAUNCH).output == LAUNCH


PROGRAM = """
import sys, time
from agency_agents import Agency, Step

def word():
    return "old"

def send() -> str:
    if sys.argv[1] == "hang":
        print(flush=True)
        time.sleep(60)
    return word() if "a" in {"a", "b", "c"} else ""

agency = Agency({"sent": Step(send, approval="none" if sys.argv[1] == "hang" else "person")})
if sys.argv[1] in ("run", "hang"):
    result = agency.run()
elif sys.argv[1] == "resume":
    result = agency.resume(sys.argv[2])
else:
    result = agency.answer(agency.inbox()[0], sys.argv[1])
print(result.run, *(question.kind for question in result.questions), result.output)
"""


def program(*arguments, text=PROGRAM):
    Path("app.py").write_text(text)
    done = subprocess.run([sys.executable, "-W", "error", "app.py", *arguments], capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.split()


def test_another_process_continues_with_its_own_functions_whatever_the_comments():
    run, *rest = program("run")
    assert rest == ["approval", "None"]
    assert program("approve", text="# moved down\n" + PROGRAM.replace('"old"', '"old"  # same')) == [run, "old"]


def test_a_changed_helper_is_noticed_before_anything_is_called():
    run, changed = program("run")[0], PROGRAM.replace("old", "new")
    assert program("approve", text=changed) == [run, "changed-code", "None"]
    assert program("continue", text=changed) == [run, "new"]


def test_the_command_records_an_answer_and_leaves_the_rest_to_the_program():
    run = program("run")[0]
    stopped = cli("answer", cli("inbox", "--json").json[0]["id"], "approve", "--json").json
    assert (stopped["reason_code"], stopped["effects"], "app.py" in stopped["reason"]) == ("needs-code", [], True)
    assert program("resume", run) == [run, "old"]


def test_ctrl_c_releases_the_run():
    Path("app.py").write_text(PROGRAM)
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); exec(open('app.py').read())"
    with subprocess.Popen([sys.executable, "-c", restore, "hang"], stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=40)[1]
    assert "it was interrupted" in cli("runs", "--json").json[0]["reason"]


def test_a_program_ends_even_with_a_stream_left_open():
    code = "from agency_agents import *\nevents = Agency({'a': Step(value=1)}).stream()\nprint(next(events))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=50)
    assert (done.stdout, done.stderr) == ("task a running\n", "")


def test_unnamed_agencies_in_one_file_share_neither_questions_nor_memory():
    one, other = Agency({"tone": Step(ask="Formal?")}), Agency({"price": Step(ask="How much?")})
    (question,) = one.run().questions

    assert (one.inbox(), other.inbox()) == ([question], [])
    with pytest.raises(AgencyError, match="name='test_agency'"):
        other.answer(question, "answer", "yes")
    edited = Agency({"tone": Step(ask="Formal?"), "more": Step(value="x")}, name="test_agency")
    assert edited.answer(question, "answer", "yes").status == "succeeded"
    for step in (Step(value="x", remember="last"), Step(value="{{ memory.plans }}")):
        with pytest.raises(DefinitionError, match="with memory needs a name"):
            Agency({"a": step}).check()


def test_messages_name_no_option_or_file_that_a_program_lacks(monkeypatch):
    agency = Agency({"a": Step(Role("clerk", "Help."), reads="input")}, input={"text": str, "user": str})
    with pytest.raises(AgencyError, match=r'as a dict: \{"user": …\}'):
        agency.run("hello", twin=True)

    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert [(problem.code, problem.file) for problem in agency.check()] == [("missing-extra", __file__)]


def test_it_says_so_when_it_goes_round_the_workers(monkeypatch, caplog):
    with reserved_port() as port:
        monkeypatch.setenv("AGENCY_TEMPORAL", f"127.0.0.1:{port}")
        assert Agency({"one": Step(value=1)}).run().output == 1
    assert "so this process runs it" in caplog.text
