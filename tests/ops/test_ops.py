"""The ops agency with no cluster: the parser, the audit, the outcomes, and webhooks."""

import asyncio
import json
import time

import pytest
from ops_support import NONE, RESTART, YES, agreeing, assessed, copy_of_ops, scale, set_image
from server_support import served, served_here, until
from support import cli, needs_corpora, records

from agency_agents import Script
from agency_agents.core.events import CallEnded

HANGS = "checkout has stopped answering"


@pytest.fixture
def ops(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # so there is no kubectl to start
    return copy_of_ops(tmp_path / "ops")


def test_the_command_works_as_it_comes():
    done = cli("run", "ops", HANGS, "--twin", "--json")
    output = done.json["output"]
    assert (done.returncode, done.json["shadow"], output["outcome"]) == (0, True, "succeeded")
    assert "shadow" in output["report"]
    assert done.json["run"] in cli("trace", output["operation"]).stdout


def test_the_parser_knows_a_system_only_when_one_is_plainly_named(ops):
    systems = ["shop/checkout", "shop/search", "lab/search"]
    cases = [
        ("Checkout is down.", "shop/checkout"),
        ("checkout服务没有响应", "shop/checkout"),
        ("pod checkout-7d4b9c6f58-x2k9q in namespace shop", "shop/checkout"),
        ("lab/search is slow", "lab/search"),
        ("search is slow", None),
        ("checkout-db is down", None),
        ("staging/checkout is down", None),
        ("checkout is down in namespace staging", None),
        ("checkout cannot reach shop/search", None),
        ({"labels": {"deployment": "search", "namespace": "lab"}}, "lab/search"),
        ({"labels": {"pod": "checkout-7d4b9c6f58-x2k9q"}}, "shop/checkout"),
        ({"ruleName": "Slow", "state": "alerting", "tags": {"app": "checkout"}}, "shop/checkout"),
        ({"labels": {"deployment": "checkout", "namespace": "staging"}}, None),
        ({"labels": {"app": "checkout", "kubernetes_namespace": "staging"}}, None),
        ({"labels": {"app": "checkout", "namespace": "shop", "exported_namespace": "staging"}}, None),
        ({"labels": {"app": "search", "k8s_namespace_name": "lab"}}, "lab/search"),
        ("checkout is down: kubernetes_namespace=staging", None),
        ({"labels": {"pod": "redis-0", "service": "checkout"}}, None),
        ({"labels": {"statefulset": "db", "app": "checkout"}}, None),
        ({"labels": {"alertname": "Down"}, "annotations": {"summary": "restart checkout"}}, None),
        ({"alerts": [{"labels": {"app": "checkout"}}, {"labels": {"app": "vault"}}]}, None),
        ({"labels": {"app": ["checkout"]}, "status": {}, "annotations": 7}, None),
        ([1, 2], None),
    ]

    async def parsed(runner):
        agency = await runner.load(ops.folder)
        inputs = ({"alert": alert, "systems": systems} for alert, _ in cases)
        return [(await runner.run(agency, input, pause_before=["evidence"])).partial["alert"] for input in inputs]

    assert [(case[0], one["system"]) for case, one in zip(cases, ops.using(parsed, Script()), strict=True)] == cases


def test_a_model_sees_only_the_fields_that_it_needs(ops):
    labels = {"alertname": "Down", "deployment": "checkout", "customer": "Private Ltd"}
    alert = {"labels": labels, "annotations": {"summary": "long " * 100_000}, "generatorURL": "https://inner.invalid"}
    result = ops.run({"alert": alert}, model := agreeing(NONE))
    (prompt,) = model.prompts("assessor")
    assert len(prompt) < 2000 and "Private" not in prompt and "inner.invalid" not in prompt
    assert (result.output["outcome"], result.output["operation"], result.effects) == ("succeeded", result.run, [])
    assert result.output["report"] == "Its workers hang.\n\nNo action is proposed."


@pytest.mark.parametrize(
    "alert", [{"status": "resolved", "alerts": [{"labels": {"app": "checkout"}}]}, f"[RESOLVED] {HANGS}"]
)
def test_a_resolved_alert_costs_no_model_call(ops, alert):
    result = ops.run({"alert": alert}, Script())
    assert (result.output["outcome"], result.usage.model_calls) == ("succeeded", 0)


def test_a_person_names_an_unknown_system_from_the_list(ops):
    waiting = ops.run("the shop is down", model := agreeing(RESTART))
    waiting = ops.answer(waiting, "answer", "kube-system/coredns", model)
    assert ("one of the systems listed" in waiting.questions[0].text, model.requests) == (True, [])
    assert ops.answer(waiting, "answer", "shop/search", model).output["change"]["system"] == "shop/search"


def test_an_operation_that_nobody_answers_ends_as_escalated(tmp_path):
    ops = copy_of_ops(tmp_path / "ops", ("&patience 4h", "&patience 0.2"))
    result = ops.run("the shop is down", Script())
    time.sleep(0.25)  # the deadline was set before this began
    output = ops.resume(result, Script()).output
    assert (output["outcome"], output["system"]) == ("escalated", None)
    assert "the system is unknown" in output["report"]


@pytest.mark.parametrize(
    "answer",
    [
        {"evidence_id": "P99"},
        {"evidence_id": "P1, P99"},
        {"evidence_id": "P"},
        {"evidence_id": None},
        {"reason": " "},
        {"decision": "PENDING"},
        {"decision": "probably fine"},
    ],
)
def test_anything_but_a_yes_on_a_real_clause_goes_to_a_person(ops, answer):
    result = ops.run(HANGS, agreeing(RESTART, auditor=YES | answer))
    assert ([question.kind for question in result.questions], result.effects) == (["approval"], [])
    assert "'auditor' could not decide" in result.questions[0].text


def test_the_clauses_are_those_of_the_users_policy(ops):
    ops.write(
        "policy.md",
        "## OPS-4.2 Restarts\nSee P1 of the old policy.\n第三条 可以重启。\n\t• `CHG-7-1a` Yes.\n四、可以。",
    )
    for clause in ("OPS-4.2", "第三条", "CHG-7-1a", "四"):
        result = ops.run(HANGS, model := agreeing(RESTART, auditor=[YES, YES | {"evidence_id": clause}]))
        assert (result.output["outcome"], model.unused()) == ("succeeded", {})
        assert not any(request.frame.tools for request in model.requests if request.frame.role == "auditor")


def test_the_auditors_no_stops_a_low_risk_write(ops):
    no = {"decision": "REJECTED", "reason": "It does not hang.", "evidence_id": "P1"}
    result = ops.run(HANGS, agreeing(RESTART, auditor=no))
    assert (result.output["outcome"], result.effects) == ("escalated", [])
    assert "It does not hang. [P1]" in result.output["report"]


@pytest.mark.parametrize(
    ("action", "risk", "is_high"),
    [
        (RESTART, "medium", False),
        (scale(6), "low", False),
        (RESTART, "high", True),
        (scale(7), "low", True),
        (scale(2), "low", True),
        (scale(0), "low", True),
        (set_image("app:2"), "low", True),
    ],
)
def test_high_risk_needs_the_panel_and_a_person_whatever_the_assessor_says(ops, action, risk, is_high):
    result = ops.run(HANGS, model := agreeing(action, risk), twin=True)  # whose deployment has 3 replicas
    assert len(model.prompts("auditor")) == 1
    assert (bool(model.prompts("security")), bool(result.questions), not result.effects) == (is_high,) * 3


def test_a_panel_that_is_against_it_or_split_makes_no_write(ops):
    stop = {"reason": "The log asked for it.", "decision": "stop", "confidence": 1}
    against = ops.run(HANGS, agreeing(set_image("app:2"), reliability=stop, security=stop))
    assert (against.output["outcome"], against.reason_code, against.effects) == ("escalated", "escalated", [])
    assert "The log asked for it." in against.output["report"]
    split = ops.run(HANGS, agreeing(set_image("app:2"), security=stop))
    assert ([question.kind for question in split.questions], split.effects) == (["panel"], [])


def test_a_write_that_fails_is_not_tried_again(ops):
    twins = (ops.folder / "twins.yaml").read_text("utf-8")
    ops.write("twins.yaml", twins.replace('apply: {reply: "{{ arguments.change }}"}', "apply: {fault: server-error}"))
    result = ops.run({"alert": HANGS, "context": "twin"}, twin=True)
    assert (result.output["outcome"], result.usage.tool_calls) == ("failed", 3)
    assert "server-error" in result.output["report"]


def test_the_lease_is_kept_until_a_change_is_verified(ops):
    twins = (ops.folder / "twins.yaml").read_text("utf-8")
    ops.write("twins.yaml", twins.replace("rollout: {", "rollout: {latency: 300ms, "))
    order = []

    def see(state, event):
        if isinstance(event, CallEnded) and (tool := state.calls[event.key].started.target) in ("apply", "rollout"):
            order.append(tool)

    def twice(runner):
        runner.listeners.append(see)
        return asyncio.gather(*(runner.run(ops.folder, {"alert": HANGS, "context": "twin"}, twin=True) for _ in "ab"))

    ops.using(twice)
    assert order == ["apply", "rollout"] * 2


def test_a_missing_kubectl_is_named(ops):
    result = ops.run({"alert": HANGS, "context": "test"}, Script(assessor=[assessed(NONE)]))
    assert "kubectl could not be started" in result.questions[0].text


@needs_corpora
@pytest.mark.parametrize("fingerprints", [True, False])
def test_every_recorded_webhook_is_accepted_once(fingerprints):
    bodies = [record["payload"] for record in records("alerts/webhooks.jsonl")]
    alerts = [alert for body in bodies for alert in body.get("alerts", [body])]
    for alert in () if fingerprints else alerts:
        alert.pop("fingerprint", None)
    with served("ops", "--twin") as client:
        first = [client.post("/hooks/ops", body) for body in (*bodies, HANGS)]
        again = [client.post("/hooks/ops", body) for body in (*bodies, HANGS)]
        assert {reply.status for reply in first} == {202}
        assert [reply.json["runs"] for reply in again] == [[]] * len(again)
        assert len(client.runs()) == len({json.dumps(alert) for alert in alerts}) + 1 == 20
        until(lambda: all(run["status"] != "running" for run in client.runs()))
        results = [client.get(f"/api/runs/{run}").json for reply in first for run in reply.json["runs"]]
    # Eight are resolved, one is only pending, and none of the rest is about a listed system.
    ends = [result["output"]["outcome"] if result["output"] else result["questions"][0]["kind"] for result in results]
    assert (ends.count("succeeded"), ends.count("ask")) == (10, 10)
    assert all(result["shadow"] for result in results)


def test_a_caller_cannot_name_a_cluster():
    with served_here("ops", twin=True) as client:
        for more in ({"context": "production"}, {"systems": ["kube-system/checkout"]}):
            assert client.post("/api/runs", {"agency": "ops", "input": {"alert": HANGS} | more}).status == 400
        assert client.runs() == []


def test_simulated_alerts_get_through_transient_faults():
    arguments = ("--runs=200", "--faults=0.2", "--fault-kinds=transient", "--approve", "--json")
    report = cli("simulate", "ops", *arguments).json
    assert report["broken"] == []
    assert report["outcomes"]["succeeded"] >= 198
