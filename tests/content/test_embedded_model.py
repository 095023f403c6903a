"""Real small models, in the run's own process. Each is downloaded and converted on first use."""

import pytest
from support import cli

MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
TINY = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
NOTES = "The harbour library stays open until 10 at night. Weekly visits to the library rose by 38% after the change."


@pytest.mark.real_model
def test_a_whole_agency_searches_quotes_writes_and_reviews(team):
    agency = team(
        """
        input: {request: string}
        tools:
          library: {use: knowledge.search}
        flow:
          facts: {role: researcher, reads: [input.request]}
          draft: {role: writer, reads: [facts], review: editor}
        """,
        researcher="""
        ---
        temperature: 0
        tools: [library]
        limits: {tool_calls: 1}
        output:
          facts:
            type: array
            minItems: 1
            maxItems: 2
            uniqueItems: true
            items: {quote: quote, source: source}
        ---
        Search, then quote the sentences that answer the request.
        """,
        writer="""
        ---
        temperature: 0
        output: {quote: quote, text: {type: string, minLength: 20, maxLength: 300}}
        ---
        Tell readers what the quote says, in one sentence.
        """,
        editor="---\ntemperature: 0\n---\nPass the work if its text agrees with its quote.",
    )
    agency.write("knowledge/library.md", NOTES)

    done = cli("run", agency.folder, "library visits", "--model", MODEL, "--json", timeout=600)

    result = done.json
    assert (result["status"], result["models"]) == ("succeeded", [MODEL]), done.stderr
    assert result["output"]["quote"] in NOTES
    assert [source["address"] for source in result["sources"]] == ["library.md"]
    assert result["usage"]["estimated_calls"] == 0 < result["usage"]["output_tokens"]


@pytest.mark.real_model
def test_the_decoder_holds_a_contract_against_the_prompt(team):
    agency = team(
        "flow: {story: {role: teller, on_failure: fail}}",
        teller="""
        ---
        temperature: 0
        output:
          mood: {enum: [calm, stormy]}
          waves: {type: integer, minimum: 3, maximum: 5}
          code: {type: string, pattern: '^[A-Z]{3}$', maxLength: 3}
          tags: {type: array, items: {type: string, maxLength: 8}, maxItems: 1, uniqueItems: true}
          link: {type: string, maxLength: 8, not: {const: never}}
        ---
        Tell a long story about the sea.
        """,
    )

    result = cli("run", agency.folder, "--model", TINY, "--json", timeout=600).json

    assert (result["status"], result["usage"]["model_calls"]) == ("succeeded", 1)


def test_a_missing_model_file_is_named_before_anything_runs(team):
    agency = team("flow: {story: {role: teller}}", teller="Tell a story.")
    done = cli("run", agency.folder, "--model", "local:missing.gguf")
    assert (done.returncode, "there is no model file" in done.stderr) == (2, True)


def test_a_key_in_the_environment_is_no_reason_to_use_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-to-be-spent")
    steps = cli("check", "content", "--json").json["steps"]
    assert {model for step in steps for model in step["model"]} == {"local:"}
