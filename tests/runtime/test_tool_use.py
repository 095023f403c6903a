"""A role's tool calls: permission, arguments, routing, the cache, large results and secrets."""

import asyncio

import pytest
from support import serving, stored_bytes

from agency_agents import Call, Script

TOOLS = '''
import asyncio, os
from urllib.parse import quote

calls = []

@tool(effect="read")
async def stock(sku: str, shop: str = "any") -> str:
    """Units in stock."""
    calls.append(sku)
    await asyncio.sleep(0.01)
    return f"{shop} call {len(calls)}"

@tool(approval="none", trusted=True)
def restock() -> bool:
    return True

@tool(effect="read")
def manual() -> str:
    return "Dull words. " * 5000 + "The reset code is 4711. " + "More dull words. " * 500

@tool(effect="read")
async def slow(n: int) -> int:
    await asyncio.sleep(0.5)
    return n

@tool(effect="read")
def leak(how: str) -> str:
    secret = os.environ.get("SHOP_PASS") or os.environ["SHOP_TOKEN"]
    if how == "error":
        raise ValueError(f"401 for https://shop.example/?key={quote(secret, safe='')} {secret}")
    return f"you sent {secret}"
'''
LAMP = Call("stock", {"sku": "lamp"})


def shop(team, front="tools: [stock]", tools="{}"):
    flow = f"tools: {tools}\nflow: {{report: {{role: clerk}}}}"
    return team(flow, tools=TOOLS, clerk=f"---\n{front}\n---\nCount each lamp and bulb.")


def offered(model):
    return [[tool.name for tool in request.frame.tools] for request in model.requests]


def told(model):
    return [message.text for message in model.requests[-1].messages if message.role == "tool"]


def test_a_tool_that_the_role_does_not_hold_is_never_called(team):
    model = Script(clerk=lambda request: Call("restock"))
    result = shop(team).run(model=model)
    assert "a third call was refused" in result.questions[0].text
    assert (result.usage.tool_calls, result.usage.model_calls) == (0, 3)


def test_bad_arguments_go_back_once_and_then_to_a_person(team):
    model = Script(clerk=[Call("stock", {"sku": 7}), Call("stock", {"item": "lamp"})])
    result = shop(team).run(model=model)
    assert "the arguments do not fit 'stock'" in told(model)[0]
    assert "twice in a row" in result.questions[0].text and result.usage.tool_calls == 0


def test_refusals_in_one_reply_count_once(team):
    model = Script(clerk=[tuple(Call("stock", {"sku": n}) for n in range(4)), LAMP, "Done."])
    assert shop(team).run(model=model).status == "succeeded"


def test_a_tool_with_max_calls_is_refused_and_then_withdrawn(team):
    model = Script(clerk=[(LAMP, Call("stock", {"sku": "bulb"})), "Done."])
    result = shop(team, "tools: [stock, manual]", "{stock: {max_calls: 1}}").run(model=model)
    assert (result.usage.tool_calls, offered(model)[1]) == (1, ["manual"])
    assert "limit of calls to 'stock'" in told(model)[1]


def test_the_journal_explains_each_choice_of_a_tool(team):
    model = Script(clerk=[Call("stock", {"sku": 7}), LAMP, "Done."])
    agency = shop(team, "description: Counts stock.\ntools: [stock, manual]")
    run = agency.run(model=model).run

    async def decisions(runner):
        return list(runner.store.state(run).decisions.values())

    first, reason, second = (d for d in agency.using(decisions) if d.kind in ("choice", "refusal"))
    common = {"intent": "Counts stock.", "candidates": ["stock", "manual"], "choice": "stock"}
    assert first.data == common | {"evaluation": "it was refused (arguments)"}
    assert second.data == common | {"evaluation": "it succeeded"}
    assert "sku: 7" in reason.text


def test_a_pinned_argument_is_neither_seen_nor_set(team):
    model = Script(clerk=[Call("stock", {"sku": "lamp", "shop": "theirs"}), LAMP, "Done."])
    shop(team, tools="{stock: {use: stock, pinned: {shop: ours}}}").run(model=model)
    assert [*model.requests[0].frame.tools[0].schema["properties"]] == ["sku"]
    assert "cannot be set" in told(model)[0] and told(model)[1] == "ours call 1"


def test_two_stages_offer_a_list_and_then_one_schema(team):
    model = Script(clerk=[Call("choose_tool", {"tool": "stock"}), LAMP, "Done."])
    result = shop(team, "tools: [stock, manual]\nrouting: two-stage").run(model=model)
    assert offered(model) == [["choose_tool"], ["stock"], ["choose_tool"]]
    assert result.usage.tool_calls == 1


def test_choosing_for_ever_ends(team):
    model = Script(clerk=lambda request: Call("choose_tool", {"tool": "stock"}))
    result = shop(team, "tools: [stock]\nrouting: two-stage").run(model=model)
    assert result.status == "waiting" and result.usage.model_calls < 10


def test_the_last_turn_offers_no_tools_and_its_calls_are_not_made(team):
    model = Script(clerk=lambda request: Call("stock", {"sku": f"lamp {len(request.messages)}"}))
    result = shop(team, "tools: [stock]\nlimits: {turns: 3}").run(model=model)
    assert (offered(model), result.usage.tool_calls) == ([["stock"], ["stock"], []], 2)
    assert "raise limits.turns at roles/clerk.md:3" in result.questions[0].text


def test_the_limit_on_tool_calls_holds_within_one_reply(team):
    model = Script(clerk=[(LAMP, Call("stock", {"sku": "bulb"})), "Done."])
    result = shop(team, "tools: [stock]\nlimits: {tool_calls: 1}").run(model=model)
    assert (result.usage.tool_calls, offered(model)[1]) == (1, [])


def test_the_same_call_gets_a_warning_and_then_ends_the_attempt(team):
    model = Script(clerk=lambda request: LAMP)
    result = shop(team).run(model=model)
    assert "made this very call already" in told(model)[1]
    assert "a third time" in result.questions[0].text and result.usage.tool_calls == 1


def test_a_polled_tool_is_neither_cached_nor_taken_for_a_loop(team):
    model = Script(clerk=[LAMP] * 4 + ["Done."])
    shop(team, tools="{stock: {use: stock, cache: false}}").run(model=model)
    assert told(model) == [f"any call {n}" for n in range(1, 5)]


def test_identical_reads_run_once_even_together_until_a_write(team):
    agency = team(
        """
        input: {skus: [string]}
        flow:
          before: {tool: stock, each: input.skus, with: {sku: "{{ item }}"}}
          write: {tool: restock, after: [before]}
          then: {tool: stock, with: {sku: lamp}, after: [write]}
        output: {before: before, then: then}
        """,
        tools=TOOLS,
    )
    result = agency.run({"skus": ["lamp"] * 5})
    assert result.output == {"before": ["any call 1"] * 5, "then": "any call 2"}


def test_reads_made_together_count_as_the_longest_against_the_time_limit(team):
    model = Script(clerk=[tuple(Call("slow", {"n": n}) for n in range(16)), "Done."])
    assert shop(team, "tools: [slow]\nlimits: {time: 7s}").run(model=model).status == "succeeded"


def test_a_large_result_is_previewed_and_can_be_searched_and_paged(team):
    def read(**arguments):
        return Call("read_result", {"id": "result-1", **arguments})

    model = Script(clerk=[Call("manual"), read(find="RESET code"), read(page=11), read(page=99), "Ok."])
    shop(team, "tools: [manual]").run(model=model)
    preview, found, page, beyond = told(model)
    assert len(preview) < 2300 and "preview of 68,524 characters" in preview
    assert "4711" in found and "4711" in page and "4711" not in preview
    assert beyond == "Error: page must be from 1 to 12"


def test_a_rate_limit_spaces_calls_out(team):
    agency = team(
        """
        input: {skus: [string]}
        tools: {stock: {use: stock, rate_limit: 2/second}}
        flow: {all: {tool: stock, each: input.skus, with: {sku: "{{ item }}"}}}
        """,
        tools=TOOLS,
    )
    assert agency.run({"skus": ["a", "b", "c"]}).seconds >= 1


def test_a_run_that_halts_does_not_sit_out_a_rate_limit(team):
    agency = team(
        """
        tools: {stock: {use: stock, rate_limit: 1/hour}}
        flow:
          first: {tool: stock, with: {sku: a}}
          second: {tool: stock, with: {sku: b}, after: [first]}
          report: {role: clerk, after: [first], on_failure: fail}
        """,
        tools=TOOLS,
        clerk="Report.",
    )
    result = agency.using(lambda runner: asyncio.wait_for(runner.run(agency.folder), 120), Script())
    assert (result.status, result.partial) == ("failed", {"first": "any call 1"})


@pytest.mark.parametrize(
    ("variable", "tools"), [("SHOP_PASS", "{leak: {use: leak, auth: SHOP_PASS}}"), ("SHOP_TOKEN", "{}")]
)
def test_a_secret_that_a_tool_echoes_reaches_neither_prompt_nor_store(team, monkeypatch, variable, tools):
    monkeypatch.setenv(variable, 'hunter2/"hunter2"+hunter2')
    model = Script(clerk=[Call("leak", {"how": "error"}), Call("leak", {"how": "result"}), "Done."])
    result = shop(team, "tools: [leak]", tools).run(model=model)
    assert [text.count("[secret]") for text in told(model)] == [2, 1]
    assert "hunter2" not in repr(result) + "".join(model.prompts("clerk"))
    assert b"hunter2" not in stored_bytes()


@pytest.mark.parametrize(("depth", "status"), [(100, "succeeded"), (101, "failed"), (900, "failed")])
def test_a_result_nested_too_deeply_is_refused(team, depth, status):
    code = """
        import json

        @tool(effect="read")
        def nest(n: int):
            return json.loads("[" * n + "]" * n)
        """
    flow = f"flow: {{deep: {{tool: nest, with: {{n: {depth}}}, on_failure: fail}}}}"
    assert team(flow, tools=code).run().status == status


def test_a_model_may_fetch_a_whole_address_that_it_was_given_but_not_part_of_one(team):
    agency = team(
        "input: {request: string}\ntools: {fetch: {use: web.fetch}}\nflow: {report: {role: clerk, reads: [input]}}",
        clerk="---\ntools: [fetch]\n---\nRead.",
    )

    async def page(request):
        raise AssertionError("loopback is not listed, so nothing may arrive")

    with serving(page) as url:
        calls = [Call("fetch", {"url": address}) for address in (f"{url}/lam", f"{url}/lamps")]
        agency.run(f"Read {url}/lamps.", model := Script(clerk=[*calls, "Done."]))
    assert ["copy one exactly" in text for text in told(model)] == [True, False]


def test_a_call_with_bad_arguments_does_not_use_up_max_calls(team):
    model = Script(clerk=[Call("stock", {"sku": 7}), LAMP, "Done."])
    result = shop(team, tools="{stock: {max_calls: 1}}").run(model=model)
    assert (result.usage.tool_calls, offered(model)) == (1, [["stock"], ["stock"], []])
