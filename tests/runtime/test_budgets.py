"""Budgets, limits and the fallbacks, in their order."""

import asyncio
import re

import pytest
from aiohttp import web
from generated_flows import Priced
from support import serving

from agency_agents import Call, CallError, Script
from agency_agents.core.bounds import upper_bound
from agency_agents.core.messages import Reply
from agency_agents.core.usage import Usage
from agency_agents.services.batch import Batch

EACH = "input: {words: [string]}\nflow: {said: {role: parrot, each: input.words}}"
ONE = "flow: {note: {role: clerk}}"
BUSY = CallError("busy", "429", transient=True)


def test_a_spent_budget_stops_with_partial_results_and_its_own_advice_continues_it(team):
    agency = team("flow: {a: {role: clerk}, b: {role: clerk, reads: [a]}}", clerk="Write.")
    model = Script(clerk=["one", "two"])
    stopped = agency.run(model=model, budget={"model_calls": 1})
    assert (stopped.status, stopped.reason_code) == ("stopped", "budget")
    assert "budget of 1 model_calls is spent: 1 used" in stopped.reason
    assert stopped.partial == {"a": {"text": "one"}}
    assert agency.resume(stopped, model).status == "stopped"
    name, amount = re.search(r"--budget (\w+)=(\d+)", stopped.reason).groups()
    assert agency.resume(stopped, model, budget={name: int(amount)}).output == {"text": "two"}


def test_calls_blocked_only_by_reservations_wait_for_them_to_settle(team):
    agency = team("budget: {cost_usd: 0.05}\n" + EACH, parrot="Repeat.")
    under_way = []

    async def reply(request):
        under_way.append(request.key)
        await asyncio.sleep(0.01)
        assert len(under_way) <= 2  # each may cost a little over two cents
        under_way.remove(request.key)
        return "word"

    result = agency.run({"words": list("abcdefgh")}, Priced(parrot=reply))
    assert (result.status, result.usage.model_calls) == ("succeeded", 8)


def test_parallel_calls_that_use_their_worst_case_cannot_overspend_together(team):
    def reply(request):
        return Reply('{"text": "a"}', usage=Usage(output_tokens=request.max_output_tokens))

    agency = team("budget: {cost_usd: 0.05}\n" + EACH, parrot="Repeat.")
    result = agency.run({"words": list("abcdefgh")}, Priced(parrot=reply))
    assert result.reason_code == "budget" and 0.04 < result.usage.cost_usd <= 0.05


def test_an_overall_budget_below_one_full_reply_is_spent_and_not_overspent(team):
    agency = team(ONE, clerk="Write.")

    async def rows(runner):
        batch = Batch(runner, await runner.load(agency.folder), {n: {} for n in range(9)}, "all", {"tokens": 3000})
        await batch.run(4, lambda line, result: None)
        return list(batch.results.values())

    results = agency.using(rows, Script(clerk=lambda request: Reply("Done.", usage=Usage(input_tokens=500))))
    assert sum(result.status == "succeeded" for result in results) >= 4
    assert sum(result.usage.input_tokens for result in results) <= 3000
    assert any("overall budget of 3,000 tokens is spent: 2," in (result.reason or "") for result in results)


def test_a_tight_budget_counts_earlier_turns_as_the_model_did_and_not_by_their_bytes(team):
    tools = '@tool(effect="read")\ndef look() -> str:\n    return "Found."'
    agency = team(
        ONE.replace("clerk", "clerk, goal: " + "Look hard. " * 1000), tools=tools, clerk="---\ntools: [look]\n---\nGo."
    )
    result = agency.run(model=Script(clerk=[Call("look"), "Done."]), budget={"tokens": 13_000})
    assert result.status == "succeeded"


def test_a_decoders_choices_are_not_reserved_as_if_they_were_in_the_prompt(team):
    agency = team(ONE, clerk=f"---\noutput: {{n: {{enum: {list(range(3000))}}}}}\n---\nChoose.")
    assert agency.run(twin=True, budget={"tokens": 3000}).status == "succeeded"


def test_missing_usage_is_charged_at_its_worst_and_an_unknown_price_is_not_zero(team):
    class Unpriced(Script):
        def price(self):
            return None

    agency = team(ONE, clerk="Write.")
    usage = agency.run(model=Unpriced(clerk=[Reply("Done.")])).usage
    assert (usage.output_tokens, usage.estimated_calls, usage.cost_usd) == (4096, 1, None)
    assert bound(agency, Unpriced())["cost_usd"] is None


def test_working_time_runs_out_but_waiting_for_a_person_is_free(team, later):
    agency = team("budget: {time: 3}\n" + ONE, clerk="Write.")
    model = Script(clerk=[lambda request: asyncio.sleep(30), "Done."])
    paused = agency.run(model=model, pause_before=["note"])
    later(60)
    stopped = agency.answer(paused, "continue", model=model)
    assert "time budget of 3s is spent" in stopped.reason
    assert agency.resume(stopped, model).usage == stopped.usage
    result = agency.resume(stopped, model, budget={"time": "1m"})
    assert result.status == "succeeded"
    assert (result.usage.model_calls, result.usage.estimated_calls) == (2, 1)  # lost, still charged


@pytest.mark.parametrize(
    ("front", "reply", "said"),
    [
        ("limits: {time: 0.1}", lambda request: asyncio.sleep(30), "limits.time at roles/clerk.md:2"),
        ("limits: {tokens: 20}", "Done.", "limits.tokens at roles/clerk.md:2"),
        ("expected_tokens: 5", "Done.", "of 20 tokens"),
        ("output: {n: integer}", {"n": "many"}, "two replies in a row broke the contract"),
        ("name: Clerk", {"_status": "give_up", "_note": "no data"}, "it gave up: no data"),
    ],
)
def test_a_task_that_fails_asks_while_other_branches_carry_on(team, front, reply, said):
    agency = team(
        "flow: {note: {role: clerk}, a: {role: other}, b: {role: other, reads: [a]}}",
        clerk=f"---\n{front}\n---\nWrite.",
        other="Work.",
    )
    waiting = agency.run(model=Script(clerk=[reply] * 2, other=["one", "two"]))
    [question] = waiting.questions
    assert said in question.text and question.choices == ("retry", "amend", "skip", "abort")
    assert [*waiting.partial] == ["a", "b"]


def test_a_model_is_retried_five_times_and_an_amendment_reaches_the_next_attempt(team):
    agency = team(ONE, clerk="Write.")
    model = Script(clerk=[BUSY] * 11 + ["Done."])
    waiting = agency.run(model=model)
    assert waiting.usage.model_calls == 6
    result = agency.answer(waiting, "amend", "Keep it short.", model)
    assert result.status == "succeeded" and "Keep it short." in model.prompts("clerk")[-1]


def test_retry_after_is_honoured_unless_it_is_too_long(team):
    def busy(seconds):
        return CallError("busy", "429", transient=True, retry_after=seconds)

    agency = team(ONE, clerk="Write.")
    assert agency.run(model=Script(clerk=[busy(0.3), "Done."])).seconds >= 0.3
    assert agency.run(model=Script(clerk=[busy(3600)])).status == "waiting"
    agency.write("roles/clerk.md", "---\nlimits: {time: 60s}\n---\nWrite.")
    assert "time limit" in agency.run(model=Script(clerk=[busy(100)])).questions[0].text


def test_the_next_model_in_the_chain_takes_over_and_the_result_says_so(team):
    async def serve(request):
        name = (await request.json())["model"]
        message = {"role": "assistant", "content": '{"n": 1}' if name == "good" else "One!"}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    with serving(serve) as url:
        chain = ", ".join(f"{{use: 'openai:{name}', base_url: '{url}'}}" for name in ("bad", "good"))
        clerk = "---\noutput: {n: integer}\n---\nCount."
        result = team(f"models: {{default: [{chain}]}}\n{ONE}", clerk=clerk).run()
    assert (result.output, result.usage.model_calls) == ({"n": 1}, 3)
    assert result.caveats[0].endswith("used openai:good instead")


def test_a_retry_after_from_one_model_does_not_hold_up_its_fallback(team):
    async def serve(request):
        if (await request.json())["model"] == "busy":
            return web.json_response({"error": {"message": "Later."}}, status=429, headers={"Retry-After": "100"})
        return web.json_response({"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]})

    with serving(serve) as url:
        chain = ", ".join(f"{{use: 'openai:{name}', base_url: '{url}'}}" for name in ("busy", "idle"))
        agency = team(f"models: {{default: [{chain}]}}\n{ONE}", clerk="---\nlimits: {time: 60s}\n---\nWrite.")
        assert agency.run(budget={"time": 10}).output == {"text": "Done."}


def test_retries_of_a_model_that_hangs_leave_time_for_its_fallback(team):
    async def serve(request):
        if (await request.json())["model"] == "hung":
            await asyncio.sleep(30)
        return web.json_response({"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]})

    with serving(serve) as url:
        chain = ", ".join(f"{{use: 'openai:{name}', base_url: '{url}', timeout: 1}}" for name in ("hung", "well"))
        result = team(f"models: {{default: [{chain}]}}\n{ONE}", clerk="Write.").run(budget={"time": 5.9})
    assert result.output == {"text": "Done."}


FLAKY = """
@tool(effect="read", fallback="mirror")
def main() -> str:
    raise ConnectionError("refused")

@tool(effect="read")
def mirror() -> str:
    return "from the mirror"

@tool(effect="read")
def down(n: int) -> str:
    raise ConnectionError("refused")
"""


def test_a_tool_is_retried_three_times_and_the_result_names_its_fallback(team):
    result = team("flow: {got: {tool: main}}", tools=FLAKY).run()
    assert (result.output, result.usage.tool_calls) == ("from the mirror", 5)
    assert result.caveats == ["got: tool 'main' failed: ConnectionError: refused; used 'mirror' instead"]


def test_a_role_is_told_of_a_tool_that_stays_down_and_so_is_the_reader(team):
    agency = team(ONE, tools=FLAKY, clerk="---\ntools: [down]\nlimits: {tool_calls: 2}\n---\nLook.")
    result = agency.run(model=Script(clerk=[Call("down", {"n": 1}), Call("down", {"n": 2}), "No."]))
    assert result.caveats == ["note: tool 'down' failed: ConnectionError: refused"] * 2


def bound(agency, model):
    return upper_bound(agency.using(lambda runner: runner.load(agency.folder), model))


def test_the_bound_is_what_the_worst_model_reaches(team):
    agency = team(
        "input: {words: {type: array, maxItems: 2}}\nflow: {said: {role: parrot, each: input.words, on_failure: skip}}",
        tools=FLAKY,
        parrot="---\ntools: [down]\nrouting: one-stage\nlimits: {turns: 3, tool_calls: 2}\n---\nCall down.",
    )

    def worst(request):
        n = len(request.messages)
        return Call("down", {"n": n}) if request.key.endswith("try-6") else BUSY

    usage = agency.run({"words": ["a", "b"]}, Script(parrot=worst)).usage
    most = bound(agency, Script())
    assert (usage.model_calls, usage.tool_calls) == (most["model_calls"], most["tool_calls"])
    assert most == {"model_calls": 36, "tool_calls": 16, "tokens": 1_000_000, "cost_usd": 0}
    agency.write("roles/parrot.md", (agency.folder / "roles/parrot.md").read_text().replace("Call down.", ""))
    assert bound(agency, Script())["model_calls"] == 36 + 2 * 6  # each task may ask once whether the tool fits


def test_the_budget_bounds_what_the_flow_does_not(team):
    most = bound(team("budget: {cost_usd: 0.5}\n" + EACH, parrot="Repeat."), Priced())
    assert most == {"model_calls": 200, "tool_calls": 0, "tokens": 1_000_000, "cost_usd": 0.5}


def test_a_reply_cut_short_by_the_budget_is_asked_for_again_in_full(team):
    agency, model = team(ONE, clerk="Write."), Script(clerk=lambda request: "word " * 2000)
    stopped = agency.run(model=model, budget={"tokens": 2000})
    assert stopped.reason_code == "budget"
    assert agency.resume(stopped, model, budget={"tokens": 20_000}).status == "succeeded"
    assert len(set(model.prompts("clerk"))) == 1


def test_a_step_hands_on_no_result_of_a_fallback_that_has_another_shape(team):
    tools = """
    @tool(effect="read", fallback="rough")
    def stock() -> int:
        raise ValueError("down")

    @tool(effect="read")
    def rough() -> str:
        return "plenty"
    """
    result = team("flow: {units: {tool: stock, on_failure: fail}}", tools=tools).run()
    assert result.reason_code == "bad-result" and "its fallback 'rough' does not fit" in result.reason
