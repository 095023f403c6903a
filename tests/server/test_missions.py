import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_support import served_here, until

from agency_agents import Script
from agency_agents.definition.agency import Price
from agency_agents.runtime import allowance

KEYS = {
    "mission": "Watch {{ input.topic }}.",
    "schedule": "{cron: '* * * * * *', timezone: Asia/Shanghai}",
    "period_budget": "{per: month, model_calls: 1000}",
}
FLOW = "input: {topic: {type: string, default: batteries}}\nflow: {watch: {role: scout}}\n"
SCOUT = "---\nautonomy: L3\ndelegates: [reader]\n---\nYou scout."
TWO_CALLS = "flow:\n  a: {role: writer}\n  b: {role: writer, reads: [a]}\n"


def standing(team, **changes):
    keys = "".join(f"{key}: {value}\n" for key, value in (KEYS | changes).items() if value)
    return team(FLOW + keys, scout=SCOUT, reader="You read.")


def writes():
    return Script(writer=lambda request: {"text": "done"})


def test_an_l3_role_sets_goals_from_its_mission_and_its_memory(team):
    def scout(request):
        if "tasks" in str(request.frame.schema.get("properties", {}).keys()):
            return {"tasks": [{"id": "look", "to": "reader", "goal": "Read about sodium cells."}]}
        return {"text": "Sodium cells got cheaper."}

    model = Script(scout=scout, reader=lambda request: {"text": "They are cheaper."})
    with served_here(standing(team).folder, model=model) as client:
        until(lambda: sum(row["status"] == "succeeded" for row in client.runs()) >= 2)
    first, _, second, *_ = model.prompts("scout")
    assert "Watch batteries." in first and "odium" not in first
    assert "Sodium cells got cheaper." in second and "Read about sodium cells." in second


@pytest.mark.parametrize("key", KEYS)
def test_an_l3_role_needs_all_three(team, key):
    (problem,) = standing(team, **{key: None}).problems(Script())
    assert (problem.file, problem.line) == ("roles/scout.md", 2) and f"needs a `{key}`" in problem.cause


@pytest.mark.parametrize(
    ("key", "said"), [("mission: Watch.", "no role pursues"), ("period_budget: {per: day}", "limits nothing")]
)
def test_keys_that_would_do_nothing_are_mistakes(team, key, said):
    (problem,) = team(TWO_CALLS + key, writer="You write.").problems(Script())
    assert said in problem.cause


def test_the_period_budget_counts_waiting_runs_and_starts_again(team, monkeypatch):
    flow = "flow:\n  a: {role: writer}\n  go: {ask: 'Go on?', after: a}\n  b: {role: writer, reads: [go]}\n"
    agency = team(flow + "period_budget: {per: day, model_calls: 2}", writer="You write.")
    clock = type("Clock", (), {"time": lambda: now})
    monkeypatch.setattr(allowance, "time", clock)
    now = time.time()
    first, second, third = (agency.run(model=writes()) for _ in range(3))
    assert (first.status, second.status, third.status, third.usage.model_calls) == ("waiting", "waiting", "stopped", 0)
    stopped = agency.answer(first, "answer", "yes", writes())
    assert stopped.reason_code == "budget" and "the day's budget of 2 model_calls is spent" in stopped.reason
    assert agency.resume(stopped, writes(), budget={"model_calls": 500}).status == "stopped"
    assert agency.run(twin=True).status == "waiting"
    now += 86400
    assert agency.resume(stopped, writes()).status == "succeeded"


def test_runners_at_once_stay_inside_it_and_use_it_up(team):
    class Priced(Script):
        def price(self):
            return Price(input=1000, output=1000)

    async def slowly(request):
        await asyncio.sleep(0.002)
        return {"text": "word " * 200}

    async def several(runner):
        loaded = await runner.load(agency.folder)
        return await asyncio.gather(*(runner.run(loaded) for _ in range(6)))

    role = "---\nlimits: {output_tokens: 400}\n---\nYou write."
    agency = team(TWO_CALLS + "budget: {cost_usd: 50}\nperiod_budget: {per: month, cost_usd: 8}", writer=role)
    with ThreadPoolExecutor(3) as pool:
        results = [r for rs in pool.map(lambda _: agency.using(several, Priced(writer=slowly)), range(3)) for r in rs]
    assert 5 < sum(result.usage.cost_usd for result in results) <= 8
    assert "budget" in {result.reason_code for result in results} <= {None, "budget"}
