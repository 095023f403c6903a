"""A real Ollama from conda-forge, serving a small model on one thread."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from stand_ins import LOOK, writer

from agency_agents.models import weights

pytestmark = pytest.mark.real_model
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agency-agents-tests"
CITY = "output: {city: {enum: [Paris, Rome]}}"
SHORT = "temperature: 0\nlimits: {output_tokens: 256, turns: 2}"
QUESTION = "Which city is the capital of France?"


def installed():
    program = CACHE / "ollama" / "bin" / "ollama"
    if not program.exists():
        if not shutil.which("micromamba") and not os.environ.get("CI"):
            pytest.skip("micromamba, which installs Ollama from conda-forge, is not on the PATH")
        create = ["micromamba", "create", "-y", "-q", "-p", CACHE / "ollama", "-c", "conda-forge"]
        subprocess.run([*create, "ollama=*=cpu*"], check=True, timeout=900)
    return program


def wait_for(port, server):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        assert server.poll() is None, "Ollama exited"
        time.sleep(0.1)
    pytest.fail("Ollama did not start")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program, home = installed(), tmp_path_factory.mktemp("ollama")
    _, gguf = weights.obtain("HuggingFaceTB/SmolLM2-360M-Instruct", print)
    (home / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n", "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen([program, "serve"], env=env) as server:
        try:
            wait_for(port, server)
            subprocess.run([program, "create", "small"], env=env, cwd=home, check=True, timeout=300)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
    shutil.rmtree(home)  # it holds a copy of the weights


def test_a_reply_is_bound_to_its_schema_inside_the_window_that_we_set(team, url):
    result = writer(team, "ollama:small", url, SHORT, CITY, window=1024, price=None).run(QUESTION)

    assert (result.status, result.output) == ("succeeded", {"city": "Paris"})
    assert (result.usage.estimated_calls, result.usage.cost_usd) == (0, 0)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/api/ps") as ps:
        assert json.load(ps)["models"][0]["context_length"] == 1024


def test_a_prompt_that_does_not_fit_is_refused_rather_than_cut(team, url):
    # A token for each digit: our estimate lets it through, so the refusal is the server's.
    result = writer(team, "ollama:small", url, SHORT, CITY, window=1024).run("7" * 2000)
    assert (result.reason_code, result.usage.model_calls) == ("window", 1)
    assert "the largest read is 'input.request'" in result.reason


def test_a_model_without_tools_calls_one_and_cannot_invent_a_quote(team, url):
    tools = LOOK.replace('"赵箭 wrote of " + word', '"Paris is the capital of France."')
    role, output = f"{SHORT}\ntools: [look]", "output: {quote: quote}"
    result = writer(team, "ollama:small", url, role, output, tools, window=1024).run(QUESTION)
    assert result.usage.tool_calls == 1
    # Its decoder leaves it two ways on, and a model this small takes either.
    quoted = result.output == {"quote": "Paris is the capital of France."}
    assert quoted or result.reason_code == "gave-up", result.reason


def test_a_model_that_is_not_there_is_named(team, url):
    result = writer(team, "ollama:large", url).run(QUESTION)
    assert (result.reason_code, result.usage.model_calls) == ("rejected", 1)
    assert "'large' not found" in result.reason


def test_the_same_server_through_chat_completions(team, url):
    result = writer(team, "vllm:small", f"{url}/v1", SHORT, CITY).run(QUESTION)
    assert result.usage.input_tokens > 0 and not result.usage.estimated_calls
    assert result.output == {"city": "Paris"}, result.reason
