import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agency_agents.definition.expressions import ExpressionError, evaluate, paths_in, render
from agency_agents.definition.notation import duration, rate

SCOPE = {
    "a": {"items": [1, 2], "tags": ["x"], "empty": [], "ok": True, "note": None, "raw": "{{ a }}"},
    "long": {"id": 2**130 + 1, "next": 2**130 + 2, "debt": -(2**130)},
    "gappy": [{"n": 1}, None],
    "skipped": None,
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("a.items[1]", 2),
        ("a.items[1:]", [2]),
        ("a.raw[: a.items[1]] ~ a['tags'][0][::-1]", "{{x"),
        ("a.items | length", 2),
        ("a.items | sum", 3),
        ("a.tags == ['x'] and a.empty == []", True),
        ("a.tags + ['y']", ["x", "y"]),
        ("'x' in a.tags and not a.note", True),
        ("skipped or a.tags", ["x"]),
        ("skipped.field", None),
        ("skipped.field == null and a.unset is none and a.note == null", True),
        ("skipped.field != null or a.unset is defined", False),
        ("a.note | default(1) + a.unset | default(2)", 3),
        ("a.note | length + skipped.list | length", 0),
        ("'== null'", "== null"),
        ("long.id or 1", 2**130 + 1),
        ("long.id == long.next or long.id > long.next", False),
        ("a.note ~ a.tags ~ skipped ~ a.items | length ~ '~ a'", '["x"]2~ a'),
        ("a['note'] ~ gappy[0].n ~ gappy[2 - 1] ~ gappy[0]['n']", "11"),
        ("'<' ~ (a.note or skipped) ~ (1 + 2) ~ 2 * (1 + 1) ~ (a.note ~ ')')", "<34)"),
        ("(a.raw ~ a.note is none)[-4:] | lower", "true"),
        ("long.debt", -(2**130)),
        ("a.items | zip(a.tags)", [[1, "x"]]),
    ],
)
def test_an_expression(expression, value):
    assert evaluate(expression, SCOPE) == value


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ a.items }}", [1, 2]),
        ({"k": ["{{ a.ok }}"]}, {"k": [True]}),
        ("{{ a.ok }} {{ a.tags }} <{{ a.note }}{{ skipped.x }}>", 'true ["x"] <>'),
        ("{% for n in a.items %}{{ n }};{% endfor %}", "1;2;"),
        ("{% if a.unset == null %}== null{% endif %}", "== null"),
        ("id {{ long.id }}", f"id {2**130 + 1}"),
        ("<{{ a.note | trim }}{{ skipped | upper }}{{ a.note | string }}> | upper", "<> | upper"),
        ("{{ gappy | join(';') }} {{ gappy | join(';', attribute='n') }}", '{"n":1}; 1;'),
        ("{% set a = a.items | sum -%} {% set b = a + 1 %}{{ b }}", "4"),
        ("{% set b = '50%}' ~ a.note %}{{ b }}", "50%}"),
        ("{% raw %}{{ a ~ b | upper }}{% endraw %}{# {{ it's #} {{ a.note ~ '!' }}", "{{ a ~ b | upper }} !"),
        ("<{{ '{{ a ~ b == null }}' }}>", "<{{ a ~ b == null }}>"),
        ("data stays data: {{ a.raw }}", "data stays data: {{ a }}"),
        ("{not: a template}", "{not: a template}"),
    ],
)
def test_a_template(template, value):
    assert render(template, SCOPE) == value


@pytest.mark.parametrize("expression", ["long.id + 1", "long.debt < 0", "long.values() | min"])
def test_what_would_go_wrong_with_a_long_integer_fails(expression):
    with pytest.raises(ExpressionError):
        evaluate(expression, SCOPE)


def test_every_path_is_found_and_nothing_else():
    found = paths_in("a.b[0].c > 1 and 'x.y' in d['e'] | map('upper') and f.g.lower() is none")
    assert found == ("a.b[0].c", "d.e", "f.g")


PIECES = "a a.items a.tags skipped . ( ) [ ] | length clear pop() append(1) 0 'x' + * / in not == null"


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from([*PIECES.split(), " ", "{{", "}}", "'"]), min_size=1, max_size=6))
def test_an_expression_changes_nothing_and_fails_only_in_words(pieces):
    scope = copy.deepcopy(SCOPE)
    try:
        evaluate("".join(pieces), scope)
    except ExpressionError as error:
        assert error.cause
    assert scope == SCOPE


def test_durations_and_rates():
    assert list(map(duration, (90, "30s", "5 minutes", "1h30m", "250ms"))) == [90, 30, 300, 5400, 0.25]
    assert (rate("5/minute"), rate("10/30s")) == ((5, 60), (10, 30))
    for wrong in ("", "0", "-5s", "5 months", "1:30", True, "99999999999d"):
        with pytest.raises(ValueError, match="not a duration"):
            duration(wrong)
