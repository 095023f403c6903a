"""Writes: approvals, unknown outcomes, verify and undo, leases, grants, shadow, outside text."""

import asyncio
from pathlib import Path

import pytest

from agency_agents import Call, Runner, Script

TOOLS = """
import asyncio, time
from pathlib import Path
from agency_agents import CallError

LOG = Path("log").resolve()

def log(line):
    with open(LOG, "a", encoding="utf-8") as file:
        print(line, file=file)

@tool
def pay(to: str, amount: int = 1) -> str:
    log(f"pay {to} {amount}")
    return "receipt"

@tool
def refund(receipt: str) -> str:
    if Path("refunds-are-down").exists():
        raise CallError("down", "refunds are down", unsent=True)
    log(f"refund {receipt}")
    return "refunded"

@tool(timeout=0.05)
async def hang() -> str:
    log("hang")
    await asyncio.sleep(30)

@tool(effect="idempotent")
def put(idempotency_key: str) -> str:
    log(idempotency_key)
    tries = len(Path("log").read_text().split())
    if tries <= 4:
        raise CallError("down", "down", transient=True, unknown=tries == 1, unsent=tries > 1)
    return "stored"

@tool(effect="read")
def balance() -> int:
    return int(Path("balance").read_text())

@tool(effect="read")
def compliance(to: str) -> dict:
    return {"decision": {"ann": "APPROVED", "bob": "REJECTED", "cy": "PENDING"}[to],
            "reason": "policy", "evidence_id": "P-7"}

@tool(lease={"resource": "{{ host }}", "wait": 20}, approval="none")
def restart(host: str, seconds: float = 0.02) -> str:
    log("begin")
    time.sleep(seconds)
    log("end")
    return host
"""
APPROVED = {"reason": "fine", "decision": "APPROVED"}


def log():
    return Path("log").read_text("utf-8").splitlines() if Path("log").exists() else []


def kinds(result):
    return [question.kind for question in result.questions]


def outcomes(result):
    return [(effect.tool, effect.outcome) for effect in result.effects]


def test_a_write_waits_for_a_person_who_sees_and_may_edit_its_arguments(team):
    agency = team("flow: {paid: {tool: pay, with: {to: 赵箭, amount: 90}}}", tools=TOOLS)
    waiting = agency.run()
    assert '"to": "赵箭"' in waiting.questions[0].text and not log()
    result = agency.answer(waiting, "approve", '{"amount": 9}')
    assert (log(), result.effects[0].arguments) == (["pay 赵箭 9"], {"to": "赵箭", "amount": 9})


def test_a_fallback_gets_the_arguments_as_a_person_edited_them(team):
    Path("refunds-are-down").touch()
    tools = "{refund: {fallback: note}, note: {use: log_it, approval: none}}"
    code = TOOLS + "def log_it(receipt: str): log(receipt)"
    agency = team(f"tools: {tools}\nflow: {{back: {{tool: refund, with: {{receipt: R1}}}}}}", tools=code)
    agency.answer(agency.run(), "approve", {"receipt": "R2"})
    assert log() == ["R2"]


def test_a_role_is_told_that_a_person_edited_its_call(team):
    agency = team("flow: {paid: {role: clerk}}", tools=TOOLS, clerk="---\ntools: [pay]\n---\nPay.")
    model = Script(clerk=[Call("pay", {"to": "ann", "amount": 90}), "Paid."])
    agency.answer(agency.run(model=model), "approve", {"amount": 9}, model)
    assert '"amount":9}' in model.requests[-1].messages[-1].text


def test_a_misspelt_name_in_a_lease_is_a_mistake(team):
    agency = team("tools: {restart: {lease: '{{ hots }}'}}\nflow: {r: {tool: restart, with: {host: a}}}", tools=TOOLS)
    assert ["to 'host'" in problem.fix for problem in agency.problems()] == [True]


def test_words_that_come_with_an_approval_do_not_become_its_argument(team):
    agency = team("flow: {back: {tool: refund, with: {receipt: R1}}}", tools=TOOLS)
    agency.answer(agency.run(), "approve", "looks good")
    assert log() == ["refund R1"]


def test_a_rejected_write_is_skipped_and_a_deadline_never_approves(team, later):
    agency = team("flow: {paid: {tool: pay, with: {to: ann}, deadline: 1h}}", tools=TOOLS)
    waiting = agency.run()
    later(3600)
    assert "the deadline rejected the call to 'pay'" in agency.resume(waiting).reason
    assert not log()


def test_the_inbox_lists_every_open_approval(team):
    agency = team(
        "input: {to: [string]}\nflow: {paid: {tool: pay, each: input.to, with: {to: '{{ item }}'}}}", tools=TOOLS
    )
    waiting = agency.run({"to": ["ann", "bob", "cy"]})
    assert kinds(waiting) == ["approval"] * 3
    assert (len(agency.answer(waiting, "approve").questions), log()) == (2, ["pay ann 1"])


@pytest.mark.parametrize(
    ("to", "status", "said"),
    [
        ("ann", "succeeded", ""),
        ("bob", "succeeded", "compliance rejected the call to 'pay': policy [P-7]"),
        ("cy", "waiting", "PENDING: policy [P-7]"),
        ("dee", "waiting", "KeyError"),
    ],
)
def test_a_tool_approves_rejects_or_passes_it_to_a_person(team, to, status, said):
    flow = f"flow: {{paid: {{tool: pay, with: {{to: {to}}}, approval: compliance}}}}"
    result = team(flow, tools=TOOLS).run()
    assert (result.status, len(log())) == (status, to == "ann")
    assert said in (result.questions[0].text if result.questions else result.reason or "")


def test_after_a_persons_edit_the_others_decide_again(team):
    agency = team("flow: {paid: {tool: pay, with: {to: ann}, approval: [compliance, person]}}", tools=TOOLS)
    assert "compliance rejected" in agency.answer(agency.run(), "approve", {"to": "bob"}).reason
    assert not log()


def test_a_write_that_times_out_is_a_question_and_never_a_retry(team):
    agency = team("flow: {h: {tool: hang, approval: none, on_failure: skip}}", tools=TOOLS)
    waiting = agency.run()
    assert (kinds(waiting), outcomes(waiting)) == (["outcome"], [("hang", "unknown")])
    assert (kinds(agency.resume(waiting)), log()) == (["outcome"], ["hang"])
    again = agency.answer(waiting, "retry")
    result = agency.answer(again, "happened", "it did")
    assert (result.output, outcomes(result), log()) == ("it did", [("hang", "done")], ["hang"] * 2)


def test_an_idempotent_write_keeps_its_key_and_has_no_fallback_once_it_may_have_happened(team):
    agency = team(
        """
        tools: {put: {use: put, fallback: hang}}
        flow: {stored: {tool: put, approval: none}}
        """,
        tools=TOOLS,
    )
    waiting = agency.run()
    assert (kinds(waiting), outcomes(waiting)) == (["failure"], [("put", "unknown")])
    result = agency.answer(waiting, "retry")
    assert (outcomes(result), len(log()), len(set(log()))) == ([("put", "done")], 5, 1)


def test_repeating_a_write_asks_first(team):
    agency = team(
        "tools: {pay: {use: pay, trusted: true}}\nflow: {paid: {role: clerk, approval: none}}",
        tools=TOOLS,
        clerk="---\ntools: [pay]\n---\nPay ann.",
    )
    model = Script(clerk=[Call("pay", {"to": "ann"})] * 2 + ["Paid."])
    waiting = agency.run(model=model)
    assert kinds(waiting) == ["repeat"]
    result = agency.answer(waiting, "reuse", model=model)
    assert (outcomes(result), log()) == ([("pay", "done")], ["pay ann 1"])


def test_a_request_that_differs_on_a_second_pass_starts_afresh_and_keeps_its_writes(team):
    agency = team(
        "tools: {pay: {use: pay, trusted: true}}\nflow: {paid: {role: clerk, approval: none, review: person}}",
        tools=TOOLS,
        clerk="---\ntools: [pay]\n---\nPay ann.",
    )
    model = Script(clerk=[Call("pay", {"to": "ann"}), "Paid."] * 2)
    waiting = agency.run(model=model)
    model.one_stage_tools = 0  # as an upgrade might, this changes what is sent
    assert (kinds(agency.answer(waiting, "accept", model=model)), log()) == (["repeat"], ["pay ann 1"])


VERIFIED = """
flow:
  paid:
    tool: pay
    with: {to: ann}
    verify: {tool: balance, assert: output == 0, within: 0.1}
    undo: {tool: refund, with: {receipt: "{{ output }}"}}
    on_failure: fail
"""


@pytest.mark.parametrize(
    ("balance", "status", "done"),
    [
        ("0", "succeeded", ["pay ann 1"]),
        ("5", "failed", ["pay ann 1", "refund receipt"]),
        ("unreadable", "waiting", ["pay ann 1"]),
    ],
)
def test_one_approval_covers_a_write_its_verification_and_its_undoing(team, balance, status, done):
    agency = team(VERIFIED, tools=TOOLS)
    Path("balance").write_text(balance)
    waiting = agency.run()
    assert "If not, refund(" in waiting.questions[0].text
    assert (agency.answer(waiting, "approve").status, log()) == (status, done)


def test_an_undo_that_fails_asks_even_in_unattended_work(team):
    agency = team(VERIFIED.replace("fail\n", "skip\n"), tools=TOOLS)
    Path("balance").write_text("5")
    Path("refunds-are-down").touch()
    asked = agency.answer(agency.run(), "approve")
    assert "it still stands" in asked.questions[0].text
    assert "a person undid the write" in agency.answer(asked, "undone").reason


def test_a_write_that_was_undone_is_made_afresh_on_retry(team):
    agency = team(VERIFIED.replace("fail\n", "ask\n"), tools=TOOLS)
    Path("balance").write_text("5")
    failed = agency.answer(agency.run(), "approve")
    Path("balance").write_text("0")
    assert agency.answer(agency.answer(failed, "retry"), "approve").status == "succeeded"
    assert log() == ["pay ann 1", "refund receipt", "pay ann 1"]


FAILS_ELSEWHERE = """
flow:
  paid:
    tool: pay
    with: {to: ann}
    approval: none
    verify: {tool: after_the_failure, assert: output, within: 0.1}
    undo: {tool: refund, with: {receipt: R1}}
  other: {tool: once_paid, checks: [{assert: "false"}], on_failure: fail}
"""
IN_THAT_ORDER = """
async def until(file):
    while not Path(file).exists():
        await asyncio.sleep(0.01)

@tool(effect="read")
async def once_paid() -> None:
    await until("log")

@tool(effect="read")
async def after_the_failure() -> bool:
    await until("failed")
    return False
"""


@pytest.mark.parametrize(
    ("calls", "done", "caveats"),
    [(99, ["pay ann 1", "refund R1"], []), (3, ["pay ann 1"], ["paid: its write was neither verified nor undone"])],
)
def test_a_run_that_fails_first_verifies_and_undoes_its_writes_or_says_that_it_could_not(team, calls, done, caveats):
    agency = team(FAILS_ELSEWHERE, tools=TOOLS + IN_THAT_ORDER)

    def see(state, event):
        if getattr(event, "state", "") == "failed":
            Path("failed").touch()

    async def main():
        async with Runner(on_event=see) as runner:
            return await runner.run(agency.folder, budget={"tool_calls": calls})

    result = asyncio.run(main())
    assert (result.status, log(), result.caveats) == ("failed", done, caveats)


def test_in_shadow_a_write_is_recorded_and_not_made(team):
    agency = team(VERIFIED + "    checks: [{assert: output == 'receipt'}]", tools=TOOLS)
    result = agency.answer(agency.run(shadow=True), "approve")
    assert (result.status, outcomes(result), log()) == ("succeeded", [("pay", "shadowed")], [])


def test_a_lease_has_one_holder_across_runners(team):
    agency = team("flow: {up: {tool: restart, with: {host: db}}}", tools=TOOLS)

    async def one():
        async with Runner() as runner:
            return await runner.run(agency.folder)

    async def three():
        return await asyncio.gather(one(), one(), one())

    assert {result.status for result in asyncio.run(three())} == {"succeeded"}
    assert log() == ["begin", "end"] * 3


def test_a_lease_outlives_a_timeout_and_waiting_too_long_for_it_asks(team):
    agency = team(
        """
        tools: {restart: {use: restart, timeout: 0.05, lease: {resource: db, wait: 0.2}}}
        flow:
          slow: {tool: restart, with: {host: db, seconds: 3600}}
          next: {tool: restart, with: {host: db}}
        """,
        tools=TOOLS,
    )
    waiting = agency.run()
    assert (kinds(waiting), log()) == (["outcome", "failure"], ["begin"])
    assert "'db' is still held by run" in waiting.questions[1].text


def granting(team, grant, step="{role: clerk, approval: none}"):
    return team(
        f"tools: {{pay: {{use: pay, trusted: true}}}}\nflow: {{paid: {step}}}",
        tools=TOOLS,
        clerk=f"---\nmay_request: [{grant}]\n---\nPay ann.",
        boss="Decide.",
    )


REQUEST = Call("request_tool", {"tool": "pay", "reason": "an invoice is due"})


def test_a_tool_that_may_be_requested_is_held_only_once_granted(team):
    agency = granting(team, "{tool: pay, by: [boss, person]}")
    pay = Call("pay", {"to": "ann"})
    model = Script(clerk=[pay, REQUEST, pay, "Paid."], boss=[APPROVED])
    waiting = agency.run(model=model)
    assert "an invoice is due" in waiting.questions[0].text and not log()
    assert "Refused: 'pay' is not one of your tools" in model.prompts("clerk")[1]
    assert (agency.answer(waiting, "approve", model=model).status, log()) == ("succeeded", ["pay ann 1"])


def test_a_grant_lapses_across_a_restart(team, later):
    agency = granting(team, "{tool: pay, by: boss, time: 10m}", "{role: clerk, review: person}")
    model = Script(clerk=[REQUEST, Call("pay", {"to": "ann"}), "Too late."], boss=[APPROVED])
    waiting = agency.run(model=model)
    later(600)
    result = agency.answer(agency.answer(waiting, "approve", model=model), "accept", model=model)
    assert "your grant for 'pay' has lapsed" in model.prompts("clerk")[2]
    assert (result.status, result.usage.model_calls, log()) == ("succeeded", 4, [])


@pytest.mark.parametrize("approval", ["none", "boss", "[boss, {by: person, when: 'false'}]"])
def test_once_a_role_has_read_outside_text_a_person_decides_on_its_free_text(team, approval):
    agency = team(
        f"flow: {{paid: {{role: clerk, approval: {approval}}}}}",
        tools=TOOLS,
        clerk="---\ntools: [pay]\n---\nPay ann and bob.",
        boss="Decide.",
    )
    # The first write's own result is the outside text, which no static check can rule out.
    model = Script(clerk=[Call("pay", {"to": "ann"}), Call("pay", {"to": "bob"})], boss=[APPROVED] * 2)
    assert (kinds(agency.run(model=model)), log()) == (["approval"], ["pay ann 1"])


@pytest.mark.parametrize(
    ("step", "asks"),
    [
        ("{tool: pay, with: {to: '{{ input.to }}'}}", True),
        ("{tool: pay, each: '[input.to]', with: {to: '{{ item }}'}}", True),
        ("{tool: pay, when: input.to, with: {to: ann}}", False),
        ("{tool: open_pay, with: {to: '{{ input.to }}'}}", False),
        (
            "{tool: pay, with: {to: ann}, verify: {tool: balance, assert: 'true'},"
            " undo: {tool: refund, with: {receipt: '{{ input.to }}'}}}",
            True,
        ),
    ],
)
def test_a_person_decides_when_outside_input_reaches_a_step_that_nobody_approves(team, step, asks):
    tools = "{pay: {approval: none}, open_pay: {use: pay, approval: none, accepts_outside: [to]}}"
    agency = team(f"input: {{to: string}}\ntools: {tools}\nflow: {{paid: {step}}}", tools=TOOLS)
    Path("balance").write_text("0")
    assert agency.run("赵箭").status == "succeeded"
    assert (kinds(agency.run("赵箭", outside=True)), len(log())) == ((["approval"], 1) if asks else ([], 2))


def test_outside_input_is_still_outside_when_a_later_run_remembers_it(team):
    flow = """
    input: {to: string}
    flow:
      next: {value: "{{ input.to }}", remember: next}
      paid: {tool: pay, when: memory.next, with: {to: "{{ memory.next }}"}, approval: none}
    """
    agency = team(flow, tools=TOOLS)
    agency.run("a stranger", outside=True)
    assert (kinds(agency.run("ann")), log()) == (["approval"], [])


@pytest.mark.parametrize(
    ("when", "asks"),
    [
        ("input.yuan > 100", True),
        ("100 <= input.yuan", True),
        ("input.yuan | default(0) > 100", False),
        ("100 < input.yuan | default(0)", False),
        ("input.yuan != null and input.yuan > 100", False),
    ],
)
def test_an_amount_that_is_missing_does_not_count_as_a_small_one(team, when, asks):
    approval = f"[{{by: person, when: '{when}'}}]"
    flow = f"input: {{yuan: 'integer?'}}\nflow: {{paid: {{tool: pay, with: {{to: ann}}, approval: {approval}}}}}"
    assert (kinds(team(flow, tools=TOOLS).run()), bool(log())) == (["approval"] * asks, not asks)
