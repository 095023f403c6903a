"""Steps, the order in which they run, and what each one sees."""

import asyncio

import pytest

from agency_agents import Runner, Script

ECHO = """
@tool(effect="read", trusted=True)
def echo(value):
    if value == "bad":
        raise ValueError("no good")
    return value
"""


def test_what_is_ready_runs_in_parallel_and_a_list_keeps_its_order(team):
    agency = team(
        """
        input: {words: [string]}
        flow:
          said: {role: parrot, each: input.words}
        """,
        parrot="Repeat.",
    )
    turns = [asyncio.Event() for _ in range(3)]

    async def last_first(request):
        index = int(request.key[5])
        if index < 2:
            await turns[index + 1].wait()
        turns[index].set()
        return request.messages[0].text

    result = agency.run({"words": ["一", "two", "three"]}, Script(parrot=last_first))
    assert [one["text"] for one in result.output] == [f"<item>{word}</item>" for word in ("一", "two", "three")]


def test_a_role_sees_what_it_reads_and_not_what_its_condition_uses(team):
    agency = team(
        """
        input: {topic: string, salary: string}
        flow:
          note: {role: clerk, reads: [input.topic], when: "input.salary != ''"}
        """,
        clerk="Write.",
    )
    model = Script(clerk=["Done."])
    agency.run({"topic": "lamps", "salary": "98765"}, model)
    [prompt] = model.prompts("clerk")
    assert "lamps" in prompt and "98765" not in prompt


def test_a_skip_passes_to_readers_but_not_to_those_that_may_read(team):
    agency = team(
        """
        input: {n: integer}
        flow:
          big: {tool: echo, with: {value: big}, when: input.n > 5}
          then: {tool: echo, with: {value: "{{ big }}"}}
          anyway: {tool: echo, may_read: [big], with: {value: "{{ big or 'small' }}"}}
          later: {tool: echo, after: [big], with: {value: later}}
        output: {then: then, anyway: anyway, later: later}
        """,
        tools=ECHO,
    )
    result = agency.run({"n": 1})
    assert result.output == {"then": None, "anyway": "small", "later": "later"}
    assert "`input.n > 5` was false (input.n is 1)" in result.reason


def test_a_skipped_item_is_null_and_is_not_handed_to_the_next_each(team):
    agency = team(
        """
        input: {values: [string]}
        flow:
          first: {tool: echo, each: input.values, with: {value: "{{ item }}"}, on_failure: skip}
          second: {tool: echo, each: first, with: {value: "<{{ item }}>"}}
        """,
        tools=ECHO,
    )
    result = agency.run({"values": ["a", "bad", "c"]})
    assert result.output == ["<a>", None, "<c>"]
    assert result.caveats == ["first[1]: skipped after it failed: tool 'echo' failed: ValueError: no good"]
    assert agency.run({"values": []}).output == []


def test_too_wide_an_each_is_refused_before_any_call(team):
    agency = team(
        """
        input: {values: [integer]}
        flow:
          all: {tool: echo, each: input.values, with: {value: "{{ item }}"}, on_failure: fail}
        """,
        tools=ECHO,
    )
    result = agency.run({"values": list(range(10_001))})
    assert (result.reason_code, result.usage.tool_calls) == ("too-wide", 0)


def test_repeat_sees_its_last_output_and_a_person_may_accept_the_last_round(team):
    agency = team(
        "flow: {n: {role: counter, repeat: {until: output.n > 2, at_most: 2}}}",
        counter="---\noutput: {n: integer}\n---\nCount.",
    )
    model = Script(counter=[{"n": 1}, {"n": 2}])
    waiting = agency.run(model=model)
    assert '<your_last_output>{"n":1}' in model.prompts("counter")[1]
    assert "still false after 2 rounds" in waiting.questions[0].text
    assert agency.answer(waiting, "accept", model=model).output == {"n": 2}


def test_a_persons_answer_is_held_to_the_steps_checks(team):
    agency = team("flow: {seats: {ask: 'How many?', output: {n: integer}, checks: [{assert: output.n < 9}]}}")
    again = agency.answer(agency.run(), "answer", "12")
    assert "Your answer was not taken" in again.questions[0].text
    assert agency.answer(again, "answer", "4").output == {"n": 4}


@pytest.mark.parametrize(
    ("deadline", "status", "output"),
    [
        ("1h", "succeeded", None),
        ("{after: 1h, default: answer, text: blue}", "succeeded", {"text": "blue"}),
        ("{after: 1h, default: abort}", "failed", None),
    ],
)
def test_a_deadline_gives_its_default(team, later, deadline, status, output):
    agency = team(f"flow: {{colour: {{ask: 'Which?', deadline: {deadline}}}}}")
    waiting = agency.run()
    later(3600)
    result = agency.resume(waiting)
    assert (result.status, result.output) == (status, output)


def test_one_pause_holds_every_task_of_a_step_and_a_note_reaches_them(team):
    agency = team("input: {words: [string]}\nflow: {said: {role: parrot, each: input.words}}", parrot="Repeat.")
    model = Script(parrot=["a", "b"])
    waiting = agency.run({"words": ["a", "b"]}, model, pause_before=["said"])
    assert (len(waiting.questions), model.requests) == (1, [])
    agency.using(lambda runner: runner.note(waiting.run, "said[1]", "Whisper."))
    assert agency.answer(waiting, "continue", model=model).status == "succeeded"
    assert ["Whisper." in prompt for prompt in model.prompts("parrot")] == [False, True]


def test_a_note_reaches_a_step_that_starts_the_moment_after_it_was_sent(team):
    agency = team("flow: {one: {role: first}, two: {role: second, reads: [one]}}", first="Begin.", second="Go on.")

    async def noting(request):
        async with Runner() as other:
            await other.note(other.store.runs(1)[0], "two", "Whisper.")
        return "begun"

    result = agency.run(model=(model := Script(first=noting, second=["gone on"])))
    assert "Whisper." in model.prompts("second")[0]
    assert result.caveats == []


def test_a_note_that_comes_while_a_call_waits_does_not_upset_a_second_pass(team):
    agency = team(
        """
        input: {words: [string]}
        flow: {said: {role: parrot, each: input.words, review: person}}
        """,
        parrot="Repeat.",
    )

    async def main(runner):
        async def noting(request):
            if request.key.startswith("said[0]"):
                await asyncio.sleep(0)
                await runner.note(runner.store.runs(1)[0], "said[1]", "Whisper.")
            return "word"

        model._roles["parrot"], model.slots = noting, 1
        result = await runner.run(agency.folder, {"words": ["a", "b"]})
        while result.questions:
            result = await runner.answer(result.questions[0].id, "accept")
        return result

    result = agency.using(main, model := Script())
    assert result.status == "succeeded"
    assert [request.key for request in model.requests] == ["said[0]/turn-1", "said[1]/turn-1", "said[1]/turn-2"]
    assert "Whisper." in model.prompts("parrot")[-1]


def test_an_answer_reaches_a_run_that_is_still_working(team):
    agency = team(
        """
        flow:
          slow: {role: slow}
          colour: {ask: "Which?"}
          paint: {role: painter, reads: [colour]}
        """,
        slow="Wait.",
        painter="Paint.",
    )
    painted = asyncio.Event()

    async def slow(request):
        await painted.wait()
        return "at last"

    async def main(runner):
        running = asyncio.create_task(runner.run(agency.folder))
        while not (inbox := runner.store.inbox()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await runner.answer(inbox[0].id, "answer", "blue"), await running

    answered, ran = agency.using(main, Script(slow=slow, painter=lambda _: painted.set() or "blue"))
    assert answered.output == ran.output == {"text": "blue"}


def test_a_run_keeps_the_definition_that_it_began_with(team):
    agency = team("flow: {note: {role: clerk}}", clerk="The first wording.")
    model = Script(clerk=["Done."])
    waiting = agency.run(model=model, pause_before=["note"])
    agency.write("roles/clerk.md", "The second wording.")
    agency.answer(waiting, "continue", model=model)
    assert "first wording" in model.prompts("clerk")[0]


@pytest.mark.parametrize(("choice", "output"), [("continue", "new"), ("abort", None)])
def test_a_changed_tools_file_is_used_only_if_a_person_says_so(team, choice, output):
    code = "@tool(effect='read')\ndef version() -> str:\n    return 'old'\n"
    agency = team("flow: {v: {tool: version}}", tools=code)
    waiting = agency.run(pause_before=["v"])
    agency.write("tools.py", "from agency_agents import tool\n" + code.replace("old", "new"))
    asked = agency.answer(waiting, "continue")
    assert ([q.kind for q in asked.questions], asked.usage.tool_calls) == (["changed-code"], 0)
    assert agency.answer(asked, choice).output == output


def test_a_note_that_came_too_late_is_a_caveat(team):
    agency = team("flow: {note: {role: clerk, review: person}}", clerk="Write.")
    waiting = agency.run(model=(model := Script(clerk=["Done."])))
    agency.using(lambda runner: runner.note(waiting.run, "note", "Whisper."))
    assert agency.answer(waiting, "accept", model=model).caveats == [
        "note: it had its last turn before this note came: Whisper."
    ]


def test_each_item_of_a_wide_list_brings_its_own_source_and_no_other(team):
    tools = """
    @tool(effect="read", trusted=True)
    def pages() -> list[dict]:
        return [{"source": f"page-{n}", "text": f"Shelf {n} is full. It is dusty {n} times."} for n in range(120)]
    """
    agency = team(
        """
        flow:
          pages: {tool: pages}
          notes: {role: clerk, each: "pages | map(attribute='text') | list", on_failure: skip}
        """,
        tools=tools,
        clerk="---\noutput: {quote: quote}\n---\nQuote.",
    )
    result = agency.run(model=Script(clerk=lambda request: {"quote": "Shelf 7 is full."}), budget={"model_calls": 999})
    assert [n for n, note in enumerate(result.output) if note] == [7]
