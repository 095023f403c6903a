"""`distill: ROLE`, written out as the last step of the flow."""

from msgspec.structs import replace

from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import LONG_TERM, Agency, Place, Step
from agency_agents.definition.deliverables import cites
from agency_agents.errors import Problem
from agency_agents.values import Schema

STEP = "distilled"
MAX_ENTRIES = 10
_GOAL = "List what is worth knowing in later runs, as short statements that stand alone. List nothing else."


def with_distilling(agency: Agency, problems: list[Problem]) -> Agency:
    """The role reads the run's output and never a transcript. Where the flow cites, so must it."""
    if not (agency.distill and agency.flow):
        return agency
    if STEP in agency.flow:
        cause = f"`distill` adds a step named '{STEP}', and there is one already"
        problems.append(agency.flow[STEP].at.problem("", "bad-name", cause, "rename yours"))
        return agency
    agency = replace(agency, output=agency.output or list(agency.flow)[-1])
    roots = (root for use in uses.output_uses(agency) for root in use.roots())
    steps = tuple(dict.fromkeys(root for root in roots if root in agency.flow))
    step = Step(
        at=Place(lines={"": agency.at.line("distill")}),
        name=STEP,
        role=agency.distill,
        goal=_GOAL,
        output=_entries(any(map(cites, agency.tree()))),
        may_read=steps,
        # Shown nothing, it could only invent. In an expression, a - would be a minus sign.
        when=" or ".join(steps) if len(steps) == 1 or "-" not in "".join(steps) else None,
        after=tuple(agency.flow),
        on_failure="skip",
        remember=LONG_TERM,
    )
    return replace(agency, flow=agency.flow | {STEP: step})


def _entries(cited: bool) -> Schema:
    quote = {"quote": {"type": "string", schemas.EVIDENCE: "quote"}} if cited else {}
    entry = schemas.closed(quote | {"text": {"type": "string", "minLength": 1, "maxLength": 400}})
    return schemas.closed({"entries": {"type": "array", "items": entry, "maxItems": MAX_ENTRIES}})
