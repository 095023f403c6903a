import re
from random import Random

import pytest

from agency_agents.core.samples import matching, sample
from agency_agents.definition import schemas

FORMATS = "date date-time time duration email hostname ipv4 ipv6 uri uuid"
PATTERNS = [
    r"^[A-Z]{2,4}-\d{6}$",
    r"^(eu|us)-(east|west)-[1-3]$",
    r"^[^\s/]+/[\w.-]+$",
    r"^\D\W?[^a]+.$",
    r"^订单[\u4e00-\u9fa5]{2}$",
    r"v\d+(\.\d+)*",
]
LEAVES = [
    *({"type": "string", "format": name} for name in FORMATS.split()),
    *({"type": "string", "pattern": pattern} for pattern in PATTERNS),
    {"type": "string", "pattern": "^[a-f0-9]+$", "minLength": 40, "maxLength": 40},
    {"type": "string", "minLength": 300, "maxLength": 300},
    {"type": "string", "maxLength": 0},
    {"type": "string", "maxLength": 2},
    {"type": ["null", "integer"], "maximum": -7},
    {"type": "integer", "exclusiveMinimum": 3, "exclusiveMaximum": 5},
    {"type": "integer", "minimum": 11, "multipleOf": 5},
    {"type": "number", "minimum": 0, "maximum": 1},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001},
    {"type": "number", "minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308},
    {"type": "object", "minProperties": 2, "additionalProperties": {"type": "integer"}},
    {"type": "boolean"},
    {"enum": [1, "a", None, [2]]},
    {"const": {"a": 1}},
    {"type": "object", "required": ["a"], "additionalProperties": {"type": "integer"}},
    {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True},
    {"allOf": [{"type": "integer"}, {"minimum": 100}]},
    {},
]


def some_schema(random, depth):
    if not depth:
        return random.choice(LEAVES)
    a, b = (some_schema(random, random.randrange(depth)) for _ in "ab")
    return random.choice(
        [
            {"type": "object", "properties": {"a": a, "b": b}, "required": ["a", "b"]},
            {"type": "array", "items": a, "minItems": random.randrange(4), "maxItems": 3},
            {"type": "array", "prefixItems": [a, b], "minItems": 2, "maxItems": 2},
            {"anyOf": [a, b, {"type": "null"}]},
        ]
    )


def test_a_sample_fits_its_schema_and_depends_only_on_its_seed():
    for seed in range(600):
        schema = some_schema(Random(seed), seed % 4)
        value = sample(schema, Random(seed), ["lamp", "灯具"], ["kept"])
        assert schemas.violations(schemas.validator(schema), value) == [], schema
        assert value == sample(schema, Random(seed), ["lamp", "灯具"], ["kept"])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_text_for_a_pattern_matches_it(pattern):
    assert all(re.search(pattern, matching(pattern, Random(seed))) for seed in range(30))


def test_what_must_be_kept_goes_where_there_is_room():
    fields = {"code": {"type": "string", "maxLength": 3}, "body": {"type": "string"}}
    value = sample({"properties": fields}, keep=["young families", "装修"])
    assert "young families" in value["body"]
    assert "装修" in value["code"]


def test_what_does_not_fit_a_short_field_is_kept_for_the_next():
    fields = {"title": {"type": "string", "maxLength": 40}, "body": {"type": "string"}}
    keep = [f"twin-{letter * 15}" for letter in "abcd"]
    value = sample({"properties": fields}, keep=keep)
    assert all(text in value["title"] or text in value["body"] for text in keep)
