"""What both databases must do alike, above all when processes race."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from store_servers import until
from support import cli

from agency_agents import AgencyError, Runner
from agency_agents.core import events as ev
from agency_agents.store import codec, journals, leases, listing, marks, memory, turns
from agency_agents.store.store import Store

pytestmark = pytest.mark.usefixtures("either_store")

TOOLS = """
@tool(approval="none")
def send(text: str) -> str:
    if text == "no":
        raise ValueError("refused")
    return text
"""
SENDING = "input: {text: string}\nflow: {sent: {tool: send, with: {text: '{{ input.text }}'}, on_failure: fail}}"
ASKING = "flow: {tone: {ask: 'Formal?', deadline: 1h}}"


@pytest.fixture
def store():
    with closing(Store()) as opened:
        yield opened


def racing(work, rivals=4):
    """Each has a store of its own, as a process would, and all open it at once."""
    gun = threading.Barrier(rivals, timeout=60)

    def rival(n):
        gun.wait()
        with closing(Store()) as store:
            gun.wait()
            try:
                return work(store, n)
            finally:
                gun.wait()  # a winner that has left would count as dead

    with ThreadPoolExecutor(rivals) as threads:
        return list(threads.map(rival, range(rivals)))


def test_runs_are_listed_filtered_paged_and_counted(team, store):
    agency = team(SENDING, tools=TOOLS)
    results = [agency.run(text) for text in ("a", "no", "潮池\0 100% ?", "d")]
    results.append(agency.run("e", shadow=True, budget={"tool_calls": 5}))
    newest_first = [result.run for result in reversed(results)]

    first = listing.runs(store.db, 3)
    assert [row.run for row in first + listing.runs(store.db, 3, first[-1].run)] == newest_first
    with pytest.raises(AgencyError, match="no run 'r-0' to list from"):
        listing.runs(store.db, 3, "r-0")
    assert [row.run for row in listing.runs(store.db, agency="team", status="failed")] == [results[1].run]
    assert [row.run for row in listing.runs(store.db, shadow=True)] == newest_first[:1]
    between = listing.runs(store.db, since=results[1].started, until=results[3].started)
    assert [(row.code, row.usage.tool_calls) for row in between] == [("", 1), (results[1].reason_code, 1)]
    assert listing.runs(store.db, agency="no\0ne") == [] and listing.agencies(store.db) == ["team"]
    totals = listing.totals(store.db, agency="team", shadow=False)
    assert (totals.runs, totals.usage.tool_calls) == ({"succeeded": 3, "failed": 1}, 4)
    assert sum(day.runs.total() for day in listing.per_day(store.db, 2).values()) == 5
    assert results[2].output == store.state(results[2].run).move.output.value == "潮池\0 100% ?"


def test_runs_are_listed_and_counted_by_outcome(team, store):
    agency = team("input: {how: string}\nflow: {end: {value: '{{ input.how }}'}}\noutput: {outcome: end}")
    runs = {how: [agency.run(how).run] for how in ("succeeded", "escalated", "failed")}
    runs["failed"].insert(0, team(SENDING, tools=TOOLS).run("no").run)
    assert {how: [row.run for row in listing.runs(store.db, outcome=how)] for how in runs} == runs
    assert listing.totals(store.db).runs == {"succeeded": 1, "escalated": 1, "failed": 2}
    assert len(listing.runs(store.db, status="succeeded")) == 3


def test_a_batch_whose_runs_were_pruned_repeats_none_and_keeps_its_results(team):
    arguments = ("run", team(SENDING, tools=TOOLS).folder, "--input-file", "rows.csv", "--results", "results.csv")
    Path("rows.csv").write_text("text\nfirst\n")
    assert cli(*arguments).returncode == cli("prune", "--older-than", "1ms", "--yes").returncode == 0
    Path("rows.csv").write_text("text\nsecond\nfirst\n")
    assert "line 3 ran earlier" in cli(*arguments).stderr
    assert "succeeded" in Path("results.csv").read_text("utf-8")


def test_a_journal_is_a_chain_and_an_operation_leads_to_it(team, store):
    run = team(SENDING, tools=TOOLS).run("long " * 100).run
    hash = b""
    for entry in journals.entries(store.db, run):
        assert entry.hash == (hash := codec.chain(hash, entry.data))
    (operation,) = (event.operation for event in store.events(run) if isinstance(event, ev.CallStarted))
    assert (listing.run_of_operation(store.db, operation), listing.run_of_operation(store.db, "op-0")) == (run, None)
    assert isinstance(journals.events_after(store.db, run, 1)[0][1][0], ev.CallEnded)


def test_what_nobody_is_working_on_is_found(team, store):
    agency = team(ASKING)
    answered, waiting = agency.run(), agency.run()
    store.send(waiting.run, ev.NoteAdded("tone", "A note gives a waiting run nothing to do."))
    store.send(answered.run, ev.Answered(answered.questions[0].id, "answer", "yes"))
    assert listing.orphans(store.db) == [(answered.run, "team")]
    assert listing.overdue(store.db, time.time()) == []
    assert listing.overdue(store.db, time.time() + 3601) == waiting.questions


def test_a_run_whose_process_has_died_is_listed_as_interrupted(team, store):
    tools = "import os\n@tool(effect='read')\ndef die() -> str:\n    os._exit(9)"
    assert cli("run", team("flow: {end: {tool: die}}", tools=tools).folder).returncode == 9
    stopped = until(lambda: listing.runs(store.db, status="stopped"))
    assert (stopped[0].code, listing.runs(store.db, status="running")) == ("interrupted", [])
    assert listing.orphans(store.db) == [(stopped[0].run, "team")]


def test_one_of_many_wins_each_claim_answer_and_mark(team):
    agency = team(ASKING)
    waiting = [agency.run() for _ in range(10)]

    def work(store, n):
        won = []
        for result in waiting:
            won += [("claim", result.run)] * bool(store.claim(result.run))
            won += [("mark", result.run)] * marks.swap(store.db, result.run, None, "first")
            won += [("swap", result.run)] * marks.swap(store.db, result.run, "first", str(n))
            with suppress(AgencyError):
                store.send(result.run, ev.Answered(result.questions[0].id, "answer", str(n)))
                won.append(("answer", result.run))
        return won

    wins = [win for won in racing(work) for win in won]
    assert len(wins) == len(set(wins)) == 40


def test_a_name_starts_one_run_and_memory_loses_no_version(team, store):
    agency = team("input: {text: string}\nflow: {said: {value: '{{ input.text }}', remember: last}}")

    async def start_all(n):
        async with Runner() as runner:
            loaded, names = await runner.load(agency.folder), sorted(map(str, range(12)), reverse=n % 2)
            ids = await asyncio.gather(*(runner.start(loaded, name, name=name) for name in names))
            await asyncio.gather(*runner.background)
            return sorted(ids)

    first, *others = racing(lambda _, n: asyncio.run(start_all(n)))
    assert all(ids == first for ids in others)
    versions = memory.versions(store.db, "team", "last", 100)
    assert [one.version for one in versions] == list(range(12, 0, -1))
    assert {one.value for one in versions} == set(map(str, range(12)))


def test_a_signal_that_is_being_sent_holds_back_a_release(team, store):
    """Its sender, finding the run owned, relies on the owner to take it."""
    run = team(ASKING).run().run
    sending = threading.Event()

    def send_slowly():
        with closing(Store()) as other:
            status = other.status
            other.status = lambda run: sending.set() or time.sleep(0.3) or status(run)
            other.send(run, ev.NoteAdded("tone", "Hurry."))

    tail = store.claim(run)
    tail.state, tail.events, tail.release = store.state(run), [ev.RunMoved("waiting")], True
    with ThreadPoolExecutor() as threads:
        threads.submit(send_slowly)
        assert sending.wait(60)
        assert store.append([tail]) == []
    assert not tail.release and [event.text for _, _, event in store.signals()] == ["Hurry."]


def test_a_write_does_not_start_once_its_run_has_moved(team, store):
    """As when a process freezes just after its intent has reached the disk."""
    agency = team(SENDING, tools=TOOLS.replace("    if text", "    open('sent', 'w').close()\n    if text"))

    async def lose_the_run(runner):
        runner.on_commit.append(lambda state, events: store.claim(state.id, force=True))
        await runner.run(agency.folder, "a")

    with pytest.raises(AgencyError, match="has taken run"):
        agency.using(lose_the_run)
    assert not Path("sent").exists()


def test_a_lease_has_one_holder_and_a_rate_has_one_count():
    inside, seen, resource = [], [], "".join(map(chr, range(0x4E00, 0x6000)))

    def work(store, n):
        for _ in range(15):
            until(lambda: not leases.take(store.db, resource, f"rival {n}"))
            inside.append(n)
            time.sleep(0.001)
            seen.append(len(inside))
            inside.remove(n)
            leases.give_back(store.db, resource, f"rival {n}")
        return sum(turns.take(store.db, "calls", 25, 3600) == 0 for _ in range(20))

    assert sum(racing(work)) == 25
    assert seen == [1] * 60
