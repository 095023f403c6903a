"""Changes are held to the listed places, whether a role or a person makes them."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agency_agents import Script
from agency_agents.core import edits
from agency_agents.errors import UsageError
from agency_agents.values import join_path, leaves, lookup

WRITER = "---\noutput: {title: string, parts: [string], sales: {'2024': string}}\n---\nWrite."
DRAFT = {"title": "Old", "parts": ["a", "b"], "sales": {"2024": "low"}}
PASS = {"verdict": "pass", "score": 9, "changes": []}


def revising(*places):
    changes = [{"where": p, "kind": "missing", "fix": "Do.", "priority": "high"} for p in places]
    return {"verdict": "revise", "score": 4, "changes": changes}


def reviewed(team, by, writer=WRITER):
    return team(f"flow:\n  a: {{role: writer, review: {by}}}", writer=writer, editor="Review.")


@pytest.mark.parametrize(
    ("places", "reply", "changed"),
    [
        (["title"], {"title": "New"}, {"title": "New"}),
        (["title"], DRAFT | {"title": "New"}, {"title": "New"}),
        (["parts[1]"], {"parts.1": "c"}, {"parts": ["a", "c"]}),
        (["parts[2]"], {"parts.2": "c"}, {"parts": ["a", "b", "c"]}),
        (["parts.0", "parts"], {"parts": ["b"]}, {"parts": ["b"]}),
        (["sales.2024"], {"sales.2024": "high"}, {"sales": {"2024": "high"}}),
        (["all"], {"all": DRAFT | {"parts": []}}, {"parts": []}),
    ],
)
def test_the_listed_places_change(team, places, reply, changed):
    model = Script(writer=[DRAFT, reply], editor=[revising(*places), PASS])
    assert reviewed(team, "editor").run(None, model).output == DRAFT | changed


def test_a_change_elsewhere_is_sent_back(team):
    stray = DRAFT | {"title": "New", "parts": ["a", "z"]}
    model = Script(writer=[DRAFT, stray, {"title": "New"}], editor=[revising("title"), PASS])
    assert reviewed(team, "editor").run(None, model).output == DRAFT | {"title": "New"}
    assert "parts.1: you may not change this" in model.prompts("writer")[2]


def test_a_person_edits_by_place(team):
    agency = reviewed(team, "person")
    waiting = agency.run(None, Script(writer=[DRAFT]))
    for wrong, said in (('{"titel": "x"}', "change it to 'title'"), ('{"title": 1}', "not fit")):
        with pytest.raises(UsageError, match=said):
            agency.answer(waiting, "accept", wrong, Script())
    result = agency.answer(waiting, "accept", '{"parts[0]": "z"}', Script())
    assert result.output == DRAFT | {"parts": ["z", "b"]}


def test_a_persons_comment_does_not_replace_the_draft(team):
    agency = reviewed(team, "person", "Write.")
    waiting = agency.run(None, Script(writer=["The draft."]))
    assert agency.answer(waiting, "accept", "looks good", Script()).output == {"text": "The draft."}


def test_words_answer_a_question_that_has_one_field(team):
    agency = team("flow:\n  a: {ask: Which}")
    result = agency.answer(agency.run(None, Script()), "answer", "{name} will do", Script())
    assert result.output == {"text": "{name} will do"}


VALUES = st.recursive(
    st.integers(0, 3),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "题", "7", "all"]), inner, min_size=1)
    ),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(VALUES, st.data())
def test_an_edit_changes_its_places_and_nothing_else(value, data):
    old = {"top": value}
    kept, paths = copy.deepcopy(old), [path for path, _ in leaves(old)]
    chosen = data.draw(st.lists(st.sampled_from(paths), unique=True, min_size=1))
    places = [join_path(path) for path in chosen]
    new = edits.apply(old, dict.fromkeys(places, "new"), {})
    assert old == kept
    assert all(lookup(new, p) == ("new" if p in chosen else lookup(old, p)) for p in paths)
    assert edits.changed_outside(old, new, places) == []
    assert edits.changed_outside(old, new, places[1:]) == places[:1]
