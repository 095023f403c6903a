import asyncio
import json
import subprocess
import time
from contextlib import closing

from support import AGENCY

from agency_agents import Script
from agency_agents.core import events as ev
from agency_agents.store import leases, memory
from agency_agents.store.store import Store

COUNTER = """
name: counter
flow:
  count: {value: "{{ (memory.count or 0) + 1 }}", remember: count}
"""
PAGE = """
@tool(effect="read")
def page() -> dict:
    return {"url": "https://example.com/a", "text": "Tea costs 3 yuan."}
"""
POST = "@tool(approval='none')\ndef post(text: str) -> None: ...\n"
CITES = "---\noutput: {quote: quote}\n---\nQuote."


def test_later_runs_read_what_earlier_ones_remembered(team):
    agency = team(COUNTER)
    assert [agency.run().output for _ in range(3)] == [1, 2, 3]


def test_twins_have_their_own_memory_and_a_shadow_run_leaves_none(team):
    agency = team(COUNTER)
    runs = [{}, {"twin": True}, {"twin": True}, {"shadow": True}, {}]
    assert [agency.run(**options).output for options in runs] == [1, 1, 2, 2, 2]


def test_a_run_that_fails_remembers_nothing(team):
    agency = team(COUNTER + "  end: {value: 1, checks: [{assert: 'false'}], on_failure: fail, after: [count]}")
    assert agency.run().status == "failed"
    agency.write("agency.yaml", COUNTER)
    assert agency.run().output == 1


def test_concurrent_runs_lose_no_update(team):
    agency = team(COUNTER)
    command = [*AGENCY, "run", str(agency.folder), "--json"]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(3)]

    async def many(runner):
        return await asyncio.gather(*(runner.run(agency.folder) for _ in range(12)))

    counts = [result.output for result in agency.using(many)]
    counts += (json.loads(other.communicate()[0])["output"] for other in others)
    assert sorted(counts) == list(range(1, 16))


def test_a_run_that_waited_sees_what_others_wrote_meanwhile(team):
    agency = team(COUNTER + "  go: {ask: Now}\noutput: count")
    first, second = agency.run(), agency.run()
    assert [agency.answer(result, "answer", "yes").output for result in (second, first)] == [1, 2]


def test_a_source_survives_memory(team):
    flow = """
    flow:
      page: {tool: page, when: "memory.fact == null"}
      fact: {role: quoter, reads: [page], remember: fact}
      again: {role: quoter, reads: [memory.fact], when: "memory.fact != null"}
    """
    agency, model = team(flow, tools=PAGE, quoter=CITES), Script(quoter=lambda request: {"quote": "Tea costs"})
    first, second = agency.run(model=model), agency.run(model=model)
    assert second.output == {"quote": "Tea costs 3 yuan."} and second.usage.tool_calls == 0
    assert second.sources == first.sources


def test_outside_text_is_followed_through_memory(team):
    flow = "flow:\n  sent: {tool: post, with: {text: '{{ memory.last.text }}'}}\n  page: {tool: page, remember: last}"
    [problem] = team(flow, tools=PAGE + POST).problems()
    assert "tool 'page' -> step 'page' -> memory" in problem.cause


def test_a_planner_sees_where_its_earlier_plans_failed(team):
    flow = "flow:\n  work: {role: boss, reads: [memory.plans], plan: {replans: 0}, on_failure: fail}"
    agency = team(flow, boss="---\ndelegates: [worker]\n---\nManage.", worker="Work.")
    plan = {"tasks": [{"id": "a", "to": "worker", "goal": "Boil the sea."}]}
    model = Script(boss=[plan, plan], worker=lambda request: {"_status": "give_up", "_note": "too much water"})
    assert agency.run(model=model).status == agency.run(model=model).status == "failed"
    assert ["too much water" in prompt for prompt in model.prompts("boss")] == [False, True]


def test_distilled_entries_keep_their_source_and_merge(team):
    flow = "name: tea\ndistill: keeper\nflow:\n  page: {tool: page}\n  fact: {role: quoter, reads: [page]}"
    agency = team(flow, tools=PAGE, quoter=CITES, keeper="You keep the archive.")
    for text in ("Tea is 3 yuan.", "A cup of tea is 3 yuan."):
        entries = {"entries": [{"quote": "Tea costs 3", "text": text}]}
        result = agency.run(model=Script(quoter=[{"quote": "Tea costs"}], keeper=[entries]))
        assert result.output == {"quote": "Tea costs 3 yuan."}
    with closing(Store()) as store:
        [entry] = memory.entries(store.db, "tea")
    assert (entry.text, entry.outside) == ("Tea is 3 yuan.", True)
    assert [(o.source, o.quote) for o in entry.origins] == [("https://example.com/a", "Tea costs 3 yuan.")]


def test_a_run_that_is_overtaken_many_times_loses_no_update(team):
    asks = "".join(
        f"  q{n}: {{ask: Now, when: input.slow, after: [{f'q{n - 1}' if n else 'count'}]}}\n" for n in range(4)
    )
    agency = team("input: {slow: boolean}" + COUNTER + asks + "output: count")
    slow = agency.run({"slow": True})
    while slow.questions:
        last = agency.run({"slow": False}).output
        slow = agency.answer(slow, "answer", "yes")
    assert (last, slow.output) == (4, 5)


def test_a_daily_key_does_not_gather_every_earlier_source(team):
    page = """
    @tool(effect="read")
    def page(day: int) -> dict:
        return {"url": "https://example.com/a", "text": f"Welcome to the shop. Today is day {day}."}
    """
    flow = """
    name: daily
    input: {day: integer}
    flow:
      page: {tool: page, with: {day: "{{ input.day }}"}}
      seen: {value: {now: "{{ page }}", first: "{{ memory.seen.first or page.text }}"}, remember: seen}
    """
    agency = team(flow, tools=page)
    for day in range(1, 6):
        agency.run({"day": day})
    with closing(Store()) as store:
        [latest] = memory.versions(store.db, "daily", "seen")
    assert sorted(source["text"][-6:] for source in latest.sources) == ["day 1.", "day 5."]


def test_nothing_is_distilled_from_a_skipped_output(team):
    result = team("distill: keeper\nflow:\n  fact: {value: 1, when: 'false'}", keeper="Keep.").run(model=Script())
    assert (result.status, result.usage.model_calls) == ("succeeded", 0)


def test_runs_that_wait_for_the_memory_do_not_all_keep_asking_the_store(team, monkeypatch):
    agency, asked, take = team(COUNTER), [], leases.take
    monkeypatch.setattr(leases, "take", lambda *lease: asked.append(lease) or take(*lease))

    async def main(runner):
        loaded, began = await runner.load(agency.folder), time.monotonic()
        results = await asyncio.gather(*(runner.run(loaded) for _ in range(200)))
        return results, time.monotonic() - began

    results, seconds = agency.using(main)
    assert sorted(result.output for result in results) == [*range(1, 201)]
    assert len(asked) <= 3 * 200 + 50 * seconds  # on arriving, at the front, when it is free; and one of them polls


INVOICES = """
name: invoices
input: {to: string}
flow:
  number: {value: "{{ (memory.last or 0) + 1 }}", remember: last}
  sent: {tool: issue, with: {number: "{{ number }}", to: "{{ input.to }}"}}
"""
ISSUE = "@tool\ndef issue(number: int, to: str) -> int: return number"


def test_a_write_that_waited_for_approval_does_not_go_out_on_stale_memory(team):
    agency = team(INVOICES, tools=ISSUE)
    first, second = agency.run("甲"), agency.run("乙")
    assert agency.answer(first, "approve").output == 1
    again = agency.answer(second, "approve")
    assert not again.effects and [question.proposal for question in again.questions] == [{"number": 2, "to": "乙"}]
    assert [effect.arguments["number"] for effect in agency.answer(again, "approve").effects] == [2]


def test_an_approval_stands_when_new_memory_changes_nothing_that_the_write_uses(team):
    agency = team(
        INVOICES.replace('"{{ number }}"', '"{{ one }}"') + "  one: {value: '{{ 1 if number }}'}", tools=ISSUE
    )
    for waiting in [agency.run("甲"), agency.run("乙")]:
        result = agency.answer(waiting, "approve")
        assert (result.status, len(result.effects)) == ("succeeded", 1)


def test_a_stop_that_comes_as_a_run_ends_does_not_make_it_end_twice(team):
    agency, endings = team(COUNTER), []

    async def main(runner):
        def stop_at_the_end(state, event):
            if isinstance(event, ev.RunMoved) and event.status == "succeeded":
                if not endings:
                    runner.store.send(state.id, ev.RunMoved("stopped", "stopped", "too late"))
                endings.append(event)

        runner.listeners.append(stop_at_the_end)
        run, store = await runner.start(agency.folder), runner.store
        await asyncio.gather(*runner.background)
        return store.status(run), len(memory.versions(store.db, "counter", "count", 5)), store.has_signal(run)

    assert (agency.using(main), len(endings)) == (("succeeded", 1, False), 1)


def test_a_run_that_is_stopped_while_it_waits_its_turn_has_used_none_of_its_time(team, later):
    agency = team(COUNTER)

    async def main(runner):
        leases.take(runner.store.db, "the memory of counter", "another run")
        waits = asyncio.Event()
        runner.listeners.append(lambda state, event: getattr(event, "kind", "") == "wait" and waits.set())
        run = await runner.start(agency.folder)
        await waits.wait()
        later(3600)
        return await runner.stop(run)

    stopped = agency.using(main)
    assert (stopped.status, agency.resume(stopped).output) == ("stopped", 1) and stopped.seconds < 1800
