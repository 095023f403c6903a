import json
import subprocess
import sys

from aiohttp import web
from explained import newsroom, published, receiving
from support import cli, serving

from agency_agents import Script

CLIENT, ERROR = 3, 2


def spans_in(requests):
    spans = (
        s for r in requests for resource in r.resource_spans for scope in resource.scope_spans for s in scope.spans
    )
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def facts(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def tree(spans, parent=b""):
    return sorted((s.name, tree(spans, s.span_id)) for s in spans if s.parent_span_id == parent)


def test_a_receiver_gets_one_tree_for_a_run_that_waited(team, monkeypatch):
    with receiving(monkeypatch) as requests:
        result = published(newsroom(team))
    spans, chat = spans_in(requests), ("chat script", [])
    editor, prices = ("invoke_agent editor", [chat]), ("execute_tool prices", [])
    stretch = [
        ("invoke_agent analyst", [chat, chat, chat, prices, prices]),
        ("invoke_agent chatter", [chat]),
        ("invoke_agent writer", [chat, chat, editor, editor]),
        ("invoke_workflow team", [("step post", [("execute_tool publish", [])])]),
        ("step market", [("execute_tool survey", [])]),
        ("step post", []),
        ("step weather", [("execute_tool forecast", [])]),
    ]
    assert tree(spans) == [("invoke_workflow team", stretch)]
    assert {(span.trace_id, facts(span)["gen_ai.conversation.id"]) for span in spans} == {
        (spans[0].trace_id, result.run)
    }
    assert sum(facts(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == result.usage.input_tokens
    assert {span.name for span in spans if span.kind == CLIENT} == {"chat script"}
    assert [facts(span)["error.type"] for span in spans if span.status.code == ERROR] == ["busy"]
    sent = b"".join(request.SerializeToString() for request in requests).lower()
    assert not any(words in sent for words in (b"locks", b"too many", b"dull", b"dana"))


def test_content_is_sent_only_after_opting_in(team, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    with receiving(monkeypatch) as requests:
        published(newsroom(team))
    calls = {facts(span).get("agency.call"): facts(span) for span in spans_in(requests)}
    assert calls["post/call"]["gen_ai.tool.call.arguments"] == '{"title":"Locks"}'
    messages = json.loads(calls["facts/turn-3"]["gen_ai.input.messages"])
    assert [(message["role"], message["parts"][0]["type"]) for message in messages] == [
        ("user", "text"),
        ("assistant", "tool_call"),
        ("tool", "tool_call_response"),
        ("assistant", "text"),
        ("user", "text"),
    ]
    assert json.loads(calls["facts/turn-1"]["gen_ai.output.messages"])[0]["finish_reason"] == "tool_call"


def test_planned_tasks_hang_from_their_planner(team, monkeypatch):
    agency = team("flow: {job: {role: boss}}", boss="---\ndelegates: [clerk]\n---\nPlan.", clerk="Work.")
    plan = {"tasks": [{"id": "count", "to": "clerk", "goal": "Count.", "acceptance": [], "reads": []}]}
    with receiving(monkeypatch) as requests:
        agency.run(model=Script(boss=[plan, {"text": "Done."}], clerk=[{"text": "Three."}]))
    chat = ("chat script", [])
    boss = ("invoke_agent boss", [chat, chat, ("invoke_agent clerk", [chat])])
    assert tree(spans_in(requests)) == [("invoke_workflow team", [boss])]


def test_it_is_off_unless_configured(team, monkeypatch):
    code = "import sys, agency_agents as a; a.Runner(); print(any('opentelemetry' in m for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with receiving(monkeypatch) as requests:
        published(newsroom(team))
    assert requests == []


def test_a_wrong_setting_is_only_a_warning(team, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "0")
    with receiving(monkeypatch):
        done = cli("run", team("flow: {a: {value: fine}}").folder)
    assert (done.stdout, "warning: no spans are sent" in done.stderr) == ("fine\n", True)


def test_a_receiver_that_refuses_does_not_harm_the_run(team, monkeypatch):
    async def refuse(request):
        return web.Response(status=401)

    with serving(refuse) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        done = cli("run", team("flow: {a: {role: clerk}}", clerk="Work.").folder, "--twin", "--json")
    assert (done.json["status"], "401" in done.stderr) == ("succeeded", True)
