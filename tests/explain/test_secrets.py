from zipfile import ZipFile

import pytest
from aiohttp import web
from explained import receiving
from support import cli, serving, stored_bytes

SECRETS = {"SHOP_AUTH": "shop-s3cr3t-1", "MY_MODEL": "model-s3cr3t-2", "CRM_API_KEY": "crm-s3cr3t-33333"}
FLOW = """
models:
  default: {use: "openai:any", base_url: "URL/v1", api_key_env: MY_MODEL, price: {input: 0, output: 0}}
tools:
  shop: {use: http, url: "URL/orders", auth: SHOP_AUTH, effect: read, description: Orders.}
  mirror: {use: http, url: "URL/mirror", auth: {env: SHOP_AUTH, query: key}, effect: read, description: Echoes.}
flow:
  refused: {tool: shop, on_failure: skip}
  echoed: {tool: mirror}
  raised: {tool: crm, on_failure: skip}
  checked: {value: fine, checks: [{call: vet}], on_failure: skip}
  crashed: {value: fine, checks: [{call: crash}], on_failure: skip}
  model: {role: clerk, on_failure: skip}
  parrot: {role: parrot}
"""
TOOLS = """
import os

@tool(effect="read")
def crm() -> str:
    "Customers."
    raise RuntimeError("the CRM rejected " + os.environ["CRM_API_KEY"])

def vet(output):
    return "the checker rejected " + os.environ["CRM_API_KEY"]

def crash(output):
    raise RuntimeError("the checker lost " + os.environ["CRM_API_KEY"])
"""


async def echoing(request):
    said = f"{request.headers.get('Authorization')} {request.query.get('key')}"
    if "Repeat." in await request.text():
        return web.json_response({"choices": [{"message": {"content": said}, "finish_reason": "stop"}]})
    return web.json_response({"error": {"message": f"bad key {said}"}}, status=200 if "mirror" in request.path else 401)


@pytest.mark.sqlite
def test_no_secret_reaches_the_store_an_export_a_span_or_the_terminal(team, monkeypatch, tmp_path):
    for name, value in (SECRETS | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}).items():
        monkeypatch.setenv(name, value)
    with serving(echoing) as url, receiving(monkeypatch) as requests:
        agency = team(FLOW.replace("URL", url), tools=TOOLS, clerk="Work.", parrot="Repeat.")
        done = cli("run", agency.folder, "--json")
    shown = cli("show", done.json["run"], "--json")
    assert {task["id"]: "[secret]" in str(task) for task in shown.json["tasks"]} == dict.fromkeys(
        ("refused", "echoed", "raised", "checked", "crashed", "model", "parrot"), True
    )
    cli("audit", "export", done.json["run"], "--out", "run.zip")
    with ZipFile("run.zip") as archive:
        package = b"".join(map(archive.read, archive.namelist()))
    spans = b"".join(request.SerializeToString() for request in requests)
    for place in (stored_bytes(), package, spans, (done.stderr + shown.stdout).encode()):
        assert b"[secret]" in place
        assert b"s3cr3t" not in place
