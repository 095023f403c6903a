"""Any JSON Schema is a contract with any provider, and only the whole of it decides."""

import json
import time

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import PROVIDERS, chat, offered, says, stand_in, writer
from support import needs_corpora, records

from agency_agents.core.contracts import Contract, Violation
from agency_agents.models.subset import Inexpressible, subset

STRUCTURE = {"type", "enum", "description", "properties", "required", "items", "anyOf"}
NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
OPENAI = {*STRUCTURE, *NUMBERS, "pattern", "format", "minItems", "maxItems"}
ANTHROPIC = {*STRUCTURE, "format"}
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def assert_closed(schema, keywords, all_required):
    """The rules of a provider's decoder, as its documentation gives them."""
    assert schema.keys() <= keywords | {"additionalProperties"} and schema.keys() & {"type", "anyOf"}
    if "object" in schema.get("type", ""):
        assert schema["additionalProperties"] is False
        assert not all_required or set(schema["required"]) == schema["properties"].keys()
    parts = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in parts + ([schema["items"]] if "array" in schema.get("type", "") else []):
        assert_closed(part, keywords, all_required)


def assert_acceptable(body):
    bound = body.get("response_format", {}).get("json_schema", {})
    claudes = body.get("output_config", {}).get("format", {}).get("schema")
    if bound.get("strict"):
        assert bound["schema"]["type"] == "object"
        assert_closed(bound["schema"], OPENAI | {"minLength", "maxLength"}, all_required=True)
    if claudes:
        assert_closed(claudes, ANTHROPIC, all_required=False)
    for tool in offered(body).values():
        assert tool["type"] == "object" and not tool.keys() & {"anyOf", "oneOf", "allOf", "not"}
    for schema in (bound.get("schema"), claudes, body.get("format"), *offered(body).values()):
        assert not isinstance(schema, dict) or jsonschema_rs.meta.is_valid(schema)


def contracted(team, provider, url, schema, **settings):
    output = f"output_schema: {json.dumps(schema, ensure_ascii=False)}"
    profile = {"objects": "strict"} if provider == "openai" else None
    return writer(team, f"{provider}:m", url, output=output, profile=profile, **settings)


def run_all(agency, server, replies):
    async def work(runner):
        results = []
        for server.replies in ([reply] for reply in replies):
            results.append(await runner.run(agency.folder, "go"))
        return results

    return agency.using(work)


def keeps(output, given):
    """Equal, but for the defaults that were filled in."""
    if isinstance(given, dict):
        return all(key in output and keeps(output[key], value) for key, value in given.items())
    if isinstance(given, list):
        return len(output) == len(given) and all(map(keeps, output, given))
    return output == given


@needs_corpora
@pytest.mark.parametrize("provider", PROVIDERS)
def test_real_instances_are_accepted_or_refused_as_labelled(team, provider):
    with stand_in() as server:
        for record in records("schemas/with_instances.jsonl"):
            agency = contracted(team, provider, server.url, record["schema"])
            instances = record["valid"] + record["invalid"]
            results = run_all(agency, server, [says(provider, json.dumps(i)) for i in instances])
            codes = [None] * len(record["valid"]) + ["contract"] * len(record["invalid"])
            assert [result.reason_code for result in results] == codes, record["id"]
            assert all(map(keeps, (result.output for result in results), record["valid"])), record["id"]
    for body in server.bodies:
        assert_acceptable(body)


@needs_corpora
def test_real_tool_schemas_are_contracts_with_every_provider(team):
    gives_up = '{"_status": "give_up", "_note": "no"}'
    schemas = [record["schema"] for record in records("schemas/tool_arguments.jsonl")]
    roles = {
        f"r{n}": f"---\noutput_schema: {json.dumps(schema, ensure_ascii=False)}\n---\nWrite."
        for n, schema in enumerate(schemas)
    }
    flow = {name: {"role": name, "on_failure": "skip"} for name in roles}
    for provider in PROVIDERS:
        with stand_in(says(provider, gives_up)) as server:
            spec = {"use": f"{provider}:m", "base_url": server.url}
            spec["profile"] = {"objects": "strict"} if provider == "openai" else {}
            agency = {"models": {"default": spec}, "flow": flow, "output": "r0"}
            assert team(json.dumps(agency), **roles).run().status == "succeeded"
        assert len(server.bodies) == len(schemas)
        for body in server.bodies:
            assert_acceptable(body)


@needs_corpora
def test_an_open_subset_takes_every_valid_instance():
    for record in records("schemas/with_instances.jsonl"):
        contract = Contract(record["schema"])
        check = jsonschema_rs.validator_for(subset(contract.envelope, OPENAI - STRUCTURE))
        for value in record["valid"]:
            reply = {"_status": "done", "_note": ""} | ({"value": value} if contract.wrapped else value)
            assert check.is_valid(reply), record["id"]
            assert keeps(contract.read(json.dumps(reply)).value, value)


NAMES = st.sampled_from(["a", "b", "type", "_status", "value"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
RULES = {
    "type": st.sampled_from(["object", "array", "string", "integer", ["object", "null"]]),
    "required": st.lists(NAMES, max_size=1),
    "minLength": st.just(1),
    "maxItems": st.just(1),
}
SCHEMAS = st.recursive(
    st.fixed_dictionaries({}, optional=RULES) | st.builds(lambda v: {"const": v}, VALUES),
    lambda inner: st.builds(
        lambda rules, parts: rules | dict(parts),
        st.fixed_dictionaries({}, optional=RULES),
        st.lists(
            st.tuples(st.just("properties"), st.dictionaries(NAMES, inner, max_size=2))
            | st.tuples(st.just("patternProperties"), st.fixed_dictionaries({"^a": inner}))
            | st.tuples(st.sampled_from(["items", "not", "additionalProperties"]), inner | st.booleans())
            | st.tuples(
                st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"]), st.lists(inner, min_size=1, max_size=2)
            ),
            max_size=3,
        ),
    ),
    max_leaves=5,
)


@SEEDED
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_a_subset_never_forbids_a_valid_value_and_closes_only_what_it_can(schema, values):
    contract = Contract(schema)
    check = jsonschema_rs.validator_for(subset(contract.envelope, ("maxItems",)))
    for value in (value for value in values if not contract.violations(value)):
        if contract.wrapped or "_status" not in value:
            body = {"value": value} if contract.wrapped else value
            reply = {"_status": "done", "_note": ""} | body
            assert check.is_valid(reply)
            assert contract.read(json.dumps(reply)).value == value
    try:
        strict = subset(contract.envelope, (), "strict")
    except Inexpressible:
        return
    assert_closed(strict, STRUCTURE, all_required=True)


@SEEDED
@given(SCHEMAS, VALUES.map(json.dumps) | st.text())
def test_whatever_is_read_meets_the_contract(schema, text):
    contract = Contract(schema)
    try:
        delivery = contract.read(text)
    except Violation:
        return
    assert not contract.violations(delivery.value)


def test_a_cut_rule_and_an_evidence_mark_become_words():
    schema = {"type": "string", "x-evidence": "quote", "maxLength": 80, "title": "Quote"}
    assert subset(schema, ()) == {
        "type": "string",
        "description": 'Copied word for word from a source. {"maxLength":80}',
    }


def test_a_rule_that_the_provider_lacks_is_still_enforced(team):
    output = "output: {tags: {type: array, items: string, uniqueItems: true}}"
    with stand_in(chat('{"tags": ["a", "a"]}'), chat('{"tags": ["a"]}')) as server:
        assert writer(team, "openai:m", server.url, output=output).run("a").output == {"tags": ["a"]}
    assert "non-unique" in server.bodies[1]["messages"][-1]["content"]


def test_only_a_null_that_the_contract_forbids_is_dropped():
    fields = {"a": {"type": "string"}, "b": {"type": ["string", "null"]}}
    contract = Contract({"type": "object", "properties": fields})
    assert contract.read('{"_status": "done", "a": null, "b": null}').value == {"b": None}
    with pytest.raises(Violation):  # no strict decoder wrote this one
        contract.read('{"a": null}')


def test_a_contract_may_have_its_own_status_field():
    contract = Contract({"type": "object", "properties": {"_status": {"type": "integer"}}})
    assert contract.read('{"_status": 200}').value == {"_status": 200}
    assert contract.read('{"_status": "done", "value": {"_status": 7}}').value == {"_status": 7}
    assert contract.read('{"_status": "give_up", "_note": "no"}').status == "give_up"


@pytest.mark.parametrize(
    "text",
    ["```" + " " * 2_000_000 + "x", "```" + "a" * 2_000_000, "[" * 600 + "]" * 600, "[" * 100_000],
    ids=["spaces", "letters", "deep", "deeper"],
)
def test_a_runaway_reply_is_refused_quickly(text):
    started = time.process_time()
    with pytest.raises(Violation):
        Contract({"type": "array", "items": {"type": "string"}}).read(text)
    assert time.process_time() - started < 5
