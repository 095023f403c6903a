"""The built-in contracts of those who decide: a verdict, an approval, and a panel's disputes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from agency_agents.core import edits
from agency_agents.core.contracts import Contract
from agency_agents.definition.schemas import closed
from agency_agents.values import Schema

KINDS = ("fact", "missing", "structure", "style", "policy")
PRIORITIES = ("high", "medium", "low")
MAX_CHANGES = 20

APPROVAL = Contract(
    {
        "type": "object",
        "properties": {
            "reason": {"type": "string"},
            "evidence_id": {
                "type": ["string", "null"],
                "description": "The clause, ticket or source that the decision rests on.",
            },
            "decision": {"type": "string", "enum": ["APPROVED", "REJECTED", "PENDING"]},
        },
        "required": ["reason", "decision"],
    }
)

_SENTENCE: Schema = {"type": "string", "maxLength": 400}
DISPUTES = Contract(
    closed({"disputes": {"type": "array", "items": closed({"point": _SENTENCE, "cause": _SENTENCE}), "maxItems": 5}})
)


@lru_cache(maxsize=256)
def verdict_contract(may_reopen: tuple[str, ...]) -> Contract:
    change = closed(
        {
            "where": {"type": "string", "description": "A field path, such as sections.0.text."},
            "kind": {"type": "string", "description": " | ".join(KINDS)},
            "fix": {"type": "string"},
            "priority": {"type": ["string", "integer"], "description": " | ".join(PRIORITIES)},
        }
    )
    told = f"Only if material is lacking: the step to find it ({', '.join(may_reopen)})."
    reopen = {"type": ["string", "null"], "description": told if may_reopen else "Always null."}
    change["properties"]["reopen"] = reopen
    return Contract(
        closed(
            {
                "verdict": {"type": "string", "enum": ["pass", "revise"]},
                "score": {"type": "number", "description": "From 0 to 10."},
                "changes": {"type": "array", "items": change, "maxItems": MAX_CHANGES},
            }
        )
    )


def verdict_choices(output: Any, shape: Schema, may_reopen: tuple[str, ...]) -> Schema:
    """The verdict with this output's real places in it, for a decoder that we control."""
    change = closed(
        {
            "where": {"enum": list(edits.small_places(output, shape)) or [edits.WHOLE]},
            "kind": {"enum": list(KINDS)},
            "fix": {"type": "string", "minLength": 10, "maxLength": 240},
            "priority": {"enum": list(PRIORITIES)},
        }
    )
    if may_reopen:
        change["properties"]["reopen"] = {"enum": list(may_reopen)}

    def verdict(word: str, changes: Schema) -> Schema:
        score = {"type": "integer", "minimum": 0, "maximum": 10}
        return closed({"score": score, "verdict": {"const": word}, "changes": changes})

    some = {"type": "array", "items": change, "minItems": 1, "maxItems": 3}
    return {"anyOf": [verdict("pass", {"type": "array", "maxItems": 0}), verdict("revise", some)]}


def verdict_faults(verdict: Any, output: Any, shape: Schema, may_reopen: tuple[str, ...]) -> Iterator[str]:
    """What the schema cannot say: that each change names a real place and a real step."""
    if verdict["verdict"] == "revise" and not verdict["changes"]:
        yield "changes: a verdict of revise must list at least one change"
    for index, change in enumerate(verdict["changes"] if verdict["verdict"] == "revise" else ()):
        if not edits.exists(change["where"], output, shape):
            places = ", ".join(list(edits.small_places(output, shape))[:30])
            yield f"changes.{index}.where: there is no '{change['where']}'; places include {places}"
        if change.get("reopen") and change["reopen"] not in may_reopen:
            allowed = ", ".join(may_reopen) or "null"
            yield f"changes.{index}.reopen: you may not reopen '{change['reopen']}'; use {allowed}"
