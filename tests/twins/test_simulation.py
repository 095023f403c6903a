import asyncio
import gc
import shlex
from contextlib import closing

from msgspec.structs import replace
from support import Team, cli

from agency_agents import Runner
from agency_agents.core import events as ev
from agency_agents.core.contracts import Contract
from agency_agents.core.state import RunState
from agency_agents.services.simulation import simulate
from agency_agents.store.store import Store
from agency_agents.views.invariants import broken

SHOP = """
input: {sku: {type: string, pattern: "^[A-Z]{3}$"}, count: {type: integer, minimum: 1}}
tools:
  stock: {rate_limit: 1/minute}
flow:
  note: {role: clerk, reads: [input]}
  sent: {tool: send, with: {text: "{{ note.text }}"}}
"""
TOOLS = '''
@tool(effect="read")
def stock(sku: str) -> int:
    """Units in stock."""

@tool
def send(text: str) -> int:
    """Send."""
'''


def shop(team):
    return team(SHOP, tools=TOOLS, clerk="---\ntools: [stock]\n---\nHelp.")


def test_content_runs_get_through_transient_faults():
    done = cli("simulate", "content", "--runs=30", "--faults=0.2", "--fault-kinds=transient", "--json")
    assert (done.returncode, done.json["broken"]) == (0, [])
    assert done.json["outcomes"]["succeeded"] >= 29
    assert list(done.json["latency_seconds"]) == ["p50", "p95", "p99", "max"]


def test_every_kind_of_fault_ends_well_and_leaves_no_store(team, tmp_path):
    arguments = ("simulate", shop(team).folder, "--runs=150", "--faults=0.4", "--approve", "--json")
    report = cli(*arguments).json
    assert (report["broken"], sum(report["outcomes"].values())) == ([], 150)
    assert {"waiting: failure", "waiting: outcome"} <= report["reasons"].keys()
    assert report["outcomes"]["succeeded"] > 0
    assert not (tmp_path / "store").exists()
    alone = cli(*arguments, "--concurrency=1").json
    assert (alone["outcomes"], alone["calls"]) == (report["outcomes"], report["calls"])


def test_no_limit_that_runs_share_holds_them_up_and_a_plan_is_approved(team):
    flow = """
    period_budget: {per: day, model_calls: 2}
    flow:
      work: {role: boss, plan: {review: person}}
      inner: {agency: inner}
    """
    agency = team(flow, boss="---\ndelegates: [clerk]\n---\nManage.", clerk="Help.")
    inner = "tools: {stock: {rate_limit: 1/hour}}\nflow: {units: {tool: stock, with: {sku: A}}}"
    Team(agency.folder / "inner", inner, tools=TOOLS)
    assert cli("simulate", agency.folder, "--runs=3", "--approve", "--json").json["outcomes"] == {"succeeded": 3}


def test_a_run_that_escalates_is_not_counted_as_a_success(team):
    report = cli("simulate", team("flow: {end: {value: escalated}}\noutput: {outcome: end}").folder, "--json").json
    assert (report["outcomes"], list(report["reasons"])) == ({"escalated": 100}, ["escalated"])


def test_the_printed_command_reproduces_a_run_that_loops(team):
    done = cli("simulate", shop(team).folder, "--runs=3", "--faults=1", "--fault-kinds=loop")
    again = cli(*shlex.split(done.stdout.partition("Reproduce one: agency ")[2]), "--json")
    assert "the same call to 'stock' a third time" in again.json["reasons"]["waiting: failure"]["text"]
    assert [run["twin"] for run in cli("runs", "--json").json] == [True]


def test_no_run_stays_in_memory(team):
    async def main():
        async with Runner() as runner:
            agency = await runner.load(shop(team).folder, twin=True)
            before = states()
            await simulate(runner, agency, range(60), {}, 5, approve=True)
            return states() - before

    def states():
        gc.collect()
        return sum(type(one) is RunState for one in gc.get_objects())

    assert asyncio.run(main()) <= 5


def test_each_broken_invariant_is_found_in_a_journal(team):
    agency = shop(team)
    result = agency.answer(agency.run({"sku": "ABC", "count": 1}, twin=True), "approve")
    with closing(Store()) as store:
        events, budget = store.events(result.run), store.state(result.run).budget
    anything = {"note": Contract({}), "sent": Contract({})}

    def found(events, outputs=anything):
        return [fault.partition(":")[0] for fault in broken(result.run, events, outputs)]

    write = next(e for e in events if isinstance(e, ev.CallStarted) and e.kind == "write")
    poorer = ev.BudgetChanged(replace(budget, model_calls=1))
    assert found(events) == []
    assert found(events[:-1]) == ["ended"]
    assert found([events[0], poorer, *events[1:]]) == ["no overspend"]
    assert found(events, anything | {"note": Contract({"type": "integer"})}) == ["no invalid hand-over"]
    assert found([*events, replace(write, key="again")]) == ["no repeated effect"]


def test_processes_share_the_runs_and_come_to_the_same_report(team):
    arguments = ("simulate", shop(team).folder, "--runs=41", "--faults=0.4", "--approve", "--json")
    one, three = (cli(*arguments, f"--processes={n}").json for n in (1, 3))
    for key in ("runs", "outcomes", "calls", "broken"):
        assert one[key] == three[key]
    counts = [{why: (r["runs"], r["seed"]) for why, r in report["reasons"].items()} for report in (one, three)]
    assert counts[0] == counts[1] != {}
